#!/bin/sh
# Segments of time on two hosts, over TCP.  The hosts are new namespaces of this
# machine, with a name and a network of their own, joined by one cable.

if [ "${1-}" = --agent ]; then
  shift 2
  exec nsenter --target "${second_host:?}" --net --uts sh -c "$*"
fi

if [ "${1-}" != --inside ] && [ "${SEQMIX_TEST_FULL-}" = 1 ] \
  && unshare --net --uts ip link add one type veth peer name two 2> /dev/null; then
  exec unshare --net --uts sh "$0" --inside
fi

# shellcheck source=tests/mpi/common.sh
. "${top_srcdir:?}/tests/mpi/common.sh"

is_full || skip_all 'it is left to make check-release'
[ "${1-}" = --inside ] || skip_all 'namespaces cannot be made'
$MPIRUN --version | grep -q 'Open MPI' || skip_all 'it is for Open MPI'

# equip NAME NUMBER: commands for a host, whose end of the cable has its name.
equip () {
  echo "hostname $1 && ip link set lo up && ip link set $1 up" \
    "&& ip address add 10.0.0.$2/24 dev $1"
}

on_second () {
  sh "$top_srcdir/tests/mpi/hosts.sh" --agent two "$@"
}

# The second host lasts as long as this process, which ends with our pipe.
mkfifo lifeline ready
unshare --net --uts sh -c 'echo > ready; exec cat lifeline' &
export second_host=$!
read -r _ < ready
exec 9> lifeline

connect () {
  ip link add one type veth peer name two netns "$second_host" \
    && sh -c "$(equip one 1)" && on_second "$(equip two 2)"
}

cable_has_carried () {
  on_second cat /proc/net/dev > stdout \
    && awk '$1 == "two:" { exit !($2 > 1e5 && $10 > 1e5) }' stdout
}

ok 'the hosts are connected' connect
export OMPI_MCA_plm=rsh OMPI_MCA_btl=self,tcp
export OMPI_MCA_plm_rsh_agent="sh $top_srcdir/tests/mpi/hosts.sh --agent"
export OMPI_MCA_oob_tcp_if_include=10.0.0.0/24
export OMPI_MCA_btl_tcp_if_include=10.0.0.0/24
MPIRUN="$MPIRUN --host 10.0.0.1:2,10.0.0.2:1 --map-by node"
relay 3 segments
ok 'messages went both ways between them' cable_has_carried
finish
