/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/trim.h"

#include <malloc.h>

#include "core/ep.h"

/* Memory goes back only after a whole period without use, so a steady load never pays twice. */
#define PERIOD (500 * ZRNDV_MS)
#define WORTH_GIVING_BACK (4 * ZRNDV_MIB)

static size_t bytes_taken(const struct zrndv_ep *ep)
{
	return ep->budget.used + zrndv_request_pool_bytes(&ep->domain->requests) +
	       (ep->tx_cq ? ep->tx_cq->overflow_bytes : 0) +
	       (ep->rx_cq && ep->rx_cq != ep->tx_cq ? ep->rx_cq->overflow_bytes : 0);
}

void zrndv_trim_tick(struct zrndv_ep *ep, uint64_t now)
{
	struct zrndv_request_pool *pool = &ep->domain->requests;
	struct zrndv_trim *trim = &ep->trim;

	trim->recent_peak = zrndv_max(trim->recent_peak, bytes_taken(ep));
	trim->peak = zrndv_max(trim->peak, trim->recent_peak);
	if (trim->peak < WORTH_GIVING_BACK)
		return;
	if (now >= trim->period_ends) {
		/* The endpoints of a domain share the pool, whose periods must be whole too. */
		if (now - pool->shrunk_at >= PERIOD) {
			zrndv_request_pool_shrink(pool);
			pool->shrunk_at = now;
		}
		if (trim->recent_peak < WORTH_GIVING_BACK ||
		    trim->peak - trim->recent_peak >= WORTH_GIVING_BACK) {
			/* By itself, free returns only the top of the heap to the system. */
			malloc_trim(0);
			trim->peak = trim->recent_peak;
			ep->budget.probed_at = zrndv_min(ep->budget.probed_at, ep->budget.used);
		}
		trim->recent_peak = 0;
		trim->period_ends = now + PERIOD;
	}
	zrndv_ep_tick_by(ep, trim->period_ends);
}
