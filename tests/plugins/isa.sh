#!/bin/sh
# cl/mma/nvidia.h, amd.h and intel.h pass the plugin's check of matrix
# instructions, on the host, against plain models of those instructions.

# shellcheck source=tests/tap.sh
. "${top_srcdir:?}/tests/tap.sh"

command -v clang > /dev/null || skip_all 'clang is not installed'

# passes SMX_MMA FLAG...
passes () {
  mma=$1
  shift
  # On the host a kernel's local arrays are static, so its threads share them.
  clang -x cl -cl-std=CL1.2 -w -O1 -fno-strict-aliasing -I"$top_srcdir" \
    -include "$top_srcdir/tests/plugins/isa/instructions.h" "$@" \
    -DSMX_MMA="$mma" -DTYPE=3 -DVARIANT=0 -c -o check.o \
    "$top_srcdir/cl/mma/check.cl" 2> stderr \
    && clang -I"$top_srcdir" -pthread -o check check.o \
      "$top_srcdir/tests/plugins/isa/threads.c" 2> stderr \
    && ./check "$mma"
}

# RDNA 3's instruction, with RDNA 4's rows.
notices () {
  passes 3 -DWRONG_ROWS
  [ $? -eq 1 ] && [ ! -s stderr ]
}

ok 'NVIDIA: mma.sync' passes 1
ok 'CDNA: mfma' passes 2
ok 'RDNA 3: wmma' passes 3
ok 'RDNA 4: wmma' passes 4
ok 'Xe-HPC: dpas in subgroups of 16' passes 5
ok 'Xe-HPG: dpas in subgroups of 8' passes 6
ok 'the check notices an instruction with another layout' notices
finish
