/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sending a short operation: an eager message, an RMA or an atomic that fits in one frame.
 *
 * zrndv_short_send is the only code that does so. The send queue calls it for an operation that has
 * had to wait. The short cut calls it straight from an entry point, for one that need not wait:
 * that takes no request unless the peer must answer, and with the inline NIC it makes no call at
 * all. A medium message (post_op.c) takes the short cut too, but not inline.
 */
#ifndef ZRNDV_PROTO_SHORT_H
#define ZRNDV_PROTO_SHORT_H

#include "core/complete.h"
#include "proto/header.h"

typedef ssize_t zrndv_send_fn(struct zrndv_link *link, const void *header, size_t header_len,
			      const struct zrndv_span *payload, unsigned int flags,
			      struct zrndv_nic_work *work);

/* Whether the operation goes in one frame, and needs at most one in answer. */
ZRNDV_INLINE bool zrndv_op_is_short(const struct zrndv_tx_ctx *tx, const struct zrndv_op *op)
{
	size_t len = op->out.len + op->in.len;

	/* Only a transfer's FIN can report a match. */
	if (op->kind & FI_SEND && op->flags & FI_MATCH_COMPLETE)
		return false;
	/* A write of one word must be one store at the target, however low the threshold is. */
	return len <= tx->short_max || op->flags & FI_INJECT ||
	       (op->kind & FI_WRITE && len <= sizeof(uint64_t));
}

/* Counts a short operation in the statistics, at either of its ends. */
ZRNDV_INLINE void zrndv_count_short(struct zrndv_worker *worker, enum zrndv_transport transport,
				    uint64_t kind, size_t len)
{
	zrndv_stats_count(
		&worker->stats.path[transport][kind & FI_ATOMIC ? ZRNDV_ATOMIC : ZRNDV_EAGER], len);
}

/*
 * Sends the frame through `send`, and accounts for it. False, with no trace, if there is no room.
 * `wants` is as for zrndv_op_header.
 */
ZRNDV_INLINE bool zrndv_short_send(struct zrndv_worker *worker, struct zrndv_vc *vc,
				   const struct zrndv_op *op, unsigned int wants,
				   zrndv_send_fn *send, unsigned int send_flags)
{
	struct zrndv_link *link = vc->peer.tx;
	uint64_t header[ZRNDV_OP_HEADER_WORDS];
	size_t header_len = zrndv_op_header(vc, op, wants, header);

	assert(vc->credit.sent < vc->credit.send_limit && STAILQ_EMPTY(&vc->priority_queue));
	if (zrndv_unlikely(send(link, header, header_len, &op->out, send_flags, NULL) < 0))
		return false;
	vc->streams.sent++;
	if (op->kind & FI_RMA)
		vc->direct.last_rma = vc->streams.sent;
	if (op->kind & FI_ATOMIC)
		vc->direct.last_atomic = vc->streams.sent;
	vc->credit.sent += ZRNDV_CHARGE_SHORT + op->out.len + op->in.len;
	worker->idleness.worked = true;
	zrndv_count_short(worker, link->transport, op->kind, zrndv_op_len(op));
	return true;
}

/* The operation that was sent last now waits for the peer's ACK or RESULT. */
ZRNDV_INLINE void zrndv_short_await_answer(struct zrndv_vc *vc, struct zrndv_request *request)
{
	request->op.state = ZRNDV_OP_UNACKED;
	request->op.number = vc->streams.sent;
	TAILQ_INSERT_TAIL(&vc->unacked, request, entry);
}

ZRNDV_INLINE bool zrndv_nothing_to_await(const struct zrndv_vc *vc, const struct zrndv_op *op)
{
	return vc->credit.sent < vc->short_cut_limit && !(op->flags & (FI_FENCE | FI_TRIGGER));
}

/* Whether the operation may skip the send queue. */
ZRNDV_INLINE bool zrndv_short_cut_is_open(const struct zrndv_tx_ctx *tx, const struct zrndv_vc *vc,
					  const struct zrndv_op *op)
{
	return zrndv_nothing_to_await(vc, op) && zrndv_op_is_short(tx, op);
}

/* Takes the short cut, which is open. False, with no trace, if the link or the CQ has no room. */
ZRNDV_INLINE bool zrndv_short_cut(struct zrndv_worker *worker, struct zrndv_tx_ctx *tx,
				  struct zrndv_vc *vc, const struct zrndv_op *op,
				  zrndv_send_fn *send, unsigned int send_flags)
{
	bool wants_ack = zrndv_op_wants_ack(tx, op),
	     awaits_answer = wants_ack || op->kind & FI_READ;
	struct fi_cq_tagged_entry result = { .op_context = op->context, .flags = op->kind };
	struct zrndv_request *request;

	assert(TAILQ_EMPTY(&vc->send_queue));
	/* Once the frame has gone nothing may fail, so make sure of the request or the CQ slot. */
	if (zrndv_unlikely(awaits_answer ? !worker->requests.free :
					   !zrndv_can_complete_now(&tx->ctx, op->flags)) ||
	    !zrndv_short_send(worker, vc, op, wants_ack ? ZRNDV_WANT_ACK : 0, send, send_flags))
		return false;
	if (!awaits_answer) {
		zrndv_complete_now(&tx->ctx, op->kind, op->flags, result, FI_ADDR_NOTAVAIL);
		return true;
	}
	request = zrndv_request_get(&worker->requests, ZRNDV_REQUEST_OP);
	request->result = result;
	request->source = FI_ADDR_NOTAVAIL;
	request->flags = op->flags;
	if (op->kind & FI_READ)
		zrndv_buffer_set(&request->buffer, op->in);
	zrndv_short_await_answer(vc, request);
	return true;
}

#endif
