! Parameters, training, tokens and checkpoints.
program models
  use tap
  implicit none

  type(seqmix_layer_config), parameter :: layer &
    = seqmix_layer_config(width=8, head_size=4, state_size=4, seed=3)
  ! Blanks pad it.
  character(80), parameter :: path = 'fortran-models.safetensors'
  type(seqmix_context) :: context
  type(seqmix_module) :: model
  real(real32) :: x(3, 6, 2), y(2, 6, 2)

  call seqmix_context_create(context, 'cpu')
  call seqmix_model_create(context, seqmix_model_config(blocks=2, inputs=3, &
    outputs=2), layer, model)
  x = reshape(random(size(x)), shape(x))
  call test_parameters()
  call test_training()
  call test_checkpoints()
  call test_tokens()
  call test_options()
  call seqmix_module_destroy(model)
  call seqmix_module_forward(context, model, x, y, stat=stat, errmsg=errmsg)
  call refused('module', 'a module that is destroyed is null')
  call seqmix_context_destroy(context)
  call done()

contains

  function flat(view) result(numbers)
    type(seqmix_tensor), intent(in) :: view
    real(real32) :: numbers(view%shape(1))
    call seqmix_copy(context, numbers, view)
  end function

  subroutine test_parameters()
    type(seqmix_model_config) :: config
    type(seqmix_layer_config) :: found
    type(seqmix_tensor) :: view
    real(real64) :: weight(8, 2)
    real(real32) :: kept(8, 2)
    call seqmix_module_config(context, model, config, found)
    call ok(config%blocks == 2 .and. config%inputs == 3 &
      .and. found%heads == 4, &
      'a model tells its config, with the defaults worked out')
    call ok(seqmix_module_parameter_name(model, 1) /= '' &
      .and. len(seqmix_module_parameter_name(model, 0)) == 0, &
      'parameters count from 1')
    call seqmix_module_parameter(context, model, 'output_proj.weight  ', view)
    call seqmix_copy(context, kept, view)
    weight = 0
    call seqmix_module_set_parameter(context, model, 'output_proj.weight', &
      weight)
    call seqmix_module_set_parameter(context, model, 'output_proj.bias', &
      [1.5_real32, -2.0_real32])
    call seqmix_module_forward(context, model, x, y)
    call ok(same([y], [spread([1.5_real32, -2.0_real32], 2, 12)]), &
      'setting them has effect')
    call seqmix_module_set_parameter(context, model, 'output_proj.weight', kept)
    call seqmix_module_parameter(context, model, 'nonesuch', view, stat, errmsg)
    call refused('nonesuch', 'an unknown parameter')
  end subroutine

  subroutine test_training()
    type(seqmix_tape) :: tape
    type(seqmix_optimizer) :: optimizer
    type(seqmix_tensor) :: parameters, gradients
    real(real32), allocatable :: before(:), gradient(:)
    real(real32) :: norm
    integer(int64) :: lineage
    call seqmix_module_forward(context, model, x, y, tape=tape, stat=stat, &
      errmsg=errmsg)
    call refused('tape has not been created', &
      'a null tape is not an absent one')
    call seqmix_tape_create(context, tape)
    call seqmix_optimizer_create(context, model, optimizer)
    call seqmix_module_forward(context, model, x, y, tape=tape)
    call seqmix_module_backward(context, model, tape, y)
    call seqmix_module_parameter(context, model, view=parameters)
    call seqmix_module_gradient(context, model, view=gradients)
    allocate (before, source=flat(parameters))
    allocate (gradient, source=flat(gradients))
    call seqmix_module_clip_gradients(context, model, 0.5_real32, norm)
    call near(real([norm, flat(gradients)], real64), real([norm2(gradient), &
      gradient * 0.5 / norm2(gradient)], real64), allowed(real32), 'clipping')

    gradient(:) = flat(gradients)
    call seqmix_adamw_step(context, model, optimizer, &
      seqmix_adamw_config(learning_rate=0.25, eps=0.125, weight_decay=0))
    call near(real(flat(parameters), real64), &
      real(before - 0.25 * gradient / (abs(gradient) + 0.125), real64), &
      allowed(real32), 'the first step of AdamW')
    call seqmix_module_zero_gradients(context, model)
    call ok(same(flat(gradients), 0 * abs(before)), 'zeroing the gradients')
    call seqmix_module_set_parameter(context, model, value=before)
    call ok(same(flat(parameters), before), 'setting all parameters at once')

    call seqmix_optimizer_save(context, optimizer, path)
    call seqmix_optimizer_destroy(optimizer)
    call seqmix_optimizer_load(context, model, path, optimizer)
    call ok(seqmix_optimizer_steps(optimizer) == 1, &
      'an optimizer is saved and loaded')
    call seqmix_optimizer_destroy(optimizer)
    call seqmix_module_lineage(context, model, lineage)
    call seqmix_module_set_lineage(context, model, not(lineage))
    call seqmix_optimizer_load(context, model, path, optimizer, stat, errmsg)
    call refused('lineage', 'but not for another model', SEQMIX_ERROR_FORMAT)
    call seqmix_optimizer_load_with(context, model, path, &
      seqmix_load_options(any_lineage=1), optimizer)
    call ok(seqmix_optimizer_steps(optimizer) == 1, 'unless that is asked for')

    call seqmix_module_set_metadata(context, model, 'units ', ' "mm"  ')
    call ok(seqmix_module_metadata(model, 'units') // '.' == ' "mm".' &
      .and. seqmix_module_metadata_key(model, 1) == 'units', 'metadata')
    call seqmix_module_set_metadata(context, model, 'units', &
      'a' // achar(0) // 'b', stat, errmsg)
    call refused('null character', 'but none that C would cut short')
    call seqmix_module_set_metadata(context, model, 'units')
    call ok(len(seqmix_module_metadata(model, 'units')) == 0 &
      .and. len(seqmix_module_metadata_key(model, 1)) == 0, 'and its removal')

    call seqmix_module_set_trainable(context, model, flag=.false.)
    call seqmix_module_set_trainable(context, model, &
      seqmix_module_parameter_name(model, 2) // ' ', .true.)
    call ok(.not. seqmix_module_trainable(model, 1), 'all can be frozen')
    call ok(seqmix_module_trainable(model, 2), 'and one thawed')
    call seqmix_module_set_trainable(context, model, '', .true.)

    gradient(:) = huge(norm)
    call seqmix_copy(context, gradients, gradient)
    call seqmix_module_check_gradients(context, model, stat, errmsg)
    call refused('finite', 'a norm that overflows', SEQMIX_ERROR_NOT_FINITE)
    call seqmix_optimizer_destroy(optimizer)
    call seqmix_tape_destroy(tape)
  end subroutine

  subroutine expect_same_model(loaded, what)
    type(seqmix_module), intent(inout) :: loaded
    character(*), intent(in) :: what
    real(real32) :: again(2, 6, 2)
    call seqmix_module_forward(context, loaded, x, again)
    call ok(same([again], [y]), what)
    call seqmix_module_destroy(loaded)
  end subroutine

  subroutine test_checkpoints()
    type(seqmix_module) :: loaded
    type(seqmix_tensor) :: got, want
    integer(int8), allocatable :: bytes(:)
    real(real64) :: wide(2, 6, 2)
    call seqmix_module_forward(context, model, x, y)
    call seqmix_module_save(context, model, path)
    call seqmix_module_load(context, path, loaded)
    call expect_same_model(loaded, 'a model is saved and loaded')
    call read_file(path, bytes)
    call seqmix_module_load_memory(context, bytes, loaded)
    call expect_same_model(loaded, 'also from memory')
    call seqmix_module_load(context, path, loaded, &
      seqmix_load_options(dtype=SEQMIX_F64))
    call seqmix_module_forward(context, loaded, real(x, real64), wide)
    call near(real([y], real64), [wide], allowed(real32), 'and as another type')
    call seqmix_module_destroy(loaded)

    call seqmix_layer_load(context, path, 'backbone.layers.1.mixer.  ', loaded)
    call seqmix_module_parameter(context, loaded, 'dt_bias', got)
    call seqmix_module_parameter(context, model, &
      'backbone.layers.1.mixer.dt_bias', want)
    call ok(same(flat(got), flat(want)), 'one layer of it is loaded')
    call seqmix_module_destroy(loaded)

    call seqmix_module_load_memory(context, bytes(:0), loaded, stat=stat, &
      errmsg=errmsg)
    call refused('', 'no bytes are no model', SEQMIX_ERROR_FORMAT)
    call read_file(environment('top_srcdir') &
      // '/tests/checkpoints/soil/model.safetensors', bytes)
    call seqmix_module_load_memory(context, bytes, loaded, config='{', &
      stat=stat, errmsg=errmsg)
    call refused('config', 'a malformed config', SEQMIX_ERROR_FORMAT)
    call delete_file(path)
    call seqmix_module_load(context, path, loaded, stat=stat, errmsg=errmsg)
    call refused(trim(path), 'a missing file', SEQMIX_ERROR_FILE)
  end subroutine

  subroutine test_options()
    type(seqmix_module) :: other
    type(seqmix_tape) :: tape
    real(real32) :: gappy(3, 6, 2), again(2, 6, 2), dx(3, 6, 2, 2)
    integer :: i
    call seqmix_model_create(context, seqmix_model_config(blocks=2, inputs=3, &
      outputs=2, standardize=1, nan_is_missing=1, dropout=0.5), layer, other)
    call seqmix_module_set_parameter(context, other, 'input_mean', &
      [100.0, 100.0, 100.0])
    call seqmix_module_set_parameter(context, other, 'output_scale', [2.0, 2.0])
    gappy = x + 100
    gappy(2, 3, 1) = transfer(-1_int32, 0.0)
    x(2, 3, 1) = 0
    call seqmix_module_forward(context, other, gappy, again)
    call seqmix_module_destroy(model)
    call seqmix_model_create(context, seqmix_model_config(blocks=2, inputs=3, &
      outputs=2), layer, model)
    call seqmix_module_forward(context, model, x, y)
    call near(real([again], real64), real([2 * y], real64), allowed(real32), &
      'physical units, with a gap')

    call seqmix_tape_create(context, tape)
    call seqmix_module_forward(context, other, gappy, y, tape=tape, &
      dropout_seed=4)
    call ok(.not. same([y], [again]), 'dropout')
    call seqmix_module_backward(context, other, tape, y, dx(:, :, :, 1))
    call seqmix_module_forward(context, other, gappy, again, tape=tape, &
      dropout_seed=4, recompute=.true., &
      dropout_counters=reshape([(int(i, int64), i = 0, 11)], [6, 2]))
    call seqmix_module_backward(context, other, tape, y, dx(:, :, :, 2))
    call ok(same([y, dx(:, :, :, 1)], [again, dx(:, :, :, 2)]), &
      'the same with its counters, and recomputed')
    call seqmix_tape_destroy(tape)
    call seqmix_module_destroy(other)
  end subroutine

  subroutine test_tokens()
    integer(int32), parameter :: tokens(3, 2) = reshape([0, 4, 2, 1, 1, 3], &
      [3, 2])
    type(seqmix_module) :: language
    type(seqmix_state) :: state
    real(real32) :: logits(0:4, 3, 2), again(0:4, 3, 2), table(8, 0:4)
    integer :: t
    call seqmix_model_create(context, seqmix_model_config(vocabulary=5, &
      tied_head=1), layer, language)
    ! Unit vectors: once the mixer adds nothing, each token predicts itself.
    table = reshape([(merge(1, 0, mod(t, 9) == 0), t = 0, size(table) - 1)], &
      shape(table))
    call seqmix_module_set_parameter(context, language, &
      seqmix_module_parameter_name(language, 1), table)
    call seqmix_module_forward(context, language, tokens, logits)
    call seqmix_module_forward(context, language, int(tokens, int64), again)
    call ok(same([again], [logits]), 'tokens of either kind')
    call seqmix_state_create(context, language, 2, state)
    do t = 1, 3
      call seqmix_module_forward(context, language, tokens(t, :), &
        again(:, t, :), state)
    end do
    call near(real([again], real64), real([logits], real64), allowed(real32), &
      'one at a time')

    call seqmix_module_set_parameter(context, language, &
      'backbone.layers.0.mixer.norm.weight', spread(0.0_real32, 1, 16))
    call seqmix_module_forward(context, language, tokens, logits)
    call near(real([logits], real64), &
      [table(:5, [tokens]) / sqrt(0.125_real64 + layer%eps)], allowed(real32), &
      'token ids count from 0')
    call seqmix_module_forward(context, language, tokens + 1, logits, &
      stat=stat, errmsg=errmsg)
    call refused('5', 'and end before the size of the vocabulary')
    call seqmix_state_destroy(state)
    call seqmix_module_destroy(language)
  end subroutine
end program
