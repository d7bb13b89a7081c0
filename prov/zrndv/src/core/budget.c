/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/budget.h"

#include <sys/mman.h>

#include "core/ep.h"

#define EAGER_BUDGET (16 * ZRNDV_MIB)
/* How far the budget may grow on the strength of one probe, and before the first. */
#define PROBE_STEP ZRNDV_MIB
/*
 * What must still be free when peers are told to stop, beside the reserved credit: room for the
 * first windows of a few of them, and for the program to post the receives that end the shortage.
 */
#define HEADROOM (8 * ZRNDV_MIB)

bool zrndv_budget_is_spent(const struct zrndv_ep *ep)
{
	return ep->budget.used + ep->budget.reserved > ep->params.unexpected_limit ||
	       ep->budget.lacks_memory;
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
void zrndv_budget_probe(struct zrndv_ep *ep)
{
	size_t size = HEADROOM + ep->budget.reserved;
	void *room = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	ep->budget.lacks_memory = room == MAP_FAILED;
	if (ep->budget.lacks_memory)
		return;
	munmap(room, size);
	ep->budget.probed_at = ep->budget.used;
}

void zrndv_budget_hold(struct zrndv_vc *vc, size_t bytes)
{
	struct zrndv_ep *ep = vc->ep;

	ep->budget.used += bytes;
	if (is_past_probe(&ep->budget) && !ep->budget.lacks_memory)
		zrndv_budget_probe(ep);
	if (zrndv_budget_is_spent(ep))
		vc->budget_excess += bytes;
}

void zrndv_budget_release(struct zrndv_vc *vc, size_t bytes)
{
	struct zrndv_budget *budget = &vc->ep->budget;

	budget->used -= bytes;
	budget->lacks_memory &= is_past_probe(budget);
	vc->budget_excess -= zrndv_min(vc->budget_excess, bytes);
}

/* Well below the limit, so that eager payload alone never holds a peer back. */
static size_t eager_budget(const struct zrndv_ep *ep)
{
	return zrndv_min(EAGER_BUDGET, ep->params.unexpected_limit / 4);
}

bool zrndv_budget_allows_eager(const struct zrndv_ep *ep)
{
	return ep->budget.used < eager_budget(ep) && !zrndv_budget_is_spent(ep);
}

size_t zrndv_budget_widen(const struct zrndv_ep *ep, size_t window)
{
	bool affordable = 2 * window <= eager_budget(ep) / 2 &&
			  ep->budget.reserved + 2 * window <= ep->params.unexpected_limit / 4;

	return affordable ? 2 * window : window;
}
