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

fail() {
	echo "$*"
	exit 1
}

skip() {
	echo "$*"
	exit 77
}

# Prints the closing line, and fails if a case did.
tally() {
	echo "$passed passed, $failed failed, $skipped skipped"
	((failed == 0))
}
