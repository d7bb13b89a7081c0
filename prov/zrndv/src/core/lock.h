/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The locks of a domain, and which of them guards what.
 *
 * One lock guards a worker, its contexts, and every CQ and counter that polls it. So a data call
 * takes exactly one lock, and threads that share no endpoint, CQ or counter take different ones:
 *
 *	domain's lock --next--> lock --------next--------> lock
 *	  ^                     ^  ^                       ^    ^    ^
 *	  CQ with no endpoint   |  CQ A                    |    |    CQ B, bound to both
 *	                        worker 1            worker 2    worker 3
 *
 * A worker is born with a lock of its own, and a CQ or counter with the domain's. When a CQ or
 * counter begins to poll a worker, the two come to share a lock (zrndv_wait_add), and locks that
 * have been merged in this way never part again. Under FI_THREAD_DOMAIN with no progress thread,
 * separate locks would gain nothing, and everything uses the domain's.
 *
 * What all workers read, such as an AV or the table of regions, is changed only by a control call
 * that holds all of the locks (zrndv_domain_lock). So a reader needs only the lock that it has.
 *
 * The order of locks is that of the chain above, then the domain's `atomics_mutex`, then the fork
 * lock. Only the holder of the domain's lock takes a second one of the chain.
 */
#ifndef ZRNDV_CORE_LOCK_H
#define ZRNDV_CORE_LOCK_H

#include "base/gate.h"

struct zrndv_lock {
	struct zrndv_gate gate;

	/* The state of the threads that poll under this lock. See api/block.c. */
	bool yield;	     /* polls have long found nothing: offer the core after unlocking */
	atomic_bool crowded; /* the last yield showed that another polling process wants the core */

	/* The domain's lock guards these two. */
	size_t users; /* the references to this lock; with none, it is kept for the next worker */
	struct zrndv_lock *next;
};

/*
 * An object's reference to its lock. A merge changes it while holding both the old and the new
 * lock, so a thread that has waited for a lock must check that the reference still names that one.
 * It can do so safely because no lock is freed before its domain is. A gate's owner need not check,
 * since a merge in another thread revokes its bias.
 */
struct zrndv_lock_ref {
	struct zrndv_lock *_Atomic lock;
};

/* Acquire: the lock may have been made by another thread, whose initialisation we must see. */
ZRNDV_INLINE struct zrndv_lock *zrndv_lock_of(const struct zrndv_lock_ref *ref)
{
	return atomic_load_explicit(&ref->lock, memory_order_acquire);
}

/* For assertions. */
static inline bool zrndv_lock_is_held(const struct zrndv_lock_ref *ref)
{
	return zrndv_gate_is_held(&zrndv_lock_of(ref)->gate);
}

/* The rest of zrndv_lock_enter, after zrndv_gate_try has failed at `lock`. */
struct zrndv_lock *zrndv_lock_enter_slow(struct zrndv_lock_ref *ref, struct zrndv_lock *lock);

/* Begins a data call. Returns the lock to leave, or NULL in a forked child. */
ZRNDV_INLINE struct zrndv_lock *zrndv_lock_enter(struct zrndv_lock_ref *ref)
{
	struct zrndv_lock *lock = zrndv_lock_of(ref);

	/* This lets the compiler drop the caller's test for NULL from the fast path. */
	if (!lock)
		__builtin_unreachable();
	return zrndv_gate_try(&lock->gate) ? lock : zrndv_lock_enter_slow(ref, lock);
}

ZRNDV_INLINE void zrndv_lock_leave(struct zrndv_lock *lock)
{
	zrndv_gate_leave(&lock->gate);
}

/* Around a control call that concerns only one endpoint, CQ or counter. Not in a forked child. */
void zrndv_lock_acquire(struct zrndv_lock_ref *ref);
void zrndv_lock_release(struct zrndv_lock_ref *ref);

/* The functions below take the domain's lock as `first`, and act on the chain that it heads. */
void zrndv_locks_open(struct zrndv_lock *first, enum zrndv_gate_kind kind);
void zrndv_locks_close(struct zrndv_lock *first);
void zrndv_locks_acquire(struct zrndv_lock *first);
void zrndv_locks_release(struct zrndv_lock *first);
/* For assertions: whether this thread is between the two calls above. */
bool zrndv_locks_are_held(const struct zrndv_lock *first);

/*
 * Gives a new worker its lock: one that nothing else uses if `separate`, and otherwise `first`.
 * The caller holds no lock. -FI_ENOMEM if there is no memory for another.
 */
int zrndv_locks_assign(struct zrndv_lock *first, struct zrndv_lock_ref *ref, bool separate);

/*
 * Points `ref` at `lock`, or at none if that is NULL. The caller holds all of the locks. If the old
 * lock has no user left it is released here, since zrndv_locks_release will pass over it.
 */
void zrndv_lock_ref_set(struct zrndv_lock_ref *ref, struct zrndv_lock *lock);

#endif
