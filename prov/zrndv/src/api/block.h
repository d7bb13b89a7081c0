/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a read of a CQ or counter does when it finds nothing: return, yield the core, or sleep.
 * Unless it says otherwise, each function here is called with the wait's lock held.
 */
#ifndef ZRNDV_API_BLOCK_H
#define ZRNDV_API_BLOCK_H

#include <limits.h>

#include "core/domain.h"
#include "core/wait.h"

/* A sleep and a wake-up cost about this much, so a thread polls for as long before it sleeps. */
#define ZRNDV_SPIN (20 * ZRNDV_US)

/* Whether a blocking call may return. It is called with the lock held, and changes nothing. */
typedef bool zrndv_done_fn(void *arg);

/* libfabric's timeouts are milliseconds, and negative for none. */
static inline uint64_t zrndv_deadline(int timeout)
{
	return timeout < 0 ? ZRNDV_NEVER : zrndv_now() + (uint64_t)timeout * ZRNDV_MS;
}

/* Sleeps, with no lock, until `fd` is readable or the deadline. False if a signal interrupts. */
bool zrndv_sleep_on(int fd, uint64_t deadline);

/*
 * Makes progress until `done`. Returns -FI_ETIMEDOUT at the deadline, and -FI_EINTR if a signal
 * handler has run in this thread. It lets go of the lock between polls, and meanwhile a bind may
 * give the wait another: it returns holding the one that `wait->lock` then names.
 */
int zrndv_block(struct zrndv_wait *wait, uint64_t deadline, zrndv_done_fn *done, void *arg);

/* fi_trywait. If it returns 0, the program counts as asleep on the wait's descriptor. */
int zrndv_block_trywait(struct zrndv_wait *wait, zrndv_done_fn *done, void *arg);
/* The program reads again, so it is no longer taken to be asleep on the descriptor. */
void zrndv_block_end_trywait(struct zrndv_wait *wait);

/* Begins a read: that ends an fi_trywait. */
ZRNDV_INLINE void zrndv_block_note_poll(struct zrndv_wait *wait)
{
	if (zrndv_unlikely(wait->in_trywait))
		zrndv_block_end_trywait(wait);
}

/* Leaves the lock, and offers the core to another process. */
void zrndv_block_yield(struct zrndv_lock *lock);

/* Leaves the lock after a read that found nothing, and yields if the polls have asked for it. */
ZRNDV_INLINE void zrndv_block_leave(struct zrndv_lock *lock)
{
	if (zrndv_unlikely(lock->yield))
		zrndv_block_yield(lock);
	else
		zrndv_lock_leave(lock);
}

/* fi_control's FI_GETWAIT and FI_GETWAITOBJ, for any object. These two need no lock. */
int zrndv_wait_control(enum fi_wait_obj kind, int fd, int command, void *arg);
/* The same for a CQ or a counter. */
int zrndv_block_control(const struct zrndv_wait *wait, int command, void *arg);

#endif
