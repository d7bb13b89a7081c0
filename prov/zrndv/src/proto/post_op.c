/* SPDX-License-Identifier: BSD-2-Clause */
/* The general path of posting an operation, with the bounds at which it pushes back. */
#include "proto/post_op.h"

#include "base/log.h"
#include "proto/credit.h"
#include "proto/direct.h"
#include "proto/grant.h"
#include "proto/progress.h"
#include "proto/recall.h"
#include "proto/send_queue.h"
#include "proto/sender.h"

/* The memory that one peer's send queue may take before the program is told to try again. */
#define QUEUED_MAX (48 * ZRNDV_MIB)
/* More may wait behind a fence, since it may lift only after the program has done something. */
#define QUEUED_MAX_FENCED (128 * ZRNDV_MIB)
/* Beyond this much in one peer's send queue, further datagrams to it are dropped. */
#define QUEUED_MAX_DATAGRAMS (4 * ZRNDV_MIB)
/* What the posting call moves by itself, so that an eager message has all gone when it returns. */
#define POST_QUOTA ((ssize_t)(512 * ZRNDV_KIB))

static void set_in_batch(struct zrndv_tx_ctx *tx, bool in_batch)
{
	struct zrndv_worker *worker = tx->ctx.worker;

	if (tx->in_batch == in_batch)
		return;
	if (!in_batch)
		zrndv_progress_flush(worker);
	tx->in_batch = in_batch;
	/* The inline path does not flush, so it cannot be the call that ends a batch. */
	tx->ctx.inline_caps = in_batch ? 0 : tx->ctx.usable_caps;
}

static bool try_short_cut(struct zrndv_tx_ctx *tx, struct zrndv_vc *vc, const struct zrndv_op *op)
{
	struct zrndv_worker *worker = tx->ctx.worker;
	unsigned int flags = op->flags & FI_MORE ? ZRNDV_SEND_MORE : 0;

	if (!zrndv_short_cut_is_open(tx, vc, op) || vc->direct.awaited)
		return false;
	if (op->kind & FI_RMA) {
		/* Only the send queue asks for grants, and for the answers that let them be used.
		 */
		if (vc->peer.tx->direct == ZRNDV_DIRECT_BY_GRANT &&
		    zrndv_direct_is_allowed(worker) &&
		    (!vc->peer.tx->ops->recall || zrndv_grant_is_wanted(vc, op)))
			return false;
		if (vc->peer.tx->ops->recall)
			zrndv_recall_watch(vc);
	}
	/*
	 * The program learns of this completion only by reading the CQ. If that read polls first,
	 * the NIC can hold the frame until then, and send several together.
	 */
	if (op->flags & FI_COMPLETION && vc->peer.tx->ops->flush && !worker->sleepers &&
	    !worker->domain->thread) {
		flags |= ZRNDV_SEND_POLL_FOLLOWS;
		zrndv_cq_poll_on_next_read(tx->ctx.cq);
	}
	return zrndv_short_cut(worker, tx, vc, op, vc->peer.tx->ops->send, flags);
}

/*
 * A medium message is too long to be short, but goes in one frame all the same, because the link
 * can take it whole just now. Neither end then needs a transfer.
 */
static bool try_medium(struct zrndv_tx_ctx *tx, struct zrndv_vc *vc, const struct zrndv_op *op)
{
	struct zrndv_worker *worker = tx->ctx.worker;
	size_t len = op->out.len;

	if (!(op->kind & FI_SEND) || op->flags & FI_MATCH_COMPLETE || len <= ZRNDV_SHORT_MAX ||
	    !zrndv_nothing_to_await(vc, op) || vc->direct.awaited)
		return false;
	return len <= vc->peer.tx->medium_max &&
	       len < zrndv_sender_threshold(worker, vc->peer.tx) &&
	       len <= zrndv_credit_eager_room(vc) &&
	       zrndv_short_cut(worker, tx, vc, op, vc->peer.tx->ops->send, ZRNDV_SEND_WHOLE);
}

static bool is_queue_full(struct zrndv_vc *vc)
{
	if (vc->send_queue_bytes <= QUEUED_MAX)
		return false;
	if (!zrndv_send_queue_is_fenced(vc))
		return true;
	if (vc->send_queue_bytes <= QUEUED_MAX_FENCED)
		return false;
	zrndv_alert("operations that wait behind an FI_FENCE take %zu MiB; further ones get "
		    "-FI_EAGAIN until those before the fence complete",
		    QUEUED_MAX_FENCED / ZRNDV_MIB);
	return true;
}

/* An operation that reports no success adds to a CQ only by failing, as others have done. */
static bool would_overfill_cq(const struct zrndv_cq *cq, const struct zrndv_op *op)
{
	return zrndv_cq_is_full(cq) && (op->flags & FI_COMPLETION || cq->unread_errors);
}

/* `stored` are bytes at its start that have been moved already. */
static int enqueue(struct zrndv_tx_ctx *tx, struct zrndv_vc *vc, const struct zrndv_op *op,
		   size_t stored)
{
	struct zrndv_worker *worker = tx->ctx.worker;
	ssize_t quota = POST_QUOTA;
	int err;

	if (is_queue_full(vc) || would_overfill_cq(tx->ctx.cq, op)) {
		zrndv_progress_once(worker);
		return -FI_EAGAIN;
	}
	err = zrndv_send_queue_add(vc, op);
	if (err)
		return err;
	if (stored)
		zrndv_direct_skip(TAILQ_LAST(&vc->send_queue, zrndv_requests), stored);
	if (!vc->peer.tx) {
		zrndv_peer_connect(&vc->peer);
		worker->wants_cm_turn |= !vc->peer.tx;
	}
	worker->flush_follows = true;
	zrndv_arbiter_serve(&worker->arbiter, vc, zrndv_progress_serve, &quota);
	worker->flush_follows = false;
	/*
	 * A program that only posts would otherwise never take in the credit that it is waiting
	 * for, or hear that a share has ended.
	 */
	if (!TAILQ_EMPTY(&vc->send_queue) || vc->direct.shares)
		zrndv_progress_once(worker);
	else if (!(op->flags & FI_MORE))
		zrndv_progress_flush(worker);
	return 0;
}

/* A datagram completes at once. A copy waits in the send queue, and nothing reports its fate. */
static int enqueue_datagram(struct zrndv_tx_ctx *tx, struct zrndv_vc *vc, const struct zrndv_op *op)
{
	struct zrndv_worker *worker = tx->ctx.worker;
	struct zrndv_request *request;
	struct zrndv_op copy = *op;

	if (op->out.len > ZRNDV_SHORT_MAX)
		return -FI_EMSGSIZE;
	if (would_overfill_cq(tx->ctx.cq, op))
		return -FI_EAGAIN;
	request = zrndv_request_get(&worker->requests, ZRNDV_REQUEST_OP);
	if (!request)
		return -FI_ENOMEM;
	copy.flags = FI_INJECT | FI_DISCARD | (op->flags & (FI_REMOTE_CQ_DATA | FI_MORE));
	copy.context = NULL;
	if (vc->send_queue_bytes > QUEUED_MAX_DATAGRAMS)
		zrndv_progress_once(worker);
	if (vc->send_queue_bytes > QUEUED_MAX_DATAGRAMS || enqueue(tx, vc, &copy, 0))
		worker->stats.event[ZRNDV_EV_DATAGRAM_DROPPED]++;
	request->result =
		(struct fi_cq_tagged_entry){ .op_context = op->context, .flags = op->kind };
	request->source = FI_ADDR_NOTAVAIL;
	request->flags = op->flags;
	zrndv_complete(&tx->ctx, request, vc);
	return 0;
}

static int post(struct zrndv_tx_ctx *tx, struct zrndv_vc *vc, const struct zrndv_op *op)
{
	size_t stored = 0;

	if (op->kind & FI_RMA && zrndv_nothing_to_await(vc, op) && zrndv_direct_suits(vc, op))
		return zrndv_direct_at_once(vc, op, &stored) ? 0 : enqueue(tx, vc, op, stored);
	if (try_short_cut(tx, vc, op))
		return 0;
	if (vc->worker->cm.datagram)
		return enqueue_datagram(tx, vc, op);
	return try_medium(tx, vc, op) ? 0 : enqueue(tx, vc, op, 0);
}

int zrndv_post_op(struct zrndv_tx_ctx *tx, const struct zrndv_op *op)
{
	struct zrndv_vc *vc;
	int err = zrndv_ctx_check(&tx->ctx, op->kind);

	assert(zrndv_worker_is_locked(tx->ctx.worker));
	if (!err)
		err = zrndv_vc_resolve(tx->ctx.worker, op->dest, &vc);
	if (!err)
		err = post(tx, vc, op);
	set_in_batch(tx, !err && op->flags & FI_MORE);
	return err;
}

void zrndv_post_op_end_batch(struct zrndv_tx_ctx *tx)
{
	assert(zrndv_worker_is_locked(tx->ctx.worker));
	set_in_batch(tx, false);
}
