# SEQMIX_PYTHON: Python's headers, which only the compiled part of seqmix.torch
# needs.  It keeps to the stable ABI, so it loads in any Python from 3.10 on.
# Sets the conditional HAVE_PYTHON_HEADERS, and seqmix_python for the summary.
AC_DEFUN([SEQMIX_PYTHON],
[PKG_CHECK_MODULES([PYTHON], [python3 >= 3.10], [seqmix_python=yes],
   [seqmix_python="no: Python's headers are missing"])
AM_CONDITIONAL([HAVE_PYTHON_HEADERS], [test "$seqmix_python" = yes])])
