/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening shared contexts, and the control calls of a shared receive context. */
#include "api/shared.h"

#include "api/bind.h"
#include "api/cq.h"
#include "api/endpoint.h"
#include "api/enosys.h"
#include "api/handles.h"
#include "api/shared_bind.h"

int zrndv_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **fid,
		   void *context)
{
	struct fi_info info = { .tx_attr = attr };
	struct zrndv_hints hints = zrndv_hints_of(&info);
	struct zrndv_shared_tx *stx;
	int err;

	if (!zrndv_hints_are_met(&hints))
		return zrndv_refuse(-FI_EINVAL,
				    "fi_stx_context: attr asks for more than zrndv offers");
	stx = malloc(sizeof(*stx));
	if (!stx)
		return zrndv_refuse(-FI_ENOMEM, "fi_stx_context: cannot allocate the context");
	*stx = (struct zrndv_shared_tx){ .fid.fid = { FI_CLASS_STX_CTX, context,
						      &zrndv_stx_fid_ops },
					 .domain = zrndv_domain_of(domain) };
	err = zrndv_domain_hold(stx->domain);
	if (err)
		free(stx);
	else
		*fid = &stx->fid;
	return err;
}

static void destroy(struct zrndv_srx *srx)
{
	struct zrndv_cq *own_cq = srx->own_cq;

	zrndv_eps_destroy(&(struct zrndv_ep *){ &srx->ep }, 1);
	if (own_cq)
		fi_close(&own_cq->fid.fid);
}

static int srx_close(struct fid *fid)
{
	struct zrndv_srx *srx = zrndv_container(fid, struct zrndv_srx, ep.fid.fid);
	struct zrndv_domain *domain = srx->ep.worker.domain;
	bool busy;

	if (zrndv_domain_is_inherited(domain))
		return 0;
	zrndv_domain_lock(domain);
	busy = srx->users || srx->ep.rx.ctx.aliases;
	zrndv_domain_unlock(domain);
	if (busy)
		return zrndv_refuse(-FI_EBUSY,
				    "fi_close: an endpoint or an alias still uses the context");
	destroy(srx);
	return 0;
}

static int srx_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return zrndv_refuse(-FI_EINVAL,
			    "fi_ep_bind: a shared receive context uses the CQs, counters "
			    "and AV of the endpoints that are bound to it");
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = srx_close,
	.bind = srx_bind,
	.control = zrndv_ep_control,
	.ops_open = ZRNDV_ENOSYS(fi_open_ops),
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = ZRNDV_ENOSYS(fi_setname),
	.getname = ZRNDV_ENOSYS(fi_getname),
	.getpeer = ZRNDV_ENOSYS(fi_getpeer),
	.connect = ZRNDV_ENOSYS(fi_connect),
	.listen = ZRNDV_ENOSYS(fi_listen),
	.accept = ZRNDV_ENOSYS(fi_accept),
	.reject = ZRNDV_ENOSYS(fi_reject),
	.shutdown = ZRNDV_ENOSYS(fi_shutdown),
	.join = ZRNDV_ENOSYS(fi_join),
};

/* Receives may be posted at once, before any endpoint is bound. */
static int enable(struct zrndv_srx *srx)
{
	struct zrndv_domain *domain = srx->ep.worker.domain;
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_NONE };
	struct fid_cq *cq;
	int err = zrndv_cq_open(&domain->fid, &attr, &cq, NULL);

	if (err)
		return err;
	srx->own_cq = zrndv_cq_in(domain, &cq->fid);
	zrndv_domain_lock(domain);
	err = zrndv_ep_bind(&srx->ep, &cq->fid, FI_RECV | FI_SELECTIVE_COMPLETION);
	err = err ? err : zrndv_ep_enable_context(&srx->ep, &srx->ep.rx.ctx);
	zrndv_domain_unlock(domain);
	return err;
}

int zrndv_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **fid,
		   void *context)
{
	uint64_t caps = attr && attr->caps ? attr->caps : FI_MSG | FI_TAGGED | FI_TRIGGER;
	struct fi_info info = { .caps = (caps & ~ZRNDV_DIRECTIONS) | FI_RECV, .rx_attr = attr };
	struct zrndv_hints hints = zrndv_hints_of(&info);
	struct zrndv_domain_record record;
	struct zrndv_srx *srx;
	struct zrndv_ep *ep;
	int err = zrndv_ep_create(zrndv_domain_of(domain), &hints, sizeof(*srx), "fi_srx_context",
				  &ep);

	if (err)
		return err;
	srx = zrndv_container(ep, struct zrndv_srx, ep);
	ep->fid.fid = (struct fid){ FI_CLASS_SRX_CTX, context, &fid_ops };
	ep->fid.cm = &cm_ops;
	ep->tx.ctx.caps = 0;
	ep->tx.ctx.enabled = true;
	ep->rx.shared = &srx->shared;
	srx->shared.rx = &ep->rx;
	srx->shared.for_connected =
		zrndv_fabric_find_domain(domain, &record) && record.ep_type == FI_EP_MSG;
	TAILQ_INIT(&srx->shared.members);
	TAILQ_INIT(&srx->shared.backlog);
	err = enable(srx);
	if (err)
		destroy(srx);
	else
		*fid = &ep->fid;
	return err;
}
