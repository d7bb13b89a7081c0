/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Checking pushed bytes against what was asked for, and storing them in the receiver's buffer.
 * Only bytes that are still missing are stored. So those that a receive cuts off are dropped, and
 * so are those that a get or another rail has brought, which keeps any byte from being stored
 * twice.
 */
#include "proto/payload.h"

#include "base/copy.h"
#include "proto/receiver.h"
#include "proto/segment.h"
#include "proto/stripe.h"

static void store_missing(struct zrndv_transfer *transfer, size_t offset, const char *bytes,
			  size_t len)
{
	struct zrndv_range run = { offset, offset };

	while (run.to < offset + len) {
		struct zrndv_span span;

		run = zrndv_ranges_first_within(&transfer->recv.missing, run.to, offset + len);
		if (run.from == run.to)
			break;
		span = zrndv_transfer_span(transfer, run.from, run.to);
		if (zrndv_transfer_is_watched(transfer))
			zrndv_copy_out_once(&span, bytes + (run.from - offset));
		else
			zrndv_copy_out(&span, bytes + (run.from - offset));
	}
}

/* Reading the clock costs a few percent of storing a frame, so only one in so many is timed. */
enum { TIME_EVERY = 4 };

static void store_frame(struct zrndv_transfer *transfer, const struct zrndv_frame *frame,
			size_t offset)
{
	struct zrndv_timing *timing = &transfer->timing;
	bool timed = timing->on && offset >= transfer->eager_len &&
		     !(timing->frames_seen++ % TIME_EVERY);
	uint64_t start = timed ? zrndv_now() : 0;

	store_missing(transfer, offset, frame->payload, frame->have);
	if (timed) {
		timing->frames.time += zrndv_now() - start;
		timing->frames.bytes += frame->have;
	}
	timing->sender_pace = frame->wire.header.arg;
}

/* These bytes have come from the sender, and those that were missing are in the buffer. */
static void count_arrived(struct zrndv_transfer *transfer, size_t from, size_t to)
{
	bool fitted = zrndv_ranges_remove(&transfer->recv.awaited, from, to) &&
		      zrndv_ranges_remove(&transfer->recv.missing, from, to);

	transfer->vc->streams.payload_came = true;
	zrndv_segment_check_ranges(transfer, fitted);
	zrndv_receiver_advance(transfer);
}

/* The link has delivered its frame's payload up to `offset`. */
static void reach(struct zrndv_link *link, uint64_t offset)
{
	link->scatter.offset = offset;
	if (zrndv_unlikely(link->scatter.receipt_at) && offset == link->scatter.receipt_at)
		zrndv_stripe_send_receipt(link);
}

/*
 * Takes the part of the payload that is at hand. `transfer` is NULL if the bytes are to be dropped.
 */
static int take(struct zrndv_transfer *transfer, const struct zrndv_frame *frame, size_t offset)
{
	reach(frame->link, offset + frame->have);
	if (transfer) {
		store_frame(transfer, frame, offset);
		count_arrived(transfer, offset, offset + frame->have);
	}
	return 0;
}

int zrndv_payload_on_eager(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	struct zrndv_streams *streams = &vc->streams;
	struct zrndv_transfer *transfer =
		streams->eager_left ? zrndv_transfer_find(vc, streams->eager_id) : NULL;
	size_t offset = transfer ? transfer->eager_len - streams->eager_left : 0;

	if (frame->wire.header.flags & ZRNDV_CUT) {
		if (frame->len)
			return -EPROTO;
		/* The sender is closing its endpoint. */
		streams->eager_left = 0;
		if (transfer)
			zrndv_transfer_end(transfer, -FI_ESHUTDOWN);
		return 0;
	}
	if (frame->len > streams->eager_left)
		return -EPROTO;
	streams->eager_left -= frame->len;
	frame->link->scatter.id = transfer ? transfer->id : 0;
	return take(transfer, frame, offset);
}

/* Whether the sender may push these bytes now, other than in EAGER frames. */
static bool is_awaited(const struct zrndv_transfer *transfer, uint64_t from, uint64_t to)
{
	/* Only our own read has its eager bytes in DATA frames. */
	size_t lowest = transfer->begun_by_peer ? transfer->eager_len : 0;

	return transfer->state > ZRNDV_RECV_UNMATCHED && lowest <= from && from < to &&
	       zrndv_ranges_has_all(&transfer->recv.awaited, from, to);
}

/* A stripe may repeat bytes that a failed rail had delivered after all. */
static bool may_be_striped(const struct zrndv_transfer *transfer, uint64_t from, uint64_t to)
{
	size_t lowest = transfer->begun_by_peer ? transfer->eager_len : 0;

	return transfer->state > ZRNDV_RECV_UNMATCHED && transfer->striped && lowest <= from &&
	       from < to && to <= transfer->cts_end;
}

int zrndv_payload_on_data(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_data *data = &frame->wire.data;
	/* It may have ended: by a takeover, by an error, or because it was cancelled. */
	struct zrndv_transfer *transfer = zrndv_transfer_find(vc, data->id);
	bool stripe = data->header.flags & ZRNDV_WANT_RECEIPT;
	uint64_t end = data->offset + frame->len;

	if (transfer && !(stripe ? may_be_striped : is_awaited)(transfer, data->offset, end))
		return -EPROTO;
	frame->link->scatter.id = data->id;
	frame->link->scatter.receipt_at = stripe ? end : 0;
	if (!transfer) {
		/* The rest is dropped, even if a transfer of that id should begin meanwhile. */
		reach(frame->link, end);
		frame->link->scatter.id = 0;
	}
	return take(transfer, frame, data->offset);
}

int zrndv_payload_on_put_done(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_put_done *done = &frame->wire.put_done;
	struct zrndv_transfer *transfer = zrndv_transfer_find(vc, done->id);

	if (!transfer)
		return 0;
	if (done->to > transfer->put_end || !is_awaited(transfer, done->from, done->to))
		return -EPROTO;
	/* The sender counts these bytes as sent, so nothing would ever put them right. */
	if (transfer->recv.puts_spoilt) {
		zrndv_transfer_fail_both_ends(transfer, -FI_EIO);
		return 0;
	}
	transfer->bytes_put += done->to - done->from;
	transfer->timing.sender_pace = done->header.arg;
	count_arrived(transfer, done->from, done->to);
	return 0;
}

/* It is looked up for each piece of the frame, since it may end between two of them. */
static struct zrndv_transfer *scattering_for(const struct zrndv_link *link)
{
	return zrndv_transfer_find(zrndv_vc_of(link->owner), link->scatter.id);
}

static struct zrndv_range next_missing(const struct zrndv_transfer *transfer,
				       const struct zrndv_link *link, size_t len)
{
	return zrndv_ranges_first_within(&transfer->recv.missing, link->scatter.offset,
					 link->scatter.offset + len);
}

struct zrndv_span zrndv_payload_scatter_span(struct zrndv_link *link, size_t len)
{
	struct zrndv_transfer *transfer = scattering_for(link);
	struct zrndv_range run;

	if (!transfer)
		return (struct zrndv_span){ 0 };
	run = next_missing(transfer, link, len);
	if (run.from != link->scatter.offset)
		return (struct zrndv_span){ .len = run.from - link->scatter.offset };
	return zrndv_transfer_span(transfer, run.from, run.to);
}

void zrndv_payload_scattered(struct zrndv_link *link, size_t len)
{
	struct zrndv_transfer *transfer = scattering_for(link);
	size_t from = link->scatter.offset;

	reach(link, from + len);
	if (transfer)
		count_arrived(transfer, from, from + len);
}
