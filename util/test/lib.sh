# shellcheck shell=bash
# What the tests of the tools share. They set `tool` to the command under test.
. "$(dirname "${BASH_SOURCE[0]}")/../../contrib/lib/tally.sh"

declare -a tool
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
unset "${!FI_ZRNDV_@}" "${!FI_LOG_@}"

# run STATUS ARGUMENT...: keeps what the tool prints in `output`.
run() {
	local status=0

	output=$("${tool[@]}" "${@:2}" 2>&1) || status=$?
	((status == $1)) || fail "status $status, not $1: $output"
}

says() {
	local text

	for text; do
		[[ $output == *"$text"* ]] || fail "no '$text' in: $output"
	done
}

# tamper CALL[,CALL...] ACTION: from now on, those system calls of the tool have strace's ACTION.
tamper() {
	strace -o /dev/null true || skip "strace cannot trace here"
	tool=(strace -f --seccomp-bpf -o /dev/null -e "trace=$1" -e "inject=$1:$2" "${tool[@]}")
}

# on_a_new_host IP_COMMAND...: from now on, each run has a network and mounts of its own.
on_a_new_host() {
	local enter=(unshare --map-root-user --net --mount)

	"${enter[@]}" true || skip "namespaces cannot be made here"
	# shellcheck disable=SC2016 # for the inner shell
	tool=("${enter[@]}" sh -c 'echo "$0" | ip -batch - && exec "$@"' "$(printf '%s\n' "$@")" "${tool[@]}")
}
