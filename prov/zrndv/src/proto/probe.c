/* SPDX-License-Identifier: BSD-2-Clause */
/* Answering peeks, and the table of claimed messages. */
#include "proto/probe.h"

#include "base/hash.h"
#include "proto/progress.h"
#include "proto/unexpected.h"

/* A message that has left the unexpected queue, and waits for the receive with this context. */
struct zrndv_claim {
	void *context;
	struct zrndv_unexpected *message;
	UT_hash_handle hh;
};

static struct zrndv_claim *find_claim(struct zrndv_rx_ctx *rx, void *context)
{
	struct zrndv_claim *claim;

	HASH_FIND_PTR(rx->claims, &context, claim);
	return claim;
}

static int add_claim(struct zrndv_rx_ctx *rx, void *context, struct zrndv_unexpected *message)
{
	struct zrndv_claim *claim;

	if (find_claim(rx, context))
		return -FI_EINVAL;
	claim = malloc(sizeof(*claim));
	if (!claim)
		return -FI_ENOMEM;
	claim->context = context;
	claim->message = message;
	HASH_ADD_PTR(rx->claims, context, claim);
	if (!zrndv_hash_added(claim)) {
		free(claim);
		return -FI_ENOMEM;
	}
	message->claimed = true;
	return 0;
}

static struct zrndv_unexpected *take_claim(struct zrndv_rx_ctx *rx, struct zrndv_claim *claim)
{
	struct zrndv_unexpected *message = claim->message;

	HASH_DEL(rx->claims, claim);
	free(claim);
	return message;
}

/* Completes a peek with the message's envelope, or with FI_ENOMSG if `message` is NULL. */
static void answer(struct zrndv_rx_ctx *rx, struct zrndv_request *receive,
		   const struct zrndv_unexpected *message)
{
	/*
	 * An answer is of no use unless it is seen, so selective completion does not hold it back.
	 */
	receive->flags = FI_PEEK | FI_COMPLETION;
	if (message) {
		struct zrndv_envelope envelope = zrndv_unexpected_envelope(message);

		zrndv_receive_set_message(receive, &envelope);
		receive->result.len = message->len;
		receive->source = zrndv_rx_source(rx, message->vc);
	} else {
		zrndv_receive_set_message(receive,
					  &(struct zrndv_envelope){ .tag = receive->recv.tag });
		receive->result.len = 0;
		receive->err = -FI_ENOMSG;
	}
	zrndv_complete(&rx->ctx, receive, message ? message->vc : NULL);
}

int zrndv_probe_peek(struct zrndv_rx_ctx *rx, struct zrndv_request *receive, struct zrndv_vc *from)
{
	struct zrndv_unexpected_queue *queue = &zrndv_queues_of(rx, receive)->unexpected;
	uint64_t flags = receive->flags, tag = receive->recv.tag, ignore = receive->recv.ignore;
	struct zrndv_unexpected *message = zrndv_unexpected_queue_find(queue, from, tag, ignore);
	int err = rx->ctx.cq ? 0 : -FI_ENOCQ;

	/* A program that only peeks always finds an answer in its CQ, so its reads seldom poll. */
	if (!message) {
		zrndv_progress_once(rx->ctx.worker);
		message = zrndv_unexpected_queue_find(queue, from, tag, ignore);
	}
	if (!err && message && (flags & (FI_CLAIM | FI_DISCARD)) == FI_CLAIM)
		err = add_claim(rx, receive->result.op_context, message);
	if (err) {
		zrndv_request_put(&rx->ctx.worker->requests, receive);
		return err;
	}
	answer(rx, receive, message);
	if (message && flags & (FI_CLAIM | FI_DISCARD))
		zrndv_unexpected_queue_remove(queue, message);
	if (message && flags & FI_DISCARD)
		zrndv_unexpected_discard(message);
	return 0;
}

int zrndv_probe_claim(struct zrndv_rx_ctx *rx, struct zrndv_request *receive)
{
	struct zrndv_claim *claim = find_claim(rx, receive->result.op_context);
	struct zrndv_unexpected *message;
	struct zrndv_envelope envelope;

	if (!claim) {
		zrndv_request_put(&rx->ctx.worker->requests, receive);
		return -FI_EINVAL;
	}
	message = take_claim(rx, claim);
	if (receive->flags & FI_DISCARD) {
		answer(rx, receive, message);
		zrndv_unexpected_discard(message);
		return 0;
	}
	envelope = zrndv_unexpected_envelope(message);
	zrndv_receive_set_message(receive, &envelope);
	zrndv_unexpected_deliver(message, receive);
	return 0;
}

void zrndv_probe_drop_claims(struct zrndv_rx_ctx *rx)
{
	struct zrndv_claim *claim = rx->claims, *next;

	/* This frees the table, and leaves its members linked to each other. */
	HASH_CLEAR(hh, rx->claims);
	for (; claim; claim = next) {
		next = claim->hh.next;
		zrndv_unexpected_discard(claim->message);
		free(claim);
	}
}
