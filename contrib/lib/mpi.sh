# shellcheck shell=bash
# Compiles and starts MPI jobs that stay on this machine. Needs build.sh; the checks need tally.sh.

# use_mpi mpich5|openmpi5|openmpi4|intelmpi: sets MPICC and MPIEXEC. Open MPI 4 is Debian's.
use_mpi() {
	if [[ $1 == openmpi4 ]]; then
		MPICC=(mpicc.openmpi) MPIEXEC=mpiexec.openmpi
	elif [[ $1 == intelmpi ]]; then
		# The package has no headers. Intel MPI has MPICH's ABI, so MPICH's serve.
		conda_env mpich5 || return
		MPICC=(gcc -isystem "$CONDA/include")
		conda_env intelmpi || return
		MPICC+=("-Wl,-rpath,$CONDA/lib,--allow-shlib-undefined,--no-as-needed" "$CONDA/lib/libmpi.so")
		MPIEXEC=$CONDA/bin/mpiexec
		export I_MPI_ROOT=$CONDA PATH=$PATH:$CONDA/bin
	else
		conda_env "$1" || return
		# These libraries find their own C++ runtime when they run, not when we link.
		MPICC=("$CONDA/bin/mpicc" "-Wl,-rpath,$CONDA/lib,--allow-shlib-undefined")
		MPIEXEC=$CONDA/bin/mpiexec
	fi
	export MPIEXEC MPICH_CC=gcc OMPI_CC=gcc
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
	launchers_use lo
}

# launchers_use INTERFACE: for the launchers' own traffic.
launchers_use() {
	export HYDRA_IFACE=$1 I_MPI_HYDRA_IFACE=$1
	export OMPI_MCA_oob_tcp_if_include=$1 PRTE_MCA_prte_if_include=$1
}

# mpi_compile PROGRAM SOURCE...
mpi_compile() {
	# shellcheck disable=SC2086 # a list of flags
	"${MPICC[@]}" -std=gnu11 -O2 -g -pthread $WARNINGS -o "$@"
}

# mpi_tests PROGRAM: compiles the tests of fabtests/mpi.
mpi_tests() {
	mpi_compile "$1" "$TOP"/fabtests/mpi/{main,test,p2p,collectives,rma,queues,two_hosts}.c
}

namespaces=(--net --mount --pid --fork --mount-proc --kill-child)
((EUID == 0)) || namespaces+=(--map-root-user)

can_make_namespaces() {
	unshare "${namespaces[@]}" true 2>/dev/null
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

# job COMMAND...: prints the job's output and keeps it for `carried`.
job() {
	output=$(isolated "$@" 2>&1) || fail "$output"
	echo "$output"
}

# carried ops|bytes TRANSPORT PROTOCOL LEAST [MOST]: operations count at both of their ends.
carried() {
	local sum

	sum=$(stats_sum "$1" "$2" "$3" <<<"$output")
	((sum >= $4 && sum <= ${5:-sum})) || fail "$2 $3 carried $sum $1, not ${5:+from }$4 ${5:+to }${5:-or more}"
}
