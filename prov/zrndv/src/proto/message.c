/* SPDX-License-Identifier: BSD-2-Clause */
/* The arrival of a medium or a long message, and the uncommon cases of a short one. */
#include "proto/message.h"

#include "proto/receiver.h"
#include "proto/shared_rx.h"
#include "proto/unexpected.h"

/* See zrndv_receive_expect_another. The last frames of a lost peer cannot wait. */
static bool awaits_receive(const struct zrndv_vc *vc)
{
	return vc->worker->polls <= vc->receive_expected_until && !vc->peer.err;
}

/* Beyond this much of unexpected datagrams, further ones are dropped. */
#define DATAGRAMS_MAX (4 * ZRNDV_MIB)

/* It drops well before the budget is spent, so that no sender of datagrams is ever held back. */
static bool drops_datagram(struct zrndv_vc *vc)
{
	struct zrndv_worker *worker = vc->worker;
	bool drops = worker->cm.datagram &&
		     vc->rx->budget.used >=
			     zrndv_min(DATAGRAMS_MAX, worker->params.unexpected_limit / 2);

	worker->stats.event[ZRNDV_EV_DATAGRAM_DROPPED] += drops;
	return drops;
}

/* An endpoint that is bound to a shared receive context has no posted receives of its own. */
static struct zrndv_request *match(struct zrndv_rx_ctx *rx, struct zrndv_request *posted,
				   const struct zrndv_envelope *envelope)
{
	return zrndv_unlikely(rx->shared) ? zrndv_shared_rx_match(rx, posted, envelope) :
					    zrndv_receive_match(rx, posted, envelope);
}

int zrndv_message_take_short(struct zrndv_vc *vc, const struct zrndv_envelope *envelope,
			     const void *payload, struct zrndv_request *posted)
{
	struct zrndv_request *receive;

	if (!posted && vc->rx->shared)
		posted = zrndv_shared_rx_find(vc, envelope);
	if (!posted && awaits_receive(vc))
		return -FI_EAGAIN;
	if (!posted)
		return drops_datagram(vc) ? 0 : zrndv_unexpected_add_short(vc, envelope, payload);
	receive = match(vc->rx, posted, envelope);
	if (!receive)
		return -FI_ENOMEM;
	zrndv_copy_out_short(
		zrndv_buffer_span(&receive->buffer, zrndv_min(envelope->len, receive->buffer.len)),
		payload);
	zrndv_receive_complete(receive, vc, envelope->len);
	return 0;
}

static int on_medium(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	int err;

	/* zrndv_dispatch has taken every short SEND that is well formed. */
	if (frame->len <= ZRNDV_SHORT_MAX || frame->have != frame->len ||
	    frame->wire.header.flags & ZRNDV_WANT_MATCH ||
	    !zrndv_credit_allows_eager(vc, frame->len))
		return -EPROTO;
	vc->credit.wants_larger_window = true;
	err = zrndv_message_on_short(frame->link, vc, frame->wire.header.flags, frame->wire.bytes,
				     frame->payload, frame->len);
	vc->worker->stats.event[ZRNDV_EV_MEDIUM] += !err;
	return err;
}

static int start_matched(struct zrndv_vc *vc, const struct zrndv_envelope *envelope,
			 const struct zrndv_frame *frame, struct zrndv_transfer *transfer,
			 struct zrndv_request *posted)
{
	struct zrndv_request *receive = match(vc->rx, posted, envelope);

	if (!receive)
		return -FI_ENOMEM;
	zrndv_receiver_begin(transfer, vc, frame);
	zrndv_transfer_set_owner(transfer, receive, zrndv_receive_transfer_ended);
	zrndv_receiver_start(transfer);
	return 0;
}

static int on_long(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_send *send = &frame->wire.send;
	bool tagged = send->header.flags & ZRNDV_TAGGED;
	struct zrndv_envelope envelope = { tagged ? send->tag : 0, send->data, frame->long_op.len,
					   tagged, send->header.flags & ZRNDV_CQ_DATA };
	struct zrndv_transfer *transfer;
	struct zrndv_request *posted;
	int err;

	if (!zrndv_credit_allows_eager(vc, frame->long_op.eager_len))
		return -EPROTO;
	posted = zrndv_posted_find(&zrndv_match_queues(vc->rx, tagged)->posted, vc, envelope.tag);
	if (!posted && vc->rx->shared)
		posted = zrndv_shared_rx_find(vc, &envelope);
	if (!posted && awaits_receive(vc))
		return -FI_EAGAIN;
	transfer = zrndv_transfer_get(vc->worker);
	if (!transfer)
		return -FI_ENOMEM;
	err = posted ? start_matched(vc, &envelope, frame, transfer, posted) :
		       zrndv_unexpected_add_long(vc, &envelope, frame, transfer);
	if (err) {
		zrndv_transfer_put(vc->worker, transfer);
		return err;
	}
	zrndv_ack_count_received(vc, false);
	zrndv_credit_note_long_message(vc, frame->long_op.eager_len);
	return zrndv_credit_charge(vc, zrndv_charge_long(frame->long_op.eager_len));
}

int zrndv_message_on_frame(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	return frame->wire.header.flags & ZRNDV_LONG ? on_long(vc, frame) : on_medium(vc, frame);
}
