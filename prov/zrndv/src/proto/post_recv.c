/* SPDX-License-Identifier: BSD-2-Clause */
/* The general path of posting a receive. */
#include "proto/post_recv.h"

#include "proto/probe.h"
#include "proto/unexpected.h"

/*
 * Gives a posted receive the unexpected messages that it matches. True if it is still posted then.
 */
static bool take_unexpected(struct zrndv_rx_ctx *rx, struct zrndv_request *posted)
{
	struct zrndv_unexpected_queue *queue = &zrndv_queues_of(rx, posted)->unexpected;
	bool stays_posted = true;

	while (stays_posted) {
		struct zrndv_unexpected *message = zrndv_unexpected_queue_find(
			queue, posted->recv.from, posted->recv.tag, posted->recv.ignore);
		struct zrndv_envelope envelope;
		struct zrndv_request *receive;

		if (!message)
			return true;
		envelope = zrndv_unexpected_envelope(message);
		receive = zrndv_receive_match(rx, posted, &envelope);
		if (!receive) {
			zrndv_receive_fail(rx, posted, -FI_ENOMEM, NULL);
			return false;
		}
		/* Only a multi-receive buffer with room left takes a further message. */
		stays_posted = receive != posted && !posted->recv.closed;
		zrndv_unexpected_queue_remove(queue, message);
		zrndv_unexpected_deliver(message, receive);
	}
	return false;
}

void zrndv_post_recv_match_again(struct zrndv_rx_ctx *rx)
{
	struct zrndv_request *receive;

	for (size_t i = 0; i < ZRNDV_COUNT(rx->queues); i++) {
		/* Both queues' indexes hash by source. */
		zrndv_posted_drop_index(&rx->queues[i].posted);
		zrndv_unexpected_queue_drop_indexes(&rx->queues[i].unexpected);
		ZRNDV_FOREACH_SAFE(receive, &rx->queues[i].posted.order, entry)
			if (receive->recv.from)
				take_unexpected(rx, receive);
	}
}

int zrndv_post_recv(struct zrndv_rx_ctx *rx, const struct zrndv_recv *recv)
{
	struct zrndv_worker *worker = rx->ctx.worker;
	bool claims = (recv->flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
	struct zrndv_request *receive;
	struct zrndv_vc *from = NULL;
	int err = zrndv_ctx_check(
		&rx->ctx, recv->kind | (recv->kind & FI_MSG ? recv->flags & FI_MULTI_RECV : 0));

	assert(zrndv_worker_is_locked(rx->ctx.worker));
	/* Under FI_EXACT_DIRECTED_RECV, FI_ADDR_UNSPEC fails like any address that the AV lacks. */
	if (!err && !claims && zrndv_recv_may_name_source(rx, recv) &&
	    (recv->from != FI_ADDR_UNSPEC || rx->ctx.caps & ZRNDV_EXACT_DIRECTED_RECV))
		err = zrndv_vc_resolve(worker, recv->from, &from);
	if (err)
		return err;
	rx->ctx.cq_was_full = zrndv_cq_is_full(rx->ctx.cq);
	if (rx->ctx.cq_was_full && recv->flags & (FI_COMPLETION | FI_PEEK | FI_MULTI_RECV))
		return -FI_EAGAIN;
	receive = zrndv_request_get(&worker->requests, ZRNDV_REQUEST_RECV);
	if (!receive)
		return -FI_ENOMEM;
	zrndv_post_recv_fill(receive, recv);
	if (recv->flags & (FI_PEEK | FI_CLAIM))
		return claims ? zrndv_probe_claim(rx, receive) :
				zrndv_probe_peek(rx, receive, from);

	receive->recv.children = 0;
	receive->recv.closed = false;
	zrndv_receive_enqueue(zrndv_queues_of(rx, receive), receive, from);
	if (!take_unexpected(rx, receive))
		return 0;
	if (rx->disconnected)
		zrndv_receive_fail(rx, receive, -FI_ECANCELED, NULL);
	/* A peer that died may have come back. If not, the failed attempt fails this receive. */
	else if (from && from->peer.lost && from->peer.lost != -FI_ESHUTDOWN)
		zrndv_peer_connect(&from->peer);
	return 0;
}
