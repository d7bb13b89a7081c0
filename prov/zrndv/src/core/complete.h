/* SPDX-License-Identifier: BSD-2-Clause */
/* How an operation ends: with a CQ entry, a count, both or neither, as the program has asked. */
#ifndef ZRNDV_CORE_COMPLETE_H
#define ZRNDV_CORE_COMPLETE_H

#include "core/context.h"

/* Whether zrndv_complete_now may be called for an operation with these flags. */
ZRNDV_INLINE bool zrndv_can_complete_now(const struct zrndv_ctx *ctx, uint64_t flags)
{
	return !(flags & FI_COMPLETION) || zrndv_cq_has_room(ctx->cq);
}

/*
 * Reports a success that needs no request. `direction` picks the counter. FI_COMPLETION is among
 * the `flags` only if the context has a CQ.
 */
ZRNDV_INLINE void zrndv_complete_now(struct zrndv_ctx *ctx, uint64_t direction, uint64_t flags,
				     struct fi_cq_tagged_entry entry, fi_addr_t source)
{
	if (flags & FI_COMPLETION)
		zrndv_cq_write(ctx->cq, entry, source);
	zrndv_counter_count(zrndv_ctx_counter(ctx, direction), false);
}

/*
 * Reports the request's `result`, `err` and `source`, and takes the request over. It must be in no
 * queue. `vc` is the peer that an error's text names, or NULL.
 */
void zrndv_complete(struct zrndv_ctx *ctx, struct zrndv_request *request, struct zrndv_vc *vc);

#endif
