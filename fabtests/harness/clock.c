/* SPDX-License-Identifier: BSD-2-Clause */
/* Reading and passing the time. */
#include <sched.h>
#include <time.h>

#include "harness/harness.h"

enum { TURNS_PER_YIELD = 16 };

double ft_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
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
