! Each layer against the answers from PyTorch in tests/tool/vectors.
module known_answers
  use, intrinsic :: iso_c_binding, only: c_loc
  use tap
  implicit none
  private
  public :: test_device

  integer(int8), allocatable, target :: file(:)
  character(:), allocatable :: header

contains

  subroutine open_answers(name)
    character(*), intent(in) :: name
    call read_file(environment('top_srcdir') // '/tests/tool/vectors/' // name &
      // '.safetensors', file)
    header = repeat(' ', transfer(file(:8), 0_int64))
    header(:) = transfer(file(9:8 + len(header)), header)
  end subroutine

  ! The list that follows KEY in TEXT.
  function numbers(text, key)
    character(*), intent(in) :: text, key
    integer, allocatable :: numbers(:)
    integer :: first, last, i
    first = index(text, key // '":[') + len(key) + 3
    last = first + index(text(first:), ']') - 2
    allocate (numbers(1 + count([(text(i:i) == ',', i = first, last)])))
    read (text(first:last), *) numbers
  end function

  ! A view into the file; absent if it has no such tensor.
  function stored(name) result(tensor)
    character(*), intent(in) :: name
    type(seqmix_tensor) :: tensor
    integer, parameter :: types(*) = [SEQMIX_F64, SEQMIX_BF16, SEQMIX_I64]
    integer :: at, dtype
    at = index(header, '"' // name // '":{"dtype":"')
    if (at == 0) return
    at = at + len(name) + 13
    dtype = types(index('FBI', header(at:at)))
    associate (extents => numbers(header(at:), 'shape'), &
               range => numbers(header(at:), 'data_offsets'))
      tensor = seqmix_host_tensor(c_loc(file(9 + len(header) + range(1))), &
        dtype, extents(size(extents):1:-1))
    end associate
  end function

  function elements(context, tensor)
    type(seqmix_context), intent(in) :: context
    type(seqmix_tensor), intent(in) :: tensor
    real(real64), allocatable, target :: elements(:)
    allocate (elements(product(seqmix_shape(tensor))))
    call seqmix_copy(context, seqmix_host_tensor(c_loc(elements), SEQMIX_F64, &
      seqmix_shape(tensor)), tensor)
  end function

  subroutine fill_state(context, state, prefix)
    type(seqmix_context), intent(in) :: context
    type(seqmix_state), intent(in) :: state
    character(*), intent(in) :: prefix
    type(seqmix_tensor) :: part, given
    integer :: i
    i = 1
    do while (seqmix_state_name(state, i) /= '')
      call seqmix_state_tensor(context, state, seqmix_state_name(state, i), &
        part)
      given = stored(prefix // seqmix_state_name(state, i))
      if (given%memory /= SEQMIX_ABSENT) call seqmix_copy(context, part, given)
      i = i + 1
    end do
  end subroutine

  ! Runs both passes with arrays of the layer's kind.  One token is a step.
  subroutine run(context, layer, dtype, state, grad_state, offsets, y, grad_x)
    type(seqmix_context), intent(in) :: context
    type(seqmix_module), intent(in) :: layer
    integer, intent(in) :: dtype
    type(seqmix_state), intent(in) :: state, grad_state
    integer, intent(in), optional :: offsets(:)
    real(real64), allocatable, intent(out) :: y(:), grad_x(:)
    ! x, y, and their gradients.
    real(real64), allocatable :: wide(:, :, :, :)
    real(real32), allocatable :: narrow(:, :, :, :)
    type(seqmix_tape) :: tape
    associate (extents => seqmix_shape(stored('in.x')))
      allocate (wide(extents(1), extents(2), extents(3), 4), source=0.0_real64)
    end associate
    call seqmix_copy(context, wide(:, :, :, 1), stored('in.x'))
    call seqmix_copy(context, wide(:, :, :, 4), stored('dout.y'))
    allocate (narrow(size(wide, 1), size(wide, 2), size(wide, 3), 4))
    narrow(:, :, :, :) = real(wide, real32)
    call seqmix_tape_create(context, tape)
    if (dtype == SEQMIX_F64) then
      if (present(offsets)) then
        call seqmix_module_forward(context, layer, wide(:, :, :, 1), &
          wide(:, :, :, 2), state=state, offsets=int(offsets, int64), tape=tape)
      else
        call seqmix_module_forward(context, layer, wide(:, :, :, 1), &
          wide(:, :, :, 2), state=state, tape=tape)
      end if
      call seqmix_module_backward(context, layer, tape, &
        grad_y=wide(:, :, :, 4), grad_x=wide(:, :, :, 3), grad_state=grad_state)
    else if (size(wide, 2) == 1) then
      call seqmix_module_forward(context, layer, narrow(:, 1, :, 1), &
        narrow(:, 1, :, 2), state=state, tape=tape)
      call seqmix_module_backward(context, layer, tape, grad_y=narrow(:, 1, :, &
        4), grad_x=narrow(:, 1, :, 3), grad_state=grad_state)
    else
      call seqmix_module_forward(context, layer, narrow(:, :, :, 1), &
        narrow(:, :, :, 2), state=state, offsets=offsets, tape=tape)
      call seqmix_module_backward(context, layer, tape, grad_y=narrow(:, :, :, &
        4), grad_x=narrow(:, :, :, 3), grad_state=grad_state)
    end if
    if (dtype == SEQMIX_F32) wide(:, :, :, :) = narrow
    y = [wide(:, :, :, 2)]
    grad_x = [wide(:, :, :, 3)]
    call seqmix_tape_destroy(tape)
  end subroutine

  subroutine test_layer(context, device, name, config)
    type(seqmix_context), intent(in) :: context
    character(*), intent(in) :: device, name
    type(seqmix_layer_config), intent(in) :: config
    type(seqmix_module) :: layer
    type(seqmix_state) :: state, grad_state
    type(seqmix_tensor) :: part
    real(real64), allocatable :: y(:), grad_x(:)
    integer(int64) :: packing(6)
    integer, allocatable :: offsets(:)
    character(40) :: names(32)
    integer :: i, sequences
    call open_answers(name)
    call seqmix_layer_create(context, config, layer)
    names = [character(40) :: (seqmix_module_parameter_name(layer, i), i = 1, &
      size(names))]
    do i = 1, count(names /= '')
      call seqmix_module_set_parameter(context, layer, names(i), &
        stored('in.' // trim(names(i))))
    end do
    sequences = 2
    if (index(name, 'packed') > 0) then
      call seqmix_copy(context, packing, stored('in.offsets'))
      offsets = int(packing)
      sequences = size(offsets) - 1
    end if
    call seqmix_state_create(context, layer, sequences, state)
    call seqmix_state_create(context, layer, sequences, grad_state)
    call fill_state(context, state, 'in.')
    call fill_state(context, grad_state, 'dout.')

    call run(context, layer, int(config%dtype), state, grad_state, offsets, y, &
      grad_x)
    call ok(count(names /= '') >= 8, device // ' ' &
      // seqmix_dtype_name(int(config%dtype)) // ' ' // name &
      // ' lists its parameters')
    call compare(y, 'out.y')
    call compare(grad_x, 'din.x')
    call seqmix_state_tensor(context, state, 'state', part)
    call compare(elements(context, part), 'out.state')
    call seqmix_state_tensor(context, grad_state, 'state', part)
    if (index(name, 'carried') > 0) &
      call compare(elements(context, part), 'din.state')
    do i = 1, count(names /= '')
      call seqmix_module_gradient(context, layer, names(i), part)
      call compare(elements(context, part), 'din.' // trim(names(i)))
    end do
    call seqmix_state_destroy(grad_state)
    call seqmix_state_destroy(state)
    call seqmix_module_destroy(layer)

  contains

    subroutine compare(got, answer)
      real(real64), intent(in) :: got(:)
      character(*), intent(in) :: answer
      call near(got, elements(context, stored(answer)), &
        allowed(merge(real64, real32, config%dtype == SEQMIX_F64)), answer)
    end subroutine
  end subroutine

  subroutine test_device(context, device)
    type(seqmix_context), intent(in) :: context
    character(*), intent(in) :: device
    integer :: dtype
    do dtype = SEQMIX_F64, SEQMIX_F32
      call test_layer(context, device, 'mamba2_layer-biases-packed', &
        seqmix_layer_config(dtype=dtype, width=24, head_size=16, &
        state_size=16, in_proj_bias=1, out_proj_bias=1, d_per_channel=1))
      call test_layer(context, device, 'mamba3_layer-carried', &
        seqmix_layer_config(mixer=SEQMIX_MIXER_MAMBA3, dtype=dtype, width=24, &
        head_size=16, state_size=16))
      call test_layer(context, device, 'kdn_layer-carried', &
        seqmix_layer_config(mixer=SEQMIX_MIXER_KDN, dtype=dtype, width=24, &
        heads=2, head_size=16))
      call test_layer(context, device, 'gdn_layer-carried', &
        seqmix_layer_config(mixer=SEQMIX_MIXER_GDN, dtype=dtype, width=10, &
        heads=4, key_heads=2, head_size=8, value_size=10, beta_max=2))
      call test_layer(context, device, 'kda_layer-carried', &
        seqmix_layer_config(mixer=SEQMIX_MIXER_KDA, dtype=dtype, width=10, &
        heads=4, key_heads=2, head_size=8, value_size=10, decay_bound=2))
      call test_layer(context, device, 'mamba1_layer-inner-norms', &
        seqmix_layer_config(mixer=SEQMIX_MIXER_MAMBA1, dtype=dtype, width=10, &
        state_size=6, dt_rank=3, inner_eps=0.125, inner_norm_weights=1))
    end do
  end subroutine
end module

program layers
  use known_answers
  use tap
  implicit none
  call each_device('oracle,cpu', test_device)
  call done()
end program
