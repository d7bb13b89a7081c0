/* SPDX-License-Identifier: BSD-2-Clause */
/* Starting a thread of our own, and the signals that a thread may block. */
#ifndef ZRNDV_BASE_SPAWN_H
#define ZRNDV_BASE_SPAWN_H

#include <pthread.h>
#include <signal.h>

#include "base/base.h"

/* All but those of faults: a blocked one would kill the process, past the program's handler. */
static inline void zrndv_blockable_signals(sigset_t *set)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS };

	sigfillset(set);
	for (size_t i = 0; i < ZRNDV_COUNT(faults); i++)
		sigdelset(set, faults[i]);
}

/*
 * Starts a thread with those signals blocked, so that the program's signals go to its own threads.
 * Returns 0 or a negative error code.
 */
static inline int zrndv_spawn(pthread_t *thread, void *(*run)(void *), void *arg)
{
	sigset_t all, before;
	int err;

	zrndv_blockable_signals(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = -pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return err;
}

#endif
