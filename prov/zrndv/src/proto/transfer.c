/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/transfer.h"

#include "core/complete.h"
#include "proto/receive.h"
#include "proto/target.h"

#define OWN (FI_SEND | FI_READ | FI_WRITE)
#define THE_PEERS (FI_REMOTE_READ | FI_REMOTE_WRITE)

void zrndv_transfer_begin(struct zrndv_vc *vc, struct zrndv_request *request, enum zrndv_end end,
			  size_t total, enum zrndv_transport transport)
{
	request->vc = vc;
	request->end = end;
	request->transfer = (struct zrndv_transfer){
		.total = total, .wanted = total, .back = total, .transport = transport
	};
	/* proto/cancel.c expects the newest members of a list to be in no index. */
	zrndv_index_remove(request);
	TAILQ_INSERT_TAIL(&vc->transfers, request, transfer_entry);
	if (request->result.flags & THE_PEERS)
		zrndv_budget_hold(vc, ZRNDV_CHARGE_LONG);
}

/* An eager write cannot be overtaken, since all of it goes in order. */
static bool is_long_rma(const struct zrndv_request *request)
{
	return request->result.flags & FI_READ ||
	       (request->result.flags & FI_WRITE && request->transfer.rendezvous);
}

void zrndv_transfer_own(struct zrndv_request *request)
{
	request->vc->flow.own_transfers++;
	request->vc->flow.long_rma += is_long_rma(request);
}

struct zrndv_request *zrndv_transfer_find(struct zrndv_vc *vc, uint64_t id, enum zrndv_end end)
{
	struct zrndv_request *request = zrndv_request_find(&vc->ep->domain->requests, vc, id);

	return request && request->end == end && !request->transfer.over &&
			       !request->transfer.unmatched ?
		       request :
		       NULL;
}

size_t zrndv_transfer_threshold(const struct zrndv_vc *vc)
{
	uint64_t chosen = vc->ep->params.rndv_threshold;

	return chosen == ZRNDV_UNSET ? zrndv_transfer_link(vc)->threshold : chosen;
}

enum zrndv_mover zrndv_transfer_mover(const struct zrndv_vc *vc)
{
	enum zrndv_mover chosen = (enum zrndv_mover)vc->ep->params.mover;

	return chosen == ZRNDV_MOVER_AUTO ? zrndv_transfer_link(vc)->mover : chosen;
}

static void **hint_for(struct zrndv_request *request, size_t i)
{
	if (request->result.flags & THE_PEERS)
		return &request->region[i]->slot;
	if (!request->desc[i])
		return NULL;
	return zrndv_regions_hint(&request->vc->ep->domain->regions, request->desc[i],
				  &request->iov[i]);
}

bool zrndv_transfer_prepare(struct zrndv_request *request, size_t len, unsigned int access,
			    union zrndv_wire *wire, size_t *wire_len)
{
	struct zrndv_link *link = request->vc->peer.tx;
	struct zrndv_span span = zrndv_request_span(request, 0, len);
	struct zrndv_nic_remote remote = { 0 };

	request->buffer = (struct zrndv_nic_buffer){ 0 };
	for (size_t i = 0; i < request->count; i++)
		request->buffer.hints[i] = hint_for(request, i);
	if (link->ops->prepare(link, &span, access, &request->buffer, &remote))
		return false;
	request->transfer.prepared_on = link;
	if (access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS)) {
		remote.len = (remote.len + 7) & ~(size_t)7;
		memcpy(wire->bytes + *wire_len, remote.bytes, remote.len);
		*wire_len += remote.len;
		wire->header.arg |= ZRNDV_ARG(0, 0, link->transport);
	}
	return true;
}

void zrndv_transfer_keep_remote(struct zrndv_request *request, const struct zrndv_frame *frame,
				size_t at)
{
	struct zrndv_transfer *transfer = &request->transfer;
	const struct zrndv_link *link = request->vc->peer.tx;
	size_t len = frame->header_len - at;

	if (!len || len > ZRNDV_EXPOSED_MAX || transfer->remote || !link ||
	    ZRNDV_ARG_HIGH(frame->wire.header.arg) != link->transport)
		return;
	transfer->remote = calloc(1, sizeof(*transfer->remote));
	if (!transfer->remote)
		return;
	transfer->remote->len = len;
	memcpy(transfer->remote->bytes, frame->wire.bytes + at, len);
}

void zrndv_transfer_run(struct zrndv_request *request, bool run)
{
	struct zrndv_vc *vc = request->vc;
	struct zrndv_requests *list = request->end == ZRNDV_SOURCE ? &vc->sources : &vc->sinks;

	if (request->transfer.running == run)
		return;
	request->transfer.running = run;
	if (run) {
		TAILQ_INSERT_TAIL(list, request, second_entry);
		zrndv_arbiter_add(&vc->ep->arbiter, vc);
	} else {
		TAILQ_REMOVE(list, request, second_entry);
	}
}

int zrndv_transfer_move(struct zrndv_request *request, size_t from, size_t step, ssize_t *quota)
{
	struct zrndv_transfer *transfer = &request->transfer;
	struct zrndv_link *link = transfer->prepared_on;
	struct zrndv_span span = zrndv_request_span(request, from, from + step);
	int err = (request->end == ZRNDV_SINK ? link->ops->get : link->ops->put)(
		link, &request->buffer, &span, transfer->remote, &transfer->work);

	if (err == -FI_EAGAIN)
		return err;
	transfer->step = step;
	transfer->working_on = link;
	*quota -= (ssize_t)step;
	return err;
}

void zrndv_transfer_send_done(struct zrndv_vc *vc, uint64_t id, int err, size_t got)
{
	struct zrndv_wire_done done = { zrndv_header(vc, ZRNDV_OP_DONE, 0, (unsigned int)-err), id,
					got };

	zrndv_vc_reply(vc, &done, sizeof(done), NULL);
}

static void count(struct zrndv_ep *ep, const struct zrndv_transfer *transfer)
{
	struct zrndv_path_stats *path = ep->stats.path[transfer->transport];
	size_t direct = transfer->put + transfer->got;
	size_t streamed = zrndv_min(transfer->front, transfer->back);

	if (!transfer->rendezvous) {
		zrndv_stats_count(&path[ZRNDV_EAGER], transfer->total);
		return;
	}
	if (streamed > transfer->put || !direct)
		zrndv_stats_count(&path[ZRNDV_COPY], streamed - transfer->put);
	if (transfer->coop && direct)
		zrndv_stats_count(&path[ZRNDV_COOP], direct);
	else if (direct)
		zrndv_stats_count(&path[transfer->got ? ZRNDV_GET : ZRNDV_PUT], direct);
}

static void release(struct zrndv_request *request)
{
	struct zrndv_transfer *transfer = &request->transfer;

	if (transfer->prepared_on)
		transfer->prepared_on->ops->release(transfer->prepared_on, &request->buffer);
	free(transfer->remote);
	free(request->copy);
	TAILQ_REMOVE(&request->vc->transfers, request, transfer_entry);
	if (request->result.flags & THE_PEERS)
		zrndv_credit_release(request->vc, ZRNDV_CHARGE_LONG);
	zrndv_index_remove(request);
	zrndv_request_renew_id(&request->vc->ep->domain->requests, request);
	request->end = ZRNDV_NO_END;
}

static void finish(struct zrndv_request *request)
{
	struct zrndv_vc *vc = request->vc;
	uint64_t kind = request->result.flags;

	release(request);
	if (!request->err)
		count(vc->ep, &request->transfer);
	if (kind & OWN) {
		vc->flow.own_transfers--;
		vc->flow.long_rma -= is_long_rma(request);
		zrndv_complete(vc->ep, request, vc);
		zrndv_flow_resume(vc);
	} else if (kind & THE_PEERS) {
		zrndv_target_finish(request);
	} else if (!request->transfer.unmatched) {
		zrndv_receive_complete(vc->ep, request, vc, request->transfer.total);
	}
}

void zrndv_transfer_end(struct zrndv_request *request, int err)
{
	struct zrndv_transfer *transfer = &request->transfer;
	struct zrndv_flow *flow = &request->vc->flow;

	transfer->over = true;
	request->err = request->err ? request->err : err;
	zrndv_transfer_run(request, false);
	if (flow->head_sink == request) {
		flow->head_sink = NULL;
		transfer->in_order = false;
	}
	/* A head that has begun must be sent whole, since the peer counts its bytes. */
	if (transfer->in_order)
		return;
	if (transfer->work.pending && request->err)
		transfer->working_on->ops->abort(transfer->working_on, &transfer->work);
	else if (transfer->work.pending)
		return;
	finish(request);
}

int zrndv_transfer_on_done(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_done *done = &frame->wire.done;
	int err = zrndv_header_error(&done->header);
	struct zrndv_request *request = zrndv_transfer_find(vc, done->id, ZRNDV_SOURCE);

	if (request) {
		struct zrndv_transfer *transfer = &request->transfer;

		if (done->got > transfer->total - transfer->put)
			return -EPROTO;
		transfer->got = done->got;
		transfer->back = transfer->total - done->got;
		request->buffer.peer_done = !err;
	} else {
		request = zrndv_transfer_find(vc, done->id, ZRNDV_SINK);
		if (request && !err)
			return -EPROTO;
	}
	if (request)
		zrndv_transfer_end(request, err);
	return 0;
}
