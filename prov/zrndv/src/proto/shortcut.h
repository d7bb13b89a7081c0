/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The short cut: to a connected peer with nothing queued, an entry point packs
 * the IOVs straight into the NIC's buffer. It is written once, over a given send.
 */
#ifndef ZRNDV_PROTO_SHORTCUT_H
#define ZRNDV_PROTO_SHORTCUT_H

#include "nic/shm/ring.h"
#include "proto/op.h"

typedef ssize_t zrndv_send_fn(struct zrndv_link *link, const void *header, size_t header_len,
			      const struct zrndv_span *payload, unsigned int flags,
			      struct zrndv_nic_work *work);

ZRNDV_INLINE bool zrndv_shortcut_is_open(const struct zrndv_ep *ep, const struct zrndv_vc *vc,
					 const struct zrndv_op *op)
{
	return vc->credit.sent < vc->short_limit && !(op->flags & FI_FENCE) &&
	       zrndv_is_short(ep, op->kind, op->flags, op->out.len + op->in.len);
}

/* It is open. Returns false, and leaves no trace, if the link or the CQ has no room. */
ZRNDV_INLINE bool zrndv_shortcut(struct zrndv_ep *ep, struct zrndv_vc *vc,
				 const struct zrndv_op *op, zrndv_send_fn *send,
				 unsigned int send_flags)
{
	struct zrndv_link *link = vc->peer.tx;
	bool wants_ack = zrndv_op_wants_ack(ep, op), waits = wants_ack || op->kind & FI_READ;
	struct fi_cq_tagged_entry result = { .op_context = op->context, .flags = op->kind };
	uint64_t header[ZRNDV_OP_WORDS];
	size_t header_len = zrndv_op_header(op, wants_ack, (uint32_t)vc->flow.received, header);
	struct zrndv_request *request;

	if (zrndv_unlikely(waits ? !ep->domain->requests.free :
				   !zrndv_can_complete_now(ep, op->kind, op->flags)) ||
	    zrndv_unlikely(send(link, header, header_len, &op->out, send_flags, NULL) < 0))
		return false;
	vc->flow.sent++;
	vc->credit.sent += ZRNDV_CHARGE_SHORT + op->out.len + op->in.len;
	zrndv_count_short(ep, link->transport, op->kind, zrndv_op_len(op));
	if (!waits) {
		zrndv_complete_now(ep, op->kind, op->flags, result, FI_ADDR_NOTAVAIL);
		return true;
	}
	request = zrndv_request_get(&ep->domain->requests);
	request->result = result;
	request->flags = op->flags;
	request->seq = vc->flow.sent;
	request->vc = NULL;
	if (op->kind & FI_READ)
		zrndv_request_set_iov(request, op->in);
	TAILQ_INSERT_TAIL(&vc->unacked, request, entry);
	return true;
}

/* The short cut over shared memory, all inline. False if the operation needs zrndv_post. */
ZRNDV_INLINE bool zrndv_post_inline(struct zrndv_ep *ep, const struct zrndv_op *op)
{
	struct zrndv_vc *vc = zrndv_vc_known(ep, op->dest);

	return zrndv_likely(vc && zrndv_shortcut_is_open(ep, vc, op) &&
			    vc->peer.tx->transport == ZRNDV_SHM &&
			    zrndv_shortcut(ep, vc, op, zrndv_shm_send_inline, 0));
}

#endif
