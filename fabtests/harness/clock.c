/* SPDX-License-Identifier: BSD-2-Clause */
/* Reading and passing the time. */
#include <sched.h>
#include <time.h>

#include "harness/harness.h"

enum { TURNS_PER_YIELD = 16 };

static double seconds_on(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double ft_now(void)
{
	return seconds_on(CLOCK_MONOTONIC);
}

double ft_cpu_time(void)
{
	return seconds_on(CLOCK_PROCESS_CPUTIME_ID);
}

void ft_sleep(double seconds)
{
	struct timespec left = { .tv_sec = (time_t)seconds };

	left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

void ft_relax(void)
{
	static _Thread_local unsigned int turns;

	if (++turns % TURNS_PER_YIELD == 0 || ft_opt.transport & (FT_RC | FT_UD))
		sched_yield();
}
