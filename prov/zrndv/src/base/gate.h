/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The gate: a domain's mutex, biased towards the thread that makes the data calls.
 *
 * Under FI_THREAD_DOMAIN the program keeps data calls apart, but a control call may come from
 * another thread at any time. The thread that made the last data call is the owner, and passes
 * the gate with plain loads and stores:
 *
 *	data call			control call in another thread
 *					lock the mutex
 *	inside = true			owner = none
 *					membarrier
 *	if (owner != me) slow path	wait until !inside
 *	...				...
 *	inside = false			unlock the mutex
 *
 * This is Dekker's algorithm, in which membarrier(2) supplies the fence of both sides. The slow
 * path waits for the mutex and makes its thread the owner again. A control call by the owner
 * itself, such as an MPI library's fi_mr_reg, only takes the mutex.
 *
 * A forked child finds no owner, so its calls on an inherited gate reach the slow path and fail.
 */
#ifndef ZRNDV_BASE_GATE_H
#define ZRNDV_BASE_GATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/fork.h"

struct zrndv_gate {
	_Atomic uintptr_t owner; /* a zrndv_thread_id, or 0 */
	atomic_bool inside;	 /* a data call is under way without the mutex */
	bool unified;		 /* the program keeps control calls apart from data calls too */
	unsigned int fork_generation;
	pthread_mutex_t mutex;
	LIST_ENTRY(zrndv_gate) entry;
};

/* Once, when the library is loaded, straight after zrndv_fork_init. */
int zrndv_gates_init(void);
/* Whether the kernel has the membarrier that a gate needs, unless it is unified. */
bool zrndv_gates_have_barrier(void);

void zrndv_gate_open(struct zrndv_gate *gate, bool unified);
void zrndv_gate_close(struct zrndv_gate *gate);

static inline bool zrndv_gate_is_inherited(const struct zrndv_gate *gate)
{
	return gate->fork_generation != zrndv_fork_generation();
}

/* For a control call: excludes all other calls. The gate must not be inherited. */
void zrndv_gate_lock(struct zrndv_gate *gate);

static inline void zrndv_gate_unlock(struct zrndv_gate *gate)
{
	pthread_mutex_unlock(&gate->mutex);
}

/* Never 0, and different in each live thread. */
ZRNDV_INLINE uintptr_t zrndv_thread_id(void)
{
#if defined(__x86_64__)
	uintptr_t id;

	/* GCC has __builtin_thread_pointer here only from version 11. */
	__asm__("mov %%fs:0, %0" : "=r"(id));
	return id;
#elif defined(__aarch64__)
	return (uintptr_t)__builtin_thread_pointer();
#else
	return (uintptr_t)pthread_self();
#endif
}

/* For a data call: true if it may go ahead. Either way, zrndv_gate_leave must follow. */
ZRNDV_INLINE bool zrndv_gate_try(struct zrndv_gate *gate)
{
	bool mine;

	atomic_store_explicit(&gate->inside, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	mine = atomic_load_explicit(&gate->owner, memory_order_relaxed) == zrndv_thread_id();
	atomic_signal_fence(memory_order_seq_cst);
	return zrndv_likely(mine);
}

ZRNDV_INLINE void zrndv_gate_leave(struct zrndv_gate *gate)
{
	atomic_store_explicit(&gate->inside, false, memory_order_release);
}

/*
 * The slow path, after zrndv_gate_try has failed. With `keep_mutex` the call ends with
 * zrndv_gate_unlock, and otherwise with zrndv_gate_leave. False if the gate is inherited.
 */
bool zrndv_gate_enter(struct zrndv_gate *gate, bool keep_mutex);

#endif
