! A Fortran program that uses the library.
program conv
  use seqmix
  implicit none
  type(seqmix_context) :: context
  ! Each output is its input plus twice the input before it.
  real :: x(1, 3, 1) = reshape([1, 2, 3], [1, 3, 1]), y(1, 3, 1) = 0
  real :: weight(2, 1) = reshape([2, 1], [2, 1])
  call seqmix_context_create(context, 'cpu')
  call seqmix_conv(context, x=x, weight=weight, y=y, activation=SEQMIX_ACTIVATION_NONE)
  print '(a, 3(1x, i0))', 'y =', nint(y)
  call seqmix_context_destroy(context)
end program
