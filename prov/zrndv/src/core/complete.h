/* SPDX-License-Identifier: BSD-2-Clause */
/* The one way in which an operation ends: an entry, a count, both or neither. */
#ifndef ZRNDV_CORE_COMPLETE_H
#define ZRNDV_CORE_COMPLETE_H

#include "core/ep.h"

/* `kind` holds a completion's flags. */
ZRNDV_INLINE struct zrndv_cq *zrndv_cq_for(const struct zrndv_ep *ep, uint64_t kind)
{
	return kind & (FI_SEND | FI_READ | FI_WRITE) ? ep->tx_cq : ep->rx_cq;
}

ZRNDV_INLINE struct zrndv_counter *zrndv_counter_for(const struct zrndv_ep *ep, uint64_t kind)
{
	kind &= ZRNDV_DIRECTIONS;
	return kind ? ep->counter[zrndv_direction_index(kind)] : NULL;
}

/* Whether zrndv_complete_now may be called. */
ZRNDV_INLINE bool zrndv_can_complete_now(const struct zrndv_ep *ep, uint64_t kind, uint64_t flags)
{
	return !(flags & FI_COMPLETION) || zrndv_cq_has_room(zrndv_cq_for(ep, kind));
}

/* A success that needs no request. FI_COMPLETION is in `flags` only if there is a CQ. */
ZRNDV_INLINE void zrndv_complete_now(struct zrndv_ep *ep, uint64_t kind, uint64_t flags,
				     struct fi_cq_tagged_entry entry, fi_addr_t source)
{
	if (flags & FI_COMPLETION)
		zrndv_cq_write(zrndv_cq_for(ep, kind), entry, source);
	zrndv_counter_count(zrndv_counter_for(ep, kind), false);
}

/*
 * Reports the request's `result`, `err` and `source`, unless its flags have FI_DISCARD, and lets it
 * go. `vc` may be NULL.
 */
void zrndv_complete(struct zrndv_ep *ep, struct zrndv_request *request, struct zrndv_vc *vc);

#endif
