/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Fork. zrndv's handlers hold one process-wide lock across it, so that the child finds the
 * record of descriptors complete, and then tell the child's objects from the parent's.
 *
 * A handler that the program registered before ours runs inside that lock: after our prepare
 * handler, or before our parent or child handler. Everything here allows it to call zrndv.
 */
#ifndef ZRNDV_BASE_FORK_H
#define ZRNDV_BASE_FORK_H

#include "base/base.h"

/* Registers the handlers. `in_child` runs in each child before anything else of zrndv's. */
int zrndv_fork_init(void (*in_child)(void));

/* No fork happens between these two. The lock comes last in the order of locks. */
void zrndv_fork_lock(void);
void zrndv_fork_unlock(void);

/* Changes in a forked child, where objects made under another value are the parent's. */
unsigned int zrndv_fork_generation(void);

/* Whether this thread is in a fork handler that runs inside the lock. */
bool zrndv_fork_is_mine(void);

/*
 * A fork handler must not hold the lock while it waits for another thread, which may need it.
 * Pause gives the lock up if this thread holds it for a fork; pass its result to resume.
 */
bool zrndv_fork_pause(void);
void zrndv_fork_resume(bool paused);

#endif
