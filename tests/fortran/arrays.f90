! Arrays of every layout reach the library where they lie.
program arrays
  use, intrinsic :: iso_c_binding, only: c_associated, c_loc
  use tap
  implicit none

  type :: cell
    real(real64) :: mass
    real(real32) :: inputs(3), heat
  end type

  type(seqmix_context) :: context
  real(real32), target :: field(-2:9, 8, 5), filter(2, 3)

  call seqmix_context_create(context, 'cpu')
  field = reshape(random(size(field)), shape(field))
  filter = reshape(random(size(filter)), shape(filter))
  call test_views()
  call test_sections()
  call test_components()
  call test_lone_components()
  call test_offsets()
  call test_tensors()
  call seqmix_context_destroy(context)
  call done()

contains

  ! What conv gives with the filter and no activation.
  function filtered(x) result(y)
    real(real32), intent(in) :: x(:, :, :)
    real(real64) :: y(size(x))
    y = [spread(spread(filter(2, :), 2, size(x, 2)), 3, size(x, 3)) * x &
      + spread(spread(filter(1, :), 2, size(x, 2)), 3, size(x, 3)) &
      * eoshift(x, -1, dim=2)]
  end function

  subroutine convolve(x, y, what)
    real(real32), intent(in) :: x(:, :, :)
    real(real32), intent(inout) :: y(:, :, :)
    character(*), intent(in) :: what
    call seqmix_conv(context, x, filter, y, activation=SEQMIX_ACTIVATION_NONE)
    call near(real([y], real64), filtered(x), allowed(real32), what)
  end subroutine

  subroutine test_views()
    type(seqmix_tensor) :: view
    real(real64), pointer :: nothing(:)
    integer(int64), target :: number
    view = seqmix_view(field)
    call ok(c_associated(view%handle, c_loc(field)) &
      .and. view%dtype == SEQMIX_F32 .and. all(view%shape(:3) == [5, 8, 12]) &
      .and. all(view%strides(:3) == [96, 12, 1]), &
      'a view has the address of its array, and its dimensions in reverse')
    view = seqmix_view(field(7:0:-3, 2, 2::2))
    call ok(c_associated(view%handle, c_loc(field(7, 2, 2))) &
      .and. all(seqmix_shape(view) == [3, 2]) &
      .and. all(view%strides(:2) == [192, -3]), &
      'that of a section has its strides')
    view = seqmix_view(number)
    call ok(c_associated(view%handle, c_loc(number)) .and. view%rank == 0 &
      .and. view%dtype == SEQMIX_I64, 'a scalar has rank 0')
    nothing => null()
    view = seqmix_view(nothing)
    call ok(view%memory == SEQMIX_ABSENT, 'a null pointer is absent')
  end subroutine

  subroutine test_sections()
    real(real32) :: y(3, 8, 5), before(-2:9, 8, 5), history(3, 1, 5), &
      kept(3, 1, 5)
    call convolve(field(1:3, :, :), y, 'a section')
    call convolve(field(9:1:-4, 8:1:-1, 5:1:-2), y(3:1:-1, :, 1:3), &
      'negative strides')
    call convolve(field(1:3, 4:4, 2:2), y(:, 7:7, 5:5), 'extents of 1')
    call convolve(2 * field(1:3, :, [4, 1]), y(:, :, :2), 'an expression')
    before = field
    call convolve(field(0:4:2, :, :), field(1:5:2, :, :), 'interleaved x and y')
    before(1:5:2, :, :) = field(1:5:2, :, :)
    call ok(same([before], [field]), 'nothing else is written')

    ! Had either been copied, the library could not see this.
    call seqmix_conv(context, field(0:4:2, 1:8:2, :), filter, &
      field(8:4:-2, 3:6, :), stat=stat, errmsg=errmsg)
    call refused('y is written, but overlaps x', &
      'strided sections are not copied')

    history = field(1:3, 1:1, :)
    call seqmix_conv(context, field(1:3, 1:0, :), filter, y(:, 1:0, :), &
      history_in=history, history_out=kept)
    call ok(same([kept], [history]), 'no time steps pass the state through')
    call seqmix_conv(context, field(1:3, :, 1:0), filter, y(:, :, 1:0), &
      stat=stat)
    call ok(stat == SEQMIX_OK, 'there may be no cells')
    call seqmix_conv(context, field(1:3, :, :), filter, y, history=history, &
      history_out=kept, stat=stat, errmsg=errmsg)
    call refused('conv: history cannot be given with history_in or', &
      'a state is in place or is not')
  end subroutine

  subroutine test_components()
    type(cell), target :: cells(3, 8, 5)
    complex(real32), target :: waves(3, 8, 5)
    real(real32) :: y(3, 8, 5)
    cells = cell(0, 0, 0)
    cells%inputs(2) = field(1:3, :, :)
    waves = cmplx(field(4:6, :, :), field(1:3, :, :), real32)
    call seqmix_conv(context, cells%inputs(2), filter, cells%heat, &
      activation=SEQMIX_ACTIVATION_NONE)
    call near(real([cells%heat], real64), filtered(field(1:3, :, :)), &
      allowed(real32), 'components of an array of structures')
    call seqmix_conv(context, waves%im, filter, y, &
      activation=SEQMIX_ACTIVATION_NONE)
    call near(real([y], real64), filtered(field(1:3, :, :)), allowed(real32), &
      'the imaginary parts of an array')

    call seqmix_copy(context, y, seqmix_view(cells%inputs(2)), stat)
    call ok(stat == SEQMIX_ERROR_ARGUMENT .or. same([y], [field(1:3, :, :)]), &
      'a view of components is right, or refused')
    call seqmix_copy(context, y, seqmix_view(waves%im), stat)
    call ok(stat == SEQMIX_ERROR_ARGUMENT .or. same([y], [field(1:3, :, :)]), &
      'so is one of imaginary parts')
    call seqmix_copy(context, y(:, 1, 1), seqmix_view(cells(2, 2, 2)%inputs))
    call ok(same(y(:, 1, 1), cells(2, 2, 2)%inputs), &
      'an array in one structure has a view')
  end subroutine

  subroutine right_or_refused(view, wanted, what)
    type(seqmix_tensor), intent(in) :: view
    real(real32), intent(in) :: wanted
    character(*), intent(in) :: what
    real(real32), target :: got
    got = 0
    call seqmix_copy(context, seqmix_host_tensor(c_loc(got), SEQMIX_F32, &
      spread(1, 1, max(view%rank, 0))), view, stat)
    call ok(stat == SEQMIX_ERROR_ARGUMENT .or. same([got], [wanted]), &
      'right or refused: ' // what)
  end subroutine

  ! With one element, no stride shows that the address is wrong.
  subroutine test_lone_components()
    type(cell), target :: one(1), row(5), block(1, 1, 1, 1)
    class(cell), allocatable, target :: any_cells(:, :)
    complex(real32), target :: wave(1)
    real(real32), pointer :: heat(:)
    real(real32) :: y(1)
    one = cell(1, [2, 3, 4], 5)
    row = one(1)
    block = one(1)
    allocate (any_cells(1, 1), source=one(1))
    wave = (6, 7)
    call right_or_refused(seqmix_view(one%heat), 5.0, 'one component')
    call right_or_refused(seqmix_view(row(4:4)%inputs(2)), 3.0, &
      'that of a section of one element')
    call right_or_refused(seqmix_view(block%heat), 5.0, 'in four dimensions')
    call right_or_refused(seqmix_view(any_cells%heat), 5.0, 'of a class')
    call right_or_refused(seqmix_view(wave%im), 7.0, 'one imaginary part')

    heat => one%heat
    call seqmix_copy(context, y, seqmix_view(heat))
    call ok(same(y, [5.0]), 'a pointer to one component has a view')
    call seqmix_copy(context, y, seqmix_view(row(2)%inputs(3:3)))
    call ok(same(y, [4.0]), 'so has one element in one structure')
    call seqmix_copy(context, y, seqmix_view(field(3, 2:2:5, 4)))
    call ok(same(y, [field(3, 2, 4)]), 'and one of an array')
  end subroutine

  subroutine test_offsets()
    real(real32) :: y(3, 8, 1), again(3, 8, 1)
    call seqmix_conv(context, field(1:3, :, 1:1), filter, y, &
      offsets=[0, 3, 3, 8], activation=SEQMIX_ACTIVATION_NONE)
    call near(real([y], real64), [filtered(field(1:3, 1:3, 1:1)), &
      filtered(field(1:3, 4:8, 1:1))], allowed(real32), &
      'offsets count the tokens before')
    call seqmix_conv(context, field(1:3, :, 1:1), filter, again, &
      offsets=[integer(int64) :: 0, 3, 3, 8], &
      activation=SEQMIX_ACTIVATION_NONE)
    call near(real([again], real64), real([y], real64), allowed(real32), &
      'and may be int64')
    call seqmix_conv(context, field(1:3, :, 1:1), filter, y, &
      offsets=[1, 4, 9], stat=stat, errmsg=errmsg)
    call refused('offsets starts at 1', 'and are not indices')
  end subroutine

  subroutine test_tensors()
    type(seqmix_tensor) :: whole, part
    real(real32) :: y(3, 2, 5)
    whole = seqmix_dense_tensor(c_loc(field), SEQMIX_HOST, SEQMIX_F32, &
      shape(field))
    part = seqmix_slice(seqmix_slice(whole, 1, 4, 6), dim=2, first=7, last=8)
    call seqmix_copy(context, y, part)
    call ok(same([y], [field(1:3, 7:8, :)]), &
      'a slice counts from 1, in Fortran''s order')
    call ok(all(seqmix_shape(seqmix_slice(whole, 3, 9, 2)) == [12, 8, 0]), &
      'and is empty if it ends before it starts')
    call seqmix_copy(context, y, seqmix_slice(part, 2, 0, 1), stat, errmsg)
    call refused('bad arguments', 'a slice out of bounds')
    call seqmix_copy(context, y, seqmix_slice(part, 4, 1, 1), stat, errmsg)
    call refused('bad arguments', 'a slice of no dimension')
    call seqmix_copy(context, y, seqmix_host_tensor(c_loc(field), SEQMIX_F32, &
      spread(1, 1, SEQMIX_MAX_RANK + 1)), stat, errmsg)
    call refused('bad arguments', 'too many dimensions')
  end subroutine
end program
