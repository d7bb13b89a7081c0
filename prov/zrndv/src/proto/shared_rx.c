/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding a shared receive for a member's message, and handing it to that member. */
#include "proto/shared_rx.h"

#include "cm/directory.h"

/* The shared context's own VC for the peer, by which its receives name that; NULL if it has none.
 */
static struct zrndv_vc *counterpart(struct zrndv_vc *vc)
{
	struct zrndv_worker *worker = vc->rx->shared->rx->ctx.worker;
	const struct zrndv_name *name;
	struct zrndv_named *named;

	if (!worker->cm.by_name || !vc->worker->av)
		return NULL;
	zrndv_vc_address(vc);
	name = zrndv_av_name(vc->worker->av, vc->addr);
	named = name ? zrndv_directory_find(worker->cm.by_name, name) : NULL;
	return named ? zrndv_vc_of(zrndv_container(named, struct zrndv_peer, named)) : NULL;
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

void zrndv_shared_rx_give_back(struct zrndv_vc *vc)
{
	struct zrndv_transfer *transfer;

	TAILQ_FOREACH(transfer, &vc->peer_transfers, peer_entry)
		if (transfer->ended == zrndv_receive_transfer_ended)
			transfer->ended = ended_by_close;
}

void zrndv_shared_rx_fail_from(struct zrndv_vc *vc, int err)
{
	struct zrndv_vc *source = counterpart(vc);

	if (!source)
		return;
	zrndv_peer_hold(&source->peer);
	zrndv_receives_fail_from(vc->rx->shared->rx, source, err);
	zrndv_peer_put(&source->peer);
}
