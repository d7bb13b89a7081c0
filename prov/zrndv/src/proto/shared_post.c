/* SPDX-License-Identifier: BSD-2-Clause */
/* A shared receive, peek or claim looks at the unexpected messages of the members that have any. */
#include "proto/shared_post.h"

#include "proto/progress.h"
#include "proto/shared_rx.h"
#include "proto/unexpected.h"

struct found {
	struct zrndv_rx_ctx *member;
	struct zrndv_unexpected *message;
};

/* Connected endpoints have no AV, and ignore addresses, even while none of them is bound. */
static bool is_directed(const struct zrndv_shared_rx *shared, const struct zrndv_recv *recv)
{
	return recv->from != FI_ADDR_UNSPEC && zrndv_recv_may_name_source(shared->rx, recv) &&
	       (shared->rx->ctx.worker->av || !shared->for_connected);
}

/* The VC for the whole endpoint at an address, even if that names one of its contexts. */
static int resolve_source(struct zrndv_worker *worker, fi_addr_t addr, struct zrndv_vc **vc)
{
	if (!worker->av)
		return -FI_EINVAL;
	return zrndv_vc_resolve(worker, addr & UINT64_MAX >> worker->av->rx_ctx_bits, vc);
}

/*
 * Finds an unexpected message for the receive, and moves its member to the end of the backlog, so
 * that one member's flood does not starve the others. -FI_ENOMSG if there is none.
 */
static int find_message(struct zrndv_shared_rx *shared, const struct zrndv_recv *recv,
			struct found *found)
{
	struct zrndv_rx_ctx *member;

	ZRNDV_FOREACH_SAFE(member, &shared->backlog, backlog_entry) {
		struct zrndv_match_queues *queues =
			zrndv_match_queues(member, recv->kind & FI_TAGGED);
		struct zrndv_vc *from = NULL;
		int err;

		if (!member->queues[0].unexpected.live && !member->queues[1].unexpected.live) {
			TAILQ_REMOVE(&shared->backlog, member, backlog_entry);
			member->in_backlog = false;
			continue;
		}
		if (is_directed(shared, recv) &&
		    (err = resolve_source(member->ctx.worker, recv->from, &from)))
			return err;
		*found = (struct found){ member,
					 zrndv_unexpected_queue_find(&queues->unexpected, from,
								     recv->tag, recv->ignore) };
		if (found->message) {
			TAILQ_REMOVE(&shared->backlog, member, backlog_entry);
			TAILQ_INSERT_TAIL(&shared->backlog, member, backlog_entry);
			return 0;
		}
	}
	return -FI_ENOMSG;
}

/* What a call has done to a member may be work for the threads that sleep on it. */
static void leave_member(struct zrndv_rx_ctx *member)
{
	if (member->ctx.worker->sleepers)
		zrndv_wait_rearm(member->ctx.worker);
}

/* True if the receive is still posted afterwards. */
static bool take_unexpected(struct zrndv_shared_rx *shared, const struct zrndv_recv *recv,
			    struct zrndv_request *posted)
{
	bool stays_posted = true;
	struct found found;
	int err = 0;

	while (stays_posted && !(err = find_message(shared, recv, &found))) {
		struct zrndv_envelope envelope = zrndv_unexpected_envelope(found.message);
		struct zrndv_request *receive =
			zrndv_shared_rx_match(found.member, posted, &envelope);

		if (!receive) {
			err = -FI_ENOMEM;
			break;
		}
		stays_posted = recv->flags & FI_MULTI_RECV && !posted->recv.closed;
		zrndv_unexpected_queue_remove(&zrndv_queues_of(found.member, receive)->unexpected,
					      found.message);
		zrndv_unexpected_deliver(found.message, receive);
		leave_member(found.member);
	}
	if (err && err != -FI_ENOMSG)
		zrndv_receive_fail(shared->rx, posted, err, NULL);
	return err == -FI_ENOMSG;
}

static int post_to_member(struct zrndv_rx_ctx *member, const struct zrndv_recv *recv)
{
	struct zrndv_recv own = *recv;
	int err;

	own.flags =
		member->ctx.cq ? own.flags | member->ctx.forced_flags : own.flags & ~FI_COMPLETION;
	if (!is_directed(member->shared, recv))
		own.from = FI_ADDR_UNSPEC;
	err = zrndv_post_recv(member, &own);
	leave_member(member);
	return err;
}

/* The member that has the message answers the peek. Any member can answer that there is none. */
static int peek(struct zrndv_shared_rx *shared, const struct zrndv_recv *recv)
{
	struct zrndv_rx_ctx *member;
	struct found found;
	int err = find_message(shared, recv, &found);

	/* A program that only peeks always finds an answer in its CQ, so its reads seldom poll. */
	if (err == -FI_ENOMSG) {
		TAILQ_FOREACH(member, &shared->members, member_entry) {
			zrndv_progress_once(member->ctx.worker);
			leave_member(member);
		}
		err = find_message(shared, recv, &found);
	}
	if (err != -FI_ENOMSG)
		return err ? err : post_to_member(found.member, recv);
	TAILQ_FOREACH(member, &shared->members, member_entry)
		if (member->ctx.cq)
			return post_to_member(member, recv);
	return -FI_ENOCQ;
}

static int claim(struct zrndv_shared_rx *shared, const struct zrndv_recv *recv)
{
	struct zrndv_rx_ctx *member;
	int err = -FI_EINVAL;

	TAILQ_FOREACH(member, &shared->members, member_entry)
		if (err == -FI_EINVAL && member->claims)
			err = post_to_member(member, recv);
	return err;
}

int zrndv_shared_post(struct zrndv_rx_ctx *rx, const struct zrndv_recv *recv)
{
	struct zrndv_shared_rx *shared = rx->shared;
	struct zrndv_worker *worker = shared->rx->ctx.worker;
	struct zrndv_request *receive;
	struct zrndv_vc *from = NULL;
	int err = zrndv_ctx_check(&rx->ctx, recv->kind);

	if (err)
		return err;
	assert(zrndv_worker_is_locked(worker));
	if (recv->from == FI_ADDR_UNSPEC && shared->rx->ctx.caps & ZRNDV_EXACT_DIRECTED_RECV &&
	    zrndv_recv_may_name_source(shared->rx, recv) &&
	    (recv->flags & (FI_PEEK | FI_CLAIM)) != FI_CLAIM)
		return -FI_EINVAL;
	if (recv->flags & (FI_PEEK | FI_CLAIM))
		return recv->flags & FI_PEEK ? peek(shared, recv) : claim(shared, recv);
	if (is_directed(shared, recv) && (err = resolve_source(worker, recv->from, &from)))
		return err;
	if (zrndv_cq_is_full(shared->rx->ctx.cq))
		return -FI_EAGAIN;
	receive = zrndv_request_get(&worker->requests, ZRNDV_REQUEST_RECV);
	if (!receive)
		return -FI_ENOMEM;
	zrndv_post_recv_fill(receive, recv);
	receive->recv.children = 0;
	receive->recv.closed = false;
	zrndv_receive_enqueue(zrndv_queues_of(shared->rx, receive), receive, from);
	if (take_unexpected(shared, recv, receive) && from && from->peer.lost)
		zrndv_shared_rx_reconnect(from);
	return 0;
}
