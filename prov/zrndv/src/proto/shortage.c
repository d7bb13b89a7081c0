/* SPDX-License-Identifier: BSD-2-Clause */
/* Timing how long a peer has waited for memory, and giving up on it. */
#include "proto/shortage.h"

#include "base/log.h"
#include "core/budget.h"
#include "proto/credit.h"
#include "proto/receive.h"

#define PATIENCE (5 * ZRNDV_SEC)
#define CHECK_GAP (50 * ZRNDV_MS)

/*
 * Adds to the time for which the peer has been stuck at one operation, and says if it is too long.
 * Time in which the program did not poll does not count: it was computing, and not waiting.
 */
static bool has_starved(struct zrndv_vc *vc, uint64_t now)
{
	struct zrndv_starvation *starved = &vc->streams.starved;

	if (starved->seen_at && starved->received == vc->streams.received)
		starved->time += zrndv_min(now - starved->seen_at, 2 * CHECK_GAP);
	else
		starved->time = 0;
	starved->seen_at = now;
	starved->received = vc->streams.received;
	return starved->time >= PATIENCE;
}

static void give_up(struct zrndv_vc *vc)
{
	char peer[ZRNDV_NAME_TEXT_MAX];

	zrndv_alert("out of memory for the messages of %s, and none was received for %d s: "
		    "operations with that peer fail, and so do receives from any source",
		    zrndv_name_text(&vc->peer.named.name, peer), (int)(PATIENCE / ZRNDV_SEC));
	zrndv_peer_fail(&vc->peer, -FI_ENOMEM, "this process had no memory for its messages");
	zrndv_receives_fail_from(vc->rx, NULL, -FI_ENOMEM);
}

int zrndv_shortage_defer_frame(struct zrndv_vc *vc)
{
	if (!has_starved(vc, zrndv_now()))
		return -FI_EAGAIN;
	give_up(vc);
	return -FI_ENOMEM;
}

void zrndv_shortage_tick(struct zrndv_rx_ctx *rx, uint64_t now)
{
	struct zrndv_vc *vc;

	if (now >= rx->throttle_check_at) {
		rx->throttle_check_at = now + CHECK_GAP;
		if (rx->budget.lacks_memory)
			zrndv_budget_probe(&rx->budget);
		zrndv_credit_resume(rx);
		TAILQ_FOREACH(vc, &rx->throttled, throttled_entry)
			if (rx->budget.lacks_memory && zrndv_credit_is_exhausted(&vc->credit) &&
			    !vc->peer.err && has_starved(vc, now))
				give_up(vc);
	}
	zrndv_worker_tick_by(rx->ctx.worker, rx->throttle_check_at);
}
