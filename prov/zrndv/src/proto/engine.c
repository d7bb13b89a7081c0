/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/engine.h"

#include "cm/fallback.h"
#include "proto/bulk.h"
#include "proto/ordered.h"
#include "proto/probe.h"
#include "proto/progress.h"
#include "proto/sink.h"
#include "proto/source.h"
#include "proto/unexpected.h"

static int deliver(struct zrndv_link *link, const void *header, size_t header_len,
		   const void *payload, size_t have, size_t len)
{
	return zrndv_deliver(link, header, header_len, payload, have, len);
}

static void work_done(struct zrndv_link *link, struct zrndv_nic_work *work, int err)
{
	struct zrndv_request *request = zrndv_container(work, struct zrndv_request, transfer.work);

	if (request->end == ZRNDV_SINK)
		zrndv_sink_moved(request, err);
	else
		zrndv_source_moved(request, err);
}

static const struct zrndv_nic_host nic_host = {
	.deliver = deliver,
	.place = zrndv_bulk_place,
	.placed = zrndv_bulk_placed,
	.done = work_done,
	.failed = zrndv_peer_link_failed,
};

static struct zrndv_peer *create_peer(struct zrndv_cm *cm)
{
	struct zrndv_vc *vc = zrndv_vc_new(zrndv_container(cm, struct zrndv_ep, cm));

	if (!vc)
		return NULL;
	zrndv_flow_reset(vc);
	return &vc->peer;
}

static void destroy_peer(struct zrndv_peer *peer)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);

	zrndv_arbiter_remove(&vc->ep->arbiter, vc);
	free(vc);
}

static void peer_ready(struct zrndv_peer *peer)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);

	zrndv_vc_gate(vc);
	zrndv_arbiter_add(&vc->ep->arbiter, vc);
}

static void peer_renamed(struct zrndv_peer *peer)
{
	struct zrndv_ep *ep = zrndv_vc_of(peer)->ep;

	ep->renames++;
	zrndv_receives_rematch(ep);
}

static void fail_unacked(struct zrndv_vc *vc, int err)
{
	struct zrndv_request *request;

	ZRNDV_FOREACH_SAFE(request, &vc->unacked, entry) {
		request->err = err;
		zrndv_complete(vc->ep, request, vc);
	}
	TAILQ_INIT(&vc->unacked);
}

/* One whose head is still being sent ends when the ordered queue lets go of it. */
static void fail_transfers(struct zrndv_vc *vc, int err)
{
	struct zrndv_request *request;

	ZRNDV_FOREACH_SAFE(request, &vc->transfers, transfer_entry) {
		struct zrndv_transfer *transfer = &request->transfer;

		/* A message that came whole can be received without its sender. */
		if (transfer->unmatched && transfer->front == transfer->total && !vc->ep->closing)
			transfer->wants_done = false;
		else
			zrndv_transfer_end(request, err);
	}
}

static void abandon(struct zrndv_vc *vc, int err)
{
	fail_unacked(vc, err);
	fail_transfers(vc, err);
	zrndv_ordered_fail(vc, err);
	zrndv_vc_drop_replies(vc);
	zrndv_flow_reset(vc);
	zrndv_arbiter_remove(&vc->ep->arbiter, vc);
}

/* The latest of our own transfers from this one backwards, or NULL. */
static struct zrndv_request *own_transfer_from(struct zrndv_request *request)
{
	while (request && !(request->result.flags & (FI_SEND | FI_READ | FI_WRITE)))
		request = TAILQ_PREV(request, zrndv_requests, transfer_entry);
	return request;
}

/* Counts back from our last operation, past all that are about to fail. Both lists are in order. */
static uint64_t last_completed(struct zrndv_vc *vc)
{
	struct zrndv_request *unacked = TAILQ_LAST(&vc->unacked, zrndv_requests);
	struct zrndv_request *transfer =
		own_transfer_from(TAILQ_LAST(&vc->transfers, zrndv_requests));

	for (uint64_t number = vc->flow.sent;; number--) {
		if (unacked && unacked->seq == number)
			unacked = TAILQ_PREV(unacked, zrndv_requests, entry);
		else if (transfer && transfer->seq == number)
			transfer = own_transfer_from(
				TAILQ_PREV(transfer, zrndv_requests, transfer_entry));
		else
			return number;
	}
}

/*
 * Of the unexpected messages that a loss drops, only one whose head came in part can have completed
 * at its sender: the others still await our CTS. Heads come in order, so it is the last operation.
 */
static struct zrndv_tally tally_peer(struct zrndv_peer *peer)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);
	const struct zrndv_request *partial = vc->flow.head_sink;
	bool dropped = partial && partial->transfer.unmatched && !partial->unexpected->claimed;

	return (struct zrndv_tally){ last_completed(vc), vc->flow.received - dropped,
				     vc->flow.sent || vc->flow.received };
}

static void peer_lost(struct zrndv_peer *peer)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);
	bool in_mid_transfer = !TAILQ_EMPTY(&vc->transfers);

	vc->ep->gave_up |= vc->ep->closing && ((!TAILQ_EMPTY(&vc->ordered) && !peer->first) ||
					       zrndv_fallback_pending(peer));
	abandon(vc, peer->err);
	if (in_mid_transfer)
		zrndv_unexpected_drop_broken(vc);
	if (peer->err != -FI_ESHUTDOWN)
		zrndv_receives_fail(vc->ep, vc, peer->err);
}

static const struct zrndv_cm_host cm_host = {
	.create = create_peer,
	.destroy = destroy_peer,
	.ready = peer_ready,
	.renamed = peer_renamed,
	.tally = tally_peer,
	.lost = peer_lost,
};

int zrndv_engine_open(struct zrndv_ep *ep, const void *key, size_t key_len)
{
	struct zrndv_nic_env env = { &nic_host, &ep->params, &ep->stats, false };
	uint64_t threshold = ep->params.rndv_threshold;

	ep->short_max = zrndv_min(ZRNDV_WHOLE_MAX, threshold ? threshold - 1 : 0);
	ep->polls = 1;
	TAILQ_INIT(&ep->arbiter.active);
	TAILQ_INIT(&ep->held);
	for (size_t i = 0; i < ZRNDV_COUNT(ep->inbox); i++)
		zrndv_posted_init(&ep->inbox[i].posted);
	return zrndv_cm_open(&ep->cm, &cm_host, &env, key, key_len);
}

void zrndv_engine_stop(struct zrndv_ep *ep)
{
	struct zrndv_peer *peer;

	ep->closing = true;
	/* The references keep every peer in the list until the connection manager closes. */
	TAILQ_FOREACH(peer, &ep->cm.peers, entry)
		zrndv_peer_hold(peer);
	TAILQ_FOREACH(peer, &ep->cm.peers, entry) {
		struct zrndv_vc *vc = zrndv_vc_of(peer);

		fail_unacked(vc, -FI_ECANCELED);
		zrndv_ordered_keep_injected(vc);
		fail_transfers(vc, -FI_ECANCELED);
	}
	zrndv_receives_fail(ep, NULL, -FI_ECANCELED);
	zrndv_probe_drop_claims(ep);
	zrndv_unexpected_drop_all(ep);
}

bool zrndv_engine_linger(struct zrndv_ep *ep)
{
	struct zrndv_peer *peer;
	bool finished = true;

	ep->wants_turn = true;
	zrndv_progress_once(ep);
	TAILQ_FOREACH(peer, &ep->cm.peers, entry) {
		struct zrndv_vc *vc = zrndv_vc_of(peer);

		if (!TAILQ_EMPTY(&vc->ordered) || !STAILQ_EMPTY(&vc->replies) || vc->flow.ack_due ||
		    !zrndv_cm_finish(peer))
			finished = false;
	}
	return finished;
}

void zrndv_engine_close(struct zrndv_ep *ep)
{
	struct zrndv_region *region, *next;
	struct zrndv_peer *peer;
	struct zrndv_nic *nic;

	TAILQ_FOREACH(peer, &ep->cm.peers, entry)
		abandon(zrndv_vc_of(peer), -FI_ECANCELED);
	ZRNDV_FOREACH_NIC(nic, &ep->cm, ~0U)
		if (nic->ops->forget)
			HASH_ITER(desc_hh, ep->domain->regions.by_desc, region, next)
				nic->ops->forget(nic, &region->slot);
	zrndv_cm_close(&ep->cm);
	for (size_t i = 0; i < ZRNDV_COUNT(ep->inbox); i++)
		zrndv_posted_drop_index(&ep->inbox[i].posted);
	free(ep->vc);
}
