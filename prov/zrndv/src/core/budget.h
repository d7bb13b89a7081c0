/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's budget for the memory that its peers make it hold: unexpected messages, and the
 * peers' RMA in progress. It is spent once FI_ZRNDV_UNEXPECTED_LIMIT is reached, or sooner if the
 * process cannot get more memory. This only keeps the accounts; proto/credit.h holds peers back.
 */
#ifndef ZRNDV_CORE_BUDGET_H
#define ZRNDV_CORE_BUDGET_H

#include "base/base.h"

struct zrndv_ep;
struct zrndv_vc;

struct zrndv_budget {
	size_t used;
	size_t reserved;   /* for credit that peers have been given beyond their first window */
	size_t probed_at;  /* `used`, when the process was last seen to have memory to spare */
	bool lacks_memory; /* the last probe failed */
	bool warned;
};

/* Counts memory that is now held for this peer. */
void zrndv_budget_hold(struct zrndv_vc *vc, size_t bytes);
void zrndv_budget_release(struct zrndv_vc *vc, size_t bytes);

bool zrndv_budget_is_spent(const struct zrndv_ep *ep);
/* Looks again whether the process has the memory for the budget to grow. */
void zrndv_budget_probe(struct zrndv_ep *ep);

/* Whether so little is held that peers may go on sending long messages eagerly. */
bool zrndv_budget_allows_eager(const struct zrndv_ep *ep);
/* The next size of a peer's credit window: twice `window`, if the budget can spare that. */
size_t zrndv_budget_widen(const struct zrndv_ep *ep, size_t window);

#endif
