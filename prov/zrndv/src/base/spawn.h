/* SPDX-License-Identifier: BSD-2-Clause */
/* Starting a thread of our own. */
#ifndef ZRNDV_BASE_SPAWN_H
#define ZRNDV_BASE_SPAWN_H

#include <pthread.h>
#include <signal.h>

/*
 * Starts a thread with every signal blocked, so that the program's signals go to its own threads.
 * Returns 0 or a negative error code.
 */
static inline int zrndv_spawn(pthread_t *thread, void *(*run)(void *), void *arg)
{
	sigset_t all, before;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = -pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return err;
}

#endif
