/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding a shared receive for a member's message, and handing it to that member. */
#include "proto/shared_rx.h"

#include "cm/directory.h"
#include "core/wait.h"
#include "proto/unexpected.h"

/* NULL if the worker has no peer of that name. */
static struct zrndv_peer *peer_named(struct zrndv_worker *worker, const struct zrndv_name *name)
{
	struct zrndv_named *named = zrndv_directory_find(worker->cm.by_name, name);

	return named ? zrndv_container(named, struct zrndv_peer, named) : NULL;
}

/* The shared context's own VC for the peer, by which its receives name that; NULL if it has none.
 */
static struct zrndv_vc *counterpart(struct zrndv_vc *vc)
{
	struct zrndv_worker *worker = vc->rx->shared->rx->ctx.worker;
	const struct zrndv_name *name;
	struct zrndv_peer *peer;

	if (!worker->cm.by_name || !vc->worker->av)
		return NULL;
	zrndv_vc_address(vc);
	name = zrndv_av_name(vc->worker->av, vc->addr);
	peer = name ? peer_named(worker, name) : NULL;
	return peer ? zrndv_vc_of(peer) : NULL;
}

struct zrndv_request *zrndv_shared_rx_find(struct zrndv_vc *vc,
					   const struct zrndv_envelope *envelope)
{
	struct zrndv_rx_ctx *member = vc->rx;
	struct zrndv_shared_rx *shared = member->shared;
	struct zrndv_vc *source = counterpart(vc);
	struct zrndv_request *posted =
		zrndv_posted_find(&zrndv_match_queues(shared->rx, envelope->tagged)->posted,
				  source ? source : vc, envelope->tag);

	if (!posted && !member->in_backlog) {
		member->in_backlog = true;
		TAILQ_INSERT_TAIL(&shared->backlog, member, backlog_entry);
	}
	return posted;
}

/* Puts a message at the start of what is left of a multi-receive buffer, which stays shared. */
static struct zrndv_request *carve(struct zrndv_rx_ctx *member, struct zrndv_request *posted,
				   const struct zrndv_envelope *envelope)
{
	struct zrndv_rx_ctx *shared = member->shared->rx;
	struct zrndv_worker *own = shared->ctx.worker;
	struct zrndv_request *child;

	/* A request must come from the pool of the worker that will complete it. */
	shared->ctx.worker = member->ctx.worker;
	child = zrndv_receive_match(shared, posted, envelope);
	shared->ctx.worker = own;
	return child;
}

static struct zrndv_request *move(struct zrndv_rx_ctx *member, struct zrndv_request *posted,
				  const struct zrndv_envelope *envelope)
{
	struct zrndv_rx_ctx *shared = member->shared->rx;
	struct zrndv_request *receive =
		zrndv_request_get(&member->ctx.worker->requests, ZRNDV_REQUEST_RECV);

	if (!receive)
		return NULL;
	zrndv_receive_match(shared, posted, envelope);
	receive->flags = posted->flags;
	receive->result = posted->result;
	receive->buffer = posted->buffer;
	receive->recv = posted->recv;
	zrndv_request_put(&shared->ctx.worker->requests, posted);
	return receive;
}

struct zrndv_request *zrndv_shared_rx_match(struct zrndv_rx_ctx *member,
					    struct zrndv_request *posted,
					    const struct zrndv_envelope *envelope)
{
	struct zrndv_request *receive = posted->flags & FI_MULTI_RECV ?
						carve(member, posted, envelope) :
						move(member, posted, envelope);

	/* Only now is it known whose binding says whether a success is reported. */
	if (receive && member->ctx.cq)
		receive->flags |= member->ctx.forced_flags;
	else if (receive)
		receive->flags &= ~FI_COMPLETION;
	return receive;
}

/* Gives a directed receive those unexpected messages of the member that it matches. */
static void match_again(struct zrndv_rx_ctx *member, struct zrndv_request *posted)
{
	struct zrndv_unexpected_queue *queue = &zrndv_queues_of(member, posted)->unexpected;
	struct zrndv_peer *from =
		peer_named(member->ctx.worker, &posted->recv.from->peer.named.name);
	bool multi = posted->flags & FI_MULTI_RECV, stays_posted = from;
	struct zrndv_unexpected *message;

	while (stays_posted &&
	       (message = zrndv_unexpected_queue_find(queue, zrndv_vc_of(from), posted->recv.tag,
						      posted->recv.ignore))) {
		struct zrndv_envelope envelope = zrndv_unexpected_envelope(message);
		struct zrndv_request *receive = zrndv_shared_rx_match(member, posted, &envelope);

		if (!receive) {
			zrndv_receive_fail(member->shared->rx, posted, -FI_ENOMEM, NULL);
			return;
		}
		stays_posted = multi && !posted->recv.closed;
		zrndv_unexpected_queue_remove(queue, message);
		zrndv_unexpected_deliver(message, receive);
	}
}

void zrndv_shared_rx_match_again(struct zrndv_rx_ctx *member)
{
	struct zrndv_rx_ctx *shared = member->shared->rx;
	struct zrndv_request *posted;

	for (size_t i = 0; i < ZRNDV_COUNT(shared->queues); i++)
		ZRNDV_FOREACH_SAFE(posted, &shared->queues[i].posted.order, entry)
			if (posted->recv.from)
				match_again(member, posted);
}

/* The member's own request still ends as usual, but the member has nowhere left to report that. */
static void ended_by_close(struct zrndv_transfer *transfer)
{
	struct zrndv_request *receive = transfer->request, *report = receive->recv.parent;
	struct zrndv_ctx *shared = &transfer->vc->rx->shared->rx->ctx;
	struct fi_cq_tagged_entry result = { .op_context = receive->result.op_context,
					     .flags = receive->result.flags & ~FI_REMOTE_CQ_DATA,
					     .tag = receive->result.tag };

	if (report && report->recv.closed && report->recv.children == 1 && !report->err) {
		/* zrndv_receive_complete reports a multi-receive buffer that has an error. */
		report->result = result;
		report->result.flags |= FI_MULTI_RECV;
		report->err = -FI_ECANCELED;
	} else if (!report &&
		   (report = zrndv_request_get(&shared->worker->requests, ZRNDV_REQUEST_RECV))) {
		report->result = result;
		report->flags = receive->flags;
		report->err = -FI_ECANCELED;
		receive->flags = FI_DISCARD;
		zrndv_complete(shared, report, NULL);
	}
	zrndv_receive_transfer_ended(transfer);
}

/* A parked connection does not count, since it may not learn of a death for a long time. */
static bool may_deliver(const struct zrndv_peer *peer)
{
	return peer->state == ZRNDV_PEER_CONNECTED &&
	       (peer->err || peer->incoming || peer->outgoing);
}

/* Whether a member, other than `except`, may yet deliver a message from `source`'s endpoint. */
static bool is_connected(struct zrndv_vc *source, const struct zrndv_rx_ctx *except)
{
	struct zrndv_rx_ctx *member;

	TAILQ_FOREACH(member, &source->rx->shared->members, member_entry) {
		struct zrndv_peer *peer = peer_named(member->ctx.worker, &source->peer.named.name);
		struct zrndv_peer *context;

		if (!peer || member == except || member->ctx.worker->closing)
			continue;
		if (may_deliver(peer))
			return true;
		LIST_FOREACH(context, &peer->contexts, context_entry)
			if (may_deliver(context))
				return true;
	}
	return false;
}

void zrndv_shared_rx_reconnect(struct zrndv_vc *source)
{
	struct zrndv_rx_ctx *member;

	if (is_connected(source, NULL))
		return;
	source->peer.lost = 0;
	TAILQ_FOREACH(member, &source->rx->shared->members, member_entry) {
		struct zrndv_worker *worker = member->ctx.worker;
		/* The member may have kept only the name; see cm/departed.h. */
		struct zrndv_peer *peer =
			worker->closing ? NULL :
					  zrndv_peer_get(&worker->cm, &source->peer.named.name);

		if (!peer)
			continue;
		if (peer->lost && peer->lost != -FI_ESHUTDOWN) {
			source->peer.lost = peer->lost;
			zrndv_peer_connect(peer);
			if (worker->sleepers)
				zrndv_wait_rearm(worker);
		}
		zrndv_peer_put(peer);
	}
}

void zrndv_shared_rx_give_back(struct zrndv_vc *vc)
{
	struct zrndv_vc *source = may_deliver(&vc->peer) ? counterpart(vc) : NULL;
	struct zrndv_transfer *transfer;

	TAILQ_FOREACH(transfer, &vc->peer_transfers, peer_entry)
		if (transfer->ended == zrndv_receive_transfer_ended)
			transfer->ended = ended_by_close;
	/* Another member may have lost the peer, and left it to this one to fail the receives. */
	if (source && source->peer.lost)
		zrndv_shared_rx_reconnect(source);
}

/* The program may yet insert the address, so the shared context must keep the name as departed. */
static void note_departure(struct zrndv_vc *vc)
{
	struct zrndv_peer *lost = vc->peer.endpoint ? vc->peer.endpoint : &vc->peer;
	struct zrndv_peer *source =
		zrndv_peer_get(&vc->rx->shared->rx->ctx.worker->cm, &lost->named.name);

	if (!source)
		return;
	source->lost = lost->lost;
	zrndv_peer_put(source);
}

void zrndv_shared_rx_fail_from(struct zrndv_vc *vc, int err)
{
	struct zrndv_rx_ctx *shared = vc->rx->shared->rx;
	struct zrndv_vc *source, *own;

	if (!vc->worker->av)
		return;
	/* Both workers must remember the loss, and a VC is kept only if its address is resolved. */
	zrndv_vc_address(vc);
	if (vc->addr == FI_ADDR_NOTAVAIL)
		note_departure(vc);
	if (vc->addr == FI_ADDR_NOTAVAIL || zrndv_vc_resolve(shared->ctx.worker, vc->addr, &source))
		return;
	if (!zrndv_vc_resolve(vc->worker, vc->addr, &own) && own->peer.lost)
		source->peer.lost = own->peer.lost;
	/* After a gap, the message that a receive awaits may be one that no member will get. */
	if (err == ZRNDV_GAP_ERROR || !is_connected(source, vc->rx))
		zrndv_receives_fail_from(shared, source, err);
}
