/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/probe.h"

#include "base/hash.h"
#include "proto/progress.h"
#include "proto/unexpected.h"

struct zrndv_claim {
	void *context;
	struct zrndv_unexpected *message;
	UT_hash_handle hh;
};

static struct zrndv_claim *find_claim(struct zrndv_ep *ep, void *context)
{
	struct zrndv_claim *claim;

	HASH_FIND_PTR(ep->claims, &context, claim);
	return claim;
}

static int add_claim(struct zrndv_ep *ep, void *context, struct zrndv_unexpected *message)
{
	struct zrndv_claim *claim;

	if (find_claim(ep, context))
		return -FI_EINVAL;
	claim = malloc(sizeof(*claim));
	if (!claim)
		return -FI_ENOMEM;
	claim->context = context;
	claim->message = message;
	HASH_ADD_PTR(ep->claims, context, claim);
	if (!zrndv_hash_added(claim)) {
		free(claim);
		return -FI_ENOMEM;
	}
	message->claimed = true;
	return 0;
}

static struct zrndv_unexpected *take_claim(struct zrndv_ep *ep, struct zrndv_claim *claim)
{
	struct zrndv_unexpected *message = claim->message;

	HASH_DEL(ep->claims, claim);
	free(claim);
	return message;
}

/* An answer is of no use unless it is seen, so selective completion does not hold it back. */
static void answer(struct zrndv_ep *ep, struct zrndv_request *request,
		   const struct zrndv_unexpected *message)
{
	request->flags = FI_PEEK | FI_COMPLETION;
	request->result.len = request->result.data = 0;
	if (message) {
		struct zrndv_envelope envelope = zrndv_unexpected_envelope(message);

		zrndv_receive_address(request, &envelope);
		request->result.len = message->len;
		request->source = zrndv_ep_source(ep, message->vc);
	} else {
		request->err = -FI_ENOMSG;
	}
	zrndv_complete(ep, request, message ? message->vc : NULL);
}

int zrndv_probe_peek(struct zrndv_ep *ep, struct zrndv_request *request, struct zrndv_vc *from)
{
	struct zrndv_backlog *backlog =
		&zrndv_inbox(ep, request->result.flags & FI_TAGGED)->backlog;
	uint64_t flags = request->flags;
	struct zrndv_unexpected *message;
	int err = ep->rx_cq ? 0 : -FI_ENOCQ;

	message = zrndv_backlog_find(backlog, from, request->result.tag, request->ignore);
	if (!message) {
		/* A program that only peeks always has an answer, so its reads seldom poll. */
		zrndv_progress_once(ep);
		message = zrndv_backlog_find(backlog, from, request->result.tag, request->ignore);
	}
	if (!err && message && (flags & (FI_CLAIM | FI_DISCARD)) == FI_CLAIM)
		err = add_claim(ep, request->result.op_context, message);
	if (err) {
		zrndv_request_put(&ep->domain->requests, request);
		return err;
	}
	answer(ep, request, message);
	if (message && flags & (FI_CLAIM | FI_DISCARD))
		zrndv_backlog_remove(backlog, message);
	if (message && flags & FI_DISCARD)
		zrndv_unexpected_discard(ep, message);
	return 0;
}

int zrndv_probe_claim(struct zrndv_ep *ep, struct zrndv_request *request)
{
	struct zrndv_claim *claim = find_claim(ep, request->result.op_context);
	struct zrndv_unexpected *message;
	struct zrndv_envelope envelope;

	if (!claim) {
		zrndv_request_put(&ep->domain->requests, request);
		return -FI_EINVAL;
	}
	message = take_claim(ep, claim);
	if (request->flags & FI_DISCARD) {
		answer(ep, request, message);
		zrndv_unexpected_discard(ep, message);
		return 0;
	}
	envelope = zrndv_unexpected_envelope(message);
	zrndv_receive_address(request, &envelope);
	zrndv_unexpected_hand_over(ep, message, request);
	return 0;
}

void zrndv_probe_drop_claims(struct zrndv_ep *ep)
{
	while (ep->claims)
		zrndv_unexpected_discard(ep, take_claim(ep, ep->claims));
}
