/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which bytes each rail sends next, and the receipts for them.
 *
 * The receiver keeps only a few ranges of missing bytes, so rails do not take stripes in turn. Each
 * works upward through a run of its own. One that has finished takes the upper part of another's.
 */
#include "proto/stripe.h"

#include "cm/rails.h"
#include "proto/header.h"
#include "proto/segment.h"
#include "proto/stripes.h"

/* A longer stripe would cost fewer receipts, but tell a rail's speed later. */
#define STRIPE_LEN_MAX (256 * ZRNDV_KIB)
/*
 * Each run that is unsent or has no receipt may be a range of its own at the receiver. The rest of
 * its ranges are for the eager bytes, and for runs that have merged here after a rail failed.
 */
enum { RUNS_MAX = ZRNDV_RANGES_MAX - 4 };
/* A sender can await no more receipts than this, even while its rails fail and come back. */
enum { QUEUED_RECEIPTS_MAX = 4 * ZRNDV_RAILS_MAX * ZRNDV_STRIPES_MAX };
#define NO_RUN SIZE_MAX

bool zrndv_stripe_is_wanted(const struct zrndv_transfer *transfer)
{
	const struct zrndv_peer *peer = &transfer->vc->peer;

	/* Rails that are still being opened may be up in time for most of the bytes. */
	return peer->tx &&
	       ((peer->rails && peer->tx == peer->bootstrap) || zrndv_has_bulk_rail(peer)) &&
	       zrndv_share_is_worthwhile(peer->tx, transfer->wanted - transfer->eager_len);
}

static void forget_runs(struct zrndv_transfer *transfer)
{
	for (size_t rail = 0; rail < ZRNDV_RAILS_MAX; rail++)
		transfer->send.run_at[rail] = NO_RUN;
}

void zrndv_stripe_begin(struct zrndv_transfer *transfer)
{
	transfer->wants_fin = true;
	if (!zrndv_transfer_is_sender(transfer)) {
		transfer->striped = true;
		return;
	}
	/* Without memory the bytes go by rail 0 alone. */
	transfer->striped = zrndv_stripes_of(transfer->vc);
	forget_runs(transfer);
}

/* The rail whose run goes on at `offset`, or ZRNDV_RAILS_MAX. */
static size_t runner_at(const struct zrndv_transfer *transfer, size_t offset)
{
	size_t rail = 0;

	while (rail < ZRNDV_RAILS_MAX && transfer->send.run_at[rail] != offset)
		rail++;
	return rail;
}

/* The transfer's runs of stripes that have no receipt, apart from those that `to_push` continues.
 */
static size_t runs_in_flight(const struct zrndv_transfer *transfer)
{
	size_t runs = 0;

	for (size_t rail = 0; rail < ZRNDV_RAILS_MAX; rail++) {
		struct zrndv_stripe_queue *queue = &transfer->vc->stripes->queue[rail];
		size_t end = NO_RUN;

		for (size_t i = 0; i < queue->count; i++) {
			const struct zrndv_stripe *stripe = zrndv_stripe_at(queue, i);

			if (stripe->id != transfer->id)
				continue;
			runs += stripe->from != end;
			end = stripe->to;
		}
		runs -= end != NO_RUN && end == transfer->send.run_at[rail];
	}
	return runs;
}

/* The bytes that the rail is to send next. They are none if it must wait for a receipt. */
static struct zrndv_range next_run(const struct zrndv_transfer *transfer, size_t rail, size_t least)
{
	const struct zrndv_ranges *to_push = &transfer->send.to_push;
	struct zrndv_range longest = { 0 };
	size_t len, part;

	for (size_t i = 0; i < to_push->count; i++)
		if (to_push->range[i].from == transfer->send.run_at[rail])
			return to_push->range[i];
	for (size_t i = 0; i < to_push->count; i++) {
		struct zrndv_range range = to_push->range[i];

		if (runner_at(transfer, range.from) == ZRNDV_RAILS_MAX)
			return range;
		if (range.to - range.from > longest.to - longest.from)
			longest = range;
	}
	if (runs_in_flight(transfer) + to_push->count >= RUNS_MAX)
		return (struct zrndv_range){ 0 };
	len = longest.to - longest.from;
	part = zrndv_rail_part(transfer->vc->stripes->pushing, rail,
			       runner_at(transfer, longest.from), len);
	longest.from += (len - zrndv_min(zrndv_max(part, least), len)) / least * least;
	return longest;
}

static size_t bytes_in(const struct zrndv_ranges *set)
{
	size_t bytes = 0;

	for (size_t i = 0; i < set->count; i++)
		bytes += set->range[i].to - set->range[i].from;
	return bytes;
}

static void note_sent(struct zrndv_transfer *transfer, size_t rail, struct zrndv_stripe stripe,
		      size_t run_end)
{
	struct zrndv_vc *vc = transfer->vc;
	struct zrndv_stripe_queue *queue = &vc->stripes->queue[rail];
	size_t len = stripe.to - stripe.from, former = runner_at(transfer, stripe.from);

	*zrndv_stripe_at(queue, queue->count++) = stripe;
	vc->stripes->pushing[rail].backlog += len;
	if (former < ZRNDV_RAILS_MAX)
		transfer->send.run_at[former] = NO_RUN;
	transfer->send.run_at[rail] = stripe.to < run_end ? stripe.to : NO_RUN;
	transfer->send.pushed += len;
	zrndv_segment_check_ranges(
		transfer, zrndv_ranges_remove(&transfer->send.to_push, stripe.from, stripe.to));
	if (rail) {
		vc->worker->stats.event[ZRNDV_EV_RAIL_BYTES] += len;
		zrndv_rails_watch(&vc->peer, true);
	}
}

/* Returns how many bytes it sent. If none, a receipt or room on the link will wake a sleeper. */
static size_t push_on(struct zrndv_transfer *transfer, unsigned int rails, size_t rail,
		      uint64_t now)
{
	struct zrndv_vc *vc = transfer->vc;
	struct zrndv_link *link = zrndv_peer_rail(&vc->peer, rail);
	size_t least = zrndv_share_min(link), len;
	struct zrndv_wire_data data = { zrndv_header(vc, ZRNDV_FRAME_DATA, ZRNDV_WANT_RECEIPT, 0),
					transfer->peer_id, 0 };
	struct zrndv_range run;
	ssize_t taken;

	/* No frame on rail 0 may pass the priority queue; see zrndv_progress_serve. */
	if (vc->stripes->queue[rail].count == ZRNDV_STRIPES_MAX ||
	    (!rail && (!STAILQ_EMPTY(&vc->priority_queue) || zrndv_rails_need_room(&vc->peer))))
		return 0;
	len = zrndv_rail_share(vc->stripes->pushing, rails, rail, bytes_in(&transfer->send.to_push),
			       least, now);
	if (!len)
		return 0;
	run = next_run(transfer, rail, least);
	len = zrndv_min(zrndv_min(len, STRIPE_LEN_MAX), run.to - run.from);
	if (!len)
		return 0;
	data.offset = run.from;
	taken = zrndv_segment_send(transfer, link, &data, sizeof(data),
				   (struct zrndv_range){ run.from, run.from + len });
	if (taken <= 0)
		return 0;
	note_sent(transfer, rail,
		  (struct zrndv_stripe){ transfer->id, transfer->peer_id, run.from,
					 run.from + (size_t)taken, now },
		  run.to);
	return (size_t)taken;
}

enum zrndv_status zrndv_stripe_push(struct zrndv_transfer *transfer, ssize_t *quota)
{
	unsigned int rails = zrndv_rails_up(&transfer->vc->peer);
	uint64_t now = zrndv_now();
	size_t sent = 0;

	for (size_t rail = 0; rail < ZRNDV_RAILS_MAX && transfer->send.to_push.count; rail++)
		if (rails >> rail & 1)
			sent += push_on(transfer, rails, rail, now);
	*quota -= (ssize_t)sent;
	return sent ? ZRNDV_RUNNABLE : ZRNDV_BLOCKED;
}

static size_t queued_receipts(const struct zrndv_vc *vc)
{
	const struct zrndv_priority_frame *frame;
	size_t count = 0;

	STAILQ_FOREACH(frame, &vc->priority_queue, entry)
	count += frame->bytes[offsetof(struct zrndv_header, opcode)] == ZRNDV_FRAME_RECEIPT;
	return count;
}

void zrndv_stripe_send_receipt(struct zrndv_link *link)
{
	struct zrndv_vc *vc = zrndv_vc_of(link->owner);
	struct zrndv_wire_data receipt = { zrndv_header(vc, ZRNDV_FRAME_RECEIPT, 0, link->rail),
					   link->scatter.id, link->scatter.receipt_at };

	link->scatter.receipt_at = 0;
	/* Credit does not cover receipts, so a peer that read none could make them pile up. */
	if (queued_receipts(vc) >= QUEUED_RECEIPTS_MAX)
		zrndv_peer_fail(&vc->peer, -EPROTO, "it asks for receipts and does not read them");
	zrndv_vc_send_priority(vc, &receipt, sizeof(receipt), NULL);
}

/* Takes the rail's oldest stripe from its queue. */
static struct zrndv_stripe pop(struct zrndv_vc *vc, size_t rail)
{
	struct zrndv_stripe_queue *queue = &vc->stripes->queue[rail];
	struct zrndv_stripe stripe = *zrndv_stripe_at(queue, 0);
	size_t on_bulk_rails = 0;

	queue->first = (queue->first + 1) % ZRNDV_STRIPES_MAX;
	queue->count--;
	for (size_t i = 1; i < ZRNDV_RAILS_MAX; i++)
		on_bulk_rails += vc->stripes->queue[i].count;
	if (!on_bulk_rails)
		zrndv_rails_watch(&vc->peer, false);
	return stripe;
}

/*
 * A receipt that is not for its rail's oldest stripe is for one that has been taken back. It must
 * not count for another rail, where a stripe with the same end may begin lower.
 */
int zrndv_stripe_on_receipt(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_data *receipt = &frame->wire.data;
	size_t rail = receipt->header.arg;
	struct zrndv_stripe oldest;

	if (rail >= ZRNDV_RAILS_MAX)
		return -EPROTO;
	if (!vc->stripes || !vc->stripes->queue[rail].count)
		return 0;
	oldest = *zrndv_stripe_at(&vc->stripes->queue[rail], 0);
	if (oldest.peer_id == receipt->id && oldest.to == receipt->offset) {
		pop(vc, rail);
		zrndv_rail_delivered(&vc->stripes->pushing[rail], oldest.to - oldest.from,
				     oldest.sent_at, zrndv_now());
	}
	return 0;
}

void zrndv_stripe_take_back(struct zrndv_vc *vc, size_t rail)
{
	struct zrndv_stripe_queue *queue = &vc->stripes->queue[rail];

	while (queue->count) {
		struct zrndv_stripe stripe = pop(vc, rail);
		struct zrndv_transfer *transfer = zrndv_transfer_find(vc, stripe.id);

		if (!transfer || transfer->state == ZRNDV_SEND_DRAINING)
			continue;
		vc->worker->stats.event[ZRNDV_EV_RAIL_RESENT] += stripe.to - stripe.from;
		transfer->send.pushed -= stripe.to - stripe.from;
		zrndv_segment_check_ranges(transfer, zrndv_ranges_add(&transfer->send.to_push,
								      stripe.from, stripe.to));
	}
}
