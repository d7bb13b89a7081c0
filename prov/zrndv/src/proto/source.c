/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/source.h"

/* A source makes way for the next to the same peer after so many bytes. */
#define STREAK_MAX (4 * ZRNDV_MIB)

/* Under `auto`, a head keeps the link busy while the sink's answer is on its way. */
static size_t rendezvous_head(const struct zrndv_vc *vc)
{
	const struct zrndv_link *link = zrndv_transfer_link(vc);

	if (vc->ep->params.mover != ZRNDV_MOVER_AUTO || link->mover != ZRNDV_MOVER_COPY)
		return 0;
	return zrndv_min(link->head, zrndv_transfer_threshold(vc));
}

static void expose(struct zrndv_request *request, union zrndv_wire *wire, size_t *wire_len)
{
	struct zrndv_vc *vc = request->vc;
	uint64_t chosen = vc->ep->params.mover;

	if (!vc->peer.tx || !vc->peer.tx->can_get || chosen == ZRNDV_MOVER_PUT ||
	    chosen == ZRNDV_MOVER_COPY)
		return;
	if (!zrndv_transfer_prepare(request, request->len, ZRNDV_PEER_GETS | ZRNDV_LOCAL_SOURCE,
				    wire, wire_len) &&
	    zrndv_transfer_mover(vc) != ZRNDV_MOVER_COPY)
		vc->ep->stats.event[ZRNDV_EV_MOVER_FAILED]++;
}

struct zrndv_wire_long zrndv_source_begin(struct zrndv_vc *vc, struct zrndv_request *request,
					  union zrndv_wire *wire, size_t *wire_len)
{
	struct zrndv_transfer *transfer = &request->transfer;
	uint64_t kind = request->result.flags;
	size_t len = request->len;

	zrndv_transfer_begin(vc, request, ZRNDV_SOURCE, len, zrndv_transfer_link(vc)->transport);
	transfer->rendezvous =
		len && len >= zrndv_transfer_threshold(vc) && !(request->flags & FI_INJECT);
	transfer->head = transfer->rendezvous ? rendezvous_head(vc) : len;
	if (kind & FI_SEND && transfer->head > zrndv_credit_eager_room(vc)) {
		vc->ep->stats.event[ZRNDV_EV_OVER_BUDGET]++;
		transfer->rendezvous = true;
		/* Only credit that is used is renewed, and only then does the window grow. */
		transfer->head = zrndv_min(rendezvous_head(vc), zrndv_credit_eager_room(vc));
	}
	transfer->limit = transfer->head;

	if (kind & FI_WRITE)
		wire->header.flags |= ZRNDV_WANT_ACK;
	if (kind & FI_SEND && request->flags & FI_MATCH_COMPLETE)
		wire->header.flags |= ZRNDV_WANT_MATCH;
	transfer->wants_done = wire->header.flags & (ZRNDV_WANT_ACK | ZRNDV_WANT_MATCH);
	if (transfer->rendezvous) {
		wire->header.flags |= ZRNDV_RENDEZVOUS;
		expose(request, wire, wire_len);
	}
	return (struct zrndv_wire_long){ request->id, len, transfer->head };
}

/* Sends frames of HEAD or DATA, until the front is at `end` or something stops it. */
static enum zrndv_verdict stream(struct zrndv_request *request, enum zrndv_opcode opcode,
				 size_t end, ssize_t *quota)
{
	struct zrndv_transfer *transfer = &request->transfer;
	struct zrndv_vc *vc = request->vc;
	struct zrndv_link *link = vc->peer.tx;
	struct zrndv_wire_data data = { zrndv_header(vc, opcode, 0, 0), transfer->peer_id, 0 };
	size_t header_len = opcode == ZRNDV_OP_HEAD ? sizeof(data.header) : sizeof(data);

	while (transfer->front < end) {
		struct zrndv_span rest = zrndv_request_span(request, transfer->front, end);
		ssize_t taken;

		if (transfer->work.pending)
			return ZRNDV_RESTS;
		if (!STAILQ_EMPTY(&vc->replies))
			return ZRNDV_BLOCKED;
		data.offset = transfer->front;
		transfer->working_on = link;
		taken = link->ops->send(link, &data, header_len, &rest, vc->ep->send_flags,
					&transfer->work);
		if (taken < 0)
			return ZRNDV_BLOCKED;
		transfer->front += (size_t)taken;
		*quota -= taken;
		if (*quota <= 0)
			break;
	}
	return ZRNDV_RUNS;
}

enum zrndv_verdict zrndv_source_send_head(struct zrndv_request *request, ssize_t *quota)
{
	return stream(request, ZRNDV_OP_HEAD, request->transfer.head, quota);
}

void zrndv_source_advance(struct zrndv_request *request)
{
	struct zrndv_transfer *transfer = &request->transfer;

	if (transfer->in_order)
		zrndv_arbiter_add(&request->vc->ep->arbiter, request->vc);
	else if (transfer->over || (transfer->front == transfer->total && !transfer->wants_done))
		zrndv_transfer_end(request, 0);
	else
		zrndv_transfer_run(request,
				   transfer->front < transfer->limit && !transfer->work.pending);
}

static void announce_put(struct zrndv_request *request)
{
	struct zrndv_wire_data data = { zrndv_header(request->vc, ZRNDV_OP_DATA, ZRNDV_PLACED, 0),
					request->transfer.peer_id, request->transfer.front };

	zrndv_vc_reply(request->vc, &data, sizeof(data), NULL);
}

void zrndv_source_moved(struct zrndv_request *request, int err)
{
	struct zrndv_transfer *transfer = &request->transfer;
	size_t step = transfer->step;

	transfer->step = 0;
	if (step && err) {
		size_t landed = transfer->work.landed_to - transfer->work.landed_from;

		request->vc->ep->stats.event[ZRNDV_EV_MOVER_FAILED]++;
		if (transfer->work.landed_unknown && request->result.flags & FI_WRITE) {
			/* A copy could store bytes of the region twice, so the write fails. */
			zrndv_transfer_send_done(request->vc, transfer->peer_id, -FI_EIO, 0);
			zrndv_transfer_end(request, -FI_EIO);
			return;
		}
		transfer->front += landed;
		transfer->put += landed;
		transfer->put_limit = transfer->front;
	} else if (step) {
		transfer->front += step;
		transfer->put += step;
	} else if (err) {
		zrndv_peer_fail(&request->vc->peer, err, NULL);
		return;
	}
	if (step && transfer->front == transfer->put_limit)
		announce_put(request);
	zrndv_source_advance(request);
}

static enum zrndv_verdict serve(struct zrndv_request *request, ssize_t *quota)
{
	struct zrndv_transfer *transfer = &request->transfer;
	enum zrndv_verdict verdict;
	int err;

	if (transfer->front >= transfer->put_limit) {
		verdict = stream(request, ZRNDV_OP_DATA, transfer->limit, quota);
		zrndv_source_advance(request);
		return verdict;
	}
	err = zrndv_transfer_move(
		request, transfer->front,
		zrndv_min(transfer->prepared_on->segment, transfer->put_limit - transfer->front),
		quota);
	if (err == -FI_EAGAIN)
		return ZRNDV_BLOCKED;
	if (transfer->work.pending)
		zrndv_transfer_run(request, false);
	else
		zrndv_source_moved(request, err);
	return ZRNDV_RUNS;
}

enum zrndv_verdict zrndv_sources_serve(struct zrndv_vc *vc, ssize_t *quota)
{
	while (!TAILQ_EMPTY(&vc->sources)) {
		struct zrndv_request *first = TAILQ_FIRST(&vc->sources);
		ssize_t before = *quota;
		enum zrndv_verdict verdict = serve(first, quota);

		vc->flow.streak += (size_t)(before - *quota);
		if (first != TAILQ_FIRST(&vc->sources)) {
			vc->flow.streak = 0;
		} else if (vc->flow.streak >= STREAK_MAX) {
			vc->flow.streak = 0;
			zrndv_transfer_run(first, false);
			zrndv_transfer_run(first, true);
		}
		if (verdict == ZRNDV_BLOCKED)
			return verdict;
		if (*quota <= 0)
			break;
	}
	return TAILQ_EMPTY(&vc->sources) ? ZRNDV_RESTS : ZRNDV_RUNS;
}

static bool can_put(struct zrndv_request *request)
{
	struct zrndv_transfer *transfer = &request->transfer;
	struct zrndv_link *link = request->vc->peer.tx;

	if (!transfer->remote || !link->can_put)
		return false;
	if (transfer->prepared_on)
		return transfer->prepared_on == link;
	return zrndv_transfer_prepare(request, request->len, ZRNDV_LOCAL_SOURCE, NULL, NULL);
}

int zrndv_source_on_pull(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_pull *pull = &frame->wire.pull;
	struct zrndv_request *request = zrndv_transfer_find(vc, pull->id, ZRNDV_SOURCE);
	struct zrndv_transfer *transfer;

	if (!request)
		return 0;
	transfer = &request->transfer;
	if (pull->end > transfer->total || pull->end < transfer->limit)
		return -EPROTO;
	if (frame->header_len > sizeof(*pull) && !transfer->remote) {
		zrndv_transfer_keep_remote(request, frame, sizeof(*pull));
		if (can_put(request))
			transfer->put_limit = pull->end;
		else
			vc->ep->stats.event[ZRNDV_EV_MOVER_FAILED]++;
	}
	transfer->coop |= pull->header.flags & ZRNDV_HALVES;
	transfer->peer_id = pull->sink;
	transfer->limit = pull->end;
	zrndv_source_advance(request);
	return 0;
}
