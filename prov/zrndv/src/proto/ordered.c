/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ordered.h"

#include "proto/sink.h"
#include "proto/source.h"

static size_t weight(const struct zrndv_request *request)
{
	return sizeof(*request) + request->operand.iov_len;
}

static int copy_operand(struct zrndv_request *request, struct zrndv_span out)
{
	void *to = request->short_copy;

	if (out.len > sizeof(request->short_copy))
		to = request->copy = malloc(out.len);
	if (!to)
		return -FI_ENOMEM;
	zrndv_span_gather(to, out);
	request->operand = (struct iovec){ to, out.len };
	return 0;
}

int zrndv_ordered_add(struct zrndv_vc *vc, const struct zrndv_op *op)
{
	struct zrndv_request_pool *pool = &vc->ep->domain->requests;
	struct zrndv_request *request = zrndv_request_get(pool);
	struct zrndv_span own = op->kind & FI_READ ? op->in : op->out;

	if (!request)
		return -FI_ENOMEM;
	request->vc = vc;
	request->copy = NULL;
	request->operand = (struct iovec){ 0 };
	if (op->flags & FI_INJECT) {
		if (copy_operand(request, op->out)) {
			zrndv_request_put(pool, request);
			return -FI_ENOMEM;
		}
		if (!(op->kind & FI_READ))
			own = (struct zrndv_span){ &request->operand, 1, 0, own.len };
	}
	request->result =
		(struct fi_cq_tagged_entry){ .op_context = op->context, .flags = op->kind };
	request->flags = op->flags;
	request->seq = zrndv_op_len(op);
	request->header_len =
		zrndv_op_header(op, zrndv_op_wants_ack(vc->ep, op), 0, request->header);
	zrndv_request_set_iov(request, own);
	for (size_t i = 0; i < own.count; i++)
		request->desc[i] = op->desc && !(op->flags & FI_INJECT) ? op->desc[i] : NULL;

	TAILQ_INSERT_TAIL(&vc->ordered, request, entry);
	vc->ordered_bytes += weight(request);
	vc->short_limit = 0;
	return 0;
}

static void unlist(struct zrndv_vc *vc, struct zrndv_request *request)
{
	TAILQ_REMOVE(&vc->ordered, request, entry);
	vc->ordered_bytes -= weight(request);
}

bool zrndv_ordered_is_fenced(const struct zrndv_vc *vc)
{
	const struct zrndv_request *first = TAILQ_FIRST(&vc->ordered);

	return !first->end && first->flags & FI_FENCE &&
	       (!TAILQ_EMPTY(&vc->unacked) || vc->flow.own_transfers);
}

static bool send_short(struct zrndv_vc *vc, struct zrndv_request *request, ssize_t *quota)
{
	struct zrndv_link *link = vc->peer.tx;
	uint64_t kind = request->result.flags;
	struct zrndv_span out = { &request->operand, 1, 0, request->operand.iov_len };
	struct zrndv_header header;

	if (!(kind & FI_READ))
		out = zrndv_request_span(request, 0, request->len);
	memcpy(&header, request->header, sizeof(header));
	header.ack = (uint32_t)vc->flow.received;
	memcpy(request->header, &header, sizeof(header));
	if (link->ops->send(link, request->header, request->header_len, &out, vc->ep->send_flags,
			    NULL) < 0)
		return false;
	*quota -= (ssize_t)(request->header_len + out.len);
	zrndv_count_short(vc->ep, link->transport, kind, request->seq);
	request->seq = ++vc->flow.sent;
	request->vc = NULL;
	vc->credit.sent += ZRNDV_CHARGE_SHORT + out.len + (kind & FI_READ ? request->len : 0);
	unlist(vc, request);
	free(request->copy);
	if (header.flags & ZRNDV_WANT_ACK || kind & FI_READ)
		TAILQ_INSERT_TAIL(&vc->unacked, request, entry);
	else
		zrndv_complete(vc->ep, request, vc);
	return true;
}

/* Sends the header of a long operation. A link that is full takes it as a reply. */
static void begin_long(struct zrndv_vc *vc, struct zrndv_request *request)
{
	bool reads = request->result.flags & FI_READ;
	struct zrndv_wire_long extension;
	union zrndv_wire wire;
	size_t len = request->header_len + sizeof(extension);

	memcpy(&wire, request->header, request->header_len);
	wire.header.flags |= ZRNDV_LONG;
	wire.header.ack = (uint32_t)vc->flow.received;
	if (reads)
		extension = zrndv_sink_begin_read(vc, request);
	else
		extension = zrndv_source_begin(vc, request, &wire, &len);
	memcpy(wire.bytes + request->header_len, &extension, sizeof(extension));
	request->transfer.in_order = true;
	zrndv_transfer_own(request);
	request->seq = ++vc->flow.sent;
	vc->credit.sent += zrndv_charge_long(request->result.flags & FI_SEND ? extension.head : 0);
	zrndv_vc_reply(vc, &wire, len, NULL);
}

static void leave_order(struct zrndv_vc *vc, struct zrndv_request *request)
{
	unlist(vc, request);
	request->transfer.in_order = false;
}

static enum zrndv_verdict serve_first(struct zrndv_vc *vc, struct zrndv_request *request,
				      ssize_t *quota)
{
	enum zrndv_verdict verdict;

	if (!request->end) {
		if (vc->credit.sent >= vc->credit.send_limit || zrndv_vc_keeps_order(vc) ||
		    zrndv_ordered_is_fenced(vc))
			return ZRNDV_RESTS;
		if (zrndv_is_short(vc->ep, request->result.flags, request->flags, request->len))
			return send_short(vc, request, quota) ? ZRNDV_RUNS : ZRNDV_BLOCKED;
		begin_long(vc, request);
		*quota -= ZRNDV_LINE;
	}
	if (request->end == ZRNDV_SINK) {
		leave_order(vc, request);
		return ZRNDV_RUNS;
	}
	verdict = zrndv_source_send_head(request, quota);
	if (request->transfer.front < request->transfer.head)
		return verdict;
	leave_order(vc, request);
	zrndv_source_advance(request);
	return ZRNDV_RUNS;
}

enum zrndv_verdict zrndv_ordered_serve(struct zrndv_vc *vc, ssize_t *quota)
{
	enum zrndv_verdict verdict = ZRNDV_RUNS;

	while (!TAILQ_EMPTY(&vc->ordered)) {
		if (!STAILQ_EMPTY(&vc->replies))
			return ZRNDV_BLOCKED;
		if (verdict != ZRNDV_RUNS || *quota <= 0)
			return verdict;
		verdict = serve_first(vc, TAILQ_FIRST(&vc->ordered), quota);
	}
	return ZRNDV_RESTS;
}

void zrndv_ordered_remove(struct zrndv_request *request, int err)
{
	struct zrndv_vc *vc = request->vc;

	if (request->end) {
		leave_order(vc, request);
		zrndv_transfer_end(request, err);
		return;
	}
	unlist(vc, request);
	free(request->copy);
	request->err = err;
	zrndv_complete(vc->ep, request, vc);
}

void zrndv_ordered_fail(struct zrndv_vc *vc, int err)
{
	while (!TAILQ_EMPTY(&vc->ordered))
		zrndv_ordered_remove(TAILQ_FIRST(&vc->ordered), err);
}

void zrndv_ordered_keep_injected(struct zrndv_vc *vc)
{
	struct zrndv_header cut = zrndv_header(vc, ZRNDV_OP_HEAD, ZRNDV_CUT, 0);
	struct zrndv_request *request;

	ZRNDV_FOREACH_SAFE(request, &vc->ordered, entry) {
		bool begun = request->end;

		if (!begun && request->flags & FI_INJECT && !(request->result.flags & FI_READ)) {
			request->flags = FI_INJECT;
			continue;
		}
		zrndv_ordered_remove(request, -FI_ECANCELED);
		if (begun)
			zrndv_vc_reply(vc, &cut, sizeof(cut), NULL);
	}
}
