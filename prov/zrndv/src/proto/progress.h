/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Progress: the NIC engine on every poll, and the CM engine when it is due. With shared memory
 * alone and nothing to do, a poll reads a line for each hot peer and makes no call.
 */
#ifndef ZRNDV_PROTO_PROGRESS_H
#define ZRNDV_PROTO_PROGRESS_H

#include "nic/shm/ring.h"
#include "proto/deliver.h"

/* A poll looks at the clock so often, in case it is the first for a long time. */
enum { ZRNDV_CLOCK_EVERY = 4 };

/* A connection's turn with the arbiter. */
enum zrndv_verdict zrndv_progress_serve(struct zrndv_vc *vc, ssize_t *quota);

/* Sends the frames that were allowed to wait. */
void zrndv_progress_flush(struct zrndv_ep *ep);

bool zrndv_progress_shm(struct zrndv_nic *shm);
bool zrndv_progress_rest(struct zrndv_ep *ep);
void zrndv_progress_clock(struct zrndv_ep *ep);

/* An idle NIC is left to the CM engine only to keep shared memory's polls short. */
ZRNDV_INLINE bool zrndv_progress_polls(const struct zrndv_ep *ep, const struct zrndv_nic *nic)
{
	return nic->busy || (!ep->cm.nic[ZRNDV_SHM] && nic->fd >= 0);
}

ZRNDV_INLINE bool zrndv_progress_has_rest(const struct zrndv_ep *ep)
{
	const struct zrndv_nic *nic;

	ZRNDV_FOREACH_NIC(nic, &ep->cm, ~(1U << ZRNDV_SHM))
		if (zrndv_progress_polls(ep, nic))
			return true;
	return !TAILQ_EMPTY(&ep->arbiter.active);
}

/* Says if anything happened. */
ZRNDV_INLINE bool zrndv_progress(struct zrndv_ep *ep)
{
	struct zrndv_nic *shm = ep->cm.nic[ZRNDV_SHM];
	bool any = false;

	if (zrndv_unlikely(!(++ep->polls % ZRNDV_CLOCK_EVERY) || ep->wants_turn))
		zrndv_progress_clock(ep);
	if (shm && zrndv_shm_pending(shm))
		any = zrndv_progress_shm(shm);
	if (zrndv_unlikely(zrndv_progress_has_rest(ep)))
		any |= zrndv_progress_rest(ep);
	if (any)
		ep->worked = true;
	else if (shm)
		zrndv_shm_idle(shm);
	return any;
}

/* The same, not inline. */
bool zrndv_progress_once(struct zrndv_ep *ep);

/* Polls each endpoint that a CQ, a counter or the progress thread serves. */
ZRNDV_INLINE bool zrndv_progress_all(struct zrndv_wait *wait)
{
	bool any = false;

	for (size_t i = 0; i < wait->ep_count; i++) {
		struct zrndv_ep *ep = wait->ep[i];

		any |= zrndv_progress(ep);
		if (zrndv_unlikely(ep->sleepers))
			zrndv_wait_rearm(ep);
	}
	return any;
}

#endif
