use seqmix
type(seqmix_context) :: context
type(seqmix_module) :: model
type(seqmix_state) :: state
real :: x(1, 10000) = 0.5, y(1, 10000)  ! (feature, cell)
call seqmix_context_create(context)
call seqmix_module_load(context, 'cells.safetensors', model)
call seqmix_state_create(context, model, 10000, state)
do i = 1, 24
  call seqmix_module_forward(context, model, x, y, state)
  print '(i2, f6.2)', i, y(1, 1)
end do
end
