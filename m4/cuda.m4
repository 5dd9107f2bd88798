AC_DEFUN([SEQMIX_CUDA], [seqmix_cuda=no])
