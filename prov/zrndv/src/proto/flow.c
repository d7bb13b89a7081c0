/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/flow.h"

#include "base/copy.h"
#include "base/log.h"
#include "core/complete.h"

#define BYTE_WINDOW_FIRST ZRNDV_MIB
#define BYTE_BUDGET (16 * ZRNDV_MIB)

void zrndv_flow_reset(struct zrndv_vc *vc)
{
	if (vc->held)
		TAILQ_REMOVE(&vc->ep->held, vc, held_entry);
	vc->held = false;
	vc->short_limit = 0;
	vc->flow = (struct zrndv_flow){ .send_limit = ZRNDV_WINDOW,
					.receive_limit = ZRNDV_WINDOW,
					.bytes_send_limit = BYTE_WINDOW_FIRST,
					.bytes_receive_limit = BYTE_WINDOW_FIRST,
					.byte_window = BYTE_WINDOW_FIRST };
}

static void owe_credit(struct zrndv_vc *vc)
{
	vc->flow.credit_due = true;
	zrndv_arbiter_add(&vc->ep->arbiter, vc);
}

int zrndv_flow_grant(struct zrndv_vc *vc)
{
	struct zrndv_ep *ep = vc->ep;

	if (vc->flow.received > vc->flow.receive_limit)
		return -EPROTO;
	if (ep->unexpected_bytes <= ep->params.unexpected_limit) {
		owe_credit(vc);
	} else if (!vc->held) {
		vc->held = true;
		TAILQ_INSERT_TAIL(&ep->held, vc, held_entry);
		if (!ep->warned_of_limit)
			zrndv_alert(
				"messages with no receive have passed FI_ZRNDV_UNEXPECTED_LIMIT "
				"(%zu bytes); senders are held back until some are received",
				(size_t)ep->params.unexpected_limit);
		ep->warned_of_limit = true;
	}
	return 0;
}

void zrndv_flow_freed(struct zrndv_ep *ep, size_t bytes)
{
	ep->unexpected_bytes -= bytes;
	while (!TAILQ_EMPTY(&ep->held) && ep->unexpected_bytes <= ep->params.unexpected_limit) {
		struct zrndv_vc *vc = TAILQ_FIRST(&ep->held);

		TAILQ_REMOVE(&ep->held, vc, held_entry);
		vc->held = false;
		owe_credit(vc);
	}
}

void zrndv_flow_received_bytes(struct zrndv_vc *vc, size_t head)
{
	struct zrndv_flow *flow = &vc->flow;
	/* Well below the limit, even with a window on top, so that payload holds nobody back. */
	size_t budget = zrndv_min(BYTE_BUDGET, vc->ep->params.unexpected_limit / 4);

	flow->bytes_received += head;
	if (flow->bytes_receive_limit - flow->bytes_received < flow->byte_window / 4 * 3 &&
	    vc->ep->unexpected_bytes < budget) {
		if (flow->byte_window < budget / 2)
			flow->byte_window *= 2;
		flow->bytes_receive_limit = flow->bytes_received + flow->byte_window;
		owe_credit(vc);
	}
}

bool zrndv_flow_send(struct zrndv_vc *vc)
{
	struct zrndv_flow *flow = &vc->flow;
	struct zrndv_link *link = vc->peer.tx;
	bool grants = flow->credit_due;
	struct zrndv_wire_credit credit = {
		zrndv_header(vc, grants ? ZRNDV_OP_CREDIT : ZRNDV_OP_ACK, 0, 0),
		grants && !vc->held ? flow->received + ZRNDV_WINDOW : flow->receive_limit,
		flow->bytes_receive_limit,
	};

	if (!grants && !flow->ack_due)
		return true;
	if (link->ops->send(link, &credit, grants ? sizeof(credit) : sizeof(credit.header),
			    &(struct zrndv_span){ 0 }, vc->ep->send_flags, NULL) < 0)
		return false;
	flow->receive_limit = credit.operations;
	flow->ack_due = flow->credit_due = false;
	return true;
}

void zrndv_flow_resume(struct zrndv_vc *vc)
{
	if (TAILQ_EMPTY(&vc->ordered))
		zrndv_vc_gate(vc);
	else
		zrndv_arbiter_add(&vc->ep->arbiter, vc);
}

int zrndv_flow_on_ack(struct zrndv_vc *vc, uint32_t ack)
{
	struct zrndv_request *request;

	ZRNDV_FOREACH_SAFE(request, &vc->unacked, entry) {
		if ((int32_t)(ack - (uint32_t)request->seq) < 0)
			return 0;
		if (request->result.flags & FI_READ)
			return -EPROTO;
		TAILQ_REMOVE(&vc->unacked, request, entry);
		zrndv_complete(vc->ep, request, vc);
	}
	if (!TAILQ_EMPTY(&vc->ordered))
		zrndv_flow_resume(vc);
	return 0;
}

/* Nobody waited for this write, so its request is gone. Its error still has to be told. */
static int report_orphan(struct zrndv_vc *vc, int err, bool atomic)
{
	struct zrndv_request *request = zrndv_request_get(&vc->ep->domain->requests);

	if (!request)
		return -FI_EAGAIN;
	request->result =
		(struct fi_cq_tagged_entry){ .flags = FI_WRITE | (atomic ? FI_ATOMIC : FI_RMA) };
	request->flags = 0;
	request->err = err;
	zrndv_complete(vc->ep, request, vc);
	return 0;
}

int zrndv_flow_on_result(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_header *header = &frame->wire.header;
	struct zrndv_request *request = TAILQ_FIRST(&vc->unacked);
	int err = zrndv_header_error(header);

	if (!request || (uint32_t)request->seq != header->ack + 1)
		return err ? report_orphan(vc, err, header->flags == ZRNDV_OP_ATOMIC) : -EPROTO;
	if (!err) {
		if (!(request->result.flags & FI_READ) || frame->len != request->len)
			return -EPROTO;
		zrndv_copy_out_short(zrndv_request_span(request, 0, frame->len), frame->payload);
	}
	request->err = err;
	TAILQ_REMOVE(&vc->unacked, request, entry);
	zrndv_complete(vc->ep, request, vc);
	if (!TAILQ_EMPTY(&vc->ordered))
		zrndv_flow_resume(vc);
	return 0;
}

int zrndv_flow_on_credit(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_credit *credit = &frame->wire.credit;

	if (credit->operations < vc->flow.send_limit || credit->bytes < vc->flow.bytes_send_limit)
		return -EPROTO;
	vc->flow.send_limit = credit->operations;
	vc->flow.bytes_send_limit = credit->bytes;
	zrndv_flow_resume(vc);
	return 0;
}
