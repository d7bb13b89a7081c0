/* SPDX-License-Identifier: BSD-2-Clause */
/* Serving a peer's reads, writes and atomics, and revoking them when their region closes. */
#include "proto/target.h"

#include "base/copy.h"
#include "core/budget.h"
#include "proto/ack.h"
#include "proto/arithmetic.h"
#include "proto/credit.h"
#include "proto/grant.h"
#include "proto/receiver.h"
#include "proto/sender.h"
#include "proto/share.h"
#include "proto/short.h"

_Static_assert(sizeof(struct zrndv_request) + sizeof(struct zrndv_transfer) + ZRNDV_HEADER_MAX +
			       2 * ZRNDV_LINE <=
		       ZRNDV_CHARGE_LONG,
	       "the charge of a long RMA covers its memory here, rkeys included");

/* The memory that an operation reaches. */
struct target {
	uint64_t kind;	 /* the flags of its completion here */
	uint64_t access; /* the rights that it needs */
	struct zrndv_span span;
	struct iovec iov[ZRNDV_IOV_MAX];
	struct zrndv_region *region[ZRNDV_IOV_MAX];
};

static void classify(const struct zrndv_header *header, struct target *target)
{
	if (header->opcode != ZRNDV_FRAME_ATOMIC) {
		target->access =
			header->opcode == ZRNDV_FRAME_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
		target->kind = FI_RMA | target->access;
		return;
	}
	/* A fetching atomic counts as a read, but needs the right to write unless it only reads. */
	target->access = header->flags & ZRNDV_FETCH ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	target->kind = FI_ATOMIC | target->access;
	if (ZRNDV_ARG_ARITHMETIC(header->arg) != FI_ATOMIC_READ)
		target->access |= FI_REMOTE_WRITE;
}

/*
 * Finds the memory of each range. An error is no fault of the connection: the initiator reports it.
 */
static int look_up(struct zrndv_vc *vc, const struct zrndv_wire_rma *rma, struct target *target)
{
	struct zrndv_rx_ctx *rx = vc->rx;

	target->span = (struct zrndv_span){ target->iov, ZRNDV_ARG_RANGES(rma->header.arg), 0, 0 };
	if ((rx->ctx.caps & target->kind) != target->kind)
		return -FI_EACCES;
	for (size_t i = 0; i < target->span.count; i++) {
		const struct fi_rma_iov *range = &rma->range[i];
		struct zrndv_region *region = zrndv_regions_find_cached(
			&vc->worker->domain->regions, &rx->last_region, range->key);

		if (zrndv_unlikely(!region))
			return -FI_EKEYREJECTED;
		if (zrndv_unlikely(!zrndv_region_allows(region, range->addr, range->len,
							target->access, &target->iov[i])))
			return -FI_EACCES;
		target->region[i] = region;
		if (__builtin_add_overflow(target->span.len, range->len, &target->span.len))
			return -FI_EMSGSIZE;
	}
	return 0;
}

/* A region's counter counts a write once, however many of its ranges lie in that region. */
static void count_write(struct zrndv_region *const *region, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		size_t first = 0;

		while (region[first] != region[i])
			first++;
		if (first == i)
			zrndv_counter_count(region[i]->counter, false);
	}
}

/* Fills in the completion here, which has a CQ entry only if the operation brings CQ data. */
static void describe(struct zrndv_vc *vc, struct zrndv_request *request,
		     const struct zrndv_wire_rma *rma, const struct target *target)
{
	bool has_data = rma->header.flags & ZRNDV_CQ_DATA;

	request->result = (struct fi_cq_tagged_entry){
		.flags = target->kind | (has_data ? FI_REMOTE_CQ_DATA : 0),
		.len = target->span.len,
		.data = rma->data,
	};
	request->flags = has_data ? FI_COMPLETION : 0;
	request->source = zrndv_rx_source(vc->rx, vc);
}

static void send_result(struct zrndv_vc *vc, const struct zrndv_header *answered, int err,
			const struct zrndv_span *bytes)
{
	unsigned int flags = answered->opcode == ZRNDV_FRAME_ATOMIC ? ZRNDV_OF_ATOMIC : 0;
	struct zrndv_header result =
		zrndv_header(vc, ZRNDV_FRAME_RESULT, flags, (unsigned int)-err);

	zrndv_vc_send_priority(vc, &result, sizeof(result), bytes);
}

static bool is_valid_atomic(const struct zrndv_frame *frame, const struct target *target)
{
	unsigned int datatype = ZRNDV_ARG_DATATYPE(frame->wire.header.arg);
	unsigned int op = ZRNDV_ARG_ARITHMETIC(frame->wire.header.arg);

	if (!zrndv_arithmetic_has(datatype, op) || target->span.len > ZRNDV_SHORT_MAX ||
	    frame->len != target->span.len * zrndv_arithmetic_operands(op))
		return false;
	/*
	 * The lengths fit 32 bits, and a 64-bit division can cost as much as the whole operation.
	 */
	for (size_t i = 0; i < target->span.count; i++)
		if ((uint32_t)target->iov[i].iov_len % (uint32_t)zrndv_arithmetic_size(datatype))
			return false;
	return true;
}

static void apply_atomic(struct zrndv_vc *vc, const struct zrndv_frame *frame,
			 const struct target *target)
{
	const struct zrndv_header *header = &frame->wire.header;
	char old[ZRNDV_SHORT_MAX];
	struct iovec iov = { old, target->span.len };
	unsigned int datatype = ZRNDV_ARG_DATATYPE(header->arg);
	struct zrndv_domain *domain = vc->worker->domain;
	/* Another worker of the domain may be updating the same elements, under another lock. */
	bool needs_mutex =
		domain->lock_per_worker && !zrndv_arithmetic_is_lock_free(datatype, &target->span);

	if (needs_mutex)
		pthread_mutex_lock(&domain->atomics_mutex);
	zrndv_arithmetic_apply(datatype, ZRNDV_ARG_ARITHMETIC(header->arg), &target->span,
			       frame->payload, old);
	if (needs_mutex)
		pthread_mutex_unlock(&domain->atomics_mutex);
	if (header->flags & ZRNDV_FETCH)
		send_result(vc, header, 0, &(struct zrndv_span){ &iov, 1, 0, iov.iov_len });
}

/* How many of the operation's first bytes its initiator has moved by itself. */
static uint64_t recalled(const struct zrndv_frame *frame)
{
	return frame->wire.header.flags & ZRNDV_RECALLED ? frame->wire.rma.data : 0;
}

static void apply_write(const struct zrndv_frame *frame, const struct target *target)
{
	size_t done = recalled(frame);

	if (zrndv_likely(!done))
		zrndv_copy_out_once_short(&target->span, frame->payload);
	else
		zrndv_copy_out_once(&(struct zrndv_span){ target->iov, target->span.count, done,
							  target->span.len - done },
				    (const char *)frame->payload + done);
}

/* Whether a short operation's payload agrees with its ranges. */
static bool is_valid_short(const struct zrndv_frame *frame, const struct target *target)
{
	switch (frame->wire.header.opcode) {
	case ZRNDV_FRAME_WRITE:
		return frame->len == target->span.len && recalled(frame) <= frame->len;
	case ZRNDV_FRAME_READ:
		return !frame->len && target->span.len <= ZRNDV_SHORT_MAX;
	default:
		return is_valid_atomic(frame, target);
	}
}

static int serve_short(struct zrndv_vc *vc, const struct zrndv_frame *frame,
		       const struct target *target)
{
	const struct zrndv_header *header = &frame->wire.header;
	struct zrndv_request *request = NULL;

	if (!is_valid_short(frame, target))
		return -EPROTO;
	/* The request is taken first, since the operation cannot be undone or done again. */
	if (header->flags & ZRNDV_CQ_DATA) {
		request = zrndv_request_get(&vc->worker->requests, ZRNDV_REQUEST_TARGET);
		if (!request)
			return -FI_ENOMEM;
	}
	if (header->opcode == ZRNDV_FRAME_WRITE)
		apply_write(frame, target);
	else if (header->opcode == ZRNDV_FRAME_READ)
		send_result(vc, header, 0, &target->span);
	else
		apply_atomic(vc, frame, target);

	zrndv_count_short(vc->worker, frame->link->transport, target->kind, target->span.len);
	if (target->access & FI_REMOTE_WRITE)
		count_write(target->region, target->span.count);
	if (request) {
		describe(vc, request, &frame->wire.rma, target);
		zrndv_complete(&vc->rx->ctx, request, vc);
	} else {
		zrndv_counter_count(zrndv_ctx_counter(&vc->rx->ctx, target->kind), false);
	}
	return 0;
}

static void transfer_ended(struct zrndv_transfer *transfer)
{
	struct zrndv_request *request = transfer->request;
	struct zrndv_vc *vc = transfer->vc;

	assert(request->kind == ZRNDV_REQUEST_TARGET);
	zrndv_credit_release(vc, ZRNDV_CHARGE_LONG);
	vc->worker->catch_up.transfers--;
	/* Only the initiator reports an RMA that fails. */
	if (transfer->err) {
		zrndv_request_put(&vc->worker->requests, request);
		return;
	}
	if (request->result.flags & FI_REMOTE_WRITE)
		count_write(request->target.region, request->buffer.count);
	zrndv_complete(&vc->rx->ctx, request, vc);
}

/* The target of a read is the sender of its transfer. */
static void start_sending(struct zrndv_vc *vc, const struct zrndv_frame *frame,
			  struct zrndv_request *request, struct zrndv_transfer *transfer)
{
	/* The read can arrive before we have a link to answer on. The answer then waits for one. */
	const struct zrndv_link *link = vc->peer.tx ? vc->peer.tx : frame->link;
	struct zrndv_outgoing out;

	zrndv_transfer_begin(transfer, vc, ZRNDV_SEND_EAGER, request->buffer.len, link->transport);
	zrndv_transfer_add_to_peers(transfer, frame->long_op.id);
	zrndv_transfer_set_owner(transfer, request, transfer_ended);
	out.wire.header = zrndv_header(vc, ZRNDV_FRAME_READ_RTS, 0, 0);
	out.wire.read_rts.id = transfer->peer_id;
	out.len = sizeof(out.wire.read_rts);
	zrndv_sender_plan(transfer, link, &out);
	zrndv_vc_send_priority(vc, &out.wire, out.len, NULL);
	zrndv_sender_leave_eager(transfer);
}

static int serve_long(struct zrndv_vc *vc, const struct zrndv_frame *frame,
		      const struct target *target)
{
	struct zrndv_worker *worker = vc->worker;
	struct zrndv_transfer *transfer;
	struct zrndv_request *request;

	if (frame->long_op.len != target->span.len)
		return -EPROTO;
	transfer = zrndv_transfer_get(worker);
	if (!transfer)
		return -FI_ENOMEM;
	request = zrndv_request_get(&worker->requests, ZRNDV_REQUEST_TARGET);
	if (!request) {
		zrndv_transfer_put(worker, transfer);
		return -FI_ENOMEM;
	}
	describe(vc, request, &frame->wire.rma, target);
	zrndv_buffer_set(&request->buffer, target->span);
	for (size_t i = 0; i < target->span.count; i++)
		request->target.region[i] = target->region[i];
	zrndv_budget_hold(vc, ZRNDV_CHARGE_LONG);
	worker->catch_up.transfers++;
	if (frame->wire.header.opcode == ZRNDV_FRAME_READ) {
		start_sending(vc, frame, request, transfer);
	} else {
		zrndv_receiver_begin(transfer, vc, frame);
		zrndv_transfer_set_owner(transfer, request, transfer_ended);
		zrndv_receiver_start(transfer);
	}
	return 0;
}

static void refuse(struct zrndv_vc *vc, const struct zrndv_frame *frame, int err)
{
	if (!(frame->wire.header.flags & ZRNDV_LONG)) {
		send_result(vc, &frame->wire.header, err, NULL);
		return;
	}
	zrndv_transfer_send_fin(vc, frame->long_op.id, err, 0);
	/* A write's eager fragments follow all the same, and are dropped. */
	vc->streams.eager_left = frame->long_op.eager_len;
	vc->streams.eager_id = 0;
}

static bool is_share(const struct zrndv_frame *frame)
{
	return frame->wire.header.flags & ZRNDV_SHARE;
}

static int serve_share(struct zrndv_vc *vc, const struct zrndv_frame *frame,
		       const struct target *target, int refusal)
{
	if (frame->wire.header.flags != ZRNDV_SHARE || frame->len > ZRNDV_RKEY_MAX)
		return -EPROTO;
	zrndv_share_serve(vc, frame, &target->span, refusal);
	return 0;
}

/* What the initiator has paid for the operation, whether or not it is refused. */
static size_t charge_of(const struct zrndv_frame *frame, const struct target *target)
{
	size_t asked = 0;

	if (frame->wire.header.flags & ZRNDV_LONG)
		return zrndv_charge_long(0);
	for (size_t i = 0;
	     target->kind & FI_REMOTE_READ && i < ZRNDV_ARG_RANGES(frame->wire.header.arg); i++)
		asked += frame->wire.rma.range[i].len;
	return ZRNDV_CHARGE_SHORT + frame->len + zrndv_min(asked, ZRNDV_SHORT_MAX);
}

/*
 * An ACK usually waits for the arbiter, so that it can cover a whole batch. But an operation that
 * ends a lull is probably alone, and in shared memory that wait would show in its round trip.
 */
static void count_and_ack(struct zrndv_vc *vc, const struct zrndv_link *link)
{
	bool ends_lull = vc->worker->polls - vc->direct.written_in > 2;

	vc->direct.written_in = vc->worker->polls;
	if (!ends_lull || !link->ops->hold || !vc->short_cut_limit) {
		zrndv_ack_count_received(vc, true);
		return;
	}
	zrndv_ack_count_received(vc, false);
	vc->streams.ack_due = true;
	if (!zrndv_ack_send_due(vc))
		zrndv_vc_schedule(vc);
}

/* Deals with the flags of direct RMA. False if the operation has still to be served as usual. */
static ZRNDV_NOINLINE bool serve_flagged(struct zrndv_vc *vc, const struct zrndv_frame *frame,
					 const struct target *target, int refusal, int *err)
{
	if (frame->wire.header.flags & ZRNDV_WANT_GRANT)
		zrndv_grant_answer(vc, frame);
	if (recalled(frame) != ZRNDV_RECALLED_WHOLE) {
		if (!is_share(frame))
			return false;
		*err = serve_share(vc, frame, target, refusal);
	}
	if (*err)
		return true;
	zrndv_ack_count_received(vc, false);
	*err = zrndv_credit_charge(vc, is_share(frame) ? ZRNDV_CHARGE_SHORT + frame->len :
							 charge_of(frame, target));
	return true;
}

int zrndv_target_on_rma(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	unsigned int flags = frame->wire.header.flags;
	struct target target;
	int refusal, err = 0;

	classify(&frame->wire.header, &target);
	refusal = look_up(vc, &frame->wire.rma, &target);
	vc->worker->catch_up.wanted = true;
	if (zrndv_unlikely(flags & (ZRNDV_WANT_GRANT | ZRNDV_RECALLED | ZRNDV_SHARE)) &&
	    target.kind & FI_RMA && serve_flagged(vc, frame, &target, refusal, &err))
		return err;
	if (zrndv_unlikely(refusal))
		refuse(vc, frame, refusal);
	else
		err = flags & ZRNDV_LONG ? serve_long(vc, frame, &target) :
					   serve_short(vc, frame, &target);
	if (err)
		return err;
	/* A FIN answers a long operation, and a RESULT one that is refused. */
	if (!refusal && (flags & (ZRNDV_WANT_ACK | ZRNDV_LONG)) == ZRNDV_WANT_ACK)
		count_and_ack(vc, frame->link);
	else
		zrndv_ack_count_received(vc, false);
	return zrndv_credit_charge(vc, charge_of(frame, &target));
}

static bool uses(const struct zrndv_request *request, const struct zrndv_region *region)
{
	if (request && request->kind == ZRNDV_REQUEST_TARGET)
		for (size_t i = 0; i < request->buffer.count; i++)
			if (request->target.region[i] == region)
				return true;
	return false;
}

static void revoke_from(struct zrndv_vc *vc, const struct zrndv_region *region)
{
	struct zrndv_transfer *transfer;

	ZRNDV_FOREACH_SAFE(transfer, &vc->peer_transfers, peer_entry)
		if (uses(transfer->request, region))
			zrndv_transfer_fail_both_ends(transfer, -FI_EKEYREJECTED);
}

void zrndv_target_withdraw(struct zrndv_region *region)
{
	struct zrndv_worker *worker;

	TAILQ_FOREACH(worker, &region->domain->workers, entry) {
		zrndv_grant_withdraw(worker, region);
		if (worker->sleepers)
			zrndv_wait_rearm(worker);
	}
}

void zrndv_target_withdraw_all(struct zrndv_worker *worker)
{
	struct zrndv_region *region, *next;

	HASH_ITER(desc_hh, worker->domain->regions.by_desc, region, next)
		zrndv_grant_withdraw(worker, region);
}

void zrndv_target_revoke(struct zrndv_region *region)
{
	struct zrndv_worker *worker;
	struct zrndv_peer *peer;

	assert(zrndv_domain_is_locked(region->domain));
	TAILQ_FOREACH(worker, &region->domain->workers, entry) {
		worker->rx->last_region = NULL;
		for (peer = TAILQ_FIRST(&worker->cm.peers); peer && worker->catch_up.transfers;
		     peer = TAILQ_NEXT(peer, entry))
			revoke_from(zrndv_vc_of(peer), region);
	}
	zrndv_target_withdraw(region);
}
