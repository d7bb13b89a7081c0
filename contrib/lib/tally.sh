# shellcheck shell=bash
# Runs and counts the cases of a test script. As in Automake, status 77 means skipped.

passed=0 failed=0 skipped=0

# try NAME COMMAND...: one case, in a subshell that ends at its first failed command.
# Its output is shown if it fails; its last line gives the reason if it skips.
try() {
	local name=$1 output status

	shift
	output=$(
		exec 2>&1 </dev/null
		set -e -o pipefail
		"$@"
	)
	status=$?
	case $status in
	0) echo "PASS $name" && ((++passed)) ;;
	77) echo "SKIP $name: ${output##*$'\n'}" && ((++skipped)) ;;
	*) printf '%s\n' "$output" "FAIL $name (status $status)" && ((++failed)) ;;
	esac
}

# count_in OUTPUT: adds the counts of its closing line to ours. Fails if it has no such line.
count_in() {
	[[ $1 =~ ([0-9]+)\ passed,\ ([0-9]+)\ failed,\ ([0-9]+)\ skipped$ ]] || return
	: $((passed += BASH_REMATCH[1], failed += BASH_REMATCH[2], skipped += BASH_REMATCH[3]))
}

# suite PROGRAM ARGUMENT...: one run of a test program in fabtests/, whose tests are all counted.
suite() {
	local output status start=$SECONDS failed_before=$failed

	output=$("${BUILD:-build/plain}/fabtests/$1" "${@:2}" 2>&1)
	status=$?
	# libfabric may log after the closing line, as it unloads.
	output=$(grep -v '^libfabric:.*<info>' <<<"$output")
	sed '$d; /^ok  /d' <<<"$output"
	echo "${*:2} ($((SECONDS - start)) s): ${output##*$'\n'}"
	count_in "$output" && ((status == 0 || failed > failed_before)) && return
	((++failed))
}

fail() {
	echo "$*"
	exit 1
}

skip() {
	echo "$*"
	exit 77
}

# Prints the closing line, and fails if a case did. A misspelt pattern must not pass for a clean run.
tally() {
	if ((passed + failed + skipped == 0)); then
		echo "${0##*/}: no case was run" >&2
		return 2
	fi
	echo "$passed passed, $failed failed, $skipped skipped"
	((failed == 0))
}
