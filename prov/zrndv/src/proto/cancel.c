/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finding what is to be cancelled, and ending it.
 *
 * A linear search would make cancelling n operations take quadratic time, but keeping an index
 * would slow every post. So each search first indexes whatever has come since the last one. That is
 * cheap because lists grow only at their tails: the members that are not yet indexed are the last.
 */
#include "proto/cancel.h"

#include "proto/header.h"
#include "proto/send_queue.h"
#include "proto/transfer.h"
#include "proto/unexpected.h"

/* Sets `item` to the first member of the list that is not yet indexed, or to NULL. */
#define FIND_FIRST_NEW(item, list, head_type, link, index_entry) \
	do { \
		(item) = NULL; \
		for (__typeof__(item) at_ = TAILQ_LAST(list, head_type); \
		     at_ && !at_->index_entry.key; at_ = TAILQ_PREV(at_, head_type, link)) \
			(item) = at_; \
	} while (0)

struct search {
	struct zrndv_ctx *ctx;
	void *context;
	bool out_of_memory;		 /* after that none is added, so that no list has a gap */
	struct zrndv_request *unindexed; /* a hit among those that could not be added */
};

static void index_new_requests(struct search *search, struct zrndv_requests *list)
{
	struct zrndv_request *request;

	FIND_FIRST_NEW(request, list, zrndv_requests, entry, by_context);
	for (; request; request = TAILQ_NEXT(request, entry)) {
		void *context = request->result.op_context;

		search->out_of_memory = search->out_of_memory ||
					!zrndv_index_add(&search->ctx->by_context,
							 (uintptr_t)context, &request->by_context);
		if (search->out_of_memory && !search->unindexed && context == search->context)
			search->unindexed = request;
	}
}

static struct zrndv_request *look_up(const struct search *search)
{
	struct zrndv_index_entry *entry =
		zrndv_index_find(&search->ctx->by_context, (uintptr_t)search->context);

	return entry ? zrndv_container(entry, struct zrndv_request, by_context) : search->unindexed;
}

bool zrndv_cancel_receive(struct zrndv_rx_ctx *rx, void *context)
{
	struct search search = { .ctx = &rx->ctx, .context = context };
	struct zrndv_request *receive;

	assert(zrndv_worker_is_locked(rx->ctx.worker));
	for (size_t i = 0; i < ZRNDV_COUNT(rx->queues); i++)
		index_new_requests(&search, &rx->queues[i].posted.order);
	receive = look_up(&search);
	if (receive)
		zrndv_receive_fail(rx, receive, -FI_ECANCELED, NULL);
	return receive;
}

static struct zrndv_request *find_op(struct zrndv_tx_ctx *tx, void *context)
{
	struct search search = { .ctx = &tx->ctx, .context = context };
	struct zrndv_request *request = look_up(&search);
	struct zrndv_peer *peer;

	if (request)
		return request;
	TAILQ_FOREACH(peer, &tx->ctx.worker->cm.peers, entry) {
		struct zrndv_vc *vc = zrndv_vc_of(peer);

		/* The send queue is last, since its members move on to the other two lists. */
		index_new_requests(&search, &vc->unacked);
		index_new_requests(&search, &vc->transferring);
		index_new_requests(&search, &vc->send_queue);
	}
	return look_up(&search);
}

/*
 * The request stays in its list, to take the peer's answer in silence. Another reports the error.
 */
static void cancel_unacked(struct zrndv_ctx *ctx, struct zrndv_request *request)
{
	struct zrndv_request *report = zrndv_request_get(&ctx->worker->requests, ZRNDV_REQUEST_OP);

	if (!report)
		return;
	report->result = request->result;
	report->flags = request->flags;
	report->err = -FI_ECANCELED;
	zrndv_complete(ctx, report, NULL);

	request->flags = FI_DISCARD;
	/* Under the context NULL it is never found again, and leaves no gap in the indexed ones. */
	request->result.op_context = NULL;
	zrndv_index_remove(&request->by_context);
	zrndv_index_add(&ctx->by_context, 0, &request->by_context);
}

static void cancel_transfer(struct zrndv_request *request)
{
	struct zrndv_vc *vc = request->op.vc;
	struct zrndv_ranges *cancelled = &vc->streams.cancelled;
	unsigned int flags = request->op.state == ZRNDV_OP_SENDING_EAGER ? ZRNDV_CUT : 0;
	struct zrndv_wire_cancel cancel = { zrndv_header(vc, ZRNDV_FRAME_CANCEL, flags, 0),
					    request->op.transfer->id };
	uint64_t number = request->op.number;

	/* If the connection breaks, only the latest numbers matter. So the oldest make room. */
	if (!zrndv_ranges_add(cancelled, number, number + 1)) {
		zrndv_ranges_remove(cancelled, 0, cancelled->range[0].to);
		zrndv_ranges_add(cancelled, number, number + 1);
	}
	zrndv_send_queue_fail(request, -FI_ECANCELED);
	zrndv_vc_send_priority(vc, &cancel, sizeof(cancel), NULL);
}

void zrndv_cancel_request(struct zrndv_tx_ctx *tx, struct zrndv_request *request)
{
	/* A direct operation has begun no transfer, and has no number. */
	if (request->op.state == ZRNDV_OP_QUEUED || request->op.state == ZRNDV_OP_IN_FLIGHT)
		zrndv_send_queue_fail(request, -FI_ECANCELED);
	else if (request->op.state == ZRNDV_OP_UNACKED)
		cancel_unacked(&tx->ctx, request);
	else
		cancel_transfer(request);
}

bool zrndv_cancel_op(struct zrndv_tx_ctx *tx, void *context)
{
	assert(zrndv_worker_is_locked(tx->ctx.worker));
	/* Injected operations have no context, and the program takes them to have gone. */
	struct zrndv_request *request = context ? find_op(tx, context) : NULL;

	if (request)
		zrndv_cancel_request(tx, request);
	return request;
}

/*
 * The transfer that the peer began, and calls `id`. NULL if it has arrived whole, or was refused.
 */
static struct zrndv_transfer *find_by_peer_id(struct zrndv_vc *vc, uint64_t id)
{
	struct zrndv_index *index = &vc->worker->transfers_by_peer_id;
	struct zrndv_transfer *transfer;

	FIND_FIRST_NEW(transfer, &vc->peer_transfers, zrndv_transfers, peer_entry, by_peer_id);
	while (transfer && zrndv_index_add(index, transfer->peer_id, &transfer->by_peer_id))
		transfer = TAILQ_NEXT(transfer, peer_entry);
	for (; transfer; transfer = TAILQ_NEXT(transfer, peer_entry))
		if (transfer->peer_id == id)
			return transfer;

	/* Different peers may use the same id. */
	for (struct zrndv_index_entry *entry = zrndv_index_find(index, id); entry;
	     entry = TAILQ_NEXT(entry, same_key)) {
		transfer = zrndv_container(entry, struct zrndv_transfer, by_peer_id);
		if (transfer->vc == vc)
			return transfer;
	}
	return NULL;
}

int zrndv_cancel_on_frame(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	struct zrndv_transfer *transfer = find_by_peer_id(vc, frame->wire.cancel.id);
	struct zrndv_unexpected *message;

	if (frame->wire.header.flags & ZRNDV_CUT && vc->streams.eager_left) {
		struct zrndv_transfer *arriving = zrndv_transfer_find(vc, vc->streams.eager_id);

		if (arriving && arriving != transfer)
			return -EPROTO;
		vc->streams.eager_left = 0;
	}
	if (!transfer)
		return 0;
	message = transfer->message;
	zrndv_transfer_end(transfer, -FI_ENODATA);
	/*
	 * The program has been promised a claimed message, so that one fails its receive instead.
	 */
	if (message && !message->claimed)
		zrndv_unexpected_withdraw(message);
	return 0;
}
