! Chosen cells of a state are stepped, kept and added, with every mixer.
program decoding
  use tap
  implicit none

  integer, parameter :: cells = 3
  type(seqmix_context) :: context
  integer :: mixer
  type(seqmix_layer_config) :: config
  type(seqmix_module) :: trainable, layer
  real(real32), dimension(8, 4, cells) :: x, whole

  call seqmix_context_create(context, 'cpu', &
    seqmix_context_options(batch_invariant=1))
  x = reshape(random(size(x)), shape(x))
  do mixer = SEQMIX_MIXER_MAMBA2, SEQMIX_MIXER_MAMBA1
    config = seqmix_layer_config(mixer=mixer, width=8)
    if (mixer /= SEQMIX_MIXER_MAMBA1) config%head_size = 4
    call seqmix_layer_create(context, config, trainable)
    call seqmix_module_forward(context, trainable, x, whole)
    call seqmix_module_for_inference(context, trainable, layer)
    call seqmix_module_destroy(trainable)
    call test_slots()
    call test_narrow_state()
    call seqmix_module_destroy(layer)
  end do
  call test_operator()
  call seqmix_context_destroy(context)
  call done()

contains

  subroutine agrees(got, want, what)
    real(real32), intent(in) :: got(:), want(:)
    character(*), intent(in) :: what
    call near(real(got, real64), real(want, real64), allowed(real32), what)
  end subroutine

  subroutine test_slots()
    type(seqmix_state) :: state
    real(real32) :: y(8, cells), last(8, 1, 1)
    call seqmix_state_create(context, layer, cells, state)
    call seqmix_module_forward(context, layer, x(:, 1, :), y, state, &
      mask=[.true., .false., .true.])
    call agrees([y], [whole(:, 1, 1), spread(0.0, 1, 8), whole(:, 1, 3)], &
      'a masked cell gets zeros')
    call seqmix_state_resize(context, state, cells + 1)
    call seqmix_module_forward(context, layer, x(:, 2:, 3:), last, state, &
      state_indices=[3], last_only=.true., &
      snapshot_indices=reshape([4, SEQMIX_SKIP, SEQMIX_SKIP], [3, 1]))
    call agrees([last], whole(:, 4, 3), 'the last token of a slot''s series')

    call seqmix_module_forward(context, layer, x(:, 1, :), y, state, &
      state_indices=[1, 0, 2], stat=stat, errmsg=errmsg)
    call refused('state_indices', 'a slot of 0')
    call seqmix_module_forward(context, layer, x(:, 1, :), y, state, &
      mask=[.true., .true., .true.], stat=stat, errmsg=errmsg)
    call refused('mask needs an element for each sequence', 'a short mask')

    call seqmix_module_forward(context, layer, reshape([x(:, 3, 3), &
      x(:, 1, 2), x(:, 2, 1)], shape(y)), y, state, state_indices=[4, 2, 1])
    call agrees([y], [whole(:, 3, 3), whole(:, 1, 2), whole(:, 2, 1)], &
      'a snapshot, a masked cell and a stepped one go on from there')
    call seqmix_state_destroy(state)
  end subroutine

  subroutine test_narrow_state()
    type(seqmix_state) :: state
    type(seqmix_tensor) :: view
    real(real32) :: y(8, 2, cells)
    call seqmix_state_create(context, layer, cells, state, &
      options=seqmix_state_options(dtype=SEQMIX_F16))
    call seqmix_state_tensor(context, state, 'state', view)
    call ok(view%dtype == SEQMIX_F16, 'the large state may have 16 bits')
    call seqmix_module_forward(context, layer, x(:, :2, :), y, state)
    call seqmix_module_forward(context, layer, x(:, 3:, :), y, state)
    call near(real([y], real64), real([whole(:, 3:, :)], real64), 2e-3_real64, &
      'and is then right to those')
    call seqmix_state_destroy(state)
  end subroutine

  subroutine test_operator()
    real(real32), target :: pool(8, 3, cells + 1)
    real(real32) :: weight(4, 8), y(8, 4, cells), history(8, 3, cells)
    weight = reshape(random(size(weight)), shape(weight))
    call seqmix_conv(context, x=x, weight=weight, y=y, history_out=history)
    pool = 0
    call seqmix_conv(context, x=x, weight=weight, y=y, history=pool, &
      state_indices=[4, SEQMIX_SKIP, 1])
    call agrees([pool], [history(:, :, 3), spread(0.0, 1, 48), &
      history(:, :, 1)], 'an operator''s slots count from 1 too')
  end subroutine
end program
