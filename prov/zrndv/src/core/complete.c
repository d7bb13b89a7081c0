/* SPDX-License-Identifier: BSD-2-Clause */
/* Completing a request: the entry, the count, an error's explanation, and a full CQ's push-back. */
#include "core/complete.h"

/* The reason to give in an error entry, or NULL if the error code says all. */
static const char *explain(int err, const struct zrndv_vc *vc)
{
	if (vc && vc->peer.err == err)
		return vc->peer.why;
	if (err == -FI_EKEYREJECTED)
		return "the target has no region with this key";
	if (err == -FI_ENODATA)
		return "the sender cancelled the message";
	return err == -FI_EACCES ? "the target's region does not allow this range or access" : NULL;
}

/* Under FI_SOURCE_ERR, a sender that is not in the AV turns a success into an error entry. */
static bool has_unknown_source(const struct zrndv_ctx *ctx, const struct zrndv_request *request,
			       const struct zrndv_vc *vc)
{
	return ctx->caps & FI_SOURCE_ERR && request->result.flags & (FI_RECV | FI_REMOTE_CQ_DATA) &&
	       request->source == FI_ADDR_NOTAVAIL && vc->addr == FI_ADDR_NOTAVAIL;
}

/*
 * Stops whoever is adding entries to a full CQ. The program is stopped by closing the inline paths,
 * so that its next call meets the check in the slow path. A peer whose entries need no receive of
 * their own loses credit for them.
 */
static void push_back(struct zrndv_ctx *ctx, const struct zrndv_request *request,
		      struct zrndv_vc *vc)
{
	ctx->cq_was_full = true;
	if (!vc)
		return;
	if (request->kind == ZRNDV_REQUEST_OP)
		zrndv_vc_review_short_cut(vc);
	else if (request->kind == ZRNDV_REQUEST_TARGET || request->flags & FI_MULTI_RECV)
		vc->cq_excess += sizeof(struct zrndv_cq_slot);
}

static void defer(struct zrndv_ctx *ctx, struct zrndv_request *request, struct zrndv_vc *vc)
{
	if (zrndv_cq_is_full(ctx->cq))
		push_back(ctx, request, vc);
	request->kind = ZRNDV_REQUEST_UNREAD;
	request->unread = (struct zrndv_unread_part){ .pool = &ctx->worker->requests,
						      .why = explain(request->err, vc) };
	if (vc)
		request->unread.peer_name = vc->peer.named.name;
	zrndv_cq_defer(ctx->cq, request);
}

void zrndv_complete(struct zrndv_ctx *ctx, struct zrndv_request *request, struct zrndv_vc *vc)
{
	uint64_t kind = request->result.flags;
	struct zrndv_counter *counter = zrndv_ctx_counter(ctx, kind);
	bool reported;

	assert(zrndv_worker_is_locked(ctx->worker));
	assert(request->kind && request->kind != ZRNDV_REQUEST_UNREAD);
	zrndv_index_remove(&request->by_context);
	if (zrndv_unlikely(request->flags & FI_TRIGGER))
		counter = zrndv_trigger_complete(request, counter);
	if (!(request->flags & (FI_PEEK | FI_DISCARD)))
		zrndv_counter_count(counter, request->err);
	/* Errors and the release of a multi-receive buffer are reported even if nobody asked. */
	reported = request->flags & FI_COMPLETION || kind & FI_MULTI_RECV || request->err;
	if (ctx->cq && reported && !(request->flags & FI_DISCARD)) {
		if (zrndv_unlikely(vc && !request->err && has_unknown_source(ctx, request, vc)))
			request->err = -FI_EADDRNOTAVAIL;
		if (zrndv_unlikely(request->err || !zrndv_cq_has_room(ctx->cq))) {
			defer(ctx, request, vc);
			return;
		}
		zrndv_cq_write(ctx->cq, request->result, request->source);
	}
	zrndv_request_put(&ctx->worker->requests, request);
}
