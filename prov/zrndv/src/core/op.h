/* SPDX-License-Identifier: BSD-2-Clause */
/* The arguments of a send, an RMA or an atomic, in the one form that all entry points use. */
#ifndef ZRNDV_CORE_OP_H
#define ZRNDV_CORE_OP_H

#include <rdma/fi_rma.h>

#include "base/iov.h"

#define ZRNDV_COMPLETION_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

/* The API layer has checked every field. The arrays belong to whoever made the structure. */
struct zrndv_op {
	/*
	 * The flags of its completion: FI_SEND, FI_WRITE or FI_READ, with FI_TAGGED and the like.
	 */
	uint64_t kind;
	uint64_t flags; /* FI_COMPLETION is among them only if a success is to be reported */
	fi_addr_t dest;
	void *context;
	uint64_t tag, data;

	struct zrndv_span out; /* what it sends */
	struct zrndv_span in;  /* where a read or a fetching atomic puts its result */
	void **desc;	       /* of `in` if it reads, and else of `out`; may be NULL */

	const struct fi_rma_iov *range; /* at the target */
	size_t ranges;
	unsigned int datatype, arithmetic; /* an atomic's enum fi_datatype and enum fi_op */
	size_t atomic_len;		   /* the bytes that an atomic covers at the target */
};

ZRNDV_INLINE void zrndv_span_store(struct zrndv_span *to, const struct zrndv_span *from)
{
	to->iov = from->iov;
	to->count = from->count;
	to->offset = from->offset;
	to->len = from->len;
}

/*
 * *to = *from, for an entry point that leaves the short cut. Copied field by field, `from` can stay
 * in registers. Given an assignment, the compiler would build it on the stack for the short cut
 * too.
 */
ZRNDV_INLINE void zrndv_op_store(struct zrndv_op *to, const struct zrndv_op *from)
{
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

/* The size that statistics count. For an atomic that is its data, and not its operands. */
ZRNDV_INLINE size_t zrndv_op_len(const struct zrndv_op *op)
{
	return op->kind & FI_ATOMIC ? op->atomic_len : op->out.len + op->in.len;
}

#endif
