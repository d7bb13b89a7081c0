/* SPDX-License-Identifier: BSD-2-Clause */
/* When a worker gives memory back: it compares the recent peak of its use with the earlier one. */
#include "core/trim.h"

#include <malloc.h>

#include "core/context.h"

/* Memory goes back only after a whole period without use, so a steady load never pays twice. */
#define PERIOD (500 * ZRNDV_MS)
#define WORTH_GIVING_BACK (4 * ZRNDV_MIB)

static size_t bytes_taken(const struct zrndv_worker *worker)
{
	const struct zrndv_cq *tx_cq = worker->tx->ctx.cq, *rx_cq = worker->rx->ctx.cq;

	return worker->rx->budget.used + zrndv_pool_bytes(&worker->requests) +
	       zrndv_pool_bytes(&worker->transfers) + (tx_cq ? tx_cq->overflow_bytes : 0) +
	       (rx_cq && rx_cq != tx_cq ? rx_cq->overflow_bytes : 0);
}

static void end_period(struct zrndv_worker *worker)
{
	struct zrndv_budget *budget = &worker->rx->budget;
	struct zrndv_trim *trim = &worker->trim;

	zrndv_pool_shrink(&worker->requests);
	zrndv_pool_shrink(&worker->transfers);
	if (trim->recent_peak < WORTH_GIVING_BACK ||
	    trim->peak - trim->recent_peak >= WORTH_GIVING_BACK) {
		/* By itself, free returns only the top of the heap to the system. */
		malloc_trim(0);
		trim->peak = trim->recent_peak;
		/* The program may take what was given back, so an old probe proves nothing. */
		budget->probed_at = zrndv_min(budget->probed_at, budget->used);
	}
	trim->recent_peak = 0;
}

void zrndv_trim_tick(struct zrndv_worker *worker, uint64_t now)
{
	struct zrndv_trim *trim = &worker->trim;

	trim->recent_peak = zrndv_max(trim->recent_peak, bytes_taken(worker));
	trim->peak = zrndv_max(trim->peak, trim->recent_peak);
	if (trim->peak < WORTH_GIVING_BACK)
		return;
	if (now >= trim->period_ends) {
		end_period(worker);
		trim->period_ends = now + PERIOD;
	}
	zrndv_worker_tick_by(worker, trim->period_ends);
}
