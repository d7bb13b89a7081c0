/* SPDX-License-Identifier: BSD-2-Clause */
/* Making the headers of outgoing frames. */
#ifndef ZRNDV_PROTO_HEADER_H
#define ZRNDV_PROTO_HEADER_H

#include "core/context.h"
#include "proto/wire.h"

/* The longest header of a short operation, in 64-bit words. */
enum { ZRNDV_OP_HEADER_WORDS = sizeof(struct zrndv_wire_rma) / sizeof(uint64_t) };

ZRNDV_INLINE struct zrndv_header zrndv_header(const struct zrndv_vc *vc, enum zrndv_opcode opcode,
					      unsigned int flags, unsigned int arg)
{
	return (struct zrndv_header){ opcode, (uint8_t)flags, (uint16_t)arg,
				      (uint32_t)vc->streams.received };
}

/* Whether the operation's completion has to wait for the peer to acknowledge it. */
ZRNDV_INLINE bool zrndv_op_wants_ack(const struct zrndv_tx_ctx *tx, const struct zrndv_op *op)
{
	/* A write may be refused, so it waits whatever its completion level. */
	bool needs_peer =
		op->kind & FI_WRITE ||
		(op->kind & FI_SEND && op->flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE));

	/* FI_TRIGGER marks deferred work, which has a counter of its own. */
	return needs_peer &&
	       (op->flags & (FI_COMPLETION | FI_TRIGGER) || zrndv_ctx_counter(&tx->ctx, op->kind));
}

ZRNDV_INLINE enum zrndv_opcode zrndv_op_opcode(const struct zrndv_op *op)
{
	if (op->kind & FI_SEND)
		return ZRNDV_FRAME_SEND;
	if (op->kind & FI_ATOMIC)
		return ZRNDV_FRAME_ATOMIC;
	return op->kind & FI_READ ? ZRNDV_FRAME_READ : ZRNDV_FRAME_WRITE;
}

/*
 * Writes a zrndv_wire_send or a zrndv_wire_rma, and returns its size. It works in whole words, so
 * that on the short cut the header stays in registers until it is stored into the NIC's buffer.
 * `wants` may have ZRNDV_WANT_ACK and ZRNDV_WANT_GRANT.
 */
ZRNDV_INLINE size_t zrndv_op_header(const struct zrndv_vc *vc, const struct zrndv_op *op,
				    unsigned int wants, uint64_t word[ZRNDV_OP_HEADER_WORDS])
{
	uint64_t flags = (op->kind & FI_TAGGED ? ZRNDV_TAGGED : 0) |
			 (op->kind & FI_ATOMIC && op->kind & FI_READ ? ZRNDV_FETCH : 0) |
			 (op->flags & FI_REMOTE_CQ_DATA ? ZRNDV_CQ_DATA : 0) | wants;
	uint64_t arg = ZRNDV_ARG(op->ranges, op->datatype, op->arithmetic);

	word[0] = zrndv_op_opcode(op) | flags << 8 | arg << 16 | vc->streams.received << 32;
	word[1] = op->flags & FI_REMOTE_CQ_DATA ? op->data : 0;
	if (op->kind & FI_SEND) {
		word[2] = op->tag;
		return sizeof(struct zrndv_wire_send);
	}
	for (size_t i = 0; i < op->ranges; i++) {
		word[2 + 3 * i] = op->range[i].addr;
		word[3 + 3 * i] = op->range[i].len;
		word[4 + 3 * i] = op->range[i].key;
	}
	return ZRNDV_RMA_SIZE(op->ranges);
}

#endif
