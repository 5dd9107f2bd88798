#!/bin/sh
# What the ranks send arrives, and what goes wrong on one is told to all.

# shellcheck source=tests/mpi/common.sh
. "${top_srcdir:?}/tests/mpi/common.sh"

relay 3 transfers
relay 3 refusals
relay 3 faults
finish
