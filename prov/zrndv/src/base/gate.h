/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The gate: a mutex that may be biased towards one thread, and that refuses a forked child.
 *
 * A data call is one that posts an operation or reads completions. All others, such as fi_mr_reg,
 * are control calls. A thread that keeps making data calls becomes the gate's owner, and then
 * passes it with plain loads and stores. Any other thread takes the mutex, and revokes that bias:
 *
 *	the owner's data call		any call in another thread
 *					lock the mutex
 *	inside = true			owner = none
 *					membarrier
 *	if (owner != me) slow path	wait until !inside
 *	...				...
 *	inside = false			unlock the mutex
 *
 * This is Dekker's algorithm, in which membarrier(2) supplies the fence of both sides. A control
 * call by the owner itself, such as an MPI library's fi_mr_reg, only takes the mutex.
 *
 * `owner` and `inside` are in a seat. A former owner may still be about to set and clear `inside`,
 * so threads that could make data calls at the same time never have the same seat.
 *
 * A gate that was opened before a fork is "inherited" in the child. There it has no owner, so every
 * data call reaches the slow path, which fails without touching a mutex that may be locked forever.
 */
#ifndef ZRNDV_BASE_GATE_H
#define ZRNDV_BASE_GATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/fork.h"

/* What the program promises about its calls. */
enum zrndv_gate_kind {
	ZRNDV_GATE_SHARED, /* nothing */
	/*
	 * No two data calls overlap, as under FI_THREAD_DOMAIN. Some programs break that promise,
	 * so it only lets a lone calling thread become the owner at once.
	 */
	ZRNDV_GATE_SERIALIZED,
	ZRNDV_GATE_UNIFIED, /* no two calls overlap, so a revocation needs no membarrier */
};

struct zrndv_seat {
	_Atomic uintptr_t owner; /* `thread` while that is the gate's owner, and otherwise 0 */
	atomic_bool inside;	 /* it is making a data call without the mutex */
	uintptr_t thread;	 /* a zrndv_thread_id */
	struct zrndv_seat *next;
};

struct zrndv_gate {
	struct zrndv_seat *_Atomic seat; /* that of the owner, or of the last one */
	_Atomic uintptr_t holder; /* the thread that has the mutex and has excluded the owner */
	struct zrndv_seat seats;  /* the first of a list */

	enum zrndv_gate_kind kind;
	bool may_bias;
	bool has_many_callers; /* a second thread has made a data call */
	unsigned int fork_generation;
	/* The thread that took the mutex last, and its data calls since another did. */
	uintptr_t last_holder;
	unsigned int streak;
	pthread_mutex_t mutex;
	LIST_ENTRY(zrndv_gate) entry;
};

/* Registers the gates' fork handlers. Call it once, straight after zrndv_fork_init. */
int zrndv_gates_init(void);
/* Whether the kernel has the membarrier that revoking a bias needs. */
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

ZRNDV_INLINE struct zrndv_seat *zrndv_gate_seat(const struct zrndv_gate *gate)
{
	/* Acquire: another thread may just have made the seat. */
	return atomic_load_explicit(&gate->seat, memory_order_acquire);
}

/* Whether this thread has the mutex. */
static inline bool zrndv_gate_is_locked(const struct zrndv_gate *gate)
{
	return atomic_load_explicit(&gate->holder, memory_order_relaxed) == zrndv_thread_id();
}

/* For assertions: whether this thread has the mutex, or a data call has passed without it. */
static inline bool zrndv_gate_is_held(const struct zrndv_gate *gate)
{
	return zrndv_gate_is_locked(gate) ||
	       atomic_load_explicit(&zrndv_gate_seat(gate)->inside, memory_order_relaxed);
}

/* Begins a control call, which excludes all other calls. The gate must not be inherited. */
void zrndv_gate_lock(struct zrndv_gate *gate);
/* Ends a call that has the mutex. */
void zrndv_gate_unlock(struct zrndv_gate *gate);

/* Ends a data call of the owner's. A thread that sees this sees all that the call wrote. */
ZRNDV_INLINE void zrndv_seat_leave(struct zrndv_seat *seat)
{
	atomic_store_explicit(&seat->inside, false, memory_order_release);
}

/*
 * Begins a data call if this thread is the owner, and returns its seat; otherwise NULL. The fences
 * bind only the compiler: membarrier binds the CPU.
 */
ZRNDV_INLINE struct zrndv_seat *zrndv_gate_try(struct zrndv_gate *gate)
{
	struct zrndv_seat *seat = zrndv_gate_seat(gate);
	uintptr_t me = zrndv_thread_id();

	if (zrndv_unlikely(atomic_load_explicit(&seat->owner, memory_order_relaxed) != me))
		return NULL;
	atomic_store_explicit(&seat->inside, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (zrndv_unlikely(atomic_load_explicit(&seat->owner, memory_order_relaxed) != me)) {
		zrndv_seat_leave(seat);
		return NULL;
	}
	atomic_signal_fence(memory_order_seq_cst);
	return seat;
}

/* Begins a data call by way of the mutex. False if the gate is inherited. */
bool zrndv_gate_enter_slow(struct zrndv_gate *gate);

/* Ends a data call, however it began. */
ZRNDV_INLINE void zrndv_gate_leave(struct zrndv_gate *gate)
{
	if (zrndv_unlikely(atomic_load_explicit(&gate->holder, memory_order_relaxed)))
		zrndv_gate_unlock(gate);
	else
		zrndv_seat_leave(zrndv_gate_seat(gate));
}

#endif
