/* SPDX-License-Identifier: BSD-2-Clause */
/* Matching a receive with a message, carving up multi-receive buffers, and completing both. */
#include "proto/receive.h"

void zrndv_receive_set_message(struct zrndv_request *receive, const struct zrndv_envelope *envelope)
{
	receive->result.buf = NULL;
	receive->result.tag = envelope->tag;
	receive->result.data = envelope->has_data ? envelope->data : 0;
	receive->result.flags |= envelope->has_data ? FI_REMOTE_CQ_DATA : 0;
	receive->recv.parent = NULL;
}

/* Makes a request for the message at the start of what is left of a multi-receive buffer. */
static struct zrndv_request *carve(struct zrndv_rx_ctx *rx, struct zrndv_request *parent,
				   const struct zrndv_envelope *envelope)
{
	struct zrndv_request *child =
		zrndv_request_get(&rx->ctx.worker->requests, ZRNDV_REQUEST_RECV);
	struct zrndv_buffer *left = &parent->buffer;
	struct iovec iov = { left->iov[0].iov_base, zrndv_min(envelope->len, left->len) };

	if (!child)
		return NULL;
	child->result = parent->result;
	child->flags = parent->flags;
	zrndv_buffer_set(&child->buffer, (struct zrndv_span){ &iov, 1, 0, iov.iov_len });
	zrndv_buffer_set_desc(&child->buffer, 1, left->desc);
	zrndv_receive_set_message(child, envelope);
	child->result.buf = iov.iov_base;
	child->recv.parent = parent;

	parent->recv.children++;
	left->iov[0].iov_len = left->len -= iov.iov_len;
	if (iov.iov_len)
		left->iov[0].iov_base = (char *)iov.iov_base + iov.iov_len;
	parent->recv.closed = !left->len || left->len < rx->min_multi_recv;
	if (parent->recv.closed)
		zrndv_receive_dequeue(zrndv_queues_of(rx, parent), parent);
	return child;
}

struct zrndv_request *zrndv_receive_match(struct zrndv_rx_ctx *rx, struct zrndv_request *posted,
					  const struct zrndv_envelope *envelope)
{
	if (posted->flags & FI_MULTI_RECV)
		return carve(rx, posted, envelope);
	zrndv_receive_dequeue(zrndv_queues_of(rx, posted), posted);
	zrndv_receive_set_message(posted, envelope);
	return posted;
}

void zrndv_receive_complete(struct zrndv_request *receive, struct zrndv_vc *vc, size_t total)
{
	struct zrndv_ctx *ctx = &vc->rx->ctx;
	struct zrndv_request *parent = receive->recv.parent;
	bool releases_parent = parent && !--parent->recv.children && parent->recv.closed;

	assert(receive->kind == ZRNDV_REQUEST_RECV);
	receive->result.len = receive->err ? 0 : zrndv_min(total, receive->buffer.len);
	if (!receive->err && total > receive->buffer.len) {
		receive->err = -FI_ETRUNC;
		receive->overflow_len = total - receive->buffer.len;
	}
	receive->source = zrndv_rx_source(vc->rx, vc);
	zrndv_receive_expect_another(vc->worker, vc);

	/*
	 * A multi-receive buffer is released by its last message's entry, or by its own error
	 * entry.
	 */
	if (releases_parent && !parent->err)
		receive->result.flags |= FI_MULTI_RECV;
	zrndv_complete(ctx, receive, vc);
	if (!releases_parent)
		return;
	/* The buffer of a shared receive context stays that context's own. */
	ctx = vc->rx->shared ? &vc->rx->shared->rx->ctx : ctx;
	if (parent->err)
		zrndv_complete(ctx, parent, NULL);
	else
		zrndv_request_put(&ctx->worker->requests, parent);
}

void zrndv_receive_transfer_ended(struct zrndv_transfer *transfer)
{
	transfer->request->err = transfer->err;
	zrndv_receive_complete(transfer->request, transfer->vc, transfer->total);
}

void zrndv_receive_fail(struct zrndv_rx_ctx *rx, struct zrndv_request *receive, int err,
			struct zrndv_vc *vc)
{
	bool multi = receive->flags & FI_MULTI_RECV;

	zrndv_receive_dequeue(zrndv_queues_of(rx, receive), receive);
	receive->err = err;
	receive->result = (struct fi_cq_tagged_entry){
		.op_context = receive->result.op_context,
		.flags = receive->result.flags | (multi ? FI_MULTI_RECV : 0),
		.tag = receive->recv.tag,
	};
	receive->recv.closed = true;
	/* Otherwise the last message that is still arriving in the buffer reports this. */
	if (!multi || !receive->recv.children)
		zrndv_complete(&rx->ctx, receive, vc);
}

void zrndv_receives_fail_from(struct zrndv_rx_ctx *rx, struct zrndv_vc *from, int err)
{
	struct zrndv_request *receive;

	for (size_t i = 0; i < ZRNDV_COUNT(rx->queues); i++)
		while ((receive = zrndv_posted_first_from(&rx->queues[i].posted, from)))
			zrndv_receive_fail(rx, receive, err, from);
}

void zrndv_receives_fail_all(struct zrndv_rx_ctx *rx, int err)
{
	struct zrndv_request *receive;

	for (size_t i = 0; i < ZRNDV_COUNT(rx->queues); i++)
		ZRNDV_FOREACH_SAFE(receive, &rx->queues[i].posted.order, entry)
			zrndv_receive_fail(rx, receive, err, NULL);
}
