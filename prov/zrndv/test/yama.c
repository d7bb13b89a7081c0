/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Who may reach a process by CMA under Yama's ptrace_scope 1. The tests are skipped under
 * another setting, and for root, whom Yama lets through.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <criterion/criterion.h>

#include "nic/shm/backend.h"
#include "nic/shm/yama.h"

enum verb { PID, GRANT, REVOKE, PEEK, NAME_ANYONE };

struct process {
	int sock;
	pid_t pid;
};

/* All the processes are forks of one, so the flag has the same address in each. */
static _Noreturn void serve(int sock)
{
	uint32_t word;
	int order[2], result;

	while (read(sock, order, sizeof(order)) == sizeof(order)) {
		result = 0;
		if (order[0] == PID)
			result = getpid();
		else if (order[0] == GRANT)
			result = zrndv_yama_grant(order[1], zrndv_yama_flag());
		else if (order[0] == PEEK)
			result = zrndv_cma_peek(order[1], zrndv_yama_flag(), &word);
		else if (order[0] == NAME_ANYONE)
			result = prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
		else
			zrndv_yama_revoke();
		if (write(sock, &result, sizeof(result)) < 0)
			break;
	}
	_exit(0);
}

static int ask(struct process process, enum verb verb, pid_t pid)
{
	int order[2] = { verb, pid }, result;

	cr_assert_eq(write(process.sock, order, sizeof(order)), sizeof(order));
	cr_assert_eq(read(process.sock, &result, sizeof(result)), sizeof(result));
	return result;
}

/* Starts a child of the test or, if `unrelated`, an orphan that does not descend from it. */
static struct process start(bool unrelated)
{
	struct process process;
	int ends[2];
	pid_t pid;

	if (zrndv_yama_scope() != 1 || !geteuid())
		cr_skip_test("it takes kernel.yama.ptrace_scope=1 and a user other than root");
	cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	pid = fork();
	cr_assert_geq(pid, 0);
	if (!pid) {
		/* Each process ends when the test does, as nobody else holds its socket. */
		dup2(ends[1], STDIN_FILENO);
		for (int fd = STDERR_FILENO + 1; fd <= ends[1]; fd++)
			close(fd);
		if (unrelated && (setsid() < 0 || fork()))
			_exit(0);
		serve(STDIN_FILENO);
	}
	if (unrelated)
		waitpid(pid, NULL, 0);
	close(ends[1]);
	process.sock = ends[0];
	process.pid = ask(process, PID, 0);
	return process;
}

static bool reaches(struct process from, struct process to)
{
	return !ask(from, PEEK, to.pid);
}

TestSuite(yama, .timeout = 120);

Test(yama, one_peer_is_let_in_alone_until_it_leaves)
{
	struct process a = start(false), b = start(false), other = start(false);

	cr_assert(!reaches(b, a));
	cr_assert_eq(ask(a, GRANT, b.pid), 1);
	cr_assert(reaches(b, a) && !reaches(other, a) && !reaches(a, b));
	ask(a, REVOKE, 0);
	cr_assert(!reaches(b, a));
}

Test(yama, second_to_meet_lets_the_first_in)
{
	struct process a = start(false), b = start(false);

	cr_assert_eq(ask(a, GRANT, b.pid), 1);
	cr_assert_eq(ask(b, GRANT, a.pid), 1);
	cr_assert(reaches(a, b) && reaches(b, a));
}

Test(yama, several_peers_come_in_through_their_launcher)
{
	struct process a = start(false), b = start(false), c = start(false),
		       unrelated = start(true);

	cr_assert_eq(ask(a, GRANT, b.pid), 1);
	cr_assert_eq(ask(a, GRANT, c.pid), 1);
	cr_assert(reaches(b, a) && reaches(c, a) && !reaches(unrelated, a));
	ask(a, REVOKE, 0);
	cr_assert(reaches(c, a));
}

Test(yama, peers_with_no_common_launcher_do_not_open_the_process)
{
	struct process a = start(false), b = start(false), unrelated = start(true);

	cr_assert_eq(ask(a, GRANT, b.pid), 1);
	cr_assert_eq(ask(a, GRANT, unrelated.pid), -FI_EPERM);
	cr_assert(reaches(b, a) && !reaches(unrelated, a));
}

Test(yama, programs_own_grant_is_kept)
{
	struct process a = start(false), b = start(false), other = start(false);

	cr_assert(!ask(a, NAME_ANYONE, 0) && !ask(b, NAME_ANYONE, 0));
	cr_assert_eq(ask(a, GRANT, b.pid), 0);
	cr_assert(reaches(b, a) && reaches(other, a));
}
