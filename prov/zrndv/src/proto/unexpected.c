/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/unexpected.h"

#include "proto/sink.h"

static struct zrndv_request *sink_of(const struct zrndv_unexpected *message)
{
	struct zrndv_request *sink;

	memcpy(&sink, message->bytes, sizeof(struct zrndv_request *));
	return sink;
}

/* What glibc's malloc may add to a small allocation, with the message's share of the queue. */
enum { MALLOC_OVERHEAD = 24 };
#define MESSAGE_BYTES \
	(sizeof(struct zrndv_unexpected) + MALLOC_OVERHEAD + ZRNDV_BACKLOG_BYTES_PER_MESSAGE)

_Static_assert(MESSAGE_BYTES <= ZRNDV_CHARGE_SHORT &&
		       MESSAGE_BYTES + sizeof(struct zrndv_request *) +
				       sizeof(struct zrndv_request) +
				       sizeof(struct zrndv_nic_remote) + 2 * MALLOC_OVERHEAD <=
			       ZRNDV_CHARGE_LONG,
	       "a message's charge covers its memory");

/* What the message takes from the budget, which is what it took from its sender's credit. */
static size_t charge_of(const struct zrndv_unexpected *message)
{
	if (message->is_long)
		return zrndv_charge_long(sink_of(message)->transfer.head);
	return ZRNDV_CHARGE_SHORT + message->len;
}

static struct zrndv_unexpected *keep(struct zrndv_vc *vc, const struct zrndv_frame *frame,
				     const struct zrndv_envelope *envelope, const void *bytes,
				     size_t len)
{
	struct zrndv_unexpected *message = malloc(sizeof(*message) + len);

	if (!message)
		return NULL;
	*message = (struct zrndv_unexpected){ .vc = vc,
					      .tag = envelope->tag,
					      .data = envelope->data,
					      .len = envelope->len,
					      .tagged = frame->wire.header.flags & ZRNDV_TAGGED,
					      .has_data = envelope->has_data,
					      .is_long = frame->wire.header.flags & ZRNDV_LONG };
	if (zrndv_backlog_add(&zrndv_inbox(vc->ep, message->tagged)->backlog, message)) {
		free(message);
		return NULL;
	}
	zrndv_copy(message->bytes, bytes, len);
	zrndv_peer_hold(&vc->peer);
	vc->ep->stats.event[ZRNDV_EV_UNEXPECTED]++;
	return message;
}

int zrndv_unexpected_keep_short(struct zrndv_vc *vc, const struct zrndv_frame *frame,
				const struct zrndv_envelope *envelope)
{
	struct zrndv_unexpected *message = keep(vc, frame, envelope, frame->payload, frame->len);

	if (!message)
		return -FI_ENOMEM;
	zrndv_budget_hold(vc, charge_of(message));
	return 0;
}

int zrndv_unexpected_keep_long(struct zrndv_vc *vc, const struct zrndv_frame *frame,
			       const struct zrndv_envelope *envelope,
			       const struct zrndv_wire_long *source)
{
	struct zrndv_request_pool *pool = &vc->ep->domain->requests;
	struct zrndv_request *sink = zrndv_request_get(pool);
	struct iovec iov = { NULL, source->head };

	if (!sink)
		return -FI_ENOMEM;
	sink->copy = iov.iov_base = source->head ? malloc(source->head) : NULL;
	sink->unexpected = NULL;
	if (sink->copy || !source->head)
		sink->unexpected = keep(vc, frame, envelope, &sink, sizeof(struct zrndv_request *));
	if (!sink->unexpected) {
		free(sink->copy);
		zrndv_request_put(pool, sink);
		return -FI_ENOMEM;
	}
	sink->result.flags = FI_RECV;
	zrndv_request_set_iov(sink, (struct zrndv_span){ &iov, 1, 0, iov.iov_len });
	zrndv_sink_begin(vc, sink, frame, source);
	sink->transfer.unmatched = true;
	zrndv_budget_hold(vc, charge_of(sink->unexpected));
	zrndv_sink_advance(sink);
	return 0;
}

static void forget(struct zrndv_unexpected *message)
{
	zrndv_peer_put(&message->vc->peer);
	free(message);
}

/* The sink is the one that the connection knows, so it takes over the receive's part. */
static void adopt(struct zrndv_request *sink, const struct zrndv_request *receive)
{
	size_t buffered = zrndv_min(sink->transfer.front, receive->len);

	sink->result = receive->result;
	sink->flags = receive->flags;
	sink->parent = receive->parent;
	zrndv_request_set_iov(sink, zrndv_request_span(receive, 0, receive->len));
	memcpy(sink->desc, receive->desc, sizeof(sink->desc));
	zrndv_span_scatter(zrndv_request_span(sink, 0, buffered), sink->copy);
	free(sink->copy);
	sink->copy = NULL;
	zrndv_sink_start(sink);
}

void zrndv_unexpected_hand_over(struct zrndv_ep *ep, struct zrndv_unexpected *message,
				struct zrndv_request *receive)
{
	struct zrndv_request_pool *pool = &ep->domain->requests;
	struct zrndv_request *sink = message->is_long ? sink_of(message) : NULL;

	zrndv_credit_release(message->vc, charge_of(message));
	if (sink && !sink->err) {
		adopt(sink, receive);
		zrndv_request_put(pool, receive);
	} else if (sink) {
		receive->err = sink->err;
		zrndv_request_put(pool, sink);
		zrndv_receive_complete(ep, receive, message->vc, 0);
	} else {
		zrndv_span_scatter(
			zrndv_request_span(receive, 0, zrndv_min(message->len, receive->len)),
			message->bytes);
		zrndv_receive_complete(ep, receive, message->vc, message->len);
	}
	forget(message);
}

void zrndv_unexpected_discard(struct zrndv_ep *ep, struct zrndv_unexpected *message)
{
	static const struct zrndv_request nowhere = { .result.flags = FI_RECV,
						      .flags = FI_DISCARD };
	struct zrndv_request *sink = message->is_long ? sink_of(message) : NULL;

	zrndv_credit_release(message->vc, charge_of(message));
	if (sink && !sink->err)
		adopt(sink, &nowhere);
	else if (sink)
		zrndv_request_put(&ep->domain->requests, sink);
	forget(message);
}

void zrndv_unexpected_withdraw(struct zrndv_ep *ep, struct zrndv_unexpected *message)
{
	zrndv_backlog_remove(&zrndv_inbox(ep, message->tagged)->backlog, message);
	zrndv_unexpected_discard(ep, message);
}

void zrndv_unexpected_drop_broken(struct zrndv_vc *vc)
{
	for (size_t i = 0; i < ZRNDV_COUNT(vc->ep->inbox); i++) {
		struct zrndv_backlog *backlog = &vc->ep->inbox[i].backlog;

		for (uint32_t slot = backlog->used; backlog->live && slot > backlog->first;) {
			struct zrndv_unexpected *message = backlog->slot[--slot];

			if (!message || message->vc != vc)
				continue;
			if (!message->is_long || !sink_of(message)->err)
				break;
			zrndv_unexpected_withdraw(vc->ep, message);
		}
	}
}

void zrndv_unexpected_drop_all(struct zrndv_ep *ep)
{
	for (size_t i = 0; i < ZRNDV_COUNT(ep->inbox); i++) {
		struct zrndv_backlog *backlog = &ep->inbox[i].backlog;

		while (backlog->live)
			zrndv_unexpected_withdraw(ep, backlog->slot[backlog->first]);
		zrndv_backlog_free(backlog);
	}
}
