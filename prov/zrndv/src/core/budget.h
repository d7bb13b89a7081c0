/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A receive context's budget for the memory that peers make it hold: unexpected messages, and the
 * peers' RMA in progress. It is spent once FI_ZRNDV_UNEXPECTED_LIMIT is reached, or sooner if the
 * process cannot get more memory. This only keeps the accounts; proto/credit.h holds peers back.
 */
#ifndef ZRNDV_CORE_BUDGET_H
#define ZRNDV_CORE_BUDGET_H

#include "core/context.h"

/* Counts memory that is now held for this peer, and that no longer is. */
void zrndv_budget_hold(struct zrndv_vc *vc, size_t bytes);
void zrndv_budget_release(struct zrndv_vc *vc, size_t bytes);

bool zrndv_budget_is_spent(const struct zrndv_rx_ctx *rx);
/* Looks whether the process has the memory for the budget to grow, and sets `lacks_memory`. */
void zrndv_budget_probe(struct zrndv_budget *budget);

/* Whether so little is held that peers may go on sending long messages eagerly. */
bool zrndv_budget_allows_eager(const struct zrndv_rx_ctx *rx);
/* The next size of a peer's credit window: twice `window`, if the budget can spare that. */
size_t zrndv_budget_widen(const struct zrndv_rx_ctx *rx, size_t window);

#endif
