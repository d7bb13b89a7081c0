/* SPDX-License-Identifier: BSD-2-Clause */
/* A posted receive: how it enters and leaves the posted queue, takes a message, and completes. */
#ifndef ZRNDV_PROTO_RECEIVE_H
#define ZRNDV_PROTO_RECEIVE_H

#include "core/complete.h"

/* What a message says of itself. */
struct zrndv_envelope {
	uint64_t tag, data;
	size_t len;
	bool tagged, has_data;
};

ZRNDV_INLINE struct zrndv_match_queues *zrndv_queues_of(struct zrndv_rx_ctx *rx,
							const struct zrndv_request *receive)
{
	return zrndv_match_queues(rx, receive->result.flags & FI_TAGGED);
}

/* Adds it to the posted queue. `from` is NULL for any source. */
ZRNDV_INLINE void zrndv_receive_enqueue(struct zrndv_match_queues *queues,
					struct zrndv_request *receive, struct zrndv_vc *from)
{
	assert(receive->kind == ZRNDV_REQUEST_RECV);
	receive->recv.from = from;
	if (from)
		zrndv_peer_hold(&from->peer);
	zrndv_posted_add(&queues->posted, receive);
}

ZRNDV_INLINE void zrndv_receive_dequeue(struct zrndv_match_queues *queues,
					struct zrndv_request *receive)
{
	assert(receive->kind == ZRNDV_REQUEST_RECV);
	zrndv_index_remove(&receive->by_context);
	zrndv_posted_remove(&queues->posted, receive);
	if (receive->recv.from)
		zrndv_peer_put(&receive->recv.from->peer);
}

/*
 * A receive from this peer has completed, so the program may well post another at once. For two
 * more polls, a message from the peer that finds no receive is therefore left in the NIC. Buffering
 * it would cost a copy, and make a receiver that is behind its sender fall further behind. It is
 * two polls because MPI libraries poll once more before they return to the program.
 */
ZRNDV_INLINE void zrndv_receive_expect_another(struct zrndv_worker *worker, struct zrndv_vc *vc)
{
	vc->receive_expected_until = worker->polls + 2;
}

/*
 * Gives a posted receive a message, and returns the request that is to take its bytes: the receive
 * itself, or a new one for a part of a multi-receive buffer. NULL, with no change, if memory is
 * short.
 */
struct zrndv_request *zrndv_receive_match(struct zrndv_rx_ctx *rx, struct zrndv_request *posted,
					  const struct zrndv_envelope *envelope);
/* The same for a receive that is in no queue, and is no multi-receive buffer. */
void zrndv_receive_set_message(struct zrndv_request *receive,
			       const struct zrndv_envelope *envelope);

/* A matched receive has what fits of a message of `total` bytes, or has its `err` set. */
void zrndv_receive_complete(struct zrndv_request *receive, struct zrndv_vc *vc, size_t total);
/* The `ended` of a transfer whose owner is a matched receive. */
void zrndv_receive_transfer_ended(struct zrndv_transfer *transfer);

/* Ends a posted receive with an error. `vc` is the peer that the error's text names, or NULL. */
void zrndv_receive_fail(struct zrndv_rx_ctx *rx, struct zrndv_request *receive, int err,
			struct zrndv_vc *vc);
/* Does that to each receive that names this source; with NULL, to each that takes any source. */
void zrndv_receives_fail_from(struct zrndv_rx_ctx *rx, struct zrndv_vc *from, int err);
void zrndv_receives_fail_all(struct zrndv_rx_ctx *rx, int err);

#endif
