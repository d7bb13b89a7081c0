/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The transitions of a transfer's sender. proto/transfer.h draws them in full. The usual path is:
 *
 *	EAGER      its header has gone, and the send queue is sending its eager bytes
 *	WAIT_CTS   the receiver has yet to ask for the rest, or gets it without asking
 *	PUSHING    it gives the ranges in `to_push` to its mover
 *	WAIT_FIN   it has pushed all that was asked for
 *	DRAINING   the FIN has come, but a NIC still uses the buffer
 *
 * EAGER_ENDING is EAGER after an early FIN: the receiver still counts on every eager byte.
 */
#include "proto/sender.h"

#include "proto/credit.h"
#include "proto/header.h"
#include "proto/mover_auto.h"
#include "proto/stripe.h"
#include "proto/stripes.h"
#include "proto/takeover.h"

/* A sender makes way for the next one to the same peer after so many bytes. */
#define IN_A_ROW_MAX (4 * ZRNDV_MIB)

/*
 * If the link chooses the mover and may choose copy, some eager bytes behind the RTS keep the link
 * busy until the CTS comes. They all go by rail 0, so with bulk rails they are few.
 */
static size_t rts_eager_len(const struct zrndv_worker *worker, const struct zrndv_link *link)
{
	size_t len = link->rts_eager_len;

	if (worker->params.mover != ZRNDV_MOVER_AUTO || link->mover == ZRNDV_MOVER_GET)
		return 0;
	if (zrndv_has_bulk_rail(link->owner))
		len = zrndv_min(len, 2 * zrndv_share_min(link));
	return zrndv_min(len, zrndv_sender_threshold(worker, link));
}

static void choose_protocol(struct zrndv_transfer *transfer, const struct zrndv_link *link)
{
	struct zrndv_vc *vc = transfer->vc;
	const struct zrndv_request *request = transfer->request;
	size_t len = transfer->total;

	transfer->rendezvous = len && len >= zrndv_sender_threshold(vc->worker, link) &&
			       !(request->flags & FI_INJECT);
	transfer->eager_len = transfer->rendezvous ? rts_eager_len(vc->worker, link) : len;
	if (transfer->rendezvous && vc->zero_copy_bands & zrndv_size_band_bit(len))
		transfer->eager_len = 0;
	/* The result's flags say what kind of operation it is. Only a message may need a buffer. */
	if (request->result.flags & FI_SEND && transfer->eager_len > zrndv_credit_eager_room(vc)) {
		vc->worker->stats.event[ZRNDV_EV_OVER_BUDGET]++;
		transfer->rendezvous = true;
		/* Use what credit there is: the receiver widens the window only if some is used. */
		transfer->eager_len =
			zrndv_min(rts_eager_len(vc->worker, link), zrndv_credit_eager_room(vc));
	}
	transfer->cts_end = transfer->eager_len;
}

/* Puts rkeys into the RTS, so that the receiver may get, unless the user has ruled that out. */
static void offer_rkeys(struct zrndv_transfer *transfer, struct zrndv_outgoing *out)
{
	struct zrndv_worker *worker = transfer->vc->worker;
	/* A peer's read can arrive before we have a link to answer on. */
	const struct zrndv_link *link = transfer->vc->peer.tx;

	if (!link || !link->can_get || worker->params.mover == ZRNDV_MOVER_PUT ||
	    worker->params.mover == ZRNDV_MOVER_COPY)
		return;
	if (!zrndv_rkey_register(transfer, ZRNDV_PEER_GETS | ZRNDV_LOCAL_PUTS, out) &&
	    !zrndv_takeover_is_allowed(transfer->vc))
		worker->stats.event[ZRNDV_EV_MOVER_FAILED]++;
}

void zrndv_sender_plan(struct zrndv_transfer *transfer, const struct zrndv_link *link,
		       struct zrndv_outgoing *out)
{
	const struct zrndv_request *request = transfer->request;
	struct zrndv_header *header = &out->wire.header;
	struct zrndv_wire_long long_op;

	assert(transfer->state == ZRNDV_SEND_EAGER);
	/* zrndv_transfer_begin leaves this part of the object as its last user did. */
	transfer->send.to_push.count = transfer->send.put_done.count = transfer->send.pushed = 0;
	transfer->mover = &zrndv_mover_copy;
	choose_protocol(transfer, link);
	long_op = (struct zrndv_wire_long){ transfer->id, transfer->total, transfer->eager_len };
	/* The caller has left room for it at the end of the header. */
	memcpy(out->wire.bytes + out->len - sizeof(long_op), &long_op, sizeof(long_op));

	/* A long write always waits for its FIN, which is the only way to learn of a refusal. */
	if (request->result.flags & FI_WRITE)
		header->flags |= ZRNDV_WANT_ACK;
	if (request->result.flags & FI_SEND && request->flags & FI_MATCH_COMPLETE)
		header->flags |= ZRNDV_WANT_MATCH;
	transfer->wants_fin = header->flags & (ZRNDV_WANT_ACK | ZRNDV_WANT_MATCH);
	if (transfer->rendezvous) {
		header->flags |= ZRNDV_RTS;
		offer_rkeys(transfer, out);
	}
}

static bool is_sending_eager(const struct zrndv_transfer *transfer)
{
	return transfer->state == ZRNDV_SEND_EAGER || transfer->state == ZRNDV_SEND_EAGER_ENDING;
}

bool zrndv_sender_send_eager(struct zrndv_transfer *transfer, ssize_t *quota,
			     enum zrndv_status *status)
{
	struct zrndv_vc *vc = transfer->vc;
	struct zrndv_header header = zrndv_header(vc, ZRNDV_FRAME_EAGER, 0, 0);

	assert(is_sending_eager(transfer));
	*status = ZRNDV_RUNNABLE;
	while (transfer->send.pushed < transfer->eager_len) {
		struct zrndv_range rest = { transfer->send.pushed, transfer->eager_len };
		ssize_t taken = -FI_EAGAIN;

		if (STAILQ_EMPTY(&vc->priority_queue))
			taken = zrndv_segment_send(transfer, vc->peer.tx, &header, sizeof(header),
						   rest);
		/* The link is full or has failed; or, with 0, it must first return a segment. */
		if (taken <= 0) {
			*status = taken ? ZRNDV_BLOCKED : ZRNDV_IDLE;
			break;
		}
		transfer->send.pushed += (size_t)taken;
		*quota -= taken;
		if (*quota <= 0)
			break;
	}
	return transfer->send.pushed == transfer->eager_len;
}

void zrndv_sender_leave_eager(struct zrndv_transfer *transfer)
{
	assert(is_sending_eager(transfer));
	/* Only the target of a read has eager bytes left. The set is empty, so they fit. */
	zrndv_ranges_add(&transfer->send.to_push, transfer->send.pushed, transfer->eager_len);
	transfer->state =
		transfer->state == ZRNDV_SEND_EAGER ? ZRNDV_SEND_PUSHING : ZRNDV_SEND_DRAINING;
	zrndv_sender_advance(transfer);
}

/*
 * A put has failed, so the rest goes by copy. False if that would be wrong, and the transfer ends.
 */
static bool stop_putting(struct zrndv_transfer *transfer)
{
	transfer->vc->worker->stats.event[ZRNDV_EV_MOVER_FAILED] +=
		transfer->put_end && transfer->fault != ZRNDV_FAULT_REVOKED;
	/* A copy could store some bytes of the target's region for the second time. */
	if (transfer->fault == ZRNDV_FAULT_UNKNOWN && transfer->request->result.flags & FI_WRITE) {
		zrndv_transfer_fail_both_ends(transfer, -FI_EIO);
		return false;
	}
	transfer->put_end = 0;
	transfer->fault = ZRNDV_NO_FAULT;
	return true;
}

static bool has_puts_left(const struct zrndv_transfer *transfer)
{
	for (size_t i = 0; i < zrndv_transfer_segments(transfer); i++) {
		const struct zrndv_segment *segment = zrndv_transfer_segment(transfer, i);

		if (segment->work.pending && segment->kind == ZRNDV_SEGMENT_PUT)
			return true;
	}
	return zrndv_ranges_has_any_below(&transfer->send.to_push, transfer->put_end);
}

/* The receiver cannot see a put arrive. One PUT_DONE for each run tells it, after the last put; or
 * at once, if it might take our silence for absence. */
static void announce_puts(struct zrndv_transfer *transfer)
{
	struct zrndv_ranges *done = &transfer->send.put_done;

	if (!done->count || (!transfer->timing.on && has_puts_left(transfer)))
		return;
	for (size_t i = 0; i < done->count; i++) {
		struct zrndv_wire_put_done frame = {
			zrndv_header(transfer->vc, ZRNDV_FRAME_PUT_DONE, 0,
				     zrndv_pace(&transfer->timing.frames)),
			transfer->peer_id, done->range[i].from, done->range[i].to
		};

		zrndv_vc_send_priority(transfer->vc, &frame, sizeof(frame), NULL);
	}
	done->count = 0;
}

static bool has_had_cts(const struct zrndv_transfer *transfer)
{
	return transfer->cts_end > transfer->eager_len;
}

void zrndv_sender_advance(struct zrndv_transfer *transfer)
{
	const struct zrndv_sender *send = &transfer->send;

	assert(zrndv_transfer_is_sender(transfer));
	/*
	 * The send queue drives these states. It may have been waiting for a segment to come back.
	 */
	if (is_sending_eager(transfer)) {
		zrndv_vc_schedule(transfer->vc);
		return;
	}
	if (transfer->state == ZRNDV_SEND_DRAINING) {
		zrndv_transfer_set_runnable(transfer, false);
		if (transfer->err || !zrndv_segments_in_flight(transfer))
			zrndv_transfer_end(transfer, 0);
		return;
	}
	if (transfer->fault && !stop_putting(transfer))
		return;
	announce_puts(transfer);
	if (send->to_push.count || zrndv_segments_in_flight(transfer)) {
		transfer->state = ZRNDV_SEND_PUSHING;
	} else if (send->pushed == transfer->total && !transfer->wants_fin) {
		zrndv_transfer_end(transfer, 0);
		return;
	} else if (send->pushed < transfer->total && !has_had_cts(transfer)) {
		transfer->state = ZRNDV_SEND_WAIT_CTS;
	} else {
		transfer->state = ZRNDV_SEND_WAIT_FIN;
	}
	zrndv_transfer_set_runnable(transfer, send->to_push.count);
}

/* Lets the mover push until it has to stop, or has nothing left, or the quota is spent. */
static enum zrndv_status push(struct zrndv_transfer *transfer, ssize_t *quota)
{
	uint64_t start = transfer->timing.on ? zrndv_now() : 0;
	size_t before = transfer->send.pushed;
	enum zrndv_status status;

	assert(transfer->state == ZRNDV_SEND_PUSHING);
	do
		status = transfer->mover->push(transfer, quota);
	while (status == ZRNDV_RUNNABLE && *quota > 0 && transfer->send.to_push.count &&
	       !transfer->fault);
	if (start && transfer->send.pushed > before) {
		transfer->timing.frames.time += zrndv_now() - start;
		transfer->timing.frames.bytes += transfer->send.pushed - before;
	}
	return status;
}

enum zrndv_status zrndv_senders_serve(struct zrndv_vc *vc, ssize_t *quota)
{
	while (!TAILQ_EMPTY(&vc->senders)) {
		struct zrndv_transfer *first = TAILQ_FIRST(&vc->senders);
		ssize_t before = *quota;
		enum zrndv_status status = push(first, quota);

		vc->streams.pushed_in_a_row += (size_t)(before - *quota);
		/* It leaves the list. zrndv_sender_advance may put it back, at the end. */
		if (status == ZRNDV_IDLE || vc->streams.pushed_in_a_row >= IN_A_ROW_MAX)
			zrndv_transfer_set_runnable(first, false);
		if (!first->runnable || !first->send.to_push.count)
			vc->streams.pushed_in_a_row = 0;
		if (status != ZRNDV_IDLE || first->fault)
			zrndv_sender_advance(first);
		if (status == ZRNDV_BLOCKED)
			return status;
		if (*quota <= 0)
			break;
	}
	return TAILQ_EMPTY(&vc->senders) ? ZRNDV_IDLE : ZRNDV_RUNNABLE;
}

/* For a CTS that names put or coop. If we cannot put after all, the bytes go by copy. */
static void prepare_to_put(struct zrndv_transfer *transfer, const struct zrndv_frame *frame)
{
	zrndv_rkeys_keep(transfer, frame);
	if (zrndv_rkey_reaches_peer(transfer, ZRNDV_SEGMENT_PUT) &&
	    (zrndv_rkey_is_registered(transfer) ||
	     zrndv_rkey_register(transfer, ZRNDV_LOCAL_PUTS, NULL)))
		transfer->put_end = frame->wire.cts.end;
	else
		transfer->vc->worker->stats.event[ZRNDV_EV_MOVER_FAILED]++;
}

/* Eager bytes behind an RTS help copy, and hinder the others. The next is likely to go as this one.
 */
static void note_mover(const struct zrndv_transfer *transfer, const struct zrndv_mover_ops *mover)
{
	uint16_t *bands = &transfer->vc->zero_copy_bands;
	uint16_t bit = zrndv_size_band_bit(transfer->total);

	*bands = mover == &zrndv_mover_copy ? *bands & ~bit : *bands | bit;
}

int zrndv_sender_on_cts(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_cts *cts = &frame->wire.cts;
	const struct zrndv_mover_ops *mover = zrndv_mover_ops(cts->header.arg);
	struct zrndv_transfer *transfer = zrndv_transfer_find(vc, cts->id);

	/* It has been cancelled, or its region closed. The frame that says so is on its way. */
	if (!transfer)
		return 0;
	if (!zrndv_transfer_is_sender(transfer) || !mover || !mover->push ||
	    cts->end > transfer->total || cts->end < transfer->cts_end)
		return -EPROTO;
	/* Only a first CTS, for copy, may allow stripes, and it is the last too. */
	if (transfer->striped ||
	    (cts->header.flags & ZRNDV_STRIPE &&
	     (mover != &zrndv_mover_copy || transfer->mover != mover || has_had_cts(transfer))))
		return -EPROTO;
	if (cts->header.flags & ZRNDV_STRIPE)
		zrndv_stripe_begin(transfer);
	/* A later CTS for copy only adds bytes: puts that were asked for earlier go on. */
	if (mover != &zrndv_mover_copy) {
		if (transfer->mover != &zrndv_mover_copy)
			return -EPROTO;
		transfer->mover = mover;
		transfer->zero_copy_protocol = mover->protocol;
		prepare_to_put(transfer, frame);
	}
	if (!zrndv_ranges_add(&transfer->send.to_push, transfer->cts_end, cts->end))
		return -EPROTO;
	transfer->cts_end = cts->end;
	transfer->timing.on = cts->header.flags & ZRNDV_TIMED;
	note_mover(transfer, mover);
	if (cts->header.flags & ZRNDV_TRIAL)
		zrndv_auto_join_trial(vc, transfer->total);
	if (!transfer->begun_by_peer)
		transfer->peer_id = cts->receiver_id;
	zrndv_sender_advance(transfer);
	return 0;
}

int zrndv_sender_on_fin(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_fin *fin = &frame->wire.fin;
	struct zrndv_transfer *transfer = zrndv_transfer_find(vc, fin->id);
	int err = zrndv_header_error(&fin->header);

	/* A sender that has pushed every byte, and wants no FIN, does not wait for one. */
	if (!transfer)
		return 0;
	/* A sender that fails tells the receiver by a FIN too. */
	if (!zrndv_transfer_is_sender(transfer)) {
		if (!err)
			return -EPROTO;
		zrndv_transfer_end(transfer, err);
		return 0;
	}
	if (fin->bytes_got > transfer->total)
		return -EPROTO;
	/* A takeover may get bytes again that we had just put. */
	transfer->bytes_got = zrndv_min(fin->bytes_got, transfer->total - transfer->bytes_put);
	if (fin->bytes_got && !has_had_cts(transfer))
		note_mover(transfer, &zrndv_mover_get);
	transfer->err = transfer->err ? transfer->err : err;
	transfer->state =
		is_sending_eager(transfer) ? ZRNDV_SEND_EAGER_ENDING : ZRNDV_SEND_DRAINING;
	zrndv_sender_advance(transfer);
	return 0;
}
