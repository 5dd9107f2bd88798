# Starts MPI programs on this machine.  For a shell in a scratch folder.
# shellcheck shell=sh

: "${MPIRUN:=mpirun}"

# Variables, not options, so that other MPIs ignore them.  Open MPI must run as
# root, with more ranks than processors, and without ssh, a network or ptrace.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_plm=isolated OMPI_MCA_oob_tcp_if_include=127.0.0.0/8
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
export OMPI_MCA_btl_vader_single_copy_mechanism=none
# Other tests need the processors too.
export OMPI_MCA_hwloc_base_binding_policy=none
export PRTE_MCA_hwloc_default_binding_policy=none
export OMPI_MCA_mpi_yield_when_idle=1
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# hwloc would load every GPU driver, and look for displays.
export HWLOC_COMPONENTS=-opencl,-gl

has_mpirun () {
  command -v "${MPIRUN%% *}" > /dev/null
}

# launch RANKS PROGRAM ARGUMENT...: a deadlock becomes a failure.  Launchers
# that share a temporary folder race to create and remove their files in it.
launch () {
  # shellcheck disable=SC2086 # a command with options
  TMPDIR=$PWD timeout -k 10 120 $MPIRUN -n "$@" < /dev/null
}
