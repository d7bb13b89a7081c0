/* SPDX-License-Identifier: BSD-2-Clause */
/* Starting and retiring a transfer's frames, gets and puts, and choosing the rail for each. */
#include "proto/segment.h"

#include "proto/rkey.h"
#include "proto/stripes.h"

_Static_assert(
	ZRNDV_SEGMENTS_MAX + 4 <= ZRNDV_RANGES_MAX,
	"each segment in flight may be a range of missing bytes, besides the transfer's parts");

/* With NULL, on all links. */
static size_t in_flight_on(const struct zrndv_transfer *transfer, const struct zrndv_link *link)
{
	size_t count = 0;

	for (size_t i = 0; i < zrndv_transfer_segments(transfer); i++) {
		const struct zrndv_segment *segment = zrndv_transfer_segment(transfer, i);

		count += segment->work.pending && (!link || segment->link == link);
	}
	return count;
}

size_t zrndv_segments_in_flight(const struct zrndv_transfer *transfer)
{
	return in_flight_on(transfer, NULL);
}

/*
 * A free segment, made ready for this link, which shares the transfer's segments with `links` in
 * all. NULL if the transfer or the link may have no more.
 */
static struct zrndv_segment *take_segment(struct zrndv_transfer *transfer, struct zrndv_link *link,
					  size_t links, enum zrndv_segment_kind kind)
{
	size_t in_flight = in_flight_on(transfer, link);

	if (in_flight > link->extra_in_flight || (in_flight + 1) * links > ZRNDV_SEGMENTS_MAX)
		return NULL;
	for (size_t i = 0; i < ZRNDV_SEGMENTS_MAX; i++) {
		struct zrndv_segment *segment;

		if (i == ZRNDV_OWN_SEGMENTS && !zrndv_transfer_grow(transfer))
			break;
		segment = zrndv_transfer_segment(transfer, i);
		if (!segment->work.pending) {
			*segment = (struct zrndv_segment){ .transfer = transfer,
							   .link = link,
							   .kind = kind };
			return segment;
		}
	}
	return NULL;
}

ssize_t zrndv_segment_send(struct zrndv_transfer *transfer, struct zrndv_link *link,
			   const void *header, size_t header_len, struct zrndv_range range)
{
	struct zrndv_segment *segment = take_segment(
		transfer, link, transfer->striped ? ZRNDV_RAILS_MAX : 1, ZRNDV_SEGMENT_FRAME);
	struct zrndv_span span = zrndv_transfer_span(transfer, range.from, range.to);

	assert(span.len);
	if (!segment)
		return 0;
	return zrndv_vc_send_on(transfer->vc, link, header, header_len, &span, &segment->work);
}

void zrndv_segment_check_ranges(struct zrndv_transfer *transfer, bool fitted)
{
	if (!fitted)
		zrndv_peer_fail(&transfer->vc->peer, -EPROTO,
				"it sent a transfer in too many pieces");
}

/* The part of a get or a put that is known to have reached its target. */
static struct zrndv_range stored_by(const struct zrndv_segment *segment, int err)
{
	const struct zrndv_nic_work *work = &segment->work;

	if (!err)
		return (struct zrndv_range){ segment->from, segment->to };
	if (work->stored_unknown || work->stored_from == work->stored_to)
		return (struct zrndv_range){ segment->from, segment->from };
	assert(segment->from <= work->stored_from && work->stored_to <= segment->to);
	return (struct zrndv_range){ work->stored_from, work->stored_to };
}

static enum zrndv_fault fault_of(const struct zrndv_segment *segment, int err)
{
	if (segment->work.stored_unknown)
		return ZRNDV_FAULT_UNKNOWN;
	return err == -FI_ECANCELED && segment->kind == ZRNDV_SEGMENT_PUT &&
			       segment->transfer->timing.on ?
		       ZRNDV_FAULT_REVOKED :
		       ZRNDV_FAULT_KNOWN;
}

static void note_for_rail(const struct zrndv_segment *segment, int err)
{
	struct zrndv_vc *vc = segment->transfer->vc;
	size_t rail = segment->link->rail, len = segment->to - segment->from;
	struct zrndv_rail_speed *speed = &zrndv_speeds_for(vc->stripes, segment->kind)[rail];

	if (err)
		speed->backlog -= len;
	else
		zrndv_rail_delivered(speed, len, segment->began_at, zrndv_now());
	if (rail)
		vc->worker->stats.event[ZRNDV_EV_RAIL_BYTES] += len;
	if (rail && err)
		vc->worker->stats.event[ZRNDV_EV_RAIL_RESENT] += len;
}

void zrndv_segment_retire(struct zrndv_segment *segment, int err)
{
	struct zrndv_transfer *transfer = segment->transfer;
	struct zrndv_range stored = stored_by(segment, err);
	bool fitted;

	assert(!segment->work.pending);
	if (segment->kind == ZRNDV_SEGMENT_FRAME) {
		/* Half a frame may have gone, so the stream cannot go on. */
		if (err)
			zrndv_link_fail(segment->link, err, NULL);
		return;
	}
	if (segment->began_at)
		note_for_rail(segment, err);
	/* After a failure on a bulk rail the other rails get or put its bytes. */
	if (err && segment->link->rail &&
	    !(segment->work.stored_unknown && zrndv_transfer_is_watched(transfer)))
		transfer->failed_rails |= 1U << segment->link->rail;
	else if (err)
		transfer->fault = zrndv_max(transfer->fault, fault_of(segment, err));
	if (segment->kind == ZRNDV_SEGMENT_GET) {
		transfer->bytes_got += stored.to - stored.from;
		fitted = zrndv_ranges_remove(&transfer->recv.missing, stored.from, stored.to);
	} else {
		transfer->bytes_put += stored.to - stored.from;
		transfer->send.pushed += stored.to - stored.from;
		/* What a failed put has not stored has to be pushed again. */
		fitted = zrndv_ranges_add(&transfer->send.put_done, stored.from, stored.to) &&
			 zrndv_ranges_add(&transfer->send.to_push, segment->from, stored.from) &&
			 zrndv_ranges_add(&transfer->send.to_push, stored.to, segment->to);
	}
	zrndv_segment_check_ranges(transfer, fitted);
}

/* Hands a get or a put of `len` bytes of `range` to the NIC. False if it has no room for that. */
static bool start(struct zrndv_segment *segment, size_t rail, struct zrndv_range range, size_t len,
		  ssize_t *quota)
{
	struct zrndv_transfer *transfer = segment->transfer;
	struct zrndv_memh *memh = &zrndv_transfer_registration(transfer, rail)->memh;
	struct zrndv_link *link = segment->link;
	bool gets = segment->kind == ZRNDV_SEGMENT_GET;
	struct zrndv_span span;
	struct zrndv_rkey rkey;
	int err;

	zrndv_rkey_find(transfer, rail, link, &rkey);
	segment->from = gets ? range.to - len : range.from;
	segment->to = segment->from + len;
	span = zrndv_transfer_span(transfer, segment->from, segment->to);
	err = (gets ? link->ops->get : link->ops->put)(link, memh, &span, &rkey, &segment->work);
	if (err == -FI_EAGAIN)
		return false;
	*quota -= (ssize_t)len;
	if (segment->began_at) {
		zrndv_speeds_for(transfer->vc->stripes, segment->kind)[rail].backlog += len;
		transfer->next_rail = (uint8_t)(rail + 1);
	}
	if (!gets)
		zrndv_ranges_remove(&transfer->send.to_push, segment->from, segment->to);
	if (!segment->work.pending)
		zrndv_segment_retire(segment, err);
	return true;
}

/* A bit for each rail on which both ends have registered their buffers, and which still works. */
static unsigned int rails_for(const struct zrndv_transfer *transfer)
{
	unsigned int rails = 0;

	for (size_t rail = 0; rail < ZRNDV_RAILS_MAX; rail++) {
		const struct zrndv_registration *own = zrndv_transfer_registration(transfer, rail);

		if (own && !(rail && own->link->err) &&
		    zrndv_rkey_find(transfer, rail, own->link, NULL))
			rails |= 1U << rail;
	}
	return rails & ~transfer->failed_rails;
}

/* Gives a segment to the next rail in turn that has both a share of `range` and room for it. */
static enum zrndv_status start_on_any_rail(struct zrndv_transfer *transfer,
					   enum zrndv_segment_kind kind, struct zrndv_range range,
					   ssize_t *quota)
{
	unsigned int rails = rails_for(transfer);
	uint64_t now = rails > 1 ? zrndv_now() : 0;
	enum zrndv_status status = ZRNDV_IDLE;

	assert(range.from < range.to);
	/* Our registrations and the peer's rkeys may have ended up on different rails. */
	if (!rails)
		transfer->fault = zrndv_max(transfer->fault, ZRNDV_FAULT_KNOWN);
	for (size_t i = 0; i < ZRNDV_RAILS_MAX; i++) {
		size_t rail = (transfer->next_rail + i) % ZRNDV_RAILS_MAX,
		       len = range.to - range.from;
		struct zrndv_segment *segment;
		struct zrndv_link *link;

		if (!(rails >> rail & 1))
			continue;
		link = zrndv_transfer_registration(transfer, rail)->link;
		segment = take_segment(transfer, link, (size_t)__builtin_popcount(rails), kind);
		if (!segment)
			continue;
		segment->began_at = now;
		if (now)
			len = zrndv_rail_share(zrndv_speeds_for(transfer->vc->stripes, kind), rails,
					       rail, len, zrndv_share_min(link), now);
		if (len && start(segment, rail, range, zrndv_min(len, link->segment), quota))
			return ZRNDV_RUNNABLE;
		status = ZRNDV_BLOCKED;
	}
	return status;
}

enum zrndv_status zrndv_segment_get(struct zrndv_transfer *transfer, struct zrndv_range range,
				    ssize_t *quota)
{
	assert(transfer->state == ZRNDV_RECV_PULLING);
	return start_on_any_rail(transfer, ZRNDV_SEGMENT_GET, range, quota);
}

enum zrndv_status zrndv_segment_put(struct zrndv_transfer *transfer, struct zrndv_range range,
				    ssize_t *quota)
{
	assert(transfer->state == ZRNDV_SEND_PUSHING);
	return start_on_any_rail(transfer, ZRNDV_SEGMENT_PUT, range, quota);
}
