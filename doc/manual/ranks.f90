program ranks
  use mpi_f08
  use seqmix
  use seqmix_mpi
  implicit none
  type(seqmix_context) :: context
  type(seqmix_module) :: layer
  type(seqmix_tensor) :: gradient
  real :: value(1)
  integer :: provided, rank, world

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  world = MPI_COMM_WORLD%mpi_val
  call seqmix_mpi_context_create(context, world)

  if (rank == 0) &
    call seqmix_layer_create(context, seqmix_layer_config(width=32), layer)
  call seqmix_mpi_broadcast(context, layer, 0, world)

  value = merge(8, 4, rank == 0)
  call seqmix_module_gradient(context, layer, 'D', gradient)
  call seqmix_copy(context, gradient, value)
  call seqmix_mpi_allreduce_gradients(context, layer, 10 + 20 * rank, world)
  call seqmix_copy(context, value, gradient)
  print '(a, f0.2)', 'mean ', value

  call seqmix_module_destroy(layer)
  call seqmix_context_destroy(context)
  call MPI_Finalize()
end program
