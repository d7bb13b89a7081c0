/* SPDX-License-Identifier: BSD-2-Clause */
/* Ending a context's operations one by one, in ways that leave its worker's connections sound. */
#include "proto/context_close.h"

#include "proto/cancel.h"
#include "proto/probe.h"
#include "proto/progress.h"
#include "proto/receive.h"
#include "proto/transfer.h"

static void stop_ops(struct zrndv_tx_ctx *tx, struct zrndv_requests *list)
{
	struct zrndv_request *request;

	ZRNDV_FOREACH_SAFE(request, list, entry) {
		/* It must not show in a CQ or a counter that is bound later. */
		if (request->flags & FI_INJECT && !(request->result.flags & FI_READ))
			request->flags = (request->flags & ~FI_COMPLETION) | FI_DISCARD;
		else if (!(request->flags & FI_DISCARD))
			zrndv_cancel_request(tx, request);
	}
}

void zrndv_tx_ctx_stop(struct zrndv_tx_ctx *tx)
{
	struct zrndv_peer *peer;

	assert(!tx->ctx.cq);
	TAILQ_FOREACH(peer, &tx->ctx.worker->cm.peers, entry) {
		struct zrndv_vc *vc = zrndv_vc_of(peer);

		stop_ops(tx, &vc->send_queue);
		stop_ops(tx, &vc->transferring);
		stop_ops(tx, &vc->unacked);
		stop_ops(tx, &vc->direct.in_flight);
	}
}

bool zrndv_tx_ctx_linger(struct zrndv_worker *worker)
{
	struct zrndv_peer *peer;

	worker->wants_cm_turn = true;
	zrndv_progress_once(worker);
	TAILQ_FOREACH(peer, &worker->cm.peers, entry)
		if (!TAILQ_EMPTY(&zrndv_vc_of(peer)->send_queue))
			return false;
	return true;
}

void zrndv_rx_ctx_stop(struct zrndv_rx_ctx *rx)
{
	struct zrndv_transfer *transfer;
	struct zrndv_peer *peer;

	assert(!rx->ctx.cq);
	TAILQ_FOREACH(peer, &rx->ctx.worker->cm.peers, entry)
		ZRNDV_FOREACH_SAFE(transfer, &zrndv_vc_of(peer)->peer_transfers, peer_entry)
			if (transfer->ended == zrndv_receive_transfer_ended)
				zrndv_transfer_fail_both_ends(transfer, -FI_ESHUTDOWN);
	zrndv_receives_fail_all(rx, -FI_ECANCELED);
	zrndv_probe_drop_claims(rx);
}
