/* SPDX-License-Identifier: BSD-2-Clause */
/* A rank's side of one test: its result, and what it shares with the others. */
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/board.h"
#include "harness/node.h"

int ft_rank, ft_ranks;

#ifdef __SANITIZE_ADDRESS__
/* GCC 12's leak check crashes if a plug-in's thread-local block lies 16 bytes into a page. */
const char *__asan_default_options(void)
{
	return "intercept_tls_get_addr=0";
}
#endif

/* Under emulation, waking up is itself a load. */
static void nap(void)
{
	ft_sleep(ft_opt.transport & (FT_RC | FT_UD) ? 0.01 : 0.0002);
}

static struct ft_rank_state *my_state(void)
{
	return &ft_board->ranks[ft_rank];
}

void ft_rank_main(const struct ft_test *test)
{
	setenv("FI_ZRNDV_IFACE", ft_iface(ft_rank), true);
	my_state()->pid = getpid();
	test->body();
	ft_case("(past the end of the test)");
	ft_barrier_wait(true);
	ft_nodes_close();
	ft_buffers_free();
	my_state()->finished = true;
	/* Not _exit: the provider's clean-up and the leak check run now. */
	exit(EXIT_SUCCESS);
}

/* Relaxed, so that the checks give ThreadSanitizer no ordering that would hide a race. */
void ft_here(const char *file, int line)
{
	atomic_store_explicit(&my_state()->file, file, memory_order_relaxed);
	atomic_store_explicit(&my_state()->line, line, memory_order_relaxed);
}

void ft_case(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(my_state()->note, FT_TEXT_MAX, format, args);
	va_end(args);
}

static _Noreturn void conclude(enum ft_result result, const char *format, va_list args)
{
	enum ft_result open = FT_PASSED;
	int used = 0;

	/* The first result counts, and the runner ends the rest once it has been written. */
	if (!atomic_compare_exchange_strong(&ft_board->result, &open, result))
		for (;;)
			pause();
	if (result == FT_FAILED)
		used = sprintf(ft_board->reason, "rank %d: ", ft_rank);
	vsnprintf(ft_board->reason + used, sizeof(ft_board->reason) - used, format, args);
	fflush(stdout);
	/* In a rank's child, the runner would not notice our end. */
	if (getpid() != my_state()->pid)
		kill(0, SIGKILL);
	_exit(EXIT_FAILURE);
}

void ft_fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	conclude(FT_FAILED, format, args);
}

void ft_skip(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	conclude(FT_SKIPPED, format, args);
}

void ft_check_equal(uint64_t got, uint64_t want, const char *what)
{
	if (got != want)
		ft_fail("%s is %" PRId64 " (%#" PRIx64 "), not %" PRId64 " (%#" PRIx64 ")", what,
			got, got, want, want);
}

void ft_check_return(ssize_t got, ssize_t want, const char *what)
{
	if (got != want)
		ft_fail("%s returned %zd (%s), not %zd (%s)", what, got,
			fi_strerror(got < 0 ? (int)-got : 0), want,
			fi_strerror(want < 0 ? (int)-want : 0));
}

size_t ft_output_count(const char *text)
{
	size_t count = 0;
	struct stat file;
	char *all;

	if (fstat(STDERR_FILENO, &file) || !(all = calloc(1, file.st_size + 1)) ||
	    pread(STDERR_FILENO, all, file.st_size, 0) < 0)
		ft_fail("cannot read the output: %s", strerror(errno));
	for (const char *at = all; (at = strstr(at, text)); at++)
		count++;
	free(all);
	return count;
}

void ft_barrier_wait(bool drive)
{
	unsigned int reached = ++my_state()->barriers;

	for (int rank = 0; rank < ft_ranks; rank++) {
		while (ft_board->ranks[rank].barriers < reached && !ft_gone(rank)) {
			if (drive)
				ft_drive();
			else
				nap();
		}
	}
}

void ft_allgather(const void *mine, size_t len, void *all)
{
	if (len > FT_SHARE_MAX)
		ft_fail("cannot share %zu bytes", len);
	memcpy(my_state()->share, mine, len);
	ft_barrier_wait(true);
	for (int rank = 0; rank < ft_ranks; rank++)
		memcpy((char *)all + rank * len, ft_board->ranks[rank].share, len);
	ft_barrier_wait(true);
}

void *ft_shared(void)
{
	return ft_board->shared;
}

pid_t ft_pid(int rank)
{
	while (!ft_board->ranks[rank].pid)
		nap();
	return ft_board->ranks[rank].pid;
}

void ft_kill(int rank)
{
	ft_board->ranks[rank].killed_by_test = true;
	if (!ft_gone(rank))
		kill(rank == ft_rank ? getpid() : ft_pid(rank), SIGKILL);
	ft_await_gone(rank);
}

void ft_await_gone(int rank)
{
	while (!ft_gone(rank))
		nap();
}

bool ft_gone(int rank)
{
	return ft_board->ranks[rank].gone;
}
