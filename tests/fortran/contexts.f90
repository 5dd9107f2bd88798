! Strings, errors, devices and their memory.
module device_memory
  use, intrinsic :: iso_c_binding, only: c_associated
  use tap
  implicit none

contains

  subroutine test_device(context, device)
    type(seqmix_context), intent(in) :: context
    character(*), intent(in) :: device
    ! Exact in bf16, as are the results.
    real(real32), parameter :: x(2, 3, 1) = reshape([1, 2, 3, 4, 5, 6], &
      [2, 3, 1])
    real(real32), target :: weight(2, 2)
    real(real32) :: y(2, 3, 1)
    type(seqmix_device_info) :: info
    type(seqmix_conv_args) :: args
    call seqmix_context_device(context, info)
    call ok(info%name == device .and. len(info%name) == len(device) &
      .and. info%usable .and. iand(info%dtypes, &
      seqmix_dtype_bit(SEQMIX_BF16)) /= 0, device // ' describes itself')
    call ok(c_associated(seqmix_context_stream(context)) &
      .neqv. device == 'cpu', 'and has a stream unless it is the CPU')

    weight = reshape([1, 2, -1, 3], [2, 2])
    call seqmix_tensor_allocate(context, SEQMIX_BF16, shape(x), args%x)
    call seqmix_tensor_allocate(context, SEQMIX_BF16, shape(y, int64), args%y)
    call seqmix_copy(context, args%x, x)
    call seqmix_conv(context, args%x, seqmix_view(weight), args%y, &
      activation=SEQMIX_ACTIVATION_NONE)
    call seqmix_synchronize(context)
    call seqmix_copy(context, y, args%y)
    call ok(same([y], real([2, 6, 7, 10, 13, 14], real32)), &
      'conv in its memory, in bf16')

    weight = -weight
    args%weight = seqmix_view(weight)
    args%activation = SEQMIX_ACTIVATION_NONE
    call seqmix_call(context, args)
    call seqmix_copy(context, y, args%y)
    call ok(same([y], -real([2, 6, 7, 10, 13, 14], real32)), &
      'and from a struct')
    call seqmix_tensor_free(context, args%x)
    call seqmix_tensor_free(context, args%y)
    call ok(args%x%memory == SEQMIX_ABSENT, 'a tensor that is freed is absent')
  end subroutine
end module

program contexts
  use device_memory
  implicit none
  type(seqmix_context) :: context

  call test_names()
  call test_creation()
  call seqmix_context_create(context, 'cpu     ')
  call test_errors()
  call test_workspace()
  call seqmix_context_destroy(context)
  call seqmix_context_destroy(context)
  call seqmix_synchronize(context, stat, errmsg)
  call refused('there is no context', 'a context that is destroyed is null')
  call each_device('cpu,opencl,cuda', test_device)
  call done()

contains

  subroutine test_names()
    character(20) :: version
    write (version, '(i0, 2(".", i0))') SEQMIX_VERSION_MAJOR, &
      SEQMIX_VERSION_MINOR, SEQMIX_VERSION_PATCH
    call ok(seqmix_version() // '|' == trim(version) // '|', &
      'the version, unpadded')
    call ok(seqmix_status_name(SEQMIX_ERROR_MEMORY) == 'out of memory', &
      'a status''s name')
    call ok(seqmix_dtype_name(SEQMIX_BF16) == 'bf16' &
      .and. seqmix_dtype_size(SEQMIX_F16) == 2 &
      .and. seqmix_dtype_from_name('f64   ') == SEQMIX_F64, &
      'the names and sizes of types')
  end subroutine

  subroutine test_creation()
    type(seqmix_device_info) :: info
    call seqmix_device_query(0, info, stat, errmsg)
    call refused('index is 0, not from 1 to', 'devices count from 1')
    call seqmix_device_query(seqmix_device_count() + 1, info, stat, errmsg)
    call refused('not from 1 to', 'to their count', SEQMIX_ERROR_NO_DEVICE)
    call seqmix_context_create(context, 'abacus', stat=stat, errmsg=errmsg)
    call refused('abacus', 'an unknown device', SEQMIX_ERROR_NO_DEVICE)
    call ok(.not. c_associated(context%handle), 'leaves nothing to destroy')
    call seqmix_context_create(context, 'cpu', &
      seqmix_context_options(threads=-3), stat, errmsg)
    call refused('threads is -3', 'the options arrive')
    call seqmix_context_create(context)
    call seqmix_context_device(context, info)
    if (environment('SEQMIX_DEVICE') == '') call ok(info%is_gpu &
      .or. index(seqmix_context_passed_over(context), 'cuda') > 0, &
      'with no name, the probe chooses')
    call seqmix_context_destroy(context)
  end subroutine

  subroutine test_errors()
    real(real32) :: x(4, 3, 2), y(4, 3, 2)
    character(10) :: short
    x = 1
    y = 7
    call seqmix_gated_norm(context, x, x(:3, 1, 1), y, stat=stat, errmsg=short)
    call ok(stat == SEQMIX_ERROR_ARGUMENT .and. short == 'gated_norm', &
      'errmsg is cut to fit')
    call ok(index(seqmix_last_error(context), 'weight') > 0, &
      'the context has all of it')
    call ok(same([y], spread(7.0_real32, 1, size(y))), 'y is as it was')
    short = 'untouched'
    call seqmix_gated_norm(context, x, x(:, 1, 1), y, stat=stat, errmsg=short)
    call ok(stat == SEQMIX_OK .and. short == 'untouched', &
      'success leaves errmsg alone')
    call ok(seqmix_last_path(context) /= 'none', 'and names its kernels')
    call seqmix_set_error(context, SEQMIX_ERROR_FILE, 'my own  ', stat, errmsg)
    call refused('my own', 'an error of the caller''s', SEQMIX_ERROR_FILE)
    call ok(seqmix_last_error(context) // '|' == 'my own|', &
      'becomes the last error')
  end subroutine

  subroutine test_workspace()
    real(real32), target :: x(64, 40, 2), y(64, 40, 2), grad_x(64, 40, 2), &
      weight(4, 64)
    type(seqmix_conv_args) :: args, grads
    integer(int64) :: bytes, held
    real(real64) :: milliseconds
    x = 1
    y = 1
    weight = 1
    args = seqmix_conv_args(x=seqmix_view(x), weight=seqmix_view(weight), &
      activation=SEQMIX_ACTIVATION_NONE)
    grads = seqmix_conv_args(x=seqmix_view(grad_x), y=seqmix_view(y))
    call seqmix_workspace_size(context, args, bytes, grads)
    call seqmix_workspace_reserve(context, bytes)
    held = seqmix_workspace_held(context)
    call seqmix_timer_start(context)
    call seqmix_call(context, args, grads)
    call seqmix_timer_stop(context, milliseconds)
    call ok(bytes > 0 .and. held >= bytes &
      .and. seqmix_workspace_held(context) == held, &
      'a workspace reserved ahead is enough')
    call ok(same(grad_x(1, 36:, 2), real([4, 4, 3, 2, 1], real32)), &
      'backward from structs')
    call ok(milliseconds > 0, 'which takes time')
  end subroutine
end program
