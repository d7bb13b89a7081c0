/* SPDX-License-Identifier: BSD-2-Clause */
/* Starting and retiring a transfer's frames, gets and puts, and choosing the rail for each. */
#include "proto/segment.h"

#include "proto/rkey.h"

_Static_assert(ZRNDV_SEGMENTS_MAX + 2 * ZRNDV_RAILS_MAX <= ZRNDV_RANGES_MAX,
	       "each segment in flight, and each rail's stream, may split a set of ranges");

/* With NULL, on all links. */
static size_t in_flight_on(const struct zrndv_transfer *transfer, const struct zrndv_link *link)
{
	size_t count = 0;

	for (size_t i = 0; i < ZRNDV_SEGMENTS_MAX; i++)
		count += transfer->segment[i].work.pending &&
			 (!link || transfer->segment[i].link == link);
	return count;
}

size_t zrndv_segments_in_flight(const struct zrndv_transfer *transfer)
{
	return in_flight_on(transfer, NULL);
}

/* A free segment, made ready for this link. NULL if the transfer or the link may have no more. */
static struct zrndv_segment *take_segment(struct zrndv_transfer *transfer, struct zrndv_link *link,
					  enum zrndv_segment_kind kind)
{
	if (in_flight_on(transfer, link) > link->extra_in_flight)
		return NULL;
	for (size_t i = 0; i < ZRNDV_SEGMENTS_MAX; i++) {
		struct zrndv_segment *segment = &transfer->segment[i];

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
	struct zrndv_segment *segment = take_segment(transfer, link, ZRNDV_SEGMENT_FRAME);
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

void zrndv_segment_retire(struct zrndv_segment *segment, int err)
{
	struct zrndv_transfer *transfer = segment->transfer;
	struct zrndv_range stored = stored_by(segment, err);
	bool fitted;

	assert(!segment->work.pending);
	if (segment->kind == ZRNDV_SEGMENT_FRAME) {
		/* Half a frame may have gone, so the stream cannot go on. */
		if (err)
			zrndv_peer_fail(&transfer->vc->peer, err, NULL);
		return;
	}
	if (err)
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

/* Hands a get or a put of part of `range` to the NIC. False if the NIC has no room for it. */
static bool start(struct zrndv_segment *segment, struct zrndv_memh *memh,
		  const struct zrndv_rkey *rkey, struct zrndv_range range, ssize_t *quota)
{
	struct zrndv_transfer *transfer = segment->transfer;
	struct zrndv_link *link = segment->link;
	size_t len = zrndv_min(link->segment, range.to - range.from);
	bool gets = segment->kind == ZRNDV_SEGMENT_GET;
	struct zrndv_span span;
	int err;

	segment->from = gets ? range.to - len : range.from;
	segment->to = segment->from + len;
	span = zrndv_transfer_span(transfer, segment->from, segment->to);
	err = (gets ? link->ops->get : link->ops->put)(link, memh, &span, rkey, &segment->work);
	if (err == -FI_EAGAIN)
		return false;
	*quota -= (ssize_t)len;
	if (gets)
		transfer->recv.pull_end = segment->from;
	else
		zrndv_ranges_remove(&transfer->send.to_push, segment->from, segment->to);
	if (!segment->work.pending)
		zrndv_segment_retire(segment, err);
	return true;
}

/* A rail takes segments until it has its share in flight, so a faster one ends up with more. */
static enum zrndv_status start_on_any_rail(struct zrndv_transfer *transfer,
					   enum zrndv_segment_kind kind, struct zrndv_range range,
					   ssize_t *quota)
{
	enum zrndv_status status = ZRNDV_IDLE;
	bool reachable = false;

	assert(range.from < range.to);
	for (size_t rail = 0; rail < ZRNDV_RAILS_MAX; rail++) {
		struct zrndv_registration *registration = &transfer->registration[rail];
		struct zrndv_link *link = registration->link;
		struct zrndv_segment *segment;
		struct zrndv_rkey rkey;

		if (!link || !zrndv_rkey_find(transfer, rail, link, &rkey))
			continue;
		reachable = true;
		segment = take_segment(transfer, link, kind);
		if (!segment)
			continue;
		if (start(segment, &registration->memh, &rkey, range, quota))
			return ZRNDV_RUNNABLE;
		status = ZRNDV_BLOCKED;
	}
	/* Our registrations and the peer's rkeys may have ended up on different rails. */
	if (!reachable)
		transfer->fault = zrndv_max(transfer->fault, ZRNDV_FAULT_KNOWN);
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
