/* SPDX-License-Identifier: BSD-2-Clause */
/* The accounts of a receive context's memory budget, and the probe for a shortage of memory. */
#include "core/budget.h"

#include <sys/mman.h>

#define EAGER_BUDGET (16 * ZRNDV_MIB)
/* How far the budget may grow on the strength of one probe, and before the first. */
#define PROBE_STEP ZRNDV_MIB
/*
 * What must still be free when peers are told to stop, beside the reserved credit: room for the
 * first windows of a few of them, and for the program to post the receives that end the shortage.
 */
#define HEADROOM (8 * ZRNDV_MIB)

static size_t limit_of(const struct zrndv_rx_ctx *rx)
{
	return rx->ctx.worker->params.unexpected_limit;
}

bool zrndv_budget_is_spent(const struct zrndv_rx_ctx *rx)
{
	return rx->budget.used + rx->budget.reserved > limit_of(rx) || rx->budget.lacks_memory;
}

static bool is_past_probe(const struct zrndv_budget *budget)
{
	return budget->used > budget->probed_at + PROBE_STEP;
}

/*
 * A frame that cannot be stored blocks every frame behind it, even the data of a matched message.
 * So the shortage has to be noticed before an allocation fails. An untouched mapping meets the
 * same limits as malloc does (RLIMIT_AS, RLIMIT_DATA, strict overcommit), and costs no page.
 */
void zrndv_budget_probe(struct zrndv_budget *budget)
{
	size_t size = HEADROOM + budget->reserved;
	void *room = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	budget->lacks_memory = room == MAP_FAILED;
	if (budget->lacks_memory)
		return;
	munmap(room, size);
	budget->probed_at = budget->used;
}

void zrndv_budget_hold(struct zrndv_vc *vc, size_t bytes)
{
	struct zrndv_budget *budget = &vc->rx->budget;

	budget->used += bytes;
	if (is_past_probe(budget) && !budget->lacks_memory)
		zrndv_budget_probe(budget);
	if (zrndv_budget_is_spent(vc->rx))
		vc->budget_excess += bytes;
}

void zrndv_budget_release(struct zrndv_vc *vc, size_t bytes)
{
	struct zrndv_budget *budget = &vc->rx->budget;

	assert(bytes <= budget->used);
	budget->used -= bytes;
	budget->lacks_memory &= is_past_probe(budget);
	vc->budget_excess -= zrndv_min(vc->budget_excess, bytes);
}

/* It lies well below the limit, so that eager payload alone never holds a peer back. */
static size_t eager_budget(const struct zrndv_rx_ctx *rx)
{
	return zrndv_min(EAGER_BUDGET, limit_of(rx) / 4);
}

bool zrndv_budget_allows_eager(const struct zrndv_rx_ctx *rx)
{
	return rx->budget.used < eager_budget(rx) && !zrndv_budget_is_spent(rx);
}

size_t zrndv_budget_widen(const struct zrndv_rx_ctx *rx, size_t window)
{
	bool affordable = 2 * window <= eager_budget(rx) / 2 &&
			  rx->budget.reserved + 2 * window <= limit_of(rx) / 4;

	return affordable ? 2 * window : window;
}
