/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which earlier frames a direct read or write has to follow. Frames keep their order by themselves,
 * but a direct operation would pass any that the peer has yet to take in.
 */
#ifndef ZRNDV_PROTO_ORDER_H
#define ZRNDV_PROTO_ORDER_H

#include "core/context.h"

/* Kinds of operation, as bits. */
enum {
	ZRNDV_AFTER_SEND = 1,
	ZRNDV_AFTER_RMA = 2,
	ZRNDV_AFTER_ATOMIC = 4,
};

/*
 * The kinds that a write, or else a read, must follow. Programs rely on a frame of either taking
 * effect before later ones, whatever their msg_order, so only the others depend on that.
 */
static inline unsigned int zrndv_order_after(const struct zrndv_tx_ctx *tx, bool write)
{
	uint64_t sends = write ? FI_ORDER_WAS : FI_ORDER_RAS;
	uint64_t atomics = write ? FI_ORDER_WAR | FI_ORDER_WAW : FI_ORDER_RAR | FI_ORDER_RAW;

	return ZRNDV_AFTER_RMA | (tx->order & sends ? ZRNDV_AFTER_SEND : 0) |
	       (tx->order & atomics ? ZRNDV_AFTER_ATOMIC : 0);
}

/* The peer has taken in every operation up to this number. */
static inline void zrndv_order_settle(struct zrndv_vc *vc, uint64_t number)
{
	struct zrndv_direct_state *direct = &vc->direct;

	if (number > vc->streams.sent)
		return;
	direct->settled = zrndv_max(direct->settled, number);
	direct->rma_settled = zrndv_max(direct->rma_settled, number);
	/* Its own number shows only that the header of a long write has come. */
	if (number > direct->eager_write)
		direct->eager_write = 0;
}

/* Whether the peer is known to have taken in all that a new direct operation must follow. */
static inline bool zrndv_order_is_clear(struct zrndv_vc *vc, bool write)
{
	struct zrndv_direct_state *direct = &vc->direct;
	unsigned int after = zrndv_order_after(vc->tx, write);
	uint64_t atomic = after & ZRNDV_AFTER_ATOMIC ?
				  direct->last_atomic :
				  zrndv_min(direct->last_atomic, direct->fence);

	zrndv_order_settle(vc, vc->streams.sent - (uint32_t)(vc->streams.sent - direct->ack));
	return direct->rma_settled >= direct->last_rma && !direct->eager_write &&
	       direct->settled >= (after & ZRNDV_AFTER_SEND ? vc->streams.sent : atomic);
}

#endif
