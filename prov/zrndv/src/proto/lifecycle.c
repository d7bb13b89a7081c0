/* SPDX-License-Identifier: BSD-2-Clause */
/* Wiring a worker to its NICs and its connection manager, and taking it all down again. */
#include "proto/lifecycle.h"

#include "proto/connection.h"
#include "proto/dispatch.h"
#include "proto/payload.h"
#include "proto/probe.h"
#include "proto/progress.h"
#include "proto/recall.h"
#include "proto/receiver.h"
#include "proto/segment.h"
#include "proto/send_queue.h"
#include "proto/sender.h"
#include "proto/shared_rx.h"
#include "proto/stripe.h"
#include "proto/target.h"
#include "proto/unexpected.h"

static int deliver(struct zrndv_link *link, const void *header, size_t header_len,
		   const void *payload, size_t have, size_t len)
{
	if (zrndv_unlikely(link->rail) && !zrndv_stripe_is_header(header))
		return -EPROTO;
	return zrndv_dispatch(link, header, header_len, payload, have, len);
}

static void segment_done(struct zrndv_link *link, struct zrndv_nic_work *work, int err)
{
	struct zrndv_segment *segment = zrndv_container(work, struct zrndv_segment, work);
	struct zrndv_transfer *transfer = segment->transfer;

	assert(zrndv_worker_is_locked(transfer->vc->worker));
	assert(transfer->id && segment->link == link);
	zrndv_segment_retire(segment, err);
	/* A frame that failed has failed the connection, and that will end the transfer. */
	if (err && segment->kind == ZRNDV_SEGMENT_FRAME)
		return;
	if (zrndv_transfer_is_sender(transfer))
		zrndv_sender_advance(transfer);
	else
		zrndv_receiver_resume(transfer);
}

static void work_done(struct zrndv_link *link, struct zrndv_nic_work *work, int err)
{
	if (work->is_direct)
		zrndv_send_queue_direct_done(work, err);
	else
		segment_done(link, work, err);
}

static const struct zrndv_nic_callbacks nic_callbacks = {
	.deliver = deliver,
	.scatter_span = zrndv_payload_scatter_span,
	.scattered = zrndv_payload_scattered,
	.done = work_done,
	.failed = zrndv_rails_link_failed,
};

int zrndv_worker_open(struct zrndv_worker *worker, struct zrndv_tx_ctx *tx, struct zrndv_rx_ctx *rx,
		      const void *key, size_t key_len)
{
	struct zrndv_nic_env env = { .callbacks = &nic_callbacks,
				     .params = &worker->params,
				     .stats = &worker->stats };
	uint64_t threshold = worker->params.rndv_threshold;

	worker->tx = tx;
	worker->rx = rx;
	/* A new VC's `receive_expected_until` is 0, and must lie in the past. */
	worker->polls = 1;
	zrndv_pool_init(&worker->requests, sizeof(struct zrndv_request));
	zrndv_pool_init(&worker->transfers, sizeof(struct zrndv_transfer));
	TAILQ_INIT(&worker->arbiter.scheduled);

	tx->ctx.worker = rx->ctx.worker = worker;
	tx->short_max = zrndv_min(ZRNDV_SHORT_MAX, threshold ? threshold - 1 : 0);
	TAILQ_INIT(&rx->throttled);
	for (size_t i = 0; i < ZRNDV_COUNT(rx->queues); i++)
		zrndv_posted_init(&rx->queues[i].posted);
	return zrndv_cm_open(&worker->cm, &zrndv_connection_callbacks, &env, key, key_len);
}

void zrndv_worker_stop(struct zrndv_worker *worker)
{
	struct zrndv_peer *peer;

	assert(zrndv_domain_is_locked(worker->domain));
	assert(!worker->tx->ctx.cq && !worker->rx->ctx.cq);
	worker->closing = true;
	/* These references keep every peer in the list until the connection manager closes. */
	TAILQ_FOREACH(peer, &worker->cm.peers, entry)
		zrndv_peer_hold(peer);
	TAILQ_FOREACH(peer, &worker->cm.peers, entry) {
		struct zrndv_vc *vc = zrndv_vc_of(peer);

		zrndv_ack_fail_all(vc, -FI_ECANCELED);
		zrndv_send_queue_keep_injected(vc);
		if (worker->rx->shared)
			zrndv_shared_rx_give_back(vc);
		zrndv_connection_fail_peer_transfers(vc, -FI_ECANCELED);
	}
	zrndv_receives_fail_all(worker->rx, -FI_ECANCELED);
	zrndv_probe_drop_claims(worker->rx);
	zrndv_unexpected_drop_all(worker->rx);
	assert(!worker->rx->budget.used);
}

bool zrndv_worker_linger(struct zrndv_worker *worker)
{
	struct zrndv_peer *peer;
	bool finished = true;

	assert(zrndv_domain_is_locked(worker->domain));
	assert(worker->closing);
	worker->wants_cm_turn = true;
	zrndv_progress_once(worker);
	TAILQ_FOREACH(peer, &worker->cm.peers, entry) {
		struct zrndv_vc *vc = zrndv_vc_of(peer);

		if (!TAILQ_EMPTY(&vc->send_queue) || !STAILQ_EMPTY(&vc->priority_queue) ||
		    !TAILQ_EMPTY(&vc->direct.in_flight) || vc->streams.ack_due ||
		    !zrndv_recall_finish(vc) || !zrndv_cm_finish(peer))
			finished = false;
	}
	return finished;
}

void zrndv_worker_close(struct zrndv_worker *worker)
{
	struct zrndv_peer *peer;

	assert(zrndv_domain_is_locked(worker->domain));
	assert(worker->closing);
	TAILQ_FOREACH(peer, &worker->cm.peers, entry)
		zrndv_connection_reset(zrndv_vc_of(peer), -FI_ECANCELED);
	zrndv_target_withdraw_all(worker);
	zrndv_cm_close(&worker->cm);
	for (size_t i = 0; i < ZRNDV_COUNT(worker->rx->queues); i++)
		zrndv_posted_drop_index(&worker->rx->queues[i].posted);
	zrndv_pool_destroy(&worker->requests);
	zrndv_pool_destroy(&worker->transfers);
	free(worker->vc);
}
