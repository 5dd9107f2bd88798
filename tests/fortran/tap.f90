! Test Anything Protocol output, comparisons, and the devices that tests run on.
module tap
  use, intrinsic :: iso_fortran_env, only: int8, int32, int64, real32, real64
  use seqmix
  implicit none

  integer, private :: tests = 0, failures = 0
  integer(int64), private :: seed = 1

  ! Calls that should fail write these, and refused reads them.
  integer :: stat
  character(300) :: errmsg = ''

  abstract interface
    subroutine device_test(context, device)
      import
      type(seqmix_context), intent(in) :: context
      character(*), intent(in) :: device
    end subroutine
  end interface

contains

  subroutine ok(passed, what)
    logical, intent(in) :: passed
    character(*), intent(in) :: what
    tests = tests + 1
    if (.not. passed) failures = failures + 1
    print '(a, 1x, i0, 2a)', trim(merge('ok    ', 'not ok', passed)), tests, &
      ' - ', what
  end subroutine

  subroutine done()
    print '(a, i0)', '1..', tests
    if (failures > 0) error stop 1
  end subroutine

  ! The last call failed with WORDS in its message, and with STATUS.
  subroutine refused(words, what, status)
    character(*), intent(in) :: words, what
    integer, intent(in), optional :: status
    integer :: expected
    expected = SEQMIX_ERROR_ARGUMENT
    if (present(status)) expected = status
    call ok(stat == expected .and. index(errmsg, words) > 0, what)
    print '(2a)', '# ', trim(errmsg)
    errmsg = ''
  end subroutine

  ! The manual's measure of error.
  subroutine near(got, want, tolerance, what)
    real(real64), intent(in) :: got(:), want(:), tolerance
    character(*), intent(in) :: what
    real(real64) :: error
    error = huge(error)
    if (size(got) == size(want)) error = norm2(got - want) &
      / max(norm2(want), 0.01_real64 * sqrt(real(size(want), real64)))
    call ok(error <= tolerance, what)
    if (.not. error <= tolerance) print '(a, es9.2)', '# error ', error
  end subroutine

  pure function allowed(real_kind)
    integer, intent(in) :: real_kind
    real(real64) :: allowed
    allowed = merge(1e-9_real64, 1e-4_real64, real_kind == real64)
  end function

  ! Bit for bit.
  pure function same(a, b)
    real(real32), intent(in) :: a(:), b(:)
    logical :: same
    same = size(a) == size(b)
    if (same) same = all(transfer(a, [0_int32]) == transfer(b, [0_int32]))
  end function

  ! From -1 to 1, and the same with every compiler.
  function random(count)
    integer, intent(in) :: count
    real(real32) :: random(count)
    integer :: i
    do i = 1, count
      seed = mod(seed * 48271, 2147483647_int64)
      random(i) = real(seed, real32) / 2**30 - 1
    end do
  end function

  function environment(name) result(text)
    character(*), intent(in) :: name
    character(:), allocatable :: text
    integer :: length
    call get_environment_variable(name, length=length)
    allocate (character(length) :: text)
    if (length > 0) call get_environment_variable(name, text)
  end function

  pure function lists_backend(list, device)
    character(*), intent(in) :: list, device
    logical :: lists_backend
    lists_backend = index(list, device(:index(device // ':', ':') - 1)) > 0
  end function

  subroutine missing(device)
    type(seqmix_device_info), intent(in) :: device
    if (lists_backend(environment('SEQMIX_TEST_REQUIRE'), device%name)) then
      call ok(.false., device%name // ' is required: ' // device%problem)
    else
      call ok(.true., device%name // ' # SKIP ' // device%problem)
    end if
  end subroutine

  ! Runs TEST on each device of BACKENDS that SEQMIX_TEST_ONLY leaves.
  subroutine each_device(backends, test)
    character(*), intent(in) :: backends
    procedure(device_test) :: test
    type(seqmix_device_info) :: device
    type(seqmix_context) :: context
    character(:), allocatable :: only
    integer :: i
    only = environment('SEQMIX_TEST_ONLY')
    do i = 1, seqmix_device_count()
      call seqmix_device_query(i, device)
      if (.not. lists_backend(backends, device%name)) cycle
      if (only /= '' .and. .not. lists_backend(only, device%name)) cycle
      if (device%usable) then
        call seqmix_context_create(context, device%name, &
          seqmix_context_options(poison_workspace=1))
        call test(context, device%name)
        call seqmix_context_destroy(context)
      else
        call missing(device)
      end if
    end do
  end subroutine

  subroutine read_file(path, bytes)
    character(*), intent(in) :: path
    integer(int8), allocatable, intent(out) :: bytes(:)
    integer :: unit, length
    open (newunit=unit, file=path, access='stream', action='read')
    inquire (unit, size=length)
    allocate (bytes(length))
    read (unit) bytes
    close (unit)
  end subroutine

  subroutine delete_file(path)
    character(*), intent(in) :: path
    integer :: unit
    open (newunit=unit, file=path)
    close (unit, status='delete')
  end subroutine
end module
