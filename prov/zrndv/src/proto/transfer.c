/* SPDX-License-Identifier: BSD-2-Clause */
/* What the two ends of a transfer have in common: ids, turns, statistics and the end. */
#include "proto/transfer.h"

#include "proto/header.h"
#include "proto/stripes.h"

void zrndv_transfer_begin(struct zrndv_transfer *transfer, struct zrndv_vc *vc,
			  enum zrndv_transfer_state state, size_t total,
			  enum zrndv_transport transport)
{
	assert(!transfer->id);
	memset(&transfer->id, 0,
	       offsetof(struct zrndv_transfer, registration) - offsetof(struct zrndv_transfer, id));
	transfer->registration.link = NULL;
	/* The serial number keeps a late frame from reaching the object's next user. */
	transfer->id = (uint64_t)++vc->worker->transfers_begun << 32 | (transfer->item.index + 1);
	transfer->vc = vc;
	transfer->state = state;
	transfer->total = transfer->wanted = total;
	transfer->transport = transport;
	transfer->zero_copy_protocol = ZRNDV_GET;
	vc->worker->senders += zrndv_transfer_is_sender(transfer);
}

void zrndv_transfer_add_to_peers(struct zrndv_transfer *transfer, uint64_t peer_id)
{
	transfer->peer_id = peer_id;
	transfer->begun_by_peer = true;
	TAILQ_INSERT_TAIL(&transfer->vc->peer_transfers, transfer, peer_entry);
}

void zrndv_transfer_set_owner(struct zrndv_transfer *transfer, struct zrndv_request *request,
			      void (*ended)(struct zrndv_transfer *transfer))
{
	transfer->request = request;
	transfer->ended = ended;
	transfer->buffer = zrndv_buffer_span(&request->buffer, request->buffer.len);
}

struct zrndv_transfer *zrndv_transfer_find(struct zrndv_vc *vc, uint64_t id)
{
	struct zrndv_transfer *transfer = zrndv_pool_at(&vc->worker->transfers, (uint32_t)id - 1);

	return transfer && transfer->id == id && transfer->vc == vc ? transfer : NULL;
}

bool zrndv_transfer_grow(struct zrndv_transfer *transfer)
{
	if (!transfer->more)
		transfer->more = calloc(1, sizeof(*transfer->more));
	return transfer->more;
}

struct zrndv_registration *zrndv_transfer_new_registration(struct zrndv_transfer *transfer,
							   size_t rail, unsigned int access)
{
	const struct zrndv_link *link = zrndv_peer_rail(&transfer->vc->peer, rail);

	if (!rail)
		return &transfer->registration;
	if (link->err || transfer->failed_rails >> rail & 1 ||
	    !zrndv_share_is_worthwhile(link, transfer->wanted) ||
	    zrndv_transfer_shuns(transfer, link, access) || !zrndv_stripes_of(transfer->vc) ||
	    !zrndv_transfer_grow(transfer))
		return NULL;
	return &transfer->more->registration[rail - 1];
}

void zrndv_transfer_set_runnable(struct zrndv_transfer *transfer, bool runnable)
{
	struct zrndv_vc *vc = transfer->vc;
	struct zrndv_transfers *list =
		zrndv_transfer_is_sender(transfer) ? &vc->senders : &vc->receivers;

	if (transfer->runnable == runnable)
		return;
	transfer->runnable = runnable;
	if (runnable) {
		assert(transfer->state == ZRNDV_SEND_PUSHING ||
		       transfer->state == ZRNDV_RECV_PULLING);
		TAILQ_INSERT_TAIL(list, transfer, run_entry);
		zrndv_vc_schedule(vc);
	} else {
		TAILQ_REMOVE(list, transfer, run_entry);
	}
}

void zrndv_transfer_send_fin(struct zrndv_vc *vc, uint64_t id, int err, size_t bytes_got)
{
	struct zrndv_wire_fin fin = { zrndv_header(vc, ZRNDV_FRAME_FIN, 0, (unsigned int)-err), id,
				      bytes_got };

	zrndv_vc_send_priority(vc, &fin, sizeof(fin), NULL);
}

/* A transfer counts once on each path that carried some of its bytes. */
static void count(const struct zrndv_transfer *transfer)
{
	struct zrndv_path_stats *path = transfer->vc->worker->stats.path[transfer->transport];
	/* A takeover may get bytes that have been put as well. */
	size_t zero_copy = zrndv_min(transfer->bytes_put + transfer->bytes_got, transfer->wanted);
	/* Bytes that the receiver got are not counted again if the sender had pushed them too. */
	size_t pushed = transfer->wanted - transfer->bytes_got;

	if (!transfer->rendezvous) {
		zrndv_stats_count(&path[ZRNDV_EAGER], transfer->total);
		return;
	}
	if (zrndv_transfer_is_sender(transfer))
		pushed = zrndv_min(pushed, transfer->send.pushed);
	if (pushed > transfer->bytes_put || !zero_copy)
		zrndv_stats_count(&path[ZRNDV_COPY], pushed - transfer->bytes_put);
	if (zero_copy)
		zrndv_stats_count(&path[transfer->zero_copy_protocol], zero_copy);
}

static void take_buffer_back(struct zrndv_transfer *transfer)
{
	for (size_t i = 0; i < zrndv_transfer_segments(transfer); i++) {
		struct zrndv_segment *segment = zrndv_transfer_segment(transfer, i);

		assert(!segment->work.pending || transfer->err);
		if (!segment->work.pending)
			continue;
		segment->link->ops->abort(segment->link, &segment->work);
		assert(!segment->work.pending);
		if (segment->began_at)
			zrndv_speeds_for(transfer->vc->stripes, segment->kind)[segment->link->rail]
				.backlog -= segment->to - segment->from;
	}
	for (size_t i = 0; i < ZRNDV_RAILS_MAX; i++) {
		struct zrndv_registration *registration = zrndv_transfer_registration(transfer, i);

		if (!registration)
			continue;
		registration->memh.peer_done = !transfer->err;
		registration->link->ops->mem_dereg(registration->link, &registration->memh);
	}
}

void zrndv_transfer_end(struct zrndv_transfer *transfer, int err)
{
	struct zrndv_vc *vc = transfer->vc;
	struct zrndv_worker *worker = vc->worker;

	assert(transfer->id);
	transfer->err = transfer->err ? transfer->err : err;
	transfer->id = 0;
	worker->senders -= zrndv_transfer_is_sender(transfer);
	zrndv_transfer_set_runnable(transfer, false);
	take_buffer_back(transfer);
	free(transfer->rkeys);
	free(transfer->more);
	if (transfer->begun_by_peer)
		TAILQ_REMOVE(&vc->peer_transfers, transfer, peer_entry);
	zrndv_index_remove(&transfer->by_peer_id);
	if (!transfer->err)
		count(transfer);
	if (transfer->ended)
		transfer->ended(transfer);
	zrndv_transfer_put(worker, transfer);
}

void zrndv_transfer_fail_both_ends(struct zrndv_transfer *transfer, int err)
{
	struct zrndv_vc *vc = transfer->vc;
	uint64_t peer_id = transfer->peer_id;

	/* In this order, so that the peer's access has been revoked by the time it hears. */
	zrndv_transfer_end(transfer, err);
	zrndv_transfer_send_fin(vc, peer_id, err, 0);
}
