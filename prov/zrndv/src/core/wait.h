/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A wait: the part of a CQ, a counter or the progress thread that lists the workers it polls, and
 * lets a thread sleep until one of them has work. api/block.c has the loop that uses it.
 *
 * A thread arms the wait before it sleeps on `epoll`, and disarms it afterwards. Input for a worker
 * then makes `epoll` readable by itself. Whoever adds a completion from another thread must kick
 * the wait, which does the same through `event`.
 *
 * The progress thread's wait is `in_background`. It leaves each worker its own lock, and so is
 * armed for one worker at a time, by the zrndv_standby functions.
 */
#ifndef ZRNDV_CORE_WAIT_H
#define ZRNDV_CORE_WAIT_H

#include <stdatomic.h>

#include <rdma/fi_eq.h>

#include "core/lock.h"

struct zrndv_worker;

struct zrndv_wait {
	struct zrndv_lock_ref lock; /* that of all its workers, unless it is in_background */
	struct zrndv_worker **worker;
	size_t worker_count;
	unsigned int sleepers; /* the threads that have armed it */
	bool in_trywait;       /* an fi_trywait is among `sleepers`, until the next read */
	bool kicked;	       /* `event` is readable, and need not be written again */

	struct zrndv_domain *domain;
	enum fi_wait_obj kind;
	bool polls_all_workers; /* even those that are enabled later */
	bool polls_members;	/* likewise, those of each shared receive context that it polls */
	bool in_background;
	int epoll; /* over `event` and the workers; -1 if `kind` has no descriptor */
	int event; /* an eventfd */
	TAILQ_ENTRY(zrndv_wait) entry;
};

/* A program that polls a worker fewer times than this in a millisecond is neglecting it. */
enum { ZRNDV_ENOUGH_POLLS = 4 };

/* What the progress thread keeps for one worker. */
struct zrndv_standby {
	struct zrndv_wait *wait; /* the thread's */

	/* The domain's own lock guards these three. */
	bool serving;	/* the program neglects the worker, so the thread polls it */
	uint64_t polls; /* what the worker's count would be, had the program made none... */
	uint64_t since; /* ...since this time */

	/* The worker's lock guards these. */
	atomic_bool armed; /* the thread is among the worker's sleepers */
	uint64_t armed_at; /* the worker's count of polls when that began */
};

static inline bool zrndv_wait_has_fd(enum fi_wait_obj kind)
{
	return kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD;
}

static inline bool zrndv_wait_is_offered(enum fi_wait_obj kind)
{
	return zrndv_wait_has_fd(kind) || kind == FI_WAIT_NONE || kind == FI_WAIT_YIELD;
}

/* The callers of these five hold every lock of the domain. `kind` is one that is offered. */
int zrndv_wait_open(struct zrndv_wait *wait, struct zrndv_domain *domain, enum fi_wait_obj kind);
void zrndv_wait_close(struct zrndv_wait *wait);
/* Makes the wait poll `worker`, if it does not already. From then on the two share a lock. */
int zrndv_wait_add(struct zrndv_wait *wait, struct zrndv_worker *worker);
void zrndv_wait_remove(struct zrndv_wait *wait, struct zrndv_worker *worker);
bool zrndv_wait_polls(const struct zrndv_wait *wait, const struct zrndv_worker *worker);
/* Adds every worker of the domain, now and whenever one is enabled. */
int zrndv_wait_add_domain(struct zrndv_wait *wait);

/*
 * Counts one more sleeper, and makes any new work show on `epoll`. If there is work already, it
 * returns false and leaves the wait disarmed. The caller of either holds the wait's lock.
 */
bool zrndv_wait_arm(struct zrndv_wait *wait);
void zrndv_wait_disarm(struct zrndv_wait *wait);

/* For a wait that is in_background: whether work for this worker is to make `epoll` readable. */
void zrndv_standby_set_serving(struct zrndv_wait *wait, struct zrndv_worker *worker, bool serving);
/* With the worker's lock held. If arming finds work it says false, but the worker stays armed. */
bool zrndv_standby_arm(struct zrndv_worker *worker);
void zrndv_standby_disarm(struct zrndv_worker *worker);

/* Makes `epoll` readable. It needs no lock. */
void zrndv_wait_signal(struct zrndv_wait *wait);

/* Wakes the sleepers, if there are any, because what they wait for may have happened. */
ZRNDV_INLINE void zrndv_wait_kick(struct zrndv_wait *wait)
{
	if (zrndv_unlikely(wait->sleepers) && !wait->kicked) {
		wait->kicked = true;
		zrndv_wait_signal(wait);
	}
}

/*
 * For a thread that has used a worker on which others sleep. Its call may have consumed a NIC's
 * wake-up or left new work, so this arms the worker again, or wakes the sleepers to do that work.
 */
void zrndv_wait_rearm(struct zrndv_worker *worker);

#endif
