# shellcheck shell=bash
# Gets zrndv and what it needs onto this machine. All but Debian's packages goes under build/.

TOP=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# Functions in the tables of libfabric and of the NICs take parameters that they have no use for.
WARNINGS="-Wall -Wextra -Wno-unused-parameter${CI:+ -Werror}"

# usage [ARGUMENT...]: shows the script's opening comment and exits, with status 2 unless help was asked for.
usage() {
	sed -n '2,/^[^#]/s/^# //p' "$TOP/contrib/${0##*/}"
	[[ $* == -h || $* == --help ]] && exit
	exit 2
}

# install_packages [PACKAGE...]: installs what is missing of these and of what a build needs.
install_packages() {
	local package missing=() sudo=()

	if ! command -v apt-get >/dev/null; then
		echo "This is not Debian, so nothing is installed; man/zrndv_install.7.md lists what zrndv needs."
		return
	fi
	for package in autoconf automake libtool pkgconf make gcc libc6-dev libfabric-dev \
		libibverbs-dev libnl-route-3-dev uthash-dev lowdown iproute2 "$@"; do
		[[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
			missing+=("$package")
	done
	((${#missing[@]})) || return 0
	echo "Installing missing packages: ${missing[*]}"
	((EUID == 0)) || sudo=(sudo)
	local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
	# One unreachable source fails the update, though it may hold nothing that we need.
	quietly "${apt[@]}" update || true
	quietly "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
	local output

	output=$("$@" 2>&1) && return
	printf '%s\n' "$output" "Failed: $*" >&2
	return 1
}

# configure release|plain|asan|tsan: prepares build/VARIANT, which $BUILD then names.
# `release` is what users install. The others are for tests, and check the provider's assertions.
configure() {
	local debug=--enable-debug

	case $1 in
	release) BUILD_CFLAGS="-g1 -O2" debug=--disable-debug ;;
	plain) BUILD_CFLAGS="-g1 -O2" ;;
	asan) BUILD_CFLAGS="-g1 -O1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all" ;;
	tsan) BUILD_CFLAGS="-g1 -O1 -fsanitize=thread -Wno-tsan" ;;
	esac
	export BUILD=$TOP/build/$1
	mkdir -p "$BUILD" || return
	[[ -x $TOP/configure ]] || quietly autoreconf -fi "$TOP" || return
	# A package that came since the last time, such as Criterion, changes what is built.
	[[ $BUILD/config.status -nt /var/lib/dpkg/status && $("$BUILD/config.status" --config) == *$debug* ]] && return
	# make does not notice a change of flags.
	[[ ! -f $BUILD/config.status || $("$BUILD/config.status" --config) == *$debug* ]] ||
		find "$BUILD" \( -name '*.o' -o -name '*.lo' \) -delete
	quietly env -C "$BUILD" ../../configure "$debug" CFLAGS="$BUILD_CFLAGS"
}

# build VARIANT [MAKE ARGUMENT...]: and exports the environment in which programs use that build,
# on loopback.
build() {
	configure "$1" || return
	export FI_PROVIDER=zrndv FI_PROVIDER_PATH=$BUILD/prov/zrndv/.libs FI_ZRNDV_IFACE=lo
	export PATH=$BUILD/util:$PATH
	make -s -C "$BUILD" -j"$(nproc)" CFLAGS="$BUILD_CFLAGS $WARNINGS" LIBTOOLFLAGS=--silent "${@:2}" >/dev/null
}

# conda_env NAME: sets CONDA to a prefix with that software from conda-forge.
# Fails with 77, the status of a skipped test, if there is no micromamba to get it with.
conda_env() {
	local -A specs=(
		[mpich5]="mpich=5 libfabric=2.6"
		[openmpi5]="openmpi=5 libfabric=2.6"
		[intelmpi]="impi_rt=2021.17"
		[rhel8]="gcc_impl_linux-64=8.5 sysroot_linux-64=2.28 libfabric=1.22 libnl rdma-core"
		[libfabric2.6]="libfabric=2.6"
		[libfabric1.22]="libfabric=1.22"
	)

	CONDA=$TOP/build/conda/$1
	[[ -f $CONDA/ready ]] && return
	if ! command -v micromamba >/dev/null; then
		echo "conda-forge's ${specs[$1]} needs micromamba"
		return 77
	fi
	# shellcheck disable=SC2086 # one word for each package
	quietly micromamba create -y -p "$CONDA" -c conda-forge ${specs[$1]} && touch "$CONDA/ready"
}
