/* SPDX-License-Identifier: BSD-2-Clause */
/* The transitions of a transfer's receiver. */
#include "proto/receiver.h"

#include "proto/mover_auto.h"
#include "proto/stripe.h"
#include "proto/stripes.h"

/* Takes in what the sender has said of the transfer. */
static void meet_sender(struct zrndv_transfer *transfer, const struct zrndv_frame *frame)
{
	struct zrndv_receiver *recv = &transfer->recv;
	unsigned int flags = frame->wire.header.flags;

	transfer->eager_len = transfer->cts_end = frame->long_op.eager_len;
	transfer->rendezvous = flags & ZRNDV_RTS;
	transfer->wants_fin = flags & (ZRNDV_WANT_ACK | ZRNDV_WANT_MATCH);
	recv->fin_after_match = flags & ZRNDV_WANT_MATCH;
	recv->taken_over = recv->puts_revoked = recv->puts_spoilt = false;
	recv->missing.count = recv->awaited.count = 0;
	zrndv_ranges_add(&recv->missing, 0, transfer->total);
	zrndv_ranges_add(&recv->awaited, 0, transfer->eager_len);
	zrndv_rkeys_keep(transfer, frame);
}

void zrndv_receiver_begin(struct zrndv_transfer *transfer, struct zrndv_vc *vc,
			  const struct zrndv_frame *frame)
{
	zrndv_transfer_begin(transfer, vc, ZRNDV_RECV_UNMATCHED, frame->long_op.len,
			     frame->link->transport);
	zrndv_transfer_add_to_peers(transfer, frame->long_op.id);
	meet_sender(transfer, frame);
	vc->streams.eager_left = transfer->eager_len;
	vc->streams.eager_id = transfer->id;
}

int zrndv_receiver_on_read_rts(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	struct zrndv_transfer *transfer = zrndv_transfer_find(vc, frame->wire.read_rts.id);

	/* The read has been cancelled, and the CANCEL that says so is on its way. */
	if (!transfer)
		return 0;
	if (transfer->state != ZRNDV_RECV_WAIT_RTS || frame->long_op.len != transfer->total)
		return -EPROTO;
	transfer->peer_id = frame->long_op.id;
	meet_sender(transfer, frame);
	zrndv_receiver_start(transfer);
	return 0;
}

static bool try_mover(struct zrndv_transfer *transfer, const struct zrndv_mover_ops *mover)
{
	transfer->mover = mover;
	transfer->zero_copy_protocol = mover->protocol;
	return mover->start(transfer);
}

/* Whether the mover would have to keep to rail 0, while copy could use every rail. */
static bool would_waste_rails(const struct zrndv_transfer *transfer,
			      const struct zrndv_mover_ops *mover)
{
	unsigned int bulk = zrndv_rails_up(&transfer->vc->peer) & ~1U;

	return bulk && zrndv_stripe_is_wanted(transfer) &&
	       zrndv_transfer_shuns(
		       transfer, zrndv_peer_rail(&transfer->vc->peer, (size_t)__builtin_ctz(bulk)),
		       mover == &zrndv_mover_get ? ZRNDV_LOCAL_GETS : ZRNDV_PEER_PUTS);
}

static const struct zrndv_mover_ops *choose_mover(struct zrndv_transfer *transfer)
{
	const struct zrndv_link *link = transfer->vc->peer.tx;
	const struct zrndv_mover_ops *mover;

	if (!link)
		return &zrndv_mover_copy;
	mover = zrndv_mover_ops(zrndv_mover_preferred(transfer->vc->worker, link));
	if (!mover)
		return zrndv_auto_choose(transfer);
	return mover->is_possible(transfer) && !would_waste_rails(transfer, mover) ?
		       mover :
		       &zrndv_mover_copy;
}

static void start_mover(struct zrndv_transfer *transfer)
{
	struct zrndv_vc *vc = transfer->vc;

	if (!try_mover(transfer, choose_mover(transfer))) {
		vc->worker->stats.event[ZRNDV_EV_MOVER_FAILED]++;
		transfer->timing.on = false;
		try_mover(transfer, &zrndv_mover_copy);
	}
	if (TAILQ_EMPTY(&vc->receivers))
		vc->streams.silent_since = 0;
	if (transfer->mover->pull && zrndv_rkey_is_registered(transfer)) {
		transfer->state = ZRNDV_RECV_PULLING;
		zrndv_transfer_set_runnable(transfer, true);
	}
}

void zrndv_receiver_start(struct zrndv_transfer *transfer)
{
	assert(transfer->state == ZRNDV_RECV_UNMATCHED || transfer->state == ZRNDV_RECV_WAIT_RTS);
	transfer->state = ZRNDV_RECV_WAIT_DATA;
	transfer->message = NULL;
	transfer->wanted = zrndv_min(transfer->total, transfer->buffer.len);
	zrndv_ranges_remove(&transfer->recv.missing, transfer->wanted, transfer->total);
	if (transfer->wanted > transfer->eager_len)
		start_mover(transfer);
	zrndv_receiver_advance(transfer);
}

/* A get has failed. False if the transfer has to end because of it. */
static bool stop_pulling(struct zrndv_transfer *transfer)
{
	/* A copy could store some bytes of the region for the second time. */
	if (transfer->fault == ZRNDV_FAULT_UNKNOWN && zrndv_transfer_is_watched(transfer)) {
		transfer->vc->worker->stats.event[ZRNDV_EV_MOVER_FAILED]++;
		zrndv_transfer_fail_both_ends(transfer, -FI_EIO);
		return false;
	}
	transfer->recv.puts_spoilt = transfer->recv.puts_revoked;
	transfer->fault = ZRNDV_NO_FAULT;
	transfer->timing.on = false;
	zrndv_transfer_set_runnable(transfer, false);
	transfer->state = ZRNDV_RECV_FALLING_BACK;
	return true;
}

/* No get is in flight, so we know what is missing. After a takeover it has all been asked for. */
static void fall_back(struct zrndv_transfer *transfer)
{
	const struct zrndv_ranges *missing = &transfer->recv.missing;

	transfer->state = ZRNDV_RECV_WAIT_DATA;
	if (transfer->mover == &zrndv_mover_copy)
		return;
	transfer->vc->worker->stats.event[ZRNDV_EV_MOVER_FAILED]++;
	transfer->mover = &zrndv_mover_copy;
	if (missing->count && zrndv_ranges_last(missing).to > transfer->cts_end)
		zrndv_mover_send_cts(transfer, zrndv_ranges_last(missing).to, 0);
}

static void send_fin_if_needed(struct zrndv_transfer *transfer)
{
	/* Such a sender has ended by itself, unless it asked for a FIN. */
	bool has_pushed_all = transfer->cts_end == transfer->total && !transfer->recv.awaited.count;

	if (transfer->wants_fin || !has_pushed_all)
		zrndv_transfer_send_fin(transfer->vc, transfer->peer_id, 0, transfer->bytes_got);
	transfer->wants_fin = false;
}

void zrndv_receiver_advance(struct zrndv_transfer *transfer)
{
	const struct zrndv_receiver *recv = &transfer->recv;

	assert(transfer->state > ZRNDV_RECV_WAIT_RTS);
	if (transfer->fault && !stop_pulling(transfer))
		return;
	if (transfer->state == ZRNDV_RECV_FALLING_BACK && !zrndv_segments_in_flight(transfer))
		fall_back(transfer);
	/* Even a receive that is too short for them waits for all the eager bytes. */
	if (recv->missing.count || zrndv_ranges_has_any_below(&recv->awaited, transfer->eager_len))
		return;
	/*
	 * An eager message counts as delivered once it is buffered, though it has no receive yet.
	 */
	if (transfer->state == ZRNDV_RECV_UNMATCHED) {
		if (!recv->fin_after_match)
			send_fin_if_needed(transfer);
		return;
	}
	send_fin_if_needed(transfer);
	if (transfer->timing.on)
		zrndv_auto_learn(transfer);
	zrndv_transfer_end(transfer, 0);
}

void zrndv_receiver_resume(struct zrndv_transfer *transfer)
{
	if (transfer->state == ZRNDV_RECV_PULLING)
		zrndv_transfer_set_runnable(transfer, true);
	zrndv_receiver_advance(transfer);
}

enum zrndv_status zrndv_receivers_serve(struct zrndv_vc *vc, ssize_t *quota)
{
	while (!TAILQ_EMPTY(&vc->receivers)) {
		struct zrndv_transfer *first = TAILQ_FIRST(&vc->receivers);
		ssize_t before = *quota;
		enum zrndv_status status = first->mover->pull(first, quota);

		/* A mover that is runnable but has moved nothing is biding its time. */
		if (status == ZRNDV_BLOCKED || (status == ZRNDV_RUNNABLE && *quota == before))
			return status;
		/* After each segment it goes last in the list, or leaves it if it is idle. */
		zrndv_transfer_set_runnable(first, false);
		zrndv_transfer_set_runnable(first, status == ZRNDV_RUNNABLE);
		zrndv_receiver_advance(first);
		if (*quota <= 0)
			break;
	}
	return TAILQ_EMPTY(&vc->receivers) ? ZRNDV_IDLE : ZRNDV_RUNNABLE;
}
