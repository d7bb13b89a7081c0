/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/post.h"

#include "base/log.h"
#include "proto/ordered.h"
#include "proto/progress.h"
#include "proto/shortcut.h"

/* What may be queued for one peer before the program is told to try again. */
#define QUEUED_MAX (48 * ZRNDV_MIB)
/* More may wait behind a fence, since it may lift only after the program has done something. */
#define QUEUED_MAX_FENCED (128 * ZRNDV_MIB)
/* What the call moves by itself, so that an eager message is whole when it returns. */
#define POST_QUOTA ((ssize_t)(512 * ZRNDV_KIB))

static void set_more(struct zrndv_ep *ep, bool more)
{
	if (ep->more == more)
		return;
	if (!more)
		zrndv_progress_flush(ep);
	ep->more = more;
	if (!ep->domain->threaded)
		ep->quick = more ? 0 : ep->can;
}

static bool try_shortcut(struct zrndv_ep *ep, struct zrndv_vc *vc, const struct zrndv_op *op)
{
	unsigned int flags = op->flags & FI_MORE ? ZRNDV_SEND_MORE : 0;

	if (!zrndv_shortcut_is_open(ep, vc, op))
		return false;
	/* The program learns of this completion only from a read, which then flushes first. */
	if (op->flags & FI_COMPLETION && vc->peer.tx->ops->flush && !ep->sleepers &&
	    !ep->domain->thread) {
		flags |= ZRNDV_SEND_OWED;
		ep->tx_cq->reads_before_poll = 0;
	}
	return zrndv_shortcut(ep, vc, op, vc->peer.tx->ops->send, flags);
}

static bool is_queue_full(struct zrndv_vc *vc)
{
	if (vc->ordered_bytes <= QUEUED_MAX)
		return false;
	if (!zrndv_ordered_is_fenced(vc))
		return true;
	if (vc->ordered_bytes <= QUEUED_MAX_FENCED)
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

static int queue(struct zrndv_ep *ep, struct zrndv_vc *vc, const struct zrndv_op *op)
{
	ssize_t quota = POST_QUOTA;
	int err;

	if (is_queue_full(vc) || would_overfill_cq(ep->tx_cq, op)) {
		zrndv_progress_once(ep);
		return -FI_EAGAIN;
	}
	err = zrndv_ordered_add(vc, op);
	if (err)
		return err;
	if (!vc->peer.tx) {
		zrndv_peer_connect(&vc->peer);
		ep->wants_turn |= !vc->peer.tx;
	}
	ep->send_flags = ZRNDV_SEND_MORE;
	zrndv_arbiter_serve(&ep->arbiter, vc, zrndv_progress_serve, &quota);
	ep->send_flags = 0;
	if (!TAILQ_EMPTY(&vc->ordered))
		zrndv_progress_once(ep);
	else if (!(op->flags & FI_MORE))
		zrndv_progress_flush(ep);
	return 0;
}

int zrndv_post(struct zrndv_ep *ep, const struct zrndv_op *op)
{
	struct zrndv_vc *vc;
	int err = zrndv_ep_check(ep, op->kind);

	if (!err)
		err = zrndv_vc_resolve(ep, op->dest, &vc);
	if (!err && !try_shortcut(ep, vc, op))
		err = queue(ep, vc, op);
	set_more(ep, !err && op->flags & FI_MORE);
	return err;
}

void zrndv_post_end_batch(struct zrndv_ep *ep)
{
	set_more(ep, false);
}
