AC_DEFUN([SEQMIX_OPENCL], [seqmix_opencl=no])
