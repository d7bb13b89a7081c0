/* SPDX-License-Identifier: BSD-2-Clause */
/* The runner's side of one test: its processes, its watchdog and its report. */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/board.h"

enum { DEFAULT_RANKS = 2, DEFAULT_SECONDS = 60, SLOW_FACTOR = 5, OUTPUT_SHOWN = 32 << 10 };

struct ft_board *ft_board;

/* The ranks form one process group, so that their own children end with them. */
static void start_ranks(const struct ft_test *test, int output)
{
	for (ft_rank = 0; ft_rank < ft_ranks; ft_rank++) {
		pid_t group = ft_board->ranks[0].pid;
		pid_t pid = fork();

		if (pid < 0)
			err(EXIT_FAILURE, "fork");
		setpgid(pid, group);
		if (!pid) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			dup2(output, STDOUT_FILENO);
			dup2(output, STDERR_FILENO);
			close(output);
			ft_rank_main(test);
		}
		ft_board->ranks[ft_rank].pid = pid;
	}
}

/* Returns false if the rank's end is also the test's. */
static bool note_end(int rank, int status)
{
	struct ft_rank_state *state = &ft_board->ranks[rank];
	bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
	enum ft_result open = FT_PASSED;

	if ((state->finished && !status) || (state->killed_by_test && killed)) {
		state->gone = true;
		return true;
	}
	if (!atomic_compare_exchange_strong(&ft_board->result, &open, FT_FAILED))
		return false;
	if (WIFSIGNALED(status))
		snprintf(ft_board->reason, sizeof(ft_board->reason), "rank %d died: %s", rank,
			 strsignal(WTERMSIG(status)));
	else
		snprintf(ft_board->reason, sizeof(ft_board->reason),
			 "rank %d exited with status %d", rank, WEXITSTATUS(status));
	return false;
}

static void watch_ranks(double seconds)
{
	double deadline = ft_now() + seconds;
	sigset_t child, before;
	int status, left = ft_ranks;

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, &before);
	while (left) {
		pid_t pid = waitpid(-1, &status, WNOHANG);

		for (int rank = 0; rank < ft_ranks; rank++) {
			if (pid != ft_board->ranks[rank].pid)
				continue;
			left = note_end(rank, status) ? left - 1 : 0;
		}
		if (pid > 0)
			continue;
		if (ft_now() > deadline) {
			ft_board->result = FT_FAILED;
			snprintf(ft_board->reason, sizeof(ft_board->reason),
				 "still running after %.0f s", seconds);
			break;
		}
		sigtimedwait(&child, NULL, &(struct timespec){ .tv_sec = 1 });
	}
	sigprocmask(SIG_SETMASK, &before, NULL);
}

static void print_places(void)
{
	for (int rank = 0; rank < ft_ranks; rank++) {
		const struct ft_rank_state *state = &ft_board->ranks[rank];

		if (state->file && !state->gone)
			printf("     rank %d was at %s:%d %s\n", rank, state->file, state->line,
			       state->note);
	}
}

static void print_output(int output)
{
	static char text[OUTPUT_SHOWN];
	off_t size = lseek(output, 0, SEEK_END);
	ssize_t len =
		pread(output, text, sizeof(text), size > OUTPUT_SHOWN ? size - OUTPUT_SHOWN : 0);

	if (len > 0)
		fwrite(text, 1, len, stdout);
	fflush(stdout);
}

enum ft_result ft_job_run(const struct ft_test *test)
{
	static const char *const words[] = { "ok  ", "FAIL", "skip" };
	int output = memfd_create("output", 0);
	double start = ft_now();
	enum ft_result result;

	ft_board = mmap(NULL, sizeof(*ft_board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	if (ft_board == MAP_FAILED || output < 0 || fcntl(output, F_SETFL, O_APPEND))
		err(EXIT_FAILURE, "cannot set up %s", test->name);
	ft_ranks = test->ranks ? test->ranks : DEFAULT_RANKS;
	if (ft_opt.transport == FT_SELF)
		ft_ranks = 1;

	start_ranks(test, output);
	watch_ranks((double)ft_scale(1, SLOW_FACTOR) *
		    (test->seconds ? test->seconds : DEFAULT_SECONDS));
	kill(-ft_board->ranks[0].pid, SIGKILL);
	while (wait(NULL) > 0)
		;

	result = ft_board->result;
	printf("%s %s (%.2f s)%s%s\n", words[result], test->name, ft_now() - start,
	       result == FT_PASSED ? "" : ": ", ft_board->reason);
	if (result == FT_FAILED)
		print_places();
	if (result == FT_FAILED || ft_opt.verbose)
		print_output(output);
	close(output);
	munmap(ft_board, sizeof(*ft_board));
	return result;
}
