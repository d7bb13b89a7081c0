/* SPDX-License-Identifier: BSD-2-Clause */
/* Every frame comes in here. The common case, a short message that has a receive, is inline. */
#ifndef ZRNDV_PROTO_DELIVER_H
#define ZRNDV_PROTO_DELIVER_H

#include "base/copy.h"
#include "proto/op.h"
#include "proto/receive.h"

/* The host's deliver in full: it checks the frame's shape, and passes it to its protocol. */
int zrndv_deliver_any(struct zrndv_link *link, const void *header, size_t header_len,
		      const void *payload, size_t have, size_t len);

ZRNDV_INLINE int zrndv_deliver(struct zrndv_link *link, const void *header, size_t header_len,
			       const void *payload, size_t have, size_t len)
{
	struct zrndv_vc *vc = zrndv_vc_of(link->owner);
	struct zrndv_ep *ep = vc->ep;
	struct zrndv_header first;
	struct zrndv_request *request;
	struct zrndv_inbox *inbox;
	uint64_t tag = 0, data = 0, kind;

	/* Each field is read once, since the peer could change it. */
	memcpy(&first, header, sizeof(first));
	if (first.opcode != ZRNDV_OP_SEND || first.flags & ZRNDV_LONG ||
	    zrndv_unlikely(header_len != sizeof(struct zrndv_wire_send) || len > ZRNDV_WHOLE_MAX ||
			   vc->flow.head_left || ep->caps & FI_SOURCE_ERR))
		return zrndv_deliver_any(link, header, header_len, payload, have, len);
	if (zrndv_unlikely(!TAILQ_EMPTY(&vc->unacked)) && zrndv_flow_on_ack(vc, first.ack))
		return -EPROTO;
	if (first.flags & ZRNDV_TAGGED)
		memcpy(&tag, (const char *)header + offsetof(struct zrndv_wire_send, tag),
		       sizeof(tag));
	inbox = zrndv_inbox(ep, first.flags & ZRNDV_TAGGED);
	request = zrndv_posted_find(&inbox->posted, vc, tag);
	if (zrndv_unlikely(!request || request->flags & FI_MULTI_RECV || len > request->len ||
			   !zrndv_can_complete_now(ep, FI_RECV, request->flags)))
		return zrndv_deliver_any(link, header, header_len, payload, have, len);

	kind = request->result.flags;
	if (first.flags & ZRNDV_CQ_DATA) {
		memcpy(&data, (const char *)header + offsetof(struct zrndv_wire_send, data),
		       sizeof(data));
		kind |= FI_REMOTE_CQ_DATA;
	}
	zrndv_copy_out_short(zrndv_request_span(request, 0, len), payload);
	zrndv_complete_now(ep, FI_RECV, request->flags,
			   (struct fi_cq_tagged_entry){ request->result.op_context, kind, len, NULL,
							data, tag },
			   zrndv_ep_source(ep, vc));
	zrndv_receive_unpost(inbox, request);
	zrndv_request_put(&ep->domain->requests, request);
	zrndv_count_short(ep, link->transport, FI_RECV, len);
	zrndv_receive_expect_more(vc);
	zrndv_flow_received(vc, first.flags & ZRNDV_WANT_ACK);
	return zrndv_credit_charge(vc, ZRNDV_CHARGE_SHORT + len);
}

#endif
