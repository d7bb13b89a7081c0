/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/flow.h"

#include "base/copy.h"
#include "core/complete.h"

void zrndv_flow_reset(struct zrndv_vc *vc)
{
	vc->short_limit = 0;
	vc->flow = (struct zrndv_flow){ 0 };
	zrndv_credit_reset(vc);
}

bool zrndv_flow_send(struct zrndv_vc *vc)
{
	struct zrndv_credit *credit = &vc->credit;
	struct zrndv_link *link = vc->peer.tx;
	struct zrndv_wire_credit frame = {
		zrndv_header(vc, credit->due ? ZRNDV_OP_CREDIT : ZRNDV_OP_ACK, 0, 0),
		credit->next_limit,
		credit->next_eager_limit,
	};

	if (!credit->due && !vc->flow.ack_due)
		return true;
	if (link->ops->send(link, &frame, credit->due ? sizeof(frame) : sizeof(frame.header),
			    &(struct zrndv_span){ 0 }, vc->ep->send_flags, NULL) < 0)
		return false;
	credit->receive_limit = credit->next_limit;
	vc->flow.ack_due = credit->due = false;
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
		return -FI_ENOMEM;
	vc->flow.starved.seen_at = 0;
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
		if (!(request->flags & FI_DISCARD))
			zrndv_copy_out_short(zrndv_request_span(request, 0, frame->len),
					     frame->payload);
	}
	request->err = err;
	TAILQ_REMOVE(&vc->unacked, request, entry);
	zrndv_complete(vc->ep, request, vc);
	if (!TAILQ_EMPTY(&vc->ordered))
		zrndv_flow_resume(vc);
	return 0;
}
