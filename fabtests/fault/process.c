/* SPDX-License-Identifier: BSD-2-Clause */
/* Starts, names and kills the child processes of a fault test. See process.h. */
#include "fault/process.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/confine.h"

void fault_step(unsigned int step)
{
	fault_board->step = step;
}

void fault_await(unsigned int step)
{
	while (fault_board->step < step)
		ft_progress();
}

void fault_await_idle(unsigned int step)
{
	while (fault_board->step < step)
		ft_sleep(0.0002);
}

struct ft_node *fault_open(int slot, const struct ft_setup *setup)
{
	struct ft_node *node = ft_open(setup);

	fault_board->name[slot] = ft_name_of(node);
	return node;
}

fi_addr_t fault_meet(struct ft_node *node, int slot)
{
	return ft_insert(node, &fault_board->name[slot]);
}

void fault_forget(struct ft_node *node, fi_addr_t peer)
{
	FT_OK(fi_av_remove(node->av, &peer, 1, 0));
}

pid_t fault_spawn(void (*body)(unsigned int), unsigned int argument)
{
	pid_t child = fork();

	FT_SYS(child);
	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	body(argument);
	exit(EXIT_SUCCESS);
}

static int reap(pid_t child)
{
	int status;

	FT_SYS(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)));
	return status;
}

void fault_join(pid_t child)
{
	int status = reap(child);

	FT_CHECK(!status, "a child ended with status %#x", status);
}

void fault_kill(pid_t child)
{
	int status;

	fault_board->killed_at = ft_now();
	kill(child, SIGKILL);
	status = reap(child);
	FT_CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL,
		 "a child had already ended with status %#x", status);
}

void fault_wait_for_death(void)
{
	for (;;)
		pause();
}

void fault_become_init(void)
{
	pid_t child;

	ft_unshare(CLONE_NEWPID | CLONE_NEWNS);
	FT_SYS(child = fork());
	if (child) {
		fault_join(child);
		_exit(EXIT_SUCCESS);
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL))
		ft_skip("cannot mount /proc: %s", strerror(errno));
}
