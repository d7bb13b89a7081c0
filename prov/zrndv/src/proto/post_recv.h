/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posting a receive. It first looks in the unexpected queue, and otherwise joins the posted queue.
 */
#ifndef ZRNDV_PROTO_POST_RECV_H
#define ZRNDV_PROTO_POST_RECV_H

#include "nic/inline.h"
#include "proto/receive.h"

/* The arguments of a receive, in the one form that all entry points use. They have been checked. */
struct zrndv_recv {
	uint64_t kind; /* FI_RECV, with FI_MSG or FI_TAGGED */
	uint64_t flags;
	fi_addr_t from;
	void *context;
	uint64_t tag, ignore;
	struct zrndv_span in;
	void **desc;
};

/* Posts any receive, peek or claim. */
int zrndv_post_recv(struct zrndv_rx_ctx *rx, const struct zrndv_recv *recv);

/*
 * Two peers have turned out to be one endpoint, so receives may match messages that they did not.
 */
void zrndv_post_recv_match_again(struct zrndv_rx_ctx *rx);

ZRNDV_INLINE void zrndv_post_recv_fill(struct zrndv_request *receive, const struct zrndv_recv *recv)
{
	receive->result.op_context = recv->context;
	receive->result.flags = recv->kind;
	receive->flags = recv->flags;
	receive->recv.tag = recv->tag;
	receive->recv.ignore = recv->ignore;
	zrndv_buffer_set(&receive->buffer, recv->in);
	zrndv_buffer_set_desc(&receive->buffer, recv->in.count, recv->desc);
}

/* Whether the caps make this kind of receive heed its source address. */
ZRNDV_INLINE bool zrndv_recv_may_name_source(const struct zrndv_rx_ctx *rx,
					     const struct zrndv_recv *recv)
{
	return rx->ctx.caps &
	       (FI_DIRECTED_RECV | (recv->kind & FI_TAGGED ? ZRNDV_TAGGED_DIRECTED_RECV : 0));
}

/* Posts a plain receive while no unexpected message waits. False if it needs zrndv_post_recv. */
ZRNDV_INLINE bool zrndv_post_recv_inline(struct zrndv_worker *worker, struct zrndv_rx_ctx *rx,
					 const struct zrndv_recv *recv)
{
	struct zrndv_match_queues *queues = zrndv_match_queues(rx, recv->kind & FI_TAGGED);
	bool directed = recv->from != FI_ADDR_UNSPEC && zrndv_recv_may_name_source(rx, recv);
	struct zrndv_request *receive;
	struct zrndv_vc *from;

	assert(zrndv_worker_is_locked(worker));
	if (zrndv_unlikely(queues->unexpected.live ||
			   (rx->ctx.cq_was_full || rx->ctx.never_inline) ||
			   recv->flags & (FI_PEEK | FI_CLAIM | FI_MULTI_RECV | FI_TRIGGER) ||
			   !worker->requests.free))
		return false;
	from = directed ? zrndv_vc_known(worker, recv->from) : NULL;
	if (zrndv_unlikely(directed && (!from || from->peer.lost)))
		return false;
	/* A program that exchanges with a peer posts the receive just before the send. */
	if (from && from->peer.tx && from->peer.tx->transport == ZRNDV_INLINE_TRANSPORT)
		zrndv_inline_nic_expect_send(from->peer.tx);
	receive = zrndv_request_get(&worker->requests, ZRNDV_REQUEST_RECV);
	zrndv_post_recv_fill(receive, recv);
	zrndv_receive_enqueue(queues, receive, from);
	return true;
}

#endif
