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
	ZRNDV_AFTER_READ = 2,
	ZRNDV_AFTER_WRITE = 4,
	ZRNDV_AFTER_ATOMIC = 8,
	ZRNDV_AFTER_RMA = ZRNDV_AFTER_READ | ZRNDV_AFTER_WRITE | ZRNDV_AFTER_ATOMIC,
};

/* The kinds that a write, or else a read, must follow under the program's msg_order. */
static inline unsigned int zrndv_order_after(const struct zrndv_tx_ctx *tx, bool write)
{
	uint64_t read = write ? FI_ORDER_WAR : FI_ORDER_RAR;
	uint64_t written = write ? FI_ORDER_WAW : FI_ORDER_RAW;
	uint64_t rma_read = write ? FI_ORDER_RMA_WAR : FI_ORDER_RMA_RAR;
	uint64_t rma_written = write ? FI_ORDER_RMA_WAW : FI_ORDER_RMA_RAW;

	return (tx->order & (write ? FI_ORDER_WAS : FI_ORDER_RAS) ? ZRNDV_AFTER_SEND : 0) |
	       (tx->order & (read | rma_read) ? ZRNDV_AFTER_READ : 0) |
	       (tx->order & (written | rma_written) ? ZRNDV_AFTER_WRITE : 0) |
	       (tx->order & (read | written) ? ZRNDV_AFTER_ATOMIC : 0);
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
	uint64_t last = after & ZRNDV_AFTER_RMA ? direct->last_rma :
						  zrndv_min(direct->last_rma, direct->fence);

	zrndv_order_settle(vc, vc->streams.sent - (uint32_t)(vc->streams.sent - direct->ack));
	if (after & ZRNDV_AFTER_SEND && direct->settled < vc->streams.sent)
		return false;
	return direct->rma_settled >= last && !(direct->eager_write && last);
}

#endif
