/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/target.h"

#include "base/copy.h"
#include "proto/arithmetic.h"
#include "proto/op.h"
#include "proto/sink.h"
#include "proto/source.h"

/* What an operation reaches. */
struct target {
	uint64_t kind;	 /* the flags of its completion here */
	uint64_t access; /* the rights that it needs */
	struct zrndv_span span;
	struct iovec iov[ZRNDV_IOV_MAX];
	struct zrndv_region *region[ZRNDV_IOV_MAX];
};

static void classify(const struct zrndv_header *header, struct target *target)
{
	if (header->opcode != ZRNDV_OP_ATOMIC) {
		target->access = header->opcode == ZRNDV_OP_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
		target->kind = FI_RMA | target->access;
		return;
	}
	target->access = header->flags & ZRNDV_FETCH ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	target->kind = FI_ATOMIC | target->access;
	if (ZRNDV_ARG_HIGH(header->arg) != FI_ATOMIC_READ)
		target->access |= FI_REMOTE_WRITE;
}

/* An error here is the initiator's to report. */
static int look_up(struct zrndv_ep *ep, const struct zrndv_wire_rma *rma, struct target *target)
{
	target->span = (struct zrndv_span){ target->iov, ZRNDV_ARG_RANGES(rma->header.arg), 0, 0 };
	if ((ep->caps & target->kind) != target->kind)
		return -FI_EACCES;
	for (size_t i = 0; i < target->span.count; i++) {
		const struct fi_rma_iov *range = &rma->range[i];
		int err = zrndv_regions_check(&ep->domain->regions, range->key, range->addr,
					      range->len, target->access, &target->region[i],
					      &target->iov[i]);

		if (err)
			return err;
		if (__builtin_add_overflow(target->span.len, range->len, &target->span.len))
			return -FI_EMSGSIZE;
	}
	return 0;
}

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
	request->source = zrndv_ep_source(vc->ep, vc);
}

/* Its flags say what kind of operation it answers. */
static void send_result(struct zrndv_vc *vc, const struct zrndv_header *to, int err,
			const struct zrndv_span *bytes)
{
	struct zrndv_header result =
		zrndv_header(vc, ZRNDV_OP_RESULT, to->opcode, (unsigned int)-err);

	zrndv_vc_reply(vc, &result, sizeof(result), bytes);
}

static bool fits_atomic(const struct zrndv_frame *frame, const struct target *target)
{
	const struct zrndv_header *header = &frame->wire.header;
	unsigned int datatype = ZRNDV_ARG_DATATYPE(header->arg), op = ZRNDV_ARG_HIGH(header->arg);

	if (!zrndv_arithmetic_has(datatype, op) || target->span.len > ZRNDV_WHOLE_MAX ||
	    frame->len != target->span.len * zrndv_arithmetic_operands(op))
		return false;
	/* The lengths are short, and a 64-bit division can cost as much as all the rest. */
	for (size_t i = 0; i < target->span.count; i++)
		if ((uint32_t)target->iov[i].iov_len % (uint32_t)zrndv_arithmetic_size(datatype))
			return false;
	return true;
}

static void apply_atomic(struct zrndv_vc *vc, const struct zrndv_frame *frame,
			 const struct target *target)
{
	const struct zrndv_header *header = &frame->wire.header;
	char old[ZRNDV_WHOLE_MAX];
	struct iovec iov = { old, target->span.len };

	zrndv_arithmetic_apply(ZRNDV_ARG_DATATYPE(header->arg), ZRNDV_ARG_HIGH(header->arg),
			       &target->span, frame->payload, old);
	if (header->flags & ZRNDV_FETCH)
		send_result(vc, header, 0, &(struct zrndv_span){ &iov, 1, 0, iov.iov_len });
}

static bool fits_short(const struct zrndv_frame *frame, const struct target *target)
{
	switch (frame->wire.header.opcode) {
	case ZRNDV_OP_WRITE:
		return frame->len == target->span.len;
	case ZRNDV_OP_READ:
		return !frame->len && target->span.len <= ZRNDV_WHOLE_MAX;
	default:
		return fits_atomic(frame, target);
	}
}

static int serve_short(struct zrndv_vc *vc, const struct zrndv_frame *frame,
		       const struct target *target)
{
	const struct zrndv_header *header = &frame->wire.header;
	struct zrndv_request *entry = NULL;
	struct zrndv_ep *ep = vc->ep;

	if (!fits_short(frame, target))
		return -EPROTO;
	if (header->flags & ZRNDV_CQ_DATA) {
		entry = zrndv_request_get(&ep->domain->requests);
		if (!entry)
			return -FI_ENOMEM;
	}
	if (header->opcode == ZRNDV_OP_WRITE)
		zrndv_copy_out_once_short(&target->span, frame->payload);
	else if (header->opcode == ZRNDV_OP_READ)
		send_result(vc, header, 0, &target->span);
	else
		apply_atomic(vc, frame, target);

	zrndv_count_short(ep, frame->transport, target->kind, target->span.len);
	if (target->access & FI_REMOTE_WRITE)
		count_write(target->region, target->span.count);
	if (entry) {
		describe(vc, entry, &frame->wire.rma, target);
		zrndv_complete(ep, entry, vc);
	} else {
		zrndv_counter_count(zrndv_counter_for(ep, target->kind), false);
	}
	zrndv_flow_received(vc, header->flags & ZRNDV_WANT_ACK);
	return 0;
}

static void offer(struct zrndv_vc *vc, struct zrndv_request *request, uint64_t sink)
{
	size_t len = sizeof(struct zrndv_wire_offer);
	union zrndv_wire wire;

	wire.offer.header = zrndv_header(vc, ZRNDV_OP_OFFER, 0, 0);
	wire.offer.id = sink;
	wire.offer.source = zrndv_source_begin(vc, request, &wire, &len);
	request->transfer.peer_id = sink;
	zrndv_vc_reply(vc, &wire, len, NULL);
	zrndv_source_advance(request);
}

static int serve_long(struct zrndv_vc *vc, const struct zrndv_frame *frame,
		      const struct target *target, const struct zrndv_wire_long *other)
{
	bool reads = frame->wire.header.opcode == ZRNDV_OP_READ;
	struct zrndv_request *request;

	if (other->len != target->span.len)
		return -EPROTO;
	request = zrndv_request_get(&vc->ep->domain->requests);
	if (!request)
		return -FI_ENOMEM;
	describe(vc, request, &frame->wire.rma, target);
	zrndv_request_set_iov(request, target->span);
	request->copy = NULL;
	for (size_t i = 0; i < request->count; i++) {
		request->region[i] = target->region[i];
		request->region[i]->transfers++;
	}
	if (reads) {
		offer(vc, request, other->id);
	} else {
		zrndv_sink_begin(vc, request, frame, other);
		zrndv_sink_start(request);
	}
	zrndv_flow_received(vc, false);
	return 0;
}

int zrndv_target_on_rma(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_header *header = &frame->wire.header;
	bool is_long = header->flags & ZRNDV_LONG;
	struct zrndv_wire_long other;
	struct target target;
	int err;

	if (is_long && (header->opcode == ZRNDV_OP_ATOMIC || zrndv_long_read(frame, &other)))
		return -EPROTO;
	classify(header, &target);
	err = look_up(vc->ep, &frame->wire.rma, &target);
	if (zrndv_likely(!err))
		return is_long ? serve_long(vc, frame, &target, &other) :
				 serve_short(vc, frame, &target);
	if (is_long) {
		zrndv_transfer_send_done(vc, other.id, err, 0);
		vc->flow.head_left = header->opcode == ZRNDV_OP_WRITE ? other.head : 0;
	} else {
		send_result(vc, header, err, NULL);
	}
	zrndv_flow_received(vc, false);
	return 0;
}

void zrndv_target_finish(struct zrndv_request *request)
{
	struct zrndv_ep *ep = request->vc->ep;

	for (size_t i = 0; i < request->count; i++)
		request->region[i]->transfers--;
	if (request->err) {
		zrndv_request_put(&ep->domain->requests, request);
		return;
	}
	if (request->result.flags & FI_REMOTE_WRITE)
		count_write(request->region, request->count);
	zrndv_complete(ep, request, request->vc);
}

static bool uses(const struct zrndv_request *request, const struct zrndv_region *region)
{
	if (request->result.flags & (FI_REMOTE_READ | FI_REMOTE_WRITE))
		for (size_t i = 0; i < request->count; i++)
			if (request->region[i] == region)
				return true;
	return false;
}

static void revoke_from(struct zrndv_vc *vc, const struct zrndv_region *region)
{
	struct zrndv_request *request;

	ZRNDV_FOREACH_SAFE(request, &vc->transfers, transfer_entry) {
		uint64_t peer_id = request->transfer.peer_id;

		if (uses(request, region)) {
			zrndv_transfer_end(request, -FI_EKEYREJECTED);
			zrndv_transfer_send_done(vc, peer_id, -FI_EKEYREJECTED, 0);
		}
	}
}

void zrndv_target_revoke(struct zrndv_region *region)
{
	struct zrndv_peer *peer;
	struct zrndv_nic *nic;
	struct zrndv_ep *ep;

	TAILQ_FOREACH(ep, &region->domain->endpoints, entry) {
		for (peer = TAILQ_FIRST(&ep->cm.peers); peer && region->transfers;
		     peer = TAILQ_NEXT(peer, entry))
			revoke_from(zrndv_vc_of(peer), region);
		ZRNDV_FOREACH_NIC(nic, &ep->cm, ~0U)
			if (nic->ops->forget)
				nic->ops->forget(nic, &region->slot);
		if (ep->sleepers)
			zrndv_wait_rearm(ep);
	}
}
