/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/complete.h"

static const char *explain(int err, const struct zrndv_vc *vc)
{
	if (vc && vc->peer.err == err)
		return vc->peer.why;
	if (err == -FI_EKEYREJECTED)
		return "the target has no region with this key";
	if (err == -FI_ENODATA)
		return "the sender cancelled the message";
	return err == -FI_EACCES ? "the target's region does not allow this range or access" : NULL;
}

static bool hides_source(const struct zrndv_ep *ep, const struct zrndv_request *request)
{
	return ep->caps & FI_SOURCE_ERR && request->source == FI_ADDR_NOTAVAIL &&
	       request->result.flags & (FI_RECV | FI_REMOTE_CQ_DATA);
}

/* Stops whoever is adding entries to a full CQ: the program, or a peer that needs no receive. */
static void push_back(struct zrndv_ep *ep, struct zrndv_vc *vc, uint64_t kind, uint64_t flags)
{
	if (kind & FI_RECV)
		ep->rx_cq_was_full = true;
	if (vc && kind & (FI_SEND | FI_READ | FI_WRITE))
		vc->short_limit = 0;
	else if (vc && (!(kind & FI_RECV) || flags & FI_MULTI_RECV))
		vc->cq_excess += sizeof(struct zrndv_cq_slot);
}

void zrndv_complete(struct zrndv_ep *ep, struct zrndv_request *request, struct zrndv_vc *vc)
{
	uint64_t kind = request->result.flags;
	struct zrndv_cq *cq = zrndv_cq_for(ep, kind);
	bool reported = request->flags & FI_COMPLETION || kind & FI_MULTI_RECV || request->err;

	zrndv_index_remove(request);
	if (!(request->flags & (FI_PEEK | FI_DISCARD)))
		zrndv_counter_count(zrndv_counter_for(ep, kind), request->err);
	if (cq && reported && !(request->flags & FI_DISCARD)) {
		if (zrndv_unlikely(vc && !request->err && hides_source(ep, request)))
			request->err = -FI_EADDRNOTAVAIL;
		if (zrndv_unlikely(request->err || !zrndv_cq_has_room(cq))) {
			request->peer_name = vc ? vc->peer.named.name : (struct zrndv_name){ 0 };
			request->why = explain(request->err, vc);
			if (zrndv_cq_is_full(cq))
				push_back(ep, vc, kind, request->flags);
			zrndv_cq_defer(cq, request);
			return;
		}
		zrndv_cq_write(cq, request->result, request->source);
	}
	zrndv_request_put(&ep->domain->requests, request);
}
