! Couples a trained model into a time loop over 10,000 cells, with a restart.
!
!   cells [MODEL-FILE]
!
! In each cell the sun and the weather heat a surface, which loses heat to the
! sky and to the ground.  What the ground takes depends on the surface's past.
! A model learns that from a column of soil layers, and then replaces it.
! Every fifth cell is a lake, which a mask keeps out of the model.
! Temperatures are anomalies in units of 10 K, and a step is an hour.
!
! It writes cells.restart and, unless it is given a model, cells.safetensors.
program cells
  use seqmix
  implicit none

  integer, parameter :: cell_count = 10000, hours = 48, soil_layers = 6
  character(*), parameter :: restart_file = 'cells.restart'
  character(1024) :: model_file
  type(seqmix_context) :: context
  real, dimension(cell_count) :: whole, restarted, reference
  logical :: land(cell_count)

  land = .true.
  land(::5) = .false.
  call seqmix_context_create(context)
  if (command_argument_count() > 0) then
    call get_command_argument(1, model_file)
  else
    model_file = 'cells.safetensors'
    call train()
  end if

  call simulate(1, hours, whole)
  call simulate(1, hours / 2, restarted)
  call simulate(hours / 2 + 1, hours, restarted)
  call seqmix_context_destroy(context)

  reference = with_soil(conductance=1.0)
  print '(2(a, f4.2))', 'error in K: with the model ', error_of(whole), &
    ', with no ground ', error_of(with_soil(conductance=0.0))
  if (any(transfer(restarted, [0]) /= transfer(whole, [0]))) &
    error stop 'the restarted run differs'
  print '(a)', 'the restarted run equals the whole one, bit for bit'

contains

  ! As a job would: all that it knows of earlier hours is in the restart file.
  subroutine simulate(first, last, surface)
    integer, intent(in) :: first, last
    real, intent(out) :: surface(cell_count)
    type(seqmix_module) :: model
    type(seqmix_state) :: state
    real :: x(1, cell_count), uptake(1, cell_count)
    real, allocatable :: memory(:, :)
    integer :: hour, unit

    call seqmix_module_load(context, model_file, model)
    call seqmix_state_create(context, model, cell_count, state)
    allocate (memory(seqmix_state_size(model), cell_count))
    surface = 0
    if (first > 1) then
      open (newunit=unit, file=restart_file, access='stream', status='old')
      read (unit) surface, memory
      close (unit)
      call seqmix_state_import(context, state, memory)
    end if

    do hour = first, last
      x(1, :) = surface
      ! A masked cell keeps its state, and its uptake is zero.
      call seqmix_module_forward(context, model, x, uptake, state, mask=land)
      call warm_surface(hour, uptake(1, :), surface)
    end do

    if (last < hours) then
      call seqmix_state_export(context, state, memory)
      open (newunit=unit, file=restart_file, access='stream', status='replace')
      write (unit) surface, memory
      close (unit)
    end if
    call seqmix_state_destroy(state)
    call seqmix_module_destroy(model)
  end subroutine

  ! Learns from a few cells that have soil.
  subroutine train()
    integer, parameter :: samples = 16, steps = 500
    real, dimension(1, hours, samples) :: x, uptake, y, grad_y
    real :: surface(samples), soil(soil_layers, samples), loss
    type(seqmix_module) :: model
    type(seqmix_tape) :: tape
    type(seqmix_optimizer) :: optimizer
    integer :: hour, step, status
    character(200) :: message

    surface = 0
    soil = 0
    do hour = 1, hours
      x(1, hour, :) = surface
      call warm_soil(surface, soil, uptake(1, hour, :))
      call warm_surface(hour, uptake(1, hour, :), surface)
    end do

    call seqmix_model_create(context, seqmix_model_config(inputs=1, &
      outputs=1), seqmix_layer_config(mixer=SEQMIX_MIXER_MAMBA3, width=8, &
      head_size=8, state_size=4), model)
    call seqmix_tape_create(context, tape)
    call seqmix_optimizer_create(context, model, optimizer)
    do step = 1, steps
      call seqmix_module_forward(context, model, x, y, tape=tape)
      call seqmix_squared_error_backward(context, y, uptake, grad_loss=1.0, &
        grad_prediction=grad_y)
      call seqmix_module_zero_gradients(context, model)
      call seqmix_module_backward(context, model, tape, grad_y)
      call seqmix_module_clip_gradients(context, model, max_norm=1.0)
      call seqmix_adamw_step(context, model, optimizer, &
        seqmix_adamw_config(learning_rate=0.03 * (steps + 1 - step) / steps), &
        stat=status, errmsg=message)
      ! Gradients that are not finite cost one step, and change nothing.
      if (status == SEQMIX_ERROR_NOT_FINITE) then
        print '(a, i0, 2a)', 'step ', step, ' is skipped: ', trim(message)
      else
        call seqmix_report(context, status)
      end if
    end do
    call seqmix_squared_error(context, y, uptake, loss)
    print '(a, es7.1)', 'trained to a loss of ', loss

    call seqmix_module_save(context, model, model_file)
    call seqmix_optimizer_destroy(optimizer)
    call seqmix_tape_destroy(tape)
    call seqmix_module_destroy(model)
  end subroutine

  ! Each cell has its own longitude, and its own weather.
  subroutine warm_surface(hour, uptake, surface)
    integer, intent(in) :: hour
    real, intent(in) :: uptake(:)
    real, intent(inout) :: surface(:)
    real, parameter :: two_pi = 2 * acos(-1.0)
    real :: sun, weather
    integer :: cell
    do cell = 1, size(surface)
      sun = sin(two_pi * (hour / 24.0 + 0.618034 * cell))
      weather = 0.5 * sin(two_pi * (hour / 61.0 + 0.414214 * cell))
      surface(cell) = surface(cell) &
        + 0.3 * (sun + weather - 0.5 * surface(cell) - uptake(cell))
    end do
  end subroutine

  ! Heat diffuses down from the surface, and none leaves at the bottom.
  subroutine warm_soil(surface, soil, uptake)
    real, intent(in) :: surface(:)
    real, intent(inout) :: soil(:, :)
    real, intent(out) :: uptake(:)
    real :: flux(soil_layers + 1)
    integer :: cell
    flux = 0
    do cell = 1, size(surface)
      flux(1) = surface(cell) - soil(1, cell)
      flux(2:soil_layers) = soil(:soil_layers - 1, cell) - soil(2:, cell)
      soil(:, cell) = soil(:, cell) + 0.2 * (flux(:soil_layers) - flux(2:))
      uptake(cell) = flux(1)
    end do
  end subroutine

  ! The same run with soil in the model's place.
  function with_soil(conductance) result(surface)
    real, intent(in) :: conductance
    real :: surface(cell_count), uptake(cell_count)
    real, allocatable :: soil(:, :)
    integer :: hour
    allocate (soil(soil_layers, cell_count), source=0.0)
    surface = 0
    do hour = 1, hours
      call warm_soil(surface, soil, uptake)
      call warm_surface(hour, merge(conductance * uptake, 0.0, land), surface)
    end do
  end function

  real function error_of(surface)
    real, intent(in) :: surface(cell_count)
    error_of = 10 * sqrt(sum((surface - reference)**2) / cell_count)
  end function
end program
