#!/bin/sh
# Ranks with uneven shares match one process on the whole batch.

# shellcheck source=tests/mpi/common.sh
. "${top_srcdir:?}/tests/mpi/common.sh"

relay 2 training
relay 3 training
finish
