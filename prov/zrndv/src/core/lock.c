/* SPDX-License-Identifier: BSD-2-Clause */
/* Taking one or all of a domain's locks, and handing them out. core/lock.h has the rules. */
#include "core/lock.h"

#include <stdlib.h>

struct zrndv_lock *zrndv_lock_enter_slow(struct zrndv_lock_ref *ref, struct zrndv_lock *lock)
{
	while (zrndv_gate_enter_slow(&lock->gate)) {
		if (zrndv_likely(lock == zrndv_lock_of(ref)))
			return lock;
		zrndv_gate_unlock(&lock->gate);
		lock = zrndv_lock_of(ref);
	}
	return NULL;
}

void zrndv_lock_acquire(struct zrndv_lock_ref *ref)
{
	for (;;) {
		struct zrndv_lock *lock = zrndv_lock_of(ref);

		zrndv_gate_lock(&lock->gate);
		if (lock == zrndv_lock_of(ref))
			return;
		zrndv_gate_unlock(&lock->gate);
	}
}

void zrndv_lock_release(struct zrndv_lock_ref *ref)
{
	zrndv_gate_unlock(&zrndv_lock_of(ref)->gate);
}

void zrndv_locks_open(struct zrndv_lock *first, enum zrndv_gate_kind kind)
{
	/* The domain itself counts as a user, so that its lock is never given to one worker. */
	*first = (struct zrndv_lock){ .users = 1 };
	zrndv_gate_open(&first->gate, kind);
}

void zrndv_locks_close(struct zrndv_lock *first)
{
	assert(first->users == 1);
	while (first->next) {
		struct zrndv_lock *lock = first->next;

		assert(!lock->users);
		first->next = lock->next;
		zrndv_gate_close(&lock->gate);
		free(lock);
	}
	zrndv_gate_close(&first->gate);
}

void zrndv_locks_acquire(struct zrndv_lock *first)
{
	zrndv_gate_lock(&first->gate);
	for (struct zrndv_lock *lock = first->next; lock; lock = lock->next)
		if (lock->users)
			zrndv_gate_lock(&lock->gate);
}

void zrndv_locks_release(struct zrndv_lock *first)
{
	for (struct zrndv_lock *lock = first->next; lock; lock = lock->next)
		if (lock->users)
			zrndv_gate_unlock(&lock->gate);
	zrndv_gate_unlock(&first->gate);
}

bool zrndv_locks_are_held(const struct zrndv_lock *first)
{
	for (const struct zrndv_lock *lock = first; lock; lock = lock->next)
		if (lock->users && !zrndv_gate_is_locked(&lock->gate))
			return false;
	return true;
}

/* Finds a lock with no user, or else adds one to the end of the chain. NULL if out of memory. */
static struct zrndv_lock *unused_lock(struct zrndv_lock *first)
{
	/* Whole cache lines, so that threads with different locks write to no common line. */
	size_t size = (sizeof(*first) + ZRNDV_LINE - 1) / ZRNDV_LINE * ZRNDV_LINE;
	struct zrndv_lock **link = &first->next;

	while (*link && (*link)->users)
		link = &(*link)->next;
	if (*link)
		return *link;
	*link = aligned_alloc(ZRNDV_LINE, size);
	if (*link) {
		**link = (struct zrndv_lock){ .users = 0 };
		zrndv_gate_open(&(*link)->gate, ZRNDV_GATE_SHARED);
	}
	return *link;
}

int zrndv_locks_assign(struct zrndv_lock *first, struct zrndv_lock_ref *ref, bool separate)
{
	struct zrndv_lock *lock;

	assert(first && !zrndv_lock_of(ref) &&
	       (!separate || first->gate.kind == ZRNDV_GATE_SHARED));
	zrndv_gate_lock(&first->gate);
	lock = separate ? unused_lock(first) : first;
	if (lock) {
		lock->users++;
		ref->lock = lock;
	}
	zrndv_gate_unlock(&first->gate);
	return lock ? 0 : -FI_ENOMEM;
}

void zrndv_lock_ref_set(struct zrndv_lock_ref *ref, struct zrndv_lock *lock)
{
	struct zrndv_lock *old = zrndv_lock_of(ref);

	assert(!lock || zrndv_gate_is_locked(&lock->gate));
	assert(!old || zrndv_gate_is_locked(&old->gate));
	if (lock)
		lock->users++;
	ref->lock = lock;
	if (old && !--old->users)
		zrndv_gate_unlock(&old->gate);
}
