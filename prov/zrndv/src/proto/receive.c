/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/receive.h"

#include "proto/probe.h"
#include "proto/unexpected.h"

static struct zrndv_inbox *inbox_of(struct zrndv_ep *ep, const struct zrndv_request *request)
{
	return zrndv_inbox(ep, request->result.flags & FI_TAGGED);
}

void zrndv_receive_address(struct zrndv_request *request, const struct zrndv_envelope *envelope)
{
	request->result.tag = envelope->tag;
	request->result.data = envelope->has_data ? envelope->data : 0;
	request->result.flags |= envelope->has_data ? FI_REMOTE_CQ_DATA : 0;
	request->parent = NULL;
	request->copy = NULL;
}

/* Takes the next `len` bytes of a multi-receive buffer, or what is left of it. */
static struct zrndv_request *carve(struct zrndv_ep *ep, struct zrndv_request *buffer,
				   const struct zrndv_envelope *envelope)
{
	struct zrndv_request *part = zrndv_request_get(&ep->domain->requests);
	struct iovec iov = { buffer->iov[0].iov_base, zrndv_min(envelope->len, buffer->len) };

	if (!part)
		return NULL;
	part->result = buffer->result;
	part->result.buf = iov.iov_base;
	part->flags = buffer->flags;
	part->desc[0] = buffer->desc[0];
	zrndv_request_set_iov(part, (struct zrndv_span){ &iov, 1, 0, iov.iov_len });
	zrndv_receive_address(part, envelope);
	part->parent = buffer;

	buffer->children++;
	buffer->len -= iov.iov_len;
	if (iov.iov_len)
		buffer->iov[0].iov_base = (char *)iov.iov_base + iov.iov_len;
	buffer->retired = !buffer->len || buffer->len < ep->min_multi_recv;
	if (buffer->retired)
		zrndv_receive_unpost(inbox_of(ep, buffer), buffer);
	return part;
}

struct zrndv_request *zrndv_receive_match(struct zrndv_ep *ep, struct zrndv_request *posted,
					  const struct zrndv_envelope *envelope)
{
	if (posted->flags & FI_MULTI_RECV)
		return carve(ep, posted, envelope);
	zrndv_receive_unpost(inbox_of(ep, posted), posted);
	zrndv_receive_address(posted, envelope);
	return posted;
}

void zrndv_receive_complete(struct zrndv_ep *ep, struct zrndv_request *request, struct zrndv_vc *vc,
			    size_t total)
{
	struct zrndv_request *buffer = request->parent;
	bool releases = buffer && !--buffer->children && buffer->retired;

	request->result.len = request->err ? 0 : zrndv_min(total, request->len);
	if (!request->err && total > request->len) {
		request->err = -FI_ETRUNC;
		request->olen = total - request->len;
	}
	request->source = zrndv_ep_source(ep, vc);
	if (!(request->flags & FI_DISCARD))
		zrndv_receive_expect_more(vc);

	/* A buffer is released by its last message, or by an entry of its own if it failed. */
	if (releases && !buffer->err)
		request->result.flags |= FI_MULTI_RECV;
	zrndv_complete(ep, request, vc);
	if (releases && buffer->err)
		zrndv_complete(ep, buffer, NULL);
	else if (releases)
		zrndv_request_put(&ep->domain->requests, buffer);
}

void zrndv_receive_fail(struct zrndv_ep *ep, struct zrndv_request *request, int err,
			struct zrndv_vc *vc)
{
	bool multi = request->flags & FI_MULTI_RECV;

	zrndv_receive_unpost(inbox_of(ep, request), request);
	request->err = err;
	request->result.len = request->result.data = 0;
	request->result.flags |= multi ? FI_MULTI_RECV : 0;
	request->retired = true;
	if (!multi || !request->children)
		zrndv_complete(ep, request, vc);
}

static void fail_receives(struct zrndv_ep *ep, bool all, struct zrndv_vc *from, int err)
{
	struct zrndv_request *request;

	for (size_t i = 0; i < ZRNDV_COUNT(ep->inbox); i++)
		ZRNDV_FOREACH_SAFE(request, &ep->inbox[i].posted.order, entry)
			if (all || request->vc == from)
				zrndv_receive_fail(ep, request, err, from);
}

void zrndv_receives_fail(struct zrndv_ep *ep, struct zrndv_vc *from, int err)
{
	fail_receives(ep, !from, from, err);
}

void zrndv_receives_fail_undirected(struct zrndv_ep *ep, int err)
{
	fail_receives(ep, false, NULL, err);
}

/* Gives a posted receive the messages that wait for it. Returns false once it is posted no more. */
static bool catch_up(struct zrndv_ep *ep, struct zrndv_request *posted)
{
	struct zrndv_backlog *backlog = &inbox_of(ep, posted)->backlog;
	bool stays = true;

	while (stays) {
		struct zrndv_unexpected *message =
			zrndv_backlog_find(backlog, posted->vc, posted->result.tag, posted->ignore);
		struct zrndv_envelope envelope;
		struct zrndv_request *taker;

		if (!message)
			return true;
		envelope = zrndv_unexpected_envelope(message);
		taker = zrndv_receive_match(ep, posted, &envelope);
		if (!taker) {
			zrndv_receive_fail(ep, posted, -FI_ENOMEM, NULL);
			return false;
		}
		stays = taker != posted && !posted->retired;
		zrndv_backlog_remove(backlog, message);
		zrndv_unexpected_hand_over(ep, message, taker);
	}
	return false;
}

void zrndv_receives_rematch(struct zrndv_ep *ep)
{
	struct zrndv_request *request;

	for (size_t i = 0; i < ZRNDV_COUNT(ep->inbox); i++) {
		zrndv_posted_drop_index(&ep->inbox[i].posted);
		zrndv_backlog_drop_indexes(&ep->inbox[i].backlog);
		ZRNDV_FOREACH_SAFE(request, &ep->inbox[i].posted.order, entry)
			if (request->vc)
				catch_up(ep, request);
	}
}

int zrndv_receive_post(struct zrndv_ep *ep, const struct zrndv_recv *recv)
{
	bool claims = (recv->flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
	struct zrndv_request *request;
	struct zrndv_vc *from = NULL;
	int err = zrndv_ep_check(ep, recv->kind | (recv->flags & FI_MULTI_RECV));

	if (!err && !claims && recv->from != FI_ADDR_UNSPEC && ep->caps & FI_DIRECTED_RECV)
		err = zrndv_vc_resolve(ep, recv->from, &from);
	if (err)
		return err;
	ep->rx_cq_was_full = zrndv_cq_is_full(ep->rx_cq);
	if (ep->rx_cq_was_full && recv->flags & (FI_COMPLETION | FI_PEEK | FI_MULTI_RECV))
		return -FI_EAGAIN;
	request = zrndv_request_get(&ep->domain->requests);
	if (!request)
		return -FI_ENOMEM;
	zrndv_receive_fill(request, recv);
	if (recv->flags & (FI_PEEK | FI_CLAIM))
		return claims ? zrndv_probe_claim(ep, request) :
				zrndv_probe_peek(ep, request, from);

	request->children = 0;
	request->retired = false;
	zrndv_receive_wait(inbox_of(ep, request), request, from);
	/* A peer that died may have come back. If it has not, the attempt fails this receive. */
	if (catch_up(ep, request) && from && from->peer.lost && from->peer.lost != -FI_ESHUTDOWN)
		zrndv_peer_connect(&from->peer);
	return 0;
}
