! Each operator against its formula, and its gradients against the formula's
! differences along random directions.
module calls_real32
  use, intrinsic :: iso_fortran_env, only: wp => real32
  include 'calls.inc'
end module

module calls_real64
  use, intrinsic :: iso_fortran_env, only: wp => real64
  include 'calls.inc'
end module

module operator_tests
  use calls_real32, only: run_real32 => run
  use calls_real64, only: run_real64 => run
  use formulas
  use tap
  implicit none

  character(*), parameter :: cases(*) = [character(40) :: 'conv', &
    'gated_norm', 'rotary', 'mamba1_scan', 'mamba2_scan with d(H)', &
    'mamba2_scan with d(P,H)', 'mamba3_scan with d(H) and shared angles', &
    'mamba3_scan with d(P,H)', 'mimo_scan', 'isotropic_gain', &
    'kalman_gain', &
    'delta_scan with kappa', &
    'delta_scan with beta and one decay', 'kdn_scan', &
    'kdn_scan with a new variance', 'squared_error', &
    'squared_error with weights', 'gaussian_nll', 'quantile_loss', &
    'cross_entropy of int32', 'cross_entropy of int64']
  type(inputs), private :: in
  type(outputs), private :: out
  integer, parameter :: input_count = storage_size(in) / 64
  integer, parameter :: output_count = storage_size(out) / 64
  integer, parameter :: directions = 4

contains

  function random_inputs() result(vector)
    real(real64) :: vector(input_count)
    in = transfer(real(random(input_count), real64), in)
    in%log_decay = -abs(in%log_decay)
    in%rates = -abs(in%rates)
    in%phase = abs(in%phase)
    in%omega = abs(in%omega)
    in%r = abs(in%r) + 1
    in%variance = abs(in%variance) + 1
    vector = transfer(in, vector)
  end function

  function evaluated(name, given) result(vector)
    character(*), intent(in) :: name
    real(real64), intent(in) :: given(:)
    real(real64) :: vector(output_count)
    vector = transfer(formula(name, transfer(given, in)), vector)
  end function

  subroutine test_case(context, device, name)
    type(seqmix_context), intent(in) :: context
    character(*), intent(in) :: device, name
    ! The differences are good to about step**2, and to rounding over step.
    real(real64), parameter :: step = 1e-6_real64, their_error = 1e-7_real64
    real(real64), dimension(input_count) :: given, grad_in
    real(real64), dimension(output_count) :: want, got, grad_out
    real(real64) :: slopes(directions)
    real(real64), allocatable :: along(:, :)
    integer :: i
    given = random_inputs()
    grad_out = random(output_count)
    want = evaluated(name, given)
    allocate (along(input_count, directions))
    do i = 1, directions
      along(:, i) = random(input_count)
      slopes(i) = dot_product(grad_out, &
        evaluated(name, given + step * along(:, i)) - evaluated(name, &
        given - step * along(:, i))) / (2 * step)
    end do

    call run_real32(context, name, given, grad_out, got, grad_in)
    call near(got, want, allowed(real32), device // ' real32 ' // name)
    call near(matmul(grad_in, along), slopes, allowed(real32), 'and backward')
    call run_real64(context, name, given, grad_out, got, grad_in)
    call near(got, want, allowed(real64), device // ' real64 ' // name)
    call near(matmul(grad_in, along), slopes, their_error, 'and backward')
  end subroutine

  subroutine test_device(context, device)
    type(seqmix_context), intent(in) :: context
    character(*), intent(in) :: device
    integer :: i
    do i = 1, size(cases)
      call test_case(context, device, trim(cases(i)))
    end do
  end subroutine
end module

program operators
  use operator_tests
  implicit none
  call each_device('oracle,cpu', test_device)
  call done()
end program
