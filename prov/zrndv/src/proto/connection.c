/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A VC's life as its connection comes and goes, and the counts that show whether a loss hid
 * anything.
 */
#include "proto/connection.h"

#include "cm/fallback.h"
#include "proto/ack.h"
#include "proto/credit.h"
#include "proto/grant.h"
#include "proto/lost_source.h"
#include "proto/post_recv.h"
#include "proto/rail_loss.h"
#include "proto/send_queue.h"
#include "proto/shared_rx.h"
#include "proto/transfer.h"
#include "proto/unexpected.h"

static struct zrndv_peer *create_peer(struct zrndv_cm *cm)
{
	struct zrndv_vc *vc = zrndv_vc_new(zrndv_container(cm, struct zrndv_worker, cm));

	if (!vc)
		return NULL;
	zrndv_credit_reset(vc);
	return &vc->peer;
}

static void destroy_peer(struct zrndv_peer *peer)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);

	assert(TAILQ_EMPTY(&vc->send_queue) && TAILQ_EMPTY(&vc->unacked) &&
	       TAILQ_EMPTY(&vc->transferring) && TAILQ_EMPTY(&vc->peer_transfers) &&
	       STAILQ_EMPTY(&vc->priority_queue) && !vc->credit.throttled);
	zrndv_arbiter_remove(&vc->worker->arbiter, vc);
	free(vc->tuning);
	free(vc);
}

static void peer_ready(struct zrndv_peer *peer)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);

	zrndv_grant_publish(vc);
	zrndv_vc_review_short_cut(vc);
	zrndv_vc_schedule(vc);
}

static void peer_aliased(struct zrndv_peer *peer)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);

	vc->worker->alias_changes++;
	zrndv_post_recv_match_again(vc->rx);
	if (vc->rx->shared && !vc->worker->closing)
		zrndv_shared_rx_match_again(vc->rx);
}

void zrndv_connection_fail_peer_transfers(struct zrndv_vc *vc, int err)
{
	struct zrndv_transfer *transfer;

	ZRNDV_FOREACH_SAFE(transfer, &vc->peer_transfers, peer_entry) {
		if (transfer->state == ZRNDV_RECV_UNMATCHED && !transfer->recv.missing.count &&
		    !vc->worker->closing)
			zrndv_unexpected_keep_whole(transfer);
		else
			zrndv_transfer_end(transfer, err);
	}
}

void zrndv_connection_reset(struct zrndv_vc *vc, int err)
{
	zrndv_ack_fail_all(vc, err);
	zrndv_connection_fail_peer_transfers(vc, err);
	zrndv_send_queue_fail_all(vc, err);
	zrndv_vc_drop_priority(vc);
	zrndv_credit_reset(vc);
	vc->streams = (struct zrndv_streams){ 0 };
	free(vc->stripes);
	vc->stripes = NULL;
	zrndv_vc_review_short_cut(vc);
	zrndv_arbiter_remove(&vc->worker->arbiter, vc);
}

static bool has_number(const struct zrndv_request *request, uint64_t number)
{
	return request && request->op.number == number;
}

/*
 * The last of our operations that does not end in an error. This counts back from the last one
 * sent, past those that were cancelled and those that the loss is about to fail. Each list is in
 * order.
 */
static uint64_t last_completed(struct zrndv_vc *vc)
{
	struct zrndv_request *first = TAILQ_FIRST(&vc->send_queue);
	struct zrndv_request *unacked = TAILQ_LAST(&vc->unacked, zrndv_requests);
	struct zrndv_request *transferring = TAILQ_LAST(&vc->transferring, zrndv_requests);
	uint64_t number = vc->streams.sent;

	if (first && first->op.state == ZRNDV_OP_SENDING_EAGER)
		number--;
	for (;; number--) {
		if (has_number(unacked, number))
			unacked = TAILQ_PREV(unacked, zrndv_requests, entry);
		else if (has_number(transferring, number))
			transferring = TAILQ_PREV(transferring, zrndv_requests, entry);
		else if (!zrndv_ranges_has_all(&vc->streams.cancelled, number, number + 1))
			return number;
	}
}

/*
 * Whether the loss drops, with no error here, a message that may have completed at its sender. That
 * can only be an unexpected one whose eager bytes had come in part: any other that is dropped still
 * awaits our CTS. Eager bytes come in order, so it is the peer's last operation.
 */
static bool drops_last_message(struct zrndv_vc *vc)
{
	const struct zrndv_transfer *last = zrndv_transfer_find(vc, vc->streams.eager_id);

	return last && last->state == ZRNDV_RECV_UNMATCHED && last->recv.awaited.count &&
	       !last->message->claimed;
}

static struct zrndv_op_counts count_ops(struct zrndv_peer *peer)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);

	return (struct zrndv_op_counts){ last_completed(vc),
					 vc->streams.received - drops_last_message(vc),
					 vc->streams.sent || vc->streams.received };
}

/* Such a receive holds a reference to the shared context's own VC for the peer. */
static bool is_named_by_shared_receive(const struct zrndv_vc *vc)
{
	const struct zrndv_shared_rx *shared = vc->rx->shared;
	struct zrndv_named *named = shared ?
					    zrndv_directory_find(shared->rx->ctx.worker->cm.by_name,
								 &vc->peer.named.name) :
					    NULL;
	const struct zrndv_vc *source =
		named ? zrndv_container(named, struct zrndv_vc, peer.named) : NULL;

	return source && source->peer.refs > source->addresses;
}

static struct zrndv_activity activity(struct zrndv_peer *peer)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);
	/*
	 * A directed receive holds a reference, as do the AV and the connection. So do unexpected
	 * messages and aliases, but to count those apart would cost every receive an instruction.
	 */
	bool awaited = peer->refs > 1 + vc->addresses || peer->canonical != peer ||
		       !TAILQ_EMPTY(&vc->send_queue) || !TAILQ_EMPTY(&vc->unacked) ||
		       !TAILQ_EMPTY(&vc->direct.in_flight) || !TAILQ_EMPTY(&vc->transferring) ||
		       !TAILQ_EMPTY(&vc->peer_transfers) || is_named_by_shared_receive(vc);

	return (struct zrndv_activity){ vc->streams.sent + vc->streams.received,
					awaited && !vc->worker->closing };
}

static void peer_lost(struct zrndv_peer *peer)
{
	struct zrndv_vc *vc = zrndv_vc_of(peer);
	bool was_transferring = !TAILQ_EMPTY(&vc->peer_transfers);
	bool never_sent =
		(!TAILQ_EMPTY(&vc->send_queue) && !peer->bootstrap) || zrndv_fallback_pending(peer);

	vc->worker->lost_at_close |= vc->worker->closing && never_sent;
	zrndv_connection_reset(vc, peer->err);
	if (was_transferring)
		zrndv_unexpected_drop_broken(vc);
	/*
	 * A peer that closed in good order may open again, and then send what these receives await.
	 */
	if (peer->err != -FI_ESHUTDOWN)
		zrndv_lost_source_fail(vc, peer->err);
}

const struct zrndv_cm_callbacks zrndv_connection_callbacks = {
	.create = create_peer,
	.destroy = destroy_peer,
	.ready = peer_ready,
	.aliased = peer_aliased,
	.count_ops = count_ops,
	.activity = activity,
	.lost = peer_lost,
	.rail_lost = zrndv_rail_lost,
};
