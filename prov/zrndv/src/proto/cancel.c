/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/cancel.h"

#include "proto/ordered.h"
#include "proto/receive.h"
#include "proto/transfer.h"
#include "proto/unexpected.h"

/* A look-up in one of the endpoint's indexes, for which lists of requests are first added. */
struct search {
	struct zrndv_ep *ep;
	const struct zrndv_index *index;
	uint64_t key;
	const struct zrndv_vc *vc; /* the request's, or NULL for any */

	bool out_of_memory;
	struct zrndv_request *unindexed; /* a hit among those that there was no memory to add */
};

static bool is_hit(const struct search *search, const struct zrndv_request *request)
{
	return !search->vc || request->vc == search->vc;
}

static void add(struct search *search, struct zrndv_request *request)
{
	struct zrndv_ep *ep = search->ep;
	struct zrndv_index *index = &ep->receives_by_context;
	uint64_t key = (uintptr_t)request->result.op_context;

	if (request->result.flags & (FI_SEND | FI_READ | FI_WRITE)) {
		index = &ep->operations_by_context;
	} else if (request->end) {
		index = &ep->transfers_by_peer_id;
		key = request->transfer.peer_id;
	}
	/* After a failure none is added, so that the indexed ones remain a prefix of each list. */
	if (!search->out_of_memory && zrndv_index_add(index, key, request))
		return;
	search->out_of_memory = true;
	if (!search->unindexed && index == search->index && key == search->key &&
	    is_hit(search, request))
		search->unindexed = request;
}

/* Adds the requests that have joined a list since the last search. They are at its tail. */
#define ADD_NEW(search, list, link) \
	do { \
		struct zrndv_request *first_ = NULL, *at_ = TAILQ_LAST(list, zrndv_requests); \
\
		for (; at_ && !at_->indexed_under; at_ = TAILQ_PREV(at_, zrndv_requests, link)) \
			first_ = at_; \
		for (at_ = first_; at_; at_ = TAILQ_NEXT(at_, link)) \
			add(search, at_); \
	} while (0)

static struct zrndv_request *look_up(const struct search *search)
{
	struct zrndv_request *request = zrndv_index_find(search->index, search->key);

	while (request && !is_hit(search, request))
		request = TAILQ_NEXT(request, index_entry);
	return request ? request : search->unindexed;
}

static struct zrndv_request *find_receive(struct zrndv_ep *ep, void *context)
{
	struct search search = { .ep = ep,
				 .index = &ep->receives_by_context,
				 .key = (uintptr_t)context };

	for (size_t i = 0; i < ZRNDV_COUNT(ep->inbox); i++)
		ADD_NEW(&search, &ep->inbox[i].posted.order, entry);
	return look_up(&search);
}

static struct zrndv_request *find_operation(struct zrndv_ep *ep, void *context)
{
	struct search search = { .ep = ep,
				 .index = &ep->operations_by_context,
				 .key = (uintptr_t)context };
	struct zrndv_request *request = look_up(&search);
	struct zrndv_peer *peer;

	if (request)
		return request;
	TAILQ_FOREACH(peer, &ep->cm.peers, entry) {
		struct zrndv_vc *vc = zrndv_vc_of(peer);

		ADD_NEW(&search, &vc->unacked, entry);
		ADD_NEW(&search, &vc->transfers, transfer_entry);
		ADD_NEW(&search, &vc->ordered, entry);
	}
	return look_up(&search);
}

/* The request stays, to take the peer's answer in silence. Another one reports the error. */
static void cancel_unacked(struct zrndv_ep *ep, struct zrndv_request *request)
{
	struct zrndv_request *report = zrndv_request_get(&ep->domain->requests);

	if (!report)
		return;
	report->result = request->result;
	report->flags = request->flags;
	report->err = -FI_ECANCELED;
	zrndv_complete(ep, report, NULL);

	request->flags = FI_DISCARD;
	request->result.op_context = NULL;
	zrndv_index_remove(request);
	zrndv_index_add(&ep->operations_by_context, 0, request);
}

static void cancel_transfer(struct zrndv_request *request)
{
	struct zrndv_vc *vc = request->vc;
	bool cut = request->transfer.in_order;
	struct zrndv_wire_cancel cancel = {
		zrndv_header(vc, ZRNDV_OP_CANCEL, cut ? ZRNDV_CUT : 0, 0), request->id
	};

	if (cut)
		zrndv_ordered_remove(request, -FI_ECANCELED);
	else
		zrndv_transfer_end(request, -FI_ECANCELED);
	zrndv_vc_reply(vc, &cancel, sizeof(cancel), NULL);
}

void zrndv_cancel(struct zrndv_ep *ep, void *context)
{
	struct zrndv_request *request = find_receive(ep, context);

	if (request) {
		zrndv_receive_fail(ep, request, -FI_ECANCELED, NULL);
		return;
	}
	/* Injected operations have no context, and the program takes them to have gone. */
	request = context ? find_operation(ep, context) : NULL;
	if (!request)
		return;
	if (request->end) {
		cancel_transfer(request);
	} else if (request->vc) {
		struct zrndv_vc *vc = request->vc;

		zrndv_ordered_remove(request, -FI_ECANCELED);
		zrndv_flow_resume(vc);
	} else {
		cancel_unacked(ep, request);
	}
}

int zrndv_cancel_on_frame(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	struct search search = { .ep = vc->ep,
				 .index = &vc->ep->transfers_by_peer_id,
				 .key = frame->wire.cancel.id,
				 .vc = vc };
	struct zrndv_unexpected *message;
	struct zrndv_request *request;

	ADD_NEW(&search, &vc->transfers, transfer_entry);
	request = look_up(&search);
	if (frame->wire.header.flags & ZRNDV_CUT) {
		if (vc->flow.head_sink && vc->flow.head_sink != request)
			return -EPROTO;
		vc->flow.head_left = 0;
	}
	/* If it is not found, it has arrived whole or has been refused. */
	if (!request)
		return 0;
	message = request->transfer.unmatched ? request->unexpected : NULL;
	zrndv_transfer_end(request, -FI_ENODATA);
	if (message && !message->claimed)
		zrndv_unexpected_withdraw(vc->ep, message);
	return 0;
}
