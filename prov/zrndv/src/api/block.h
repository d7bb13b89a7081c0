/* SPDX-License-Identifier: BSD-2-Clause */
/* What a call does when it finds nothing: return, give the core away, or sleep. */
#ifndef ZRNDV_API_BLOCK_H
#define ZRNDV_API_BLOCK_H

#include <limits.h>

#include "core/domain.h"
#include "core/wait.h"

/* Whether the wait is over. It is called with the domain entered, and changes nothing. */
typedef bool zrndv_done_fn(void *arg);

/* libfabric's timeouts are milliseconds, and negative for none. */
static inline uint64_t zrndv_deadline(int timeout)
{
	return timeout < 0 ? ZRNDV_NEVER : zrndv_now() + (uint64_t)timeout * ZRNDV_MS;
}

/* Sleeps until `fd` is readable or the deadline. False if a signal handler has run. */
bool zrndv_sleep_on(int fd, uint64_t deadline);

/*
 * Makes progress until `done`, with the domain entered. Returns -FI_ETIMEDOUT at the deadline,
 * and -FI_EINTR if a signal handler has run in this thread.
 */
int zrndv_block(struct zrndv_wait *wait, uint64_t deadline, zrndv_done_fn *done, void *arg);

/* fi_trywait, with the domain entered. */
int zrndv_block_try(struct zrndv_wait *wait, zrndv_done_fn *done, void *arg);
/* The program reads again, so it is no longer taken to be asleep on the descriptor. */
void zrndv_block_untry(struct zrndv_wait *wait);

/* Notes that the program itself makes progress. Call it before the polls of a read. */
ZRNDV_INLINE void zrndv_block_attend(struct zrndv_wait *wait)
{
	zrndv_lock_of(&wait->lock)->attended = true;
	if (zrndv_unlikely(wait->tried))
		zrndv_block_untry(wait);
}

/* Leaves the domain, and offers the core to another process. */
void zrndv_block_yield(struct zrndv_lock *lock);

/* Ends a read that has found nothing new. */
ZRNDV_INLINE void zrndv_block_leave(struct zrndv_lock *lock)
{
	if (zrndv_unlikely(lock->yield))
		zrndv_block_yield(lock);
	else
		zrndv_lock_leave(lock);
}

/* FI_GETWAIT and FI_GETWAITOBJ. */
int zrndv_wait_control(enum fi_wait_obj kind, int fd, int command, void *arg);
/* The same for a CQ or a counter. */
int zrndv_block_control(const struct zrndv_wait *wait, int command, void *arg);

#endif
