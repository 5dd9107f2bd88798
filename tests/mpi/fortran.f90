! The module seqmix_mpi, on 3 ranks.  Only rank 0 reports.
program fortran
  use, intrinsic :: ieee_arithmetic, only: ieee_quiet_nan, ieee_value
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64
  use mpi_f08
  use seqmix
  use seqmix_mpi
  implicit none
  integer, parameter :: width = 6, time = 9, batch = 7, cuts(0:3) = [0, 4, 5, batch]
  type(seqmix_context) :: context
  type(seqmix_module) :: alone, shared
  real(real64) :: x(width, time, batch), wanted(width, time, batch)
  integer :: provided, rank, world, first, last, i
  integer :: tests = 0, failures = 0

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  world = MPI_COMM_WORLD%mpi_val
  first = cuts(rank) + 1
  last = cuts(rank + 1)
  x = reshape([(sin(0.7_real64 * i), i = 1, size(x))], shape(x))
  wanted = cos(3 * x)

  call test_contexts()
  call seqmix_mpi_context_create(context, world, 'cpu  ')
  call test_training()
  call test_segments()
  call test_refusals()

  call seqmix_module_destroy(alone)
  call seqmix_module_destroy(shared)
  call seqmix_context_destroy(context)
  call MPI_Finalize()
  if (rank == 0) print '(a, i0)', '1..', tests
  if (failures > 0) error stop 1

contains

  subroutine ok(passed, what)
    logical, intent(in) :: passed
    character(*), intent(in) :: what
    logical :: everywhere
    call MPI_Allreduce(passed, everywhere, 1, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD)
    tests = tests + 1
    if (.not. everywhere) failures = failures + 1
    if (rank /= 0) return
    if (.not. everywhere) write (*, '(a)', advance='no') 'not '
    print '(a, i0, 2a)', 'ok ', tests, ' - ', what
  end subroutine

  subroutine refused(stat, errmsg, words)
    integer, intent(in) :: stat
    character(*), intent(in) :: errmsg, words
    call ok(stat == SEQMIX_ERROR_ARGUMENT .and. index(errmsg, words) > 0, words)
  end subroutine

  subroutine test_contexts()
    use, intrinsic :: iso_c_binding, only: c_associated
    character(200) :: errmsg
    integer :: stat
    call seqmix_mpi_context_create(context, world, 'cpu', &
      seqmix_context_options(threads=1 - rank), stat, errmsg)
    call refused(stat, errmsg, 'rank 2: threads is -1')
    call ok(.not. c_associated(context%handle), 'that leaves nothing to destroy')
  end subroutine

  ! Of the mean squared error of the sequences from FROM to TO.
  subroutine find_gradients(layer, from, to)
    type(seqmix_module), intent(in) :: layer
    integer, intent(in) :: from, to
    real(real64) :: y(width, time, from:to)
    type(seqmix_tape) :: tape
    call seqmix_tape_create(context, tape)
    call seqmix_module_forward(context, layer, x(:, :, from:to), y, tape=tape)
    y = 2 * (y - wanted(:, :, from:to)) / size(y)
    call seqmix_module_zero_gradients(context, layer)
    call seqmix_module_backward(context, layer, tape, y)
    call seqmix_tape_destroy(tape)
  end subroutine

  function gradients(layer) result(values)
    type(seqmix_module), intent(in) :: layer
    real(real64), allocatable :: values(:)
    type(seqmix_tensor) :: flat
    call seqmix_module_gradient(context, layer, view=flat)
    allocate (values(flat%shape(1)))
    call seqmix_copy(context, values, flat)
  end function

  subroutine test_training()
    character(*), parameter :: kinds(4) = ['int32 ', 'int64 ', 'real32', 'real64']
    type(seqmix_layer_config) :: config
    integer :: k, share
    config = seqmix_layer_config(dtype=SEQMIX_F64, width=width, head_size=4, state_size=4)
    call seqmix_layer_create(context, config, alone)
    config%seed = rank - 1
    if (rank /= 2) call seqmix_layer_create(context, config, shared)
    call seqmix_mpi_broadcast(context, shared, 1, world)
    call find_gradients(alone, 1, batch)
    share = last - first + 1
    do k = 1, size(kinds)
      call find_gradients(shared, first, last)
      select case (k)
      case (1)
        call seqmix_mpi_allreduce_gradients(context, shared, share, world)
      case (2)
        call seqmix_mpi_allreduce_gradients(context, shared, share * 2_int64**32, world)
      case (3)
        call seqmix_mpi_allreduce_gradients(context, shared, share / 8.0_real32, world)
      case default
        call seqmix_mpi_allreduce_gradients(context, shared, share * 1e100_real64, world)
      end select
      call ok(norm2(gradients(shared) - gradients(alone)) < 1e-13_real64 * norm2(gradients(alone)), &
        'uneven shares match one process, with weights of ' // trim(kinds(k)))
    end do
  end subroutine

  subroutine test_segments()
    integer, parameter :: ends(0:3) = [0, 2, 7, time]
    real(real64), target :: y(width, time, batch), dx(width, time, batch)
    real(real64), target, allocatable :: own_x(:,:,:), own_y(:,:,:), own_dx(:,:,:)
    type(seqmix_tape) :: tape
    type(seqmix_state) :: never_created
    type(seqmix_module) :: model
    character(200) :: errmsg
    integer :: stat, from, to
    from = ends(rank) + 1
    to = ends(rank + 1)
    call seqmix_tape_create(context, tape)
    call seqmix_module_zero_gradients(context, alone)
    call seqmix_module_forward(context, alone, x, y, tape=tape)
    call seqmix_module_backward(context, alone, tape, y, dx)

    allocate (own_x, source=x(:, from:to, :))
    allocate (own_y, own_dx, mold=own_x)
    call seqmix_module_zero_gradients(context, shared)
    call seqmix_mpi_forward(context, shared, seqmix_view(own_x), seqmix_view(own_y), &
      world, tape=tape)
    call seqmix_mpi_backward(context, shared, tape, seqmix_view(own_y), world, &
      grad_x=seqmix_view(own_dx))
    call seqmix_mpi_sum_gradients(context, shared, world)
    call ok(norm2(own_y - y(:, from:to, :)) < 1e-12_real64 * norm2(y) &
      .and. norm2(own_dx - dx(:, from:to, :)) < 1e-12_real64 * norm2(dx), &
      'segments of time match one process')
    call ok(norm2(gradients(shared) - gradients(alone)) < 1e-12_real64 * norm2(gradients(alone)), &
      'and so does the sum of their gradients')
    call seqmix_mpi_forward(context, shared, seqmix_view(own_x), seqmix_view(own_y), &
      world, state_in=never_created, stat=stat, errmsg=errmsg)
    call refused(stat, errmsg, 'a state has not been created')

    call seqmix_model_create(context, seqmix_model_config(inputs=width, outputs=width, &
      dropout=0.5_real64), seqmix_layer_config(dtype=SEQMIX_F64, width=width, head_size=4), model)
    call seqmix_module_forward(context, model, x, y, dropout_seed=7)
    call seqmix_mpi_forward(context, model, seqmix_view(own_x), seqmix_view(own_y), &
      world, tape=tape, dropout_seed=7, recompute=.true.)
    call ok(norm2(own_y - y(:, from:to, :)) < 1e-12_real64 * norm2(y), &
      'they have its masks of dropout')
    call seqmix_module_destroy(model)
    call seqmix_tape_destroy(tape)
  end subroutine

  subroutine test_refusals()
    type(seqmix_module) :: none
    character(200) :: errmsg
    real(real64) :: weight
    integer :: stat
    call seqmix_mpi_broadcast(context, none, 2, world, stat, errmsg)
    call refused(stat, errmsg, 'rank 2: module is null')
    weight = 1
    if (rank == 1) weight = ieee_value(weight, ieee_quiet_nan)
    call seqmix_mpi_allreduce_gradients(context, shared, weight, world, stat, errmsg)
    call refused(stat, errmsg, 'rank 1: weight is')
    call seqmix_mpi_allreduce_gradients(context, shared, 1, MPI_COMM_NULL%mpi_val, stat, errmsg)
    call refused(stat, errmsg, 'the communicator is null')
    errmsg = 'untouched'
    call seqmix_mpi_broadcast(context, shared, 0, world, stat, errmsg)
    call ok(stat == SEQMIX_OK .and. errmsg == 'untouched', 'success leaves errmsg alone')
  end subroutine
end program
