/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The gate: a mutex that may be biased towards one thread, and that refuses a forked child.
 *
 * A data call is one that posts an operation or reads completions. All others, such as fi_mr_reg,
 * are control calls. At a plain gate both kinds take the mutex.
 *
 * A biased gate serves FI_THREAD_DOMAIN, where the program keeps data calls apart from each other,
 * but a control call may come from another thread at any time. The thread that made the last data
 * call is the gate's owner, and passes it with plain loads and stores:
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
 * A gate that was opened before a fork is "inherited" in the child. There it has no owner, so every
 * data call reaches the slow path, which fails without touching a mutex that may be locked forever.
 */
#ifndef ZRNDV_BASE_GATE_H
#define ZRNDV_BASE_GATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/fork.h"

enum zrndv_gate_kind {
	ZRNDV_GATE_PLAIN,
	ZRNDV_GATE_BIASED,
	/* Biased, and the program keeps control calls apart from data calls too: no membarrier. */
	ZRNDV_GATE_UNIFIED,
};

struct zrndv_gate {
	_Atomic uintptr_t owner; /* a zrndv_thread_id, or 0; always 0 at a plain gate */
	atomic_bool inside;	 /* a data call is under way without the mutex */
	enum zrndv_gate_kind kind;
	unsigned int fork_generation;
	pthread_mutex_t mutex;
	_Atomic uintptr_t holder; /* the thread that has the mutex; kept only for assertions */
	LIST_ENTRY(zrndv_gate) entry;
};

/* Registers the gates' fork handlers. Call it once, straight after zrndv_fork_init. */
int zrndv_gates_init(void);
/* Whether the kernel has the membarrier that ZRNDV_GATE_BIASED needs. */
bool zrndv_gates_have_barrier(void);

void zrndv_gate_open(struct zrndv_gate *gate, enum zrndv_gate_kind kind);
void zrndv_gate_close(struct zrndv_gate *gate);

static inline bool zrndv_gate_is_inherited(const struct zrndv_gate *gate)
{
	return gate->fork_generation != zrndv_fork_generation();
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

ZRNDV_INLINE void zrndv_gate_set_holder(struct zrndv_gate *gate, uintptr_t thread)
{
#ifndef NDEBUG
	atomic_store_explicit(&gate->holder, thread, memory_order_relaxed);
#endif
}

/* For assertions: whether this thread has the mutex. */
static inline bool zrndv_gate_is_locked(const struct zrndv_gate *gate)
{
	return atomic_load_explicit(&gate->holder, memory_order_relaxed) == zrndv_thread_id();
}

/* For assertions: whether this thread has the mutex, or a data call has passed without it. */
static inline bool zrndv_gate_is_held(const struct zrndv_gate *gate)
{
	return zrndv_gate_is_locked(gate) ||
	       (gate->kind != ZRNDV_GATE_PLAIN &&
		atomic_load_explicit(&gate->inside, memory_order_relaxed));
}

/* Begins a control call, which excludes all other calls. The gate must not be inherited. */
void zrndv_gate_lock(struct zrndv_gate *gate);

/* Ends a control call, or a data call at a plain gate. */
ZRNDV_INLINE void zrndv_gate_unlock(struct zrndv_gate *gate)
{
	assert(zrndv_gate_is_locked(gate));
	zrndv_gate_set_holder(gate, 0);
	pthread_mutex_unlock(&gate->mutex);
}

/*
 * Begins a data call at a biased gate, if this thread is the owner. Whatever this returns,
 * zrndv_gate_leave must follow. The fences bind only the compiler: membarrier binds the CPU.
 */
ZRNDV_INLINE bool zrndv_gate_try(struct zrndv_gate *gate)
{
	bool mine;

	atomic_store_explicit(&gate->inside, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	mine = atomic_load_explicit(&gate->owner, memory_order_relaxed) == zrndv_thread_id();
	atomic_signal_fence(memory_order_seq_cst);
	return zrndv_likely(mine);
}

/* Ends a data call at a biased gate. A control call that sees this sees all that the call wrote. */
ZRNDV_INLINE void zrndv_gate_leave(struct zrndv_gate *gate)
{
	atomic_store_explicit(&gate->inside, false, memory_order_release);
}

/* Begins a data call at any gate, by way of the mutex. False if the gate is inherited. */
bool zrndv_gate_enter_slow(struct zrndv_gate *gate);

/* Begins a data call at a plain gate. False if the gate is inherited. */
ZRNDV_INLINE bool zrndv_gate_enter_plain(struct zrndv_gate *gate)
{
	if (zrndv_unlikely(!zrndv_fork_none_since(gate->fork_generation)))
		return zrndv_gate_enter_slow(gate);
	assert(!zrndv_gate_is_locked(gate));
	pthread_mutex_lock(&gate->mutex);
	zrndv_gate_set_holder(gate, zrndv_thread_id());
	return true;
}

#endif
