/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/sink.h"

/* A source that has streamed nothing for so long has gone off to compute. */
#define SILENCE (50 * ZRNDV_US)

static int check_source(const struct zrndv_frame *frame, const struct zrndv_wire_long *source)
{
	if (frame->wire.header.flags & ZRNDV_RENDEZVOUS)
		return source->head <= source->len ? 0 : -EPROTO;
	return source->head == source->len ? 0 : -EPROTO;
}

int zrndv_long_read(const struct zrndv_frame *frame, struct zrndv_wire_long *extension)
{
	if (frame->len || frame->header_len < frame->fixed_len + sizeof(*extension))
		return -EPROTO;
	memcpy(extension, frame->wire.bytes + frame->fixed_len, sizeof(*extension));
	return frame->wire.header.opcode == ZRNDV_OP_READ ? 0 : check_source(frame, extension);
}

struct zrndv_wire_long zrndv_sink_begin_read(struct zrndv_vc *vc, struct zrndv_request *request)
{
	zrndv_transfer_begin(vc, request, ZRNDV_SINK, request->len, vc->peer.tx->transport);
	return (struct zrndv_wire_long){ request->id, request->len, 0 };
}

static void meet_source(struct zrndv_request *request, const struct zrndv_frame *frame,
			const struct zrndv_wire_long *source, size_t descriptor_at)
{
	struct zrndv_transfer *transfer = &request->transfer;
	unsigned int flags = frame->wire.header.flags;

	transfer->peer_id = source->id;
	transfer->head = transfer->limit = source->head;
	transfer->rendezvous = flags & ZRNDV_RENDEZVOUS;
	transfer->wants_done = flags & (ZRNDV_WANT_ACK | ZRNDV_WANT_MATCH);
	transfer->wants_match = flags & ZRNDV_WANT_MATCH;
	zrndv_transfer_keep_remote(request, frame, descriptor_at);
}

void zrndv_sink_begin(struct zrndv_vc *vc, struct zrndv_request *request,
		      const struct zrndv_frame *frame, const struct zrndv_wire_long *source)
{
	zrndv_transfer_begin(vc, request, ZRNDV_SINK, source->len, frame->transport);
	meet_source(request, frame, source, frame->fixed_len + sizeof(*source));
	vc->flow.head_left = source->head;
	vc->flow.head_sink = source->head ? request : NULL;
	request->transfer.in_order = source->head;
}

int zrndv_sink_on_offer(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_offer *offer = &frame->wire.offer;
	struct zrndv_request *request = zrndv_transfer_find(vc, offer->id, ZRNDV_SINK);

	/* The read has been cancelled, and the CANCEL that says so is on its way. */
	if (!request)
		return 0;
	if (!(request->result.flags & FI_READ) || request->transfer.peer_id || !offer->source.id ||
	    offer->source.len != request->transfer.total || check_source(frame, &offer->source))
		return -EPROTO;
	meet_source(request, frame, &offer->source, sizeof(*offer));
	zrndv_sink_start(request);
	return 0;
}

/* Asks the source for all up to `end`; with `access`, by put. False if that cannot be offered. */
static bool pull(struct zrndv_request *request, size_t end, unsigned int access)
{
	struct zrndv_transfer *transfer = &request->transfer;
	unsigned int flags = access & ZRNDV_LOCAL_SINK ? ZRNDV_HALVES : 0;
	size_t len = sizeof(struct zrndv_wire_pull);
	union zrndv_wire wire;

	wire.pull = (struct zrndv_wire_pull){ zrndv_header(request->vc, ZRNDV_OP_PULL, flags, 0),
					      transfer->peer_id, request->id, end };
	if (access && !zrndv_transfer_prepare(request, transfer->wanted, access, &wire, &len))
		return false;
	transfer->coop |= flags;
	transfer->limit = end;
	transfer->put_limit = access ? end : transfer->put_limit;
	zrndv_vc_reply(request->vc, &wire, len, NULL);
	return true;
}

static unsigned int access_to_get(const struct zrndv_request *request)
{
	return ZRNDV_LOCAL_SINK | (zrndv_sink_is_watched(request) ? ZRNDV_WATCHED : 0);
}

static bool prepare_to_get(struct zrndv_request *request)
{
	return zrndv_transfer_prepare(request, request->transfer.wanted, access_to_get(request),
				      NULL, NULL);
}

static void choose_mover(struct zrndv_request *request)
{
	struct zrndv_transfer *transfer = &request->transfer;
	struct zrndv_vc *vc = request->vc;
	const struct zrndv_link *link = vc->peer.tx;
	enum zrndv_mover mover = link ? zrndv_transfer_mover(vc) : ZRNDV_MOVER_COPY;
	bool may_get = link && link->can_get && transfer->remote, may_put = link && link->can_put;
	/* The sink's half is whole words, so that the two halves do not meet within one. */
	size_t half = (transfer->wanted - transfer->head) / 2;
	size_t middle = transfer->wanted - (half < 8 ? half : half & ~(size_t)7);
	bool started;

	if (mover == ZRNDV_MOVER_GET && may_get) {
		started = prepare_to_get(request);
	} else if (mover == ZRNDV_MOVER_PUT && may_put) {
		started = pull(request, transfer->wanted, ZRNDV_PEER_PUTS);
	} else if (mover == ZRNDV_MOVER_COOP && may_get && may_put) {
		started = pull(request, middle, ZRNDV_PEER_PUTS | access_to_get(request));
	} else {
		transfer->takeover = may_get && vc->ep->params.mover == ZRNDV_MOVER_AUTO &&
				     prepare_to_get(request);
		started = pull(request, transfer->wanted, 0);
	}
	if (!started) {
		vc->ep->stats.event[ZRNDV_EV_MOVER_FAILED]++;
		pull(request, transfer->wanted, 0);
	}
	if (TAILQ_EMPTY(&vc->sinks))
		vc->flow.silent_since = 0;
	zrndv_transfer_run(request, transfer->takeover || transfer->limit < transfer->back);
}

void zrndv_sink_start(struct zrndv_request *request)
{
	struct zrndv_transfer *transfer = &request->transfer;

	transfer->unmatched = false;
	transfer->wanted = transfer->back = zrndv_min(transfer->total, request->len);
	if (transfer->wanted > transfer->head)
		choose_mover(request);
	zrndv_sink_advance(request);
}

void zrndv_sink_advance(struct zrndv_request *request)
{
	struct zrndv_transfer *transfer = &request->transfer;

	if (transfer->in_order || transfer->front < transfer->back ||
	    (transfer->unmatched && transfer->wants_match))
		return;
	/* A source that has streamed it all, and asked for no word, has finished already. */
	if (transfer->wants_done || transfer->front < transfer->total)
		zrndv_transfer_send_done(request->vc, transfer->peer_id, 0, transfer->got);
	transfer->wants_done = false;
	request->buffer.peer_done = true;
	if (!transfer->unmatched)
		zrndv_transfer_end(request, 0);
}

void zrndv_sink_moved(struct zrndv_request *request, int err)
{
	struct zrndv_transfer *transfer = &request->transfer;
	uint64_t *event = request->vc->ep->stats.event;

	if (transfer->over) {
		zrndv_transfer_end(request, 0);
		return;
	}
	if (err && transfer->work.landed_unknown && zrndv_sink_is_watched(request)) {
		/* A copy could store bytes for the second time, so the write fails instead. */
		event[ZRNDV_EV_MOVER_FAILED]++;
		zrndv_transfer_send_done(request->vc, transfer->peer_id, -FI_EIO, 0);
		zrndv_transfer_end(request, -FI_EIO);
		return;
	}
	if (!err) {
		event[ZRNDV_EV_TAKEOVER] += transfer->takeover && !transfer->got;
		transfer->back -= transfer->step;
		transfer->got += transfer->step;
	} else if (!transfer->takeover) {
		event[ZRNDV_EV_MOVER_FAILED]++;
		pull(request, transfer->back, 0);
	}
	transfer->step = 0;
	zrndv_transfer_run(request,
			   !err && (transfer->takeover || transfer->limit < transfer->back));
	zrndv_sink_advance(request);
}

static bool source_is_silent(struct zrndv_flow *flow)
{
	uint64_t now;

	if (flow->heard) {
		flow->heard = false;
		flow->silent_since = 0;
		return false;
	}
	now = zrndv_now();
	if (!flow->silent_since)
		flow->silent_since = now;
	return now - flow->silent_since > SILENCE;
}

enum zrndv_verdict zrndv_sinks_serve(struct zrndv_vc *vc, ssize_t *quota)
{
	while (!TAILQ_EMPTY(&vc->sinks)) {
		struct zrndv_request *request = TAILQ_FIRST(&vc->sinks);
		struct zrndv_transfer *transfer = &request->transfer;
		size_t floor = transfer->takeover ? zrndv_max(transfer->front, transfer->head) :
						    transfer->limit;
		size_t step = zrndv_min(transfer->prepared_on->segment, transfer->back - floor);
		int err;

		if (floor >= transfer->back) {
			zrndv_transfer_run(request, false);
			continue;
		}
		if (transfer->takeover && !source_is_silent(&vc->flow))
			break;
		err = zrndv_transfer_move(request, transfer->back - step, step, quota);
		if (err == -FI_EAGAIN)
			return ZRNDV_BLOCKED;
		/* It goes last, if it runs on. */
		zrndv_transfer_run(request, false);
		if (!transfer->work.pending)
			zrndv_sink_moved(request, err);
		if (*quota <= 0)
			break;
	}
	return TAILQ_EMPTY(&vc->sinks) ? ZRNDV_RESTS : ZRNDV_RUNS;
}
