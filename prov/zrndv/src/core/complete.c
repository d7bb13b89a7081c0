/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/complete.h"

static const char *explain(int err, const struct zrndv_vc *vc)
{
	if (vc && vc->peer.err == err)
		return vc->peer.why;
	if (err == -FI_EKEYREJECTED)
		return "the target has no region with this key";
	return err == -FI_EACCES ? "the target's region does not allow this range or access" : NULL;
}

static bool hides_source(const struct zrndv_ep *ep, const struct zrndv_request *request)
{
	return ep->caps & FI_SOURCE_ERR && request->source == FI_ADDR_NOTAVAIL &&
	       request->result.flags & (FI_RECV | FI_REMOTE_CQ_DATA);
}

void zrndv_complete(struct zrndv_ep *ep, struct zrndv_request *request, const struct zrndv_vc *vc)
{
	uint64_t kind = request->result.flags;
	struct zrndv_cq *cq = zrndv_cq_for(ep, kind);
	bool reported = request->flags & FI_COMPLETION || kind & FI_MULTI_RECV || request->err;

	if (!(request->flags & FI_PEEK))
		zrndv_counter_count(zrndv_counter_for(ep, kind), request->err);
	if (cq && reported) {
		if (zrndv_unlikely(vc && !request->err && hides_source(ep, request)))
			request->err = -FI_EADDRNOTAVAIL;
		if (zrndv_unlikely(request->err || !zrndv_cq_has_room(cq))) {
			request->peer_name = vc ? vc->peer.named.name : (struct zrndv_name){ 0 };
			request->why = explain(request->err, vc);
			TAILQ_INSERT_TAIL(&cq->later, request, entry);
			zrndv_wait_kick(&cq->wait);
			return;
		}
		zrndv_cq_write(cq, request->result, request->source);
	}
	zrndv_request_put(&ep->domain->requests, request);
}
