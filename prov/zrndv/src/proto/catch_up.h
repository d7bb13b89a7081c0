/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Catching up. A poll does a bounded amount of work, which suits a program that polls again at
 * once. But RMA that needs its target would then move one quota for each call of a program that
 * polls rarely. So such a program's poll goes on for as long as RMA keeps coming.
 */
#ifndef ZRNDV_PROTO_CATCH_UP_H
#define ZRNDV_PROTO_CATCH_UP_H

#include "core/worker.h"

typedef bool zrndv_poll_fn(struct zrndv_worker *worker);

void zrndv_catch_up_if_rare(struct zrndv_worker *worker, zrndv_poll_fn *poll);

/* Follows a poll that found work, if `worker->catch_up.wanted`. `poll` makes one more. */
ZRNDV_INLINE void zrndv_catch_up(struct zrndv_worker *worker, zrndv_poll_fn *poll)
{
	struct zrndv_catch_up *state = &worker->catch_up;

	state->wanted = state->transfers;
	/* The clock costs as much as a short write, so those get one look in a few milliseconds. */
	if (state->transfers || state->steady_in != worker->coarse_time)
		zrndv_catch_up_if_rare(worker, poll);
}

#endif
