/* SPDX-License-Identifier: BSD-2-Clause */
/* Telling a program that polls rarely, and bounding the time that its poll takes. */
#include "proto/catch_up.h"

/* The mean gap between polls from which a program counts as polling rarely. */
#define RARELY (100 * ZRNDV_US)
/* One poll takes at most so many such gaps, and never more than BUSY_MAX. */
enum { BUSY_GAPS = 4 };
#define BUSY_MAX (20 * ZRNDV_MS)
/* While a transfer is open, the peer's next step is worth this part of a gap, up to IDLE_MAX. */
enum { IDLE_PART = 4 };
#define IDLE_MAX (250 * ZRNDV_US)

static uint64_t keep_polling(struct zrndv_worker *worker, zrndv_poll_fn *poll, uint64_t now,
			     uint64_t gap)
{
	uint64_t end = now + zrndv_min(BUSY_GAPS * gap, BUSY_MAX), worked_at = now;
	uint64_t patience = zrndv_min(gap / IDLE_PART, IDLE_MAX);

	while (now < end && now - worked_at < patience) {
		uint64_t before = now;
		bool worked = poll(worker);

		now = zrndv_now();
		if (worked)
			worked_at = now;
		else if (!worker->catch_up.transfers || now == before)
			break;
	}
	return now;
}

void zrndv_catch_up_if_rare(struct zrndv_worker *worker, zrndv_poll_fn *poll)
{
	struct zrndv_catch_up *state = &worker->catch_up;
	uint64_t now = zrndv_now(), polls = zrndv_max(worker->polls - state->polls, 1);

	state->steady_in = state->at ? worker->coarse_time : 0;
	if (state->at && now - state->at >= RARELY * polls) {
		now = keep_polling(worker, poll, now, (now - state->at) / polls);
		state->steady_in = 0;
	}
	state->at = now;
	state->polls = worker->polls;
}
