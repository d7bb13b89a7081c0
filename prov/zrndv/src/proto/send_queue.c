/* SPDX-License-Identifier: BSD-2-Clause */
/* Queueing our operations, starting each when its turn comes, and completing the long ones. */
#include "proto/send_queue.h"

#include "proto/direct.h"
#include "proto/grant.h"
#include "proto/recall.h"
#include "proto/sender.h"
#include "proto/share.h"
#include "proto/short.h"

/* The memory that a queued operation takes. */
static size_t bytes_of(const struct zrndv_request *request)
{
	return sizeof(*request) + request->op.injected.iov_len +
	       (request->op.transfer ? sizeof(struct zrndv_transfer) : 0);
}

/* Under FI_INJECT the program's buffer is its own again when the call returns. */
static bool copy_injected(struct zrndv_op_part *part, struct zrndv_span out)
{
	void *copy =
		out.len > sizeof(part->injected_words) ? malloc(out.len) : part->injected_words;

	if (!copy)
		return false;
	zrndv_span_gather(copy, out);
	part->injected = (struct iovec){ copy, out.len };
	return true;
}

static void free_injected(struct zrndv_op_part *part)
{
	if (part->injected.iov_base != part->injected_words)
		free(part->injected.iov_base);
}

/* Stores the arguments, with their arrays moved into the request. */
static void store_args(struct zrndv_request *request, const struct zrndv_op *op)
{
	struct zrndv_op *args = &request->op.args;
	struct zrndv_span *own = op->kind & FI_READ ? &args->in : &args->out;

	*args = *op;
	if (op->flags & FI_INJECT)
		args->out = (struct zrndv_span){ &request->op.injected, 1, 0, op->out.len };
	zrndv_buffer_set(&request->buffer, *own);
	zrndv_buffer_set_desc(&request->buffer, own->count,
			      op->flags & FI_INJECT ? NULL : op->desc);
	own->iov = request->buffer.iov;
	args->desc = request->buffer.desc;
	for (size_t i = 0; i < op->ranges; i++)
		request->op.range[i] = op->range[i];
	args->range = request->op.range;
}

int zrndv_send_queue_add(struct zrndv_vc *vc, const struct zrndv_op *op)
{
	struct zrndv_worker *worker = vc->worker;
	struct zrndv_request *request = zrndv_request_get(&worker->requests, ZRNDV_REQUEST_OP);
	struct zrndv_op_part *part;

	/*
	 * An operation with bytes in both directions is an atomic, and those are always injected.
	 */
	assert(op->flags & FI_INJECT || !op->out.len || !op->in.len);
	if (!request)
		return -FI_ENOMEM;
	part = &request->op;
	request->source = FI_ADDR_NOTAVAIL;
	part->injected = (struct iovec){ 0 };
	part->transfer = NULL;
	part->direct.share = NULL;
	part->direct.begun = part->direct.failed = part->direct.returned = false;
	if (op->flags & FI_INJECT && !copy_injected(part, op->out))
		goto put_request;
	if (!zrndv_op_is_short(vc->tx, op) && !(part->transfer = zrndv_transfer_get(worker)))
		goto free_copy;
	request->result =
		(struct fi_cq_tagged_entry){ .op_context = op->context, .flags = op->kind };
	request->flags = op->flags;
	part->vc = vc;
	part->state = ZRNDV_OP_QUEUED;
	store_args(request, op);

	TAILQ_INSERT_TAIL(&vc->send_queue, request, entry);
	vc->send_queue_bytes += bytes_of(request);
	zrndv_vc_review_short_cut(vc);
	return 0;

free_copy:
	free_injected(part);
put_request:
	zrndv_request_put(&worker->requests, request);
	return -FI_ENOMEM;
}

static void dequeue(struct zrndv_vc *vc, struct zrndv_request *request)
{
	assert(request->op.state == ZRNDV_OP_QUEUED || request->op.state == ZRNDV_OP_SENDING_EAGER);
	TAILQ_REMOVE(&vc->send_queue, request, entry);
	vc->send_queue_bytes -= bytes_of(request);
}

bool zrndv_send_queue_is_fenced(const struct zrndv_vc *vc)
{
	const struct zrndv_request *first = TAILQ_FIRST(&vc->send_queue);

	/* One that has been in flight has passed its fence, and what is pending now came later. */
	return first->op.state == ZRNDV_OP_QUEUED && first->flags & FI_FENCE &&
	       !first->op.direct.returned &&
	       (!TAILQ_EMPTY(&vc->unacked) || !TAILQ_EMPTY(&vc->transferring) ||
		!TAILQ_EMPTY(&vc->direct.in_flight));
}

static unsigned int wants_of(struct zrndv_vc *vc, const struct zrndv_op *op)
{
	return (zrndv_op_wants_ack(vc->tx, op) ? ZRNDV_WANT_ACK : 0) |
	       (zrndv_grant_is_wanted(vc, op) ? ZRNDV_WANT_GRANT : 0);
}

static bool send_short(struct zrndv_vc *vc, struct zrndv_request *request, ssize_t *quota)
{
	const struct zrndv_op *op = &request->op.args;
	unsigned int wants = wants_of(vc, op);
	/* A later direct operation has to know that this one has landed, even if nobody else does.
	 */
	bool shows_landing =
		op->kind == (FI_RMA | FI_WRITE) && !vc->peer.tx->ops->recall && vc->peer.tx->direct;

	if (!zrndv_short_send(vc->worker, vc, op, wants | (shows_landing ? ZRNDV_WANT_ACK : 0),
			      vc->peer.tx->ops->send, zrndv_worker_send_flags(vc->worker)))
		return false;
	if (wants & ZRNDV_WANT_GRANT)
		zrndv_grant_expect(vc, op);
	*quota -= (ssize_t)(sizeof(struct zrndv_wire_send) + op->out.len);
	dequeue(vc, request);
	free_injected(&request->op);
	if (wants & ZRNDV_WANT_ACK || op->kind & FI_READ)
		zrndv_short_await_answer(vc, request);
	else
		zrndv_complete(&vc->tx->ctx, request, vc);
	return true;
}

/*
 * Whether later operations could overtake it. They cannot pass an eager write, which goes in order.
 */
static bool is_unordered_rma(const struct zrndv_transfer *transfer)
{
	uint64_t kind = transfer->request->result.flags;

	return kind & FI_READ || (kind & FI_WRITE && transfer->rendezvous);
}

static void transfer_ended(struct zrndv_transfer *transfer)
{
	struct zrndv_request *request = transfer->request;
	struct zrndv_vc *vc = transfer->vc;

	assert(request->kind == ZRNDV_REQUEST_OP && request->op.transfer == transfer);
	if (request->op.state == ZRNDV_OP_TRANSFERRING)
		TAILQ_REMOVE(&vc->transferring, request, entry);
	else
		dequeue(vc, request);
	vc->streams.unordered_rma -= is_unordered_rma(transfer);
	vc->worker->catch_up.transfers -= !!(request->result.flags & FI_RMA);
	if (transfer->wants_fin && !transfer->err && vc->direct.eager_write <= request->op.number)
		vc->direct.eager_write = 0;
	free_injected(&request->op);
	request->err = transfer->err;
	zrndv_complete(&vc->tx->ctx, request, vc);
	zrndv_vc_resume(vc);
}

/* Sends the header of a long operation. If the link is full, the priority queue takes it. */
static void begin_long(struct zrndv_vc *vc, struct zrndv_request *request)
{
	struct zrndv_transfer *transfer = request->op.transfer;
	const struct zrndv_op *op = &request->op.args;
	uint64_t header[ZRNDV_OP_HEADER_WORDS];
	unsigned int wants = wants_of(vc, op);
	size_t len = zrndv_op_header(vc, op, wants, header);
	bool reads = op->kind & FI_READ;
	struct zrndv_outgoing out;

	memcpy(out.wire.bytes, header, len);
	out.wire.header.flags |= ZRNDV_LONG;
	out.len = len + sizeof(struct zrndv_wire_long);
	zrndv_transfer_begin(transfer, vc, reads ? ZRNDV_RECV_WAIT_RTS : ZRNDV_SEND_EAGER,
			     request->buffer.len, vc->peer.tx->transport);
	zrndv_transfer_set_owner(transfer, request, transfer_ended);
	if (reads)
		memcpy(out.wire.bytes + len,
		       &(struct zrndv_wire_long){ transfer->id, transfer->total, 0 },
		       sizeof(struct zrndv_wire_long));
	else
		zrndv_sender_plan(transfer, vc->peer.tx, &out);

	request->op.state = ZRNDV_OP_SENDING_EAGER;
	request->op.number = ++vc->streams.sent;
	vc->streams.unordered_rma += is_unordered_rma(transfer);
	vc->credit.sent += zrndv_charge_long(op->kind & FI_SEND ? transfer->eager_len : 0);
	zrndv_vc_send_priority(vc, &out.wire, out.len, NULL);
	if (!(op->kind & FI_RMA))
		return;
	vc->direct.last_rma = request->op.number;
	if (!reads)
		vc->direct.eager_write = request->op.number;
	if (wants & ZRNDV_WANT_GRANT)
		zrndv_grant_expect(vc, op);
	vc->worker->catch_up.transfers++;
	vc->worker->catch_up.wanted = true;
}

static enum zrndv_status serve_by_frames(struct zrndv_vc *vc, struct zrndv_request *request,
					 ssize_t *quota)
{
	struct zrndv_transfer *transfer = request->op.transfer;
	enum zrndv_status status;

	if (!transfer && request->result.flags & FI_RMA && vc->peer.tx->ops->recall)
		zrndv_recall_watch(vc);
	if (!STAILQ_EMPTY(&vc->priority_queue))
		return ZRNDV_BLOCKED;
	if (request->op.state == ZRNDV_OP_QUEUED) {
		if (vc->credit.sent >= vc->credit.send_limit || vc->direct.awaited)
			return ZRNDV_IDLE;
		if (!transfer)
			return send_short(vc, request, quota) ? ZRNDV_RUNNABLE : ZRNDV_BLOCKED;
		begin_long(vc, request);
		*quota -= ZRNDV_LINE;
	}
	assert(transfer);
	if (zrndv_transfer_is_sender(transfer) &&
	    !zrndv_sender_send_eager(transfer, quota, &status))
		return status;
	dequeue(vc, request);
	request->op.state = ZRNDV_OP_TRANSFERRING;
	TAILQ_INSERT_TAIL(&vc->transferring, request, entry);
	if (zrndv_transfer_is_sender(transfer))
		zrndv_sender_leave_eager(transfer);
	return ZRNDV_RUNNABLE;
}

/* A queued operation that will not go as a long one after all gives its transfer back. */
static void drop_unused_transfer(struct zrndv_vc *vc, struct zrndv_request *request)
{
	assert(request->op.state == ZRNDV_OP_QUEUED);
	if (!request->op.transfer)
		return;
	zrndv_transfer_put(vc->worker, request->op.transfer);
	request->op.transfer = NULL;
	vc->send_queue_bytes -= sizeof(struct zrndv_transfer);
}

/* Completes a queued operation that has sent no frame. */
static void end_unsent(struct zrndv_vc *vc, struct zrndv_request *request)
{
	drop_unused_transfer(vc, request);
	dequeue(vc, request);
	free_injected(&request->op);
	zrndv_complete(&vc->tx->ctx, request, vc);
}

static void put_in_flight(struct zrndv_vc *vc, struct zrndv_request *request)
{
	struct zrndv_direct_part *part = &request->op.direct;

	dequeue(vc, request);
	request->op.state = ZRNDV_OP_IN_FLIGHT;
	TAILQ_INSERT_TAIL(&vc->direct.in_flight, request, entry);
	/* Programs that ask for no order still expect nothing to pass what could have been eager.
	 */
	part->awaited = vc->tx->orders_rma || part->small;
	vc->direct.awaited += part->awaited;
	vc->direct.halted = part->len < request->buffer.len || (part->share && part->awaited);
}

/* Puts it back before all that have not started, and behind those that came back earlier. */
static void return_to_queue(struct zrndv_vc *vc, struct zrndv_request *request)
{
	struct zrndv_request *next = TAILQ_FIRST(&vc->send_queue);

	TAILQ_REMOVE(&vc->direct.in_flight, request, entry);
	vc->direct.awaited -= request->op.direct.awaited;
	while (next && (next->op.state != ZRNDV_OP_QUEUED || next->op.direct.returned))
		next = TAILQ_NEXT(next, entry);
	if (next)
		TAILQ_INSERT_BEFORE(next, request, entry);
	else
		TAILQ_INSERT_TAIL(&vc->send_queue, request, entry);
	/* cancel.c relies on the indexed members of a list being its first. */
	zrndv_index_remove(&request->by_context);
	if (next && next->by_context.key)
		zrndv_index_add(&vc->tx->ctx.by_context, (uintptr_t)request->result.op_context,
				&request->by_context);
	request->op.state = ZRNDV_OP_QUEUED;
	request->op.direct.returned = true;
	vc->send_queue_bytes += bytes_of(request);
}

void zrndv_send_queue_direct_done(struct zrndv_nic_work *work, int err)
{
	struct zrndv_request *request = zrndv_container(work, struct zrndv_request, op.direct.work);
	struct zrndv_vc *vc = request->op.vc;

	assert(request->op.state == ZRNDV_OP_IN_FLIGHT);
	return_to_queue(vc, request);
	if (zrndv_direct_piece_done(request, err) == ZRNDV_STEP_ENDED)
		end_unsent(vc, request);
	/* Those behind one that has failed will fail too, and must go again in their order. */
	vc->direct.halted = (vc->direct.halted || err) && !TAILQ_EMPTY(&vc->direct.in_flight);
	zrndv_vc_review_short_cut(vc);
	zrndv_vc_resume(vc);
}

static enum zrndv_status serve_directly(struct zrndv_vc *vc, struct zrndv_request *request,
					ssize_t *quota)
{
	switch (zrndv_direct_step(request, quota)) {
	case ZRNDV_STEP_ENDED:
		end_unsent(vc, request);
		return ZRNDV_RUNNABLE;
	case ZRNDV_STEP_MORE:
		return ZRNDV_RUNNABLE;
	case ZRNDV_STEP_IN_FLIGHT:
		put_in_flight(vc, request);
		return ZRNDV_RUNNABLE;
	case ZRNDV_STEP_NO_ROOM:
		return ZRNDV_BLOCKED;
	case ZRNDV_STEP_SPIN:
		*quota = 0;
		return ZRNDV_RUNNABLE;
	case ZRNDV_STEP_WAIT:
		return ZRNDV_IDLE;
	default:
		return serve_by_frames(vc, request, quota);
	}
}

static enum zrndv_status serve_first(struct zrndv_vc *vc, struct zrndv_request *request,
				     ssize_t *quota)
{
	if (request->op.state != ZRNDV_OP_QUEUED)
		return serve_by_frames(vc, request, quota);
	if (vc->direct.halted || zrndv_vc_awaits_rma(vc) || zrndv_send_queue_is_fenced(vc))
		return ZRNDV_IDLE;
	if (request->flags & FI_FENCE)
		vc->direct.fence = vc->streams.sent;
	/* What is left of a long one would go as a long one, which cannot be recalled. */
	if (request->result.flags & FI_RMA && !request->op.direct.failed &&
	    (request->op.direct.begun || zrndv_direct_suits(vc, &request->op.args)))
		return serve_directly(vc, request, quota);
	return serve_by_frames(vc, request, quota);
}

enum zrndv_status zrndv_send_queue_serve(struct zrndv_vc *vc, ssize_t *quota)
{
	enum zrndv_status status = ZRNDV_RUNNABLE;

	while (!TAILQ_EMPTY(&vc->send_queue)) {
		if (status != ZRNDV_RUNNABLE || *quota <= 0)
			return status;
		status = serve_first(vc, TAILQ_FIRST(&vc->send_queue), quota);
	}
	return ZRNDV_IDLE;
}

void zrndv_send_queue_fail(struct zrndv_request *request, int err)
{
	struct zrndv_vc *vc = request->op.vc;

	assert(request->kind == ZRNDV_REQUEST_OP && request->op.state != ZRNDV_OP_UNACKED);
	if (request->op.state == ZRNDV_OP_IN_FLIGHT) {
		struct zrndv_direct_part *part = &request->op.direct;

		if (part->share) {
			/* The target may still be storing it, and must not be passed. */
			vc->direct.last_rma = zrndv_max(vc->direct.last_rma, part->share->number);
			zrndv_share_free(request);
		} else {
			part->link->ops->abort(part->link, &part->work);
		}
		return_to_queue(vc, request);
		vc->direct.halted = !TAILQ_EMPTY(&vc->direct.in_flight);
	}
	if (request->op.state != ZRNDV_OP_QUEUED) {
		zrndv_transfer_end(request->op.transfer, err);
		return;
	}
	request->err = err;
	end_unsent(vc, request);
	zrndv_vc_resume(vc);
}

static void fail_list(struct zrndv_requests *list, int err)
{
	struct zrndv_request *request;

	ZRNDV_FOREACH_SAFE(request, list, entry)
		zrndv_send_queue_fail(request, err);
}

void zrndv_send_queue_fail_all(struct zrndv_vc *vc, int err)
{
	fail_list(&vc->direct.in_flight, err);
	fail_list(&vc->transferring, err);
	fail_list(&vc->send_queue, err);
	zrndv_recall_unwatch(vc);
	zrndv_grant_reset(vc);
	free(vc->direct.share_tuning);
	vc->direct = (struct zrndv_direct_state){ 0 };
	TAILQ_INIT(&vc->direct.in_flight);
	assert(!vc->send_queue_bytes && !vc->streams.unordered_rma);
}

void zrndv_send_queue_keep_injected(struct zrndv_vc *vc)
{
	struct zrndv_header cut = zrndv_header(vc, ZRNDV_FRAME_EAGER, ZRNDV_CUT, 0);
	struct zrndv_request *request;

	/* A closing worker would not hear that a share has ended. */
	ZRNDV_FOREACH_SAFE(request, &vc->direct.in_flight, entry)
		if (request->op.direct.share)
			zrndv_send_queue_fail(request, -FI_ECANCELED);
	ZRNDV_FOREACH_SAFE(request, &vc->send_queue, entry) {
		bool begun = request->op.state == ZRNDV_OP_SENDING_EAGER;
		/* After fi_shutdown the program still waits for the completions that it asked for.
		 */
		bool awaited = request->flags & (FI_TRIGGER | (vc->tx->ctx.cq ? FI_COMPLETION : 0));

		if (!begun && !awaited && request->flags & FI_INJECT &&
		    !(request->result.flags & FI_READ)) {
			/* Nobody is left to wait for a fence, a match or an acknowledgement. */
			request->flags = FI_INJECT;
			request->op.args.flags &= FI_INJECT | FI_REMOTE_CQ_DATA;
			drop_unused_transfer(vc, request);
			continue;
		}
		zrndv_send_queue_fail(request, -FI_ECANCELED);
		if (begun)
			zrndv_vc_send_priority(vc, &cut, sizeof(cut), NULL);
	}
	fail_list(&vc->transferring, -FI_ECANCELED);
}
