/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Progress. Each poll of a worker runs the NIC engine: it polls the NICs and gives the arbiter a
 * round. Now and then a poll also looks at the clock, to give the CM engine and the timers their
 * turn. With only the inline NIC open and nothing to do, a poll makes no call at all.
 */
#ifndef ZRNDV_PROTO_PROGRESS_H
#define ZRNDV_PROTO_PROGRESS_H

#include "core/context.h"
#include "nic/inline.h"
#include "proto/catch_up.h"

/* One poll in so many considers looking at the clock, in case it is the first for a long time. */
enum { ZRNDV_CLOCK_EVERY = 4 };

/* One VC's turn with the arbiter. */
enum zrndv_status zrndv_progress_serve(struct zrndv_vc *vc, ssize_t *quota);

/* Has the NICs send the frames that they were allowed to hold back. */
void zrndv_progress_flush(struct zrndv_worker *worker);

/* The out-of-line parts of zrndv_progress. */
bool zrndv_progress_inline_nic(struct zrndv_nic *nic);
bool zrndv_progress_others(struct zrndv_worker *worker);
void zrndv_progress_clock(struct zrndv_worker *worker);

/*
 * Whether a NIC other than the inline one is polled. Polling an idle one may cost a system call,
 * which would slow another NIC's messages. So unless it is the only NIC that reaches other
 * processes, it is left until a glance or the CM engine finds that it has input.
 */
ZRNDV_INLINE bool zrndv_progress_polls(const struct zrndv_worker *worker,
				       const struct zrndv_nic *nic)
{
	unsigned int remote = worker->cm.nics & ~(1U << ZRNDV_SELF);

	return nic->busy || (nic->fd >= 0 && !(remote & (remote - 1)));
}

#define ZRNDV_OTHER_TRANSPORTS (~(1U << ZRNDV_INLINE_TRANSPORT))

ZRNDV_INLINE bool zrndv_progress_has_others(const struct zrndv_worker *worker)
{
	const struct zrndv_nic *nic;

	ZRNDV_FOREACH_NIC(nic, &worker->cm, ZRNDV_OTHER_TRANSPORTS)
		if (zrndv_progress_polls(worker, nic))
			return true;
	return !TAILQ_EMPTY(&worker->arbiter.scheduled);
}

/* One poll. True if anything happened. */
ZRNDV_INLINE bool zrndv_progress(struct zrndv_worker *worker)
{
	struct zrndv_nic *inline_nic = worker->cm.nic[ZRNDV_INLINE_TRANSPORT];
	uint64_t polls = worker->polls + 1;
	bool any = false;

	assert(zrndv_worker_is_locked(worker));
	/* The progress thread reads this without the lock, to see whether it is needed. */
	__atomic_store_n(&worker->polls, polls, __ATOMIC_RELAXED);
	if (zrndv_unlikely(!(polls % ZRNDV_CLOCK_EVERY) || worker->wants_cm_turn))
		zrndv_progress_clock(worker);
	if (inline_nic && zrndv_inline_nic_has_input(inline_nic))
		any = zrndv_progress_inline_nic(inline_nic);
	if (zrndv_unlikely(zrndv_progress_has_others(worker)))
		any |= zrndv_progress_others(worker);
	if (any)
		worker->idleness.worked = true;
	else if (inline_nic)
		zrndv_inline_nic_idle(inline_nic);
	return any;
}

/* The same, not inline. */
bool zrndv_progress_once(struct zrndv_worker *worker);

/* Polls each worker that a CQ or a counter serves. */
ZRNDV_INLINE bool zrndv_progress_all(struct zrndv_wait *wait)
{
	bool any = false;

	for (size_t i = 0; i < wait->worker_count; i++) {
		struct zrndv_worker *worker = wait->worker[i];

		if (zrndv_progress(worker)) {
			any = true;
			if (zrndv_unlikely(worker->catch_up.wanted))
				zrndv_catch_up(worker, zrndv_progress_once);
		}
		if (zrndv_unlikely(worker->sleepers))
			zrndv_wait_rearm(worker);
	}
	return any;
}

#endif
