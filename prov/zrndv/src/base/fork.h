/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Surviving fork(2). zrndv's pthread_atfork handlers hold one process-wide lock, the fork lock,
 * across a fork. So the child finds a complete record of the descriptors that it must close
 * (base/fd.h). The child then counts up its generation, which tells its objects from the parent's.
 *
 * A handler that the program registered before ours runs inside that lock: after our prepare
 * handler, or before our parent or child handler. Everything here allows it to call zrndv.
 */
#ifndef ZRNDV_BASE_FORK_H
#define ZRNDV_BASE_FORK_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/base.h"

/* Only for the inline function below, which is on the path of data calls that take a mutex. */
struct zrndv_fork_state {
	_Atomic pthread_t forker; /* the thread that holds the lock for a fork, or 0 */
	unsigned int generation;
};

extern struct zrndv_fork_state zrndv_fork_state __attribute__((visibility("hidden")));

/* Registers the handlers. `in_child` runs in each child before anything else of zrndv's. */
int zrndv_fork_init(void (*in_child)(void));

/* No fork happens between these two. The lock comes last in the order of locks. */
void zrndv_fork_lock(void);
void zrndv_fork_unlock(void);

/* Changes in a forked child, where objects made under another value are the parent's. */
unsigned int zrndv_fork_generation(void);

/* A quick test that no fork is under way, and that none has changed the generation. */
ZRNDV_INLINE bool zrndv_fork_none_since(unsigned int generation)
{
	return !atomic_load_explicit(&zrndv_fork_state.forker, memory_order_relaxed) &&
	       zrndv_fork_state.generation == generation;
}

/*
 * A fork handler must not hold the lock while it waits for another thread, which may need it.
 * Pause gives the lock up if this thread holds it for a fork; pass its result to resume.
 */
bool zrndv_fork_pause(void);
void zrndv_fork_resume(bool paused);

#endif
