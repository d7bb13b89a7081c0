/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/unexpected.h"

#include "proto/sink.h"

static struct zrndv_request *sink_of(const struct zrndv_unexpected *message)
{
	struct zrndv_request *sink;

	memcpy(&sink, message->bytes, sizeof(struct zrndv_request *));
	return sink;
}

static size_t weight(const struct zrndv_unexpected *message)
{
	if (message->is_long)
		return sizeof(struct zrndv_request) + sink_of(message)->transfer.head;
	return sizeof(*message) + message->len;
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
		return -FI_EAGAIN;
	vc->ep->unexpected_bytes += weight(message);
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
		return -FI_EAGAIN;
	sink->copy = iov.iov_base = source->head ? malloc(source->head) : NULL;
	sink->unexpected = NULL;
	if (sink->copy || !source->head)
		sink->unexpected = keep(vc, frame, envelope, &sink, sizeof(struct zrndv_request *));
	if (!sink->unexpected) {
		free(sink->copy);
		zrndv_request_put(pool, sink);
		return -FI_EAGAIN;
	}
	sink->result.flags = FI_RECV;
	zrndv_request_set_iov(sink, (struct zrndv_span){ &iov, 1, 0, iov.iov_len });
	zrndv_sink_begin(vc, sink, frame, source);
	sink->transfer.unmatched = true;
	vc->ep->unexpected_bytes += weight(sink->unexpected);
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

	zrndv_flow_freed(ep, weight(message));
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

	zrndv_flow_freed(ep, weight(message));
	if (sink && !sink->err)
		adopt(sink, &nowhere);
	else if (sink)
		zrndv_request_put(&ep->domain->requests, sink);
	forget(message);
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
			zrndv_backlog_remove(backlog, message);
			zrndv_unexpected_discard(vc->ep, message);
		}
	}
}

void zrndv_unexpected_drop_all(struct zrndv_ep *ep)
{
	for (size_t i = 0; i < ZRNDV_COUNT(ep->inbox); i++) {
		struct zrndv_backlog *backlog = &ep->inbox[i].backlog;

		while (backlog->live) {
			struct zrndv_unexpected *message = backlog->slot[backlog->first];

			zrndv_backlog_remove(backlog, message);
			zrndv_unexpected_discard(ep, message);
		}
		zrndv_backlog_free(backlog);
	}
}
