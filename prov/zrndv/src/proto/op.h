/* SPDX-License-Identifier: BSD-2-Clause */
/* An operation as the program asks for it, and the header that it becomes. */
#ifndef ZRNDV_PROTO_OP_H
#define ZRNDV_PROTO_OP_H

#include "core/complete.h"
#include "proto/flow.h"

#define ZRNDV_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

/* The arrays are the caller's, and have been checked. */
struct zrndv_op {
	enum zrndv_opcode opcode;
	uint64_t kind;	/* the flags of its completion */
	uint64_t flags; /* FI_COMPLETION is there only if a success is to be reported */
	fi_addr_t dest;
	void *context;
	uint64_t tag, data;

	struct zrndv_span out; /* what it sends */
	struct zrndv_span in;  /* where a read or a fetch puts its result */
	void **desc;

	const struct fi_rma_iov *range;
	size_t ranges;
	unsigned int datatype, arithmetic;
	size_t atomic_len; /* the bytes at the target */
};

ZRNDV_INLINE void zrndv_span_store(struct zrndv_span *to, const struct zrndv_span *from)
{
	to->iov = from->iov;
	to->count = from->count;
	to->offset = from->offset;
	to->len = from->len;
}

/*
 * *to = *from, for the path that needs it in memory. Field by field, the compiler keeps `from`
 * in registers; given an assignment, it would build it on the stack for the short cut too.
 */
ZRNDV_INLINE void zrndv_op_store(struct zrndv_op *to, const struct zrndv_op *from)
{
	to->opcode = from->opcode;
	to->kind = from->kind;
	to->flags = from->flags;
	to->dest = from->dest;
	to->context = from->context;
	to->tag = from->tag;
	to->data = from->data;
	zrndv_span_store(&to->out, &from->out);
	zrndv_span_store(&to->in, &from->in);
	to->desc = from->desc;
	to->range = from->range;
	to->ranges = from->ranges;
	to->datatype = from->datatype;
	to->arithmetic = from->arithmetic;
	to->atomic_len = from->atomic_len;
}

/* Whether its completion has to wait for the target's word. */
ZRNDV_INLINE bool zrndv_op_wants_ack(const struct zrndv_ep *ep, const struct zrndv_op *op)
{
	/* A write may be refused, whatever its level. */
	bool depends =
		op->kind & FI_WRITE ||
		(op->kind & FI_SEND && op->flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE));

	return depends && (op->flags & FI_COMPLETION || zrndv_counter_for(ep, op->kind));
}

/* Writes at most ZRNDV_OP_WORDS, and returns their size. Words, so that they stay in registers. */
ZRNDV_INLINE size_t zrndv_op_header(const struct zrndv_op *op, bool wants_ack, uint32_t ack,
				    uint64_t *word)
{
	uint64_t flags = (op->kind & FI_TAGGED ? ZRNDV_TAGGED : 0) |
			 (op->opcode == ZRNDV_OP_ATOMIC && op->kind & FI_READ ? ZRNDV_FETCH : 0) |
			 (op->flags & FI_REMOTE_CQ_DATA ? ZRNDV_CQ_DATA : 0) |
			 (wants_ack ? ZRNDV_WANT_ACK : 0);
	uint64_t arg = ZRNDV_ARG(op->ranges, op->datatype, op->arithmetic);

	word[0] = op->opcode | flags << 8 | arg << 16 | (uint64_t)ack << 32;
	word[1] = op->flags & FI_REMOTE_CQ_DATA ? op->data : 0;
	if (op->opcode == ZRNDV_OP_SEND) {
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

/* Whether it is sure to need one frame, and one at most in reply. */
ZRNDV_INLINE bool zrndv_is_short(const struct zrndv_ep *ep, uint64_t kind, uint64_t flags,
				 size_t len)
{
	if (kind & FI_SEND && flags & FI_MATCH_COMPLETE)
		return false;
	/* A write of one word is one store at the target, however low the threshold. */
	return len <= ep->short_max || flags & FI_INJECT ||
	       (kind & FI_WRITE && len <= sizeof(uint64_t));
}

ZRNDV_INLINE void zrndv_count_short(struct zrndv_ep *ep, enum zrndv_transport transport,
				    uint64_t kind, size_t len)
{
	zrndv_stats_count(&ep->stats.path[transport][kind & FI_ATOMIC ? ZRNDV_ATOMIC : ZRNDV_EAGER],
			  len);
}

/* The size by which it is known: that of its data, and not of an atomic's operands. */
ZRNDV_INLINE size_t zrndv_op_len(const struct zrndv_op *op)
{
	return op->opcode == ZRNDV_OP_ATOMIC ? op->atomic_len : op->out.len + op->in.len;
}

#endif
