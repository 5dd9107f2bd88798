! seqmix-mpi for Fortran: one model trained by several MPI ranks.
! SPDX-License-Identifier: Apache-2.0
!
! comm is an integer handle; with mpi_f08, pass comm%mpi_val.  Every call is
! collective, and fails on all ranks or on none, as seqmix-mpi.h says.
module seqmix_mpi
  use, intrinsic :: iso_c_binding
  use seqmix, only: seqmix_context, seqmix_context_destroy, &
    seqmix_context_options, seqmix_module, seqmix_report, SEQMIX_OK
  implicit none
  private
  public :: seqmix_mpi_context_create, seqmix_mpi_broadcast
  public :: seqmix_mpi_allreduce_gradients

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
end module
