! seqmix-mpi for Fortran: one model trained by several MPI ranks.
! SPDX-License-Identifier: Apache-2.0
!
! comm is an integer handle; with mpi_f08, pass comm%mpi_val.  Every call is
! collective, and fails on all ranks or on none, as seqmix-mpi.h says.
module seqmix_mpi
  use, intrinsic :: iso_c_binding
  use seqmix, only: seqmix_context, seqmix_context_destroy, &
    seqmix_context_options, seqmix_module, seqmix_report, seqmix_state, &
    seqmix_tape, seqmix_tensor, SEQMIX_OK
  implicit none
  private
  public :: seqmix_mpi_context_create, seqmix_mpi_broadcast
  public :: seqmix_mpi_allreduce_gradients, seqmix_mpi_sum_gradients
  public :: seqmix_mpi_forward, seqmix_mpi_backward

  ! seqmix_module_args, which the module seqmix keeps to itself.
  type, bind(c) :: module_args
    integer(c_int64_t) :: size = 0
    type(seqmix_tensor) :: x, offsets, y
    type(c_ptr) :: state_in = c_null_ptr, state_out = c_null_ptr
    type(seqmix_tensor) :: state_indices, snapshot_indices
    integer(c_int64_t) :: last_only = 0, dropout_seed = 0
    type(seqmix_tensor) :: dropout_counters
    integer(c_int64_t) :: recompute = 0
  end type

  interface seqmix_mpi_allreduce_gradients
    module procedure allreduce_real64, allreduce_real32
    module procedure allreduce_int64, allreduce_int32
  end interface

  interface
    function c_context_create(device, options, comm, context) result(status) &
        bind(c, name='seqmix_mpi_context_create_f')
      import :: c_char, c_int, c_ptr
      character(kind=c_char), intent(in) :: device(*)
      type(c_ptr), value :: options
      integer(c_int), value :: comm
      type(c_ptr), intent(out) :: context
      integer(c_int) :: status
    end function

    function c_broadcast(context, module, root, comm) result(status) &
        bind(c, name='seqmix_mpi_broadcast_f')
      import :: c_int, c_ptr
      type(c_ptr), value :: context
      type(c_ptr), intent(inout) :: module
      integer(c_int), value :: root, comm
      integer(c_int) :: status
    end function

    function c_allreduce(context, module, weight, comm) result(status) &
        bind(c, name='seqmix_mpi_allreduce_gradients_f')
      import :: c_double, c_int, c_ptr
      type(c_ptr), value :: context, module
      real(c_double), value :: weight
      integer(c_int), value :: comm
      integer(c_int) :: status
    end function

    function c_sum(context, module, comm) result(status) &
        bind(c, name='seqmix_mpi_sum_gradients_f')
      import :: c_int, c_ptr
      type(c_ptr), value :: context, module
      integer(c_int), value :: comm
      integer(c_int) :: status
    end function

    function c_forward(context, module, args, tape, comm) result(status) &
        bind(c, name='seqmix_mpi_forward_f')
      import :: c_int, c_ptr, module_args
      type(c_ptr), value :: context, module, tape
      type(module_args), intent(in) :: args
      integer(c_int), value :: comm
      integer(c_int) :: status
    end function

    function c_backward(context, module, tape, grads, comm) result(status) &
        bind(c, name='seqmix_mpi_backward_f')
      import :: c_int, c_ptr, module_args
      type(c_ptr), value :: context, module, tape
      type(module_args), intent(in) :: grads
      integer(c_int), value :: comm
      integer(c_int) :: status
    end function
  end interface

contains

  ! Unlike C's, it leaves nothing to destroy on failure.
  recursive subroutine seqmix_mpi_context_create(context, comm, device, options, stat, errmsg)
    type(seqmix_context), intent(out) :: context
    integer, intent(in) :: comm
    character(*), intent(in), optional :: device
    type(seqmix_context_options), target, intent(in), optional :: options
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    character(:, c_char), allocatable :: name
    type(c_ptr) :: address
    integer(c_int) :: status
    name = 'auto' // c_null_char
    if (present(device)) name = trim(device) // c_null_char
    address = c_null_ptr
    if (present(options)) address = c_loc(options)
    status = c_context_create(name, address, int(comm, c_int), context%handle)
    call seqmix_report(context, status, stat, errmsg)
    if (status /= SEQMIX_OK) call seqmix_context_destroy(context)
  end subroutine

  ! A rank whose module has not been created gets a new one.
  recursive subroutine seqmix_mpi_broadcast(context, module, root, comm, stat, errmsg)
    type(seqmix_context), intent(in) :: context
    type(seqmix_module), intent(inout) :: module
    integer, intent(in) :: root, comm
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int) :: status
    status = c_broadcast(context%handle, module%handle, int(root, c_int), int(comm, c_int))
    call seqmix_report(context, status, stat, errmsg)
  end subroutine

  recursive subroutine allreduce_real64(context, module, weight, comm, stat, errmsg)
    type(seqmix_context), intent(in) :: context
    type(seqmix_module), intent(in) :: module
    real(c_double), intent(in) :: weight
    integer, intent(in) :: comm
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int) :: status
    status = c_allreduce(context%handle, module%handle, weight, int(comm, c_int))
    call seqmix_report(context, status, stat, errmsg)
  end subroutine

  recursive subroutine allreduce_real32(context, module, weight, comm, stat, errmsg)
    type(seqmix_context), intent(in) :: context
    type(seqmix_module), intent(in) :: module
    real(c_float), intent(in) :: weight
    integer, intent(in) :: comm
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call allreduce_real64(context, module, real(weight, c_double), comm, stat, errmsg)
  end subroutine

  recursive subroutine allreduce_int64(context, module, weight, comm, stat, errmsg)
    type(seqmix_context), intent(in) :: context
    type(seqmix_module), intent(in) :: module
    integer(c_int64_t), intent(in) :: weight
    integer, intent(in) :: comm
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call allreduce_real64(context, module, real(weight, c_double), comm, stat, errmsg)
  end subroutine

  recursive subroutine allreduce_int32(context, module, weight, comm, stat, errmsg)
    type(seqmix_context), intent(in) :: context
    type(seqmix_module), intent(in) :: module
    integer(c_int32_t), intent(in) :: weight
    integer, intent(in) :: comm
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    call allreduce_real64(context, module, real(weight, c_double), comm, stat, errmsg)
  end subroutine

  recursive subroutine seqmix_mpi_sum_gradients(context, module, comm, stat, errmsg)
    type(seqmix_context), intent(in) :: context
    type(seqmix_module), intent(in) :: module
    integer, intent(in) :: comm
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int) :: status
    status = c_sum(context%handle, module%handle, int(comm, c_int))
    call seqmix_report(context, status, stat, errmsg)
  end subroutine

  ! A state that was never created must not pass for one that is absent.  So it
  ! leaves the size 0, which all the ranks then refuse.
  recursive function args_of(x, y, state_in, state_out) result(args)
    type(seqmix_tensor), intent(in), optional :: x, y
    type(seqmix_state), intent(in), optional :: state_in, state_out
    type(module_args) :: args
    if (present(x)) args%x = x
    if (present(y)) args%y = y
    if (present(state_in)) args%state_in = state_in%handle
    if (present(state_out)) args%state_out = state_out%handle
    if ((present(state_in) .eqv. c_associated(args%state_in)) &
      .and. (present(state_out) .eqv. c_associated(args%state_out))) &
      args%size = c_sizeof(args)
  end function

  recursive subroutine seqmix_mpi_forward(context, module, x, y, comm, &
      state_in, state_out, offsets, tape, dropout_seed, recompute, stat, errmsg)
    type(seqmix_context), intent(in) :: context
    type(seqmix_module), intent(in) :: module
    type(seqmix_tensor), target, intent(in) :: x, y
    integer, intent(in) :: comm
    type(seqmix_state), intent(in), optional :: state_in, state_out
    type(seqmix_tensor), target, intent(in), optional :: offsets
    type(seqmix_tape), intent(in), optional :: tape
    integer, intent(in), optional :: dropout_seed
    logical, intent(in), optional :: recompute
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    type(module_args) :: args
    type(c_ptr) :: recording
    integer(c_int) :: status
    args = args_of(x, y, state_in, state_out)
    if (present(offsets)) args%offsets = offsets
    if (present(dropout_seed)) args%dropout_seed = dropout_seed
    if (present(recompute)) args%recompute = merge(1, 0, recompute)
    recording = c_null_ptr
    if (present(tape)) recording = tape%handle
    status = c_forward(context%handle, module%handle, args, recording, int(comm, c_int))
    call seqmix_report(context, status, stat, errmsg)
  end subroutine

  recursive subroutine seqmix_mpi_backward(context, module, tape, grad_y, comm, &
      grad_x, grad_state_in, grad_state_out, stat, errmsg)
    type(seqmix_context), intent(in) :: context
    type(seqmix_module), intent(in) :: module
    type(seqmix_tape), intent(in) :: tape
    type(seqmix_tensor), target, intent(in) :: grad_y
    integer, intent(in) :: comm
    type(seqmix_tensor), target, intent(in), optional :: grad_x
    type(seqmix_state), intent(in), optional :: grad_state_in, grad_state_out
    integer, intent(out), optional :: stat
    character(*), intent(inout), optional :: errmsg
    integer(c_int) :: status
    status = c_backward(context%handle, module%handle, tape%handle, &
      args_of(grad_x, grad_y, grad_state_in, grad_state_out), int(comm, c_int))
    call seqmix_report(context, status, stat, errmsg)
  end subroutine
end module
