# shellcheck shell=bash
# Compiles and starts MPI jobs that stay on this machine. Needs build.sh.

# use_mpi mpich5|openmpi5|openmpi4: sets MPICC and MPIEXEC. Open MPI 4 is Debian's.
use_mpi() {
	if [[ $1 == openmpi4 ]]; then
		MPICC=mpicc.openmpi MPIEXEC=mpiexec.openmpi
	else
		conda_env "$1" || return
		MPICC=$CONDA/bin/mpicc MPIEXEC=$CONDA/bin/mpiexec
	fi
	export MPIEXEC MPICH_CC=gcc OMPI_CC=gcc
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
	launchers_use lo
}

# launchers_use INTERFACE: for the launchers' own traffic.
launchers_use() {
	export HYDRA_IFACE=$1 OMPI_MCA_oob_tcp_if_include=$1 PRTE_MCA_prte_if_include=$1
}

# mpi_compile PROGRAM SOURCE...
mpi_compile() {
	# conda-forge's libraries find their own C++ runtime when they run, not when we link.
	# shellcheck disable=SC2086 # a list of flags
	"$MPICC" -std=gnu11 -O2 -g -pthread $WARNINGS -Wl,--allow-shlib-undefined -o "$@"
}

namespaces=(--net --mount --pid --fork --mount-proc --kill-child)
((EUID == 0)) || namespaces+=(--map-root-user)

can_make_namespaces() {
	unshare "${namespaces[@]}" ip link set lo up 2>/dev/null
}

# isolated COMMAND...: under a watchdog and, for a user who may make namespaces, on a network of
# its own, where no process outlives it.
isolated() {
	local enter=() scratch status=0

	can_make_namespaces &&
		enter=(unshare "${namespaces[@]}" sh -c 'ip link set lo up && "$@"; exit' sh)
	# Open MPI names its session folder after the uid and pid, which namespaces repeat.
	scratch=$(mktemp -d) || return
	TMPDIR=$scratch "${enter[@]}" timeout --foreground --verbose -k 5 "${WATCHDOG:-180}" "$@" || status=$?
	rm -rf "$scratch"
	return "$status"
}

# stats_sum ops|bytes TRANSPORT PROTOCOL < OUTPUT: adds up FI_ZRNDV_STATS's lines over all ranks.
# The transport and protocol are regular expressions.
stats_sum() {
	sed -nE "s/.*zrndv: stats .* transport=($2) protocol=($3) (.* )?$1=([0-9]+).*/\\4/p" |
		awk '{ sum += $1 } END { printf "%.0f\n", sum }'
}
