/* SPDX-License-Identifier: BSD-2-Clause */
/* Storing unexpected messages, counting them against the budget, and handing them to receives. */
#include "proto/unexpected.h"

#include "core/budget.h"
#include "proto/credit.h"
#include "proto/receiver.h"

/* What a long message has in its `bytes`. */
struct long_message {
	struct zrndv_transfer *transfer; /* NULL once that has ended, with `err` or complete */
	int err;
	struct iovec eager; /* it points just behind this structure */
};

/* The most that glibc's malloc adds to a small allocation. */
enum { MALLOC_OVERHEAD = 24 };
#define MESSAGE_BYTES \
	(sizeof(struct zrndv_unexpected) + MALLOC_OVERHEAD + \
	 ZRNDV_UNEXPECTED_QUEUE_BYTES_PER_MESSAGE)

_Static_assert(MESSAGE_BYTES <= ZRNDV_CHARGE_SHORT &&
		       MESSAGE_BYTES + sizeof(struct long_message) + sizeof(struct zrndv_transfer) +
				       ZRNDV_HEADER_MAX + MALLOC_OVERHEAD <=
			       ZRNDV_CHARGE_LONG,
	       "a message's charge covers its memory, rkeys included");

static struct long_message *long_part(struct zrndv_unexpected *message)
{
	assert(message->is_long);
	return (struct long_message *)(void *)message->bytes;
}

/* What the message takes from the budget, which is what it took from its sender's credit. */
static size_t charge_of(struct zrndv_unexpected *message)
{
	if (message->is_long)
		return zrndv_charge_long(long_part(message)->eager.iov_len);
	return ZRNDV_CHARGE_SHORT + message->len;
}

/* Queues a message with room for `size` further bytes. NULL if there is no memory. */
static struct zrndv_unexpected *add(struct zrndv_vc *vc, const struct zrndv_envelope *envelope,
				    size_t size)
{
	struct zrndv_unexpected *message = malloc(sizeof(*message) + size);

	if (!message)
		return NULL;
	*message = (struct zrndv_unexpected){ .vc = vc,
					      .tag = envelope->tag,
					      .data = envelope->data,
					      .len = envelope->len,
					      .tagged = envelope->tagged,
					      .has_data = envelope->has_data };
	if (zrndv_unexpected_queue_add(&zrndv_match_queues(vc->rx, message->tagged)->unexpected,
				       message)) {
		free(message);
		return NULL;
	}
	zrndv_peer_hold(&vc->peer);
	vc->worker->stats.event[ZRNDV_EV_UNEXPECTED]++;
	return message;
}

int zrndv_unexpected_add_short(struct zrndv_vc *vc, const struct zrndv_envelope *envelope,
			       const void *payload)
{
	struct zrndv_unexpected *message = add(vc, envelope, envelope->len);

	if (!message)
		return -FI_ENOMEM;
	zrndv_copy(message->bytes, payload, envelope->len);
	zrndv_budget_hold(vc, charge_of(message));
	return 0;
}

static void unmatched_transfer_ended(struct zrndv_transfer *transfer)
{
	struct long_message *part = long_part(transfer->message);

	part->transfer = NULL;
	part->err = transfer->err;
}

int zrndv_unexpected_add_long(struct zrndv_vc *vc, const struct zrndv_envelope *envelope,
			      const struct zrndv_frame *frame, struct zrndv_transfer *transfer)
{
	size_t eager_len = frame->long_op.eager_len;
	struct zrndv_unexpected *message =
		add(vc, envelope, sizeof(struct long_message) + eager_len);
	struct long_message *part;

	if (!message)
		return -FI_ENOMEM;
	message->is_long = true;
	part = long_part(message);
	*part = (struct long_message){ .transfer = transfer, .eager = { part + 1, eager_len } };
	zrndv_budget_hold(vc, charge_of(message));

	zrndv_receiver_begin(transfer, vc, frame);
	transfer->message = message;
	transfer->ended = unmatched_transfer_ended;
	transfer->buffer = (struct zrndv_span){ &part->eager, 1, 0, eager_len };
	zrndv_receiver_advance(transfer);
	return 0;
}

static void free_message(struct zrndv_unexpected *message)
{
	zrndv_credit_release(message->vc, charge_of(message));
	zrndv_peer_put(&message->vc->peer);
	free(message);
}

static void copy_to(struct zrndv_request *receive, const void *bytes, size_t len)
{
	zrndv_span_scatter(zrndv_buffer_span(&receive->buffer, zrndv_min(len, receive->buffer.len)),
			   bytes);
}

static void deliver_long(struct zrndv_unexpected *message, struct zrndv_request *receive)
{
	struct long_message *part = long_part(message);
	struct zrndv_transfer *transfer = part->transfer;

	if (transfer) {
		const struct zrndv_ranges *missing = &transfer->recv.missing;

		/* Eager bytes come in order, so those below the first missing one are here. */
		copy_to(receive, part->eager.iov_base,
			missing->count ? missing->range[0].from : transfer->total);
		zrndv_transfer_set_owner(transfer, receive, zrndv_receive_transfer_ended);
		zrndv_receiver_start(transfer);
		return;
	}
	receive->err = part->err;
	if (!part->err)
		copy_to(receive, part->eager.iov_base, message->len);
	zrndv_receive_complete(receive, message->vc, message->len);
}

void zrndv_unexpected_deliver(struct zrndv_unexpected *message, struct zrndv_request *receive)
{
	if (message->is_long) {
		deliver_long(message, receive);
	} else {
		copy_to(receive, message->bytes, message->len);
		zrndv_receive_complete(receive, message->vc, message->len);
	}
	free_message(message);
}

void zrndv_unexpected_discard(struct zrndv_unexpected *message)
{
	struct zrndv_transfer *transfer = message->is_long ? long_part(message)->transfer : NULL;

	/* It goes on as a receive with no room, so that its sender still gets a FIN. */
	if (transfer) {
		transfer->ended = NULL;
		transfer->buffer = (struct zrndv_span){ 0 };
		zrndv_receiver_start(transfer);
	}
	free_message(message);
}

void zrndv_unexpected_withdraw(struct zrndv_unexpected *message)
{
	zrndv_unexpected_queue_remove(
		&zrndv_match_queues(message->vc->rx, message->tagged)->unexpected, message);
	zrndv_unexpected_discard(message);
}

void zrndv_unexpected_keep_whole(struct zrndv_transfer *transfer)
{
	assert(transfer->state == ZRNDV_RECV_UNMATCHED && !transfer->recv.missing.count);
	zrndv_transfer_end(transfer, 0);
}

void zrndv_unexpected_drop_broken(struct zrndv_vc *vc)
{
	for (size_t i = 0; i < ZRNDV_COUNT(vc->rx->queues); i++) {
		struct zrndv_unexpected_queue *queue = &vc->rx->queues[i].unexpected;

		for (uint32_t slot = queue->used; queue->live && slot > queue->first;) {
			struct zrndv_unexpected *message = queue->slot[--slot];

			if (!message || message->vc != vc)
				continue;
			if (!message->is_long || !long_part(message)->err)
				break;
			zrndv_unexpected_withdraw(message);
		}
	}
}

void zrndv_unexpected_drop_all(struct zrndv_rx_ctx *rx)
{
	for (size_t i = 0; i < ZRNDV_COUNT(rx->queues); i++) {
		struct zrndv_unexpected_queue *queue = &rx->queues[i].unexpected;

		while (queue->live)
			zrndv_unexpected_withdraw(queue->slot[queue->first]);
		zrndv_unexpected_queue_free(queue);
	}
}
