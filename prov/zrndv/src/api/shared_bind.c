/* SPDX-License-Identifier: BSD-2-Clause */
/* Binding endpoints to shared contexts, and what a shared receive context borrows from them. */
#include "api/shared_bind.h"

#include "api/calls.h"
#include "api/enosys.h"

/* Sandia OpenSHMEM closes one before its last endpoint, which does not need it any more. */
static int stx_close(struct fid *fid)
{
	struct zrndv_shared_tx *stx = zrndv_container(fid, struct zrndv_shared_tx, fid.fid);

	if (zrndv_domain_is_inherited(stx->domain))
		return 0;
	zrndv_domain_put(stx->domain);
	free(stx);
	return 0;
}

struct fi_ops zrndv_stx_fid_ops = ZRNDV_CLOSE_ONLY(stx_close);

static int refuse_foreign(void)
{
	return zrndv_refuse(-FI_EINVAL, "fi_ep_bind: the shared context is not of this domain");
}

static int bind_stx(struct zrndv_ep *ep, struct fid *other)
{
	struct zrndv_shared_tx *stx = zrndv_container(other, struct zrndv_shared_tx, fid.fid);

	if (other->ops != &zrndv_stx_fid_ops || stx->domain != ep->worker.domain)
		return refuse_foreign();
	if (ep->tx.is_shared)
		return zrndv_refuse(
			-FI_EINVAL,
			"fi_ep_bind: the endpoint has a shared transmit context already");
	ep->tx.is_shared = true;
	return 0;
}

static int bind_srx(struct zrndv_ep *ep, struct fid *other)
{
	struct zrndv_srx *srx = zrndv_container(other, struct zrndv_srx, ep.fid.fid);
	int err;

	if (srx->ep.fid.msg != &zrndv_msg_ops || srx->ep.worker.domain != ep->worker.domain)
		return refuse_foreign();
	if (zrndv_ep_is_enabled(ep) || ep->rx.shared)
		return zrndv_refuse(ep->rx.shared ? -FI_EINVAL : -FI_EOPBADSTATE,
				    "fi_ep_bind: the endpoint has a receive context already");
	ep->rx.shared = &srx->shared;
	err = zrndv_srx_adopt_av(ep);
	if (err) {
		ep->rx.shared = NULL;
		return err;
	}
	srx->users++;
	srx->shared.for_connected |= ep->type == FI_EP_MSG;
	return 0;
}

int zrndv_shared_bind(struct zrndv_ep *ep, struct fid *other)
{
	return other->fclass == FI_CLASS_STX_CTX ? bind_stx(ep, other) : bind_srx(ep, other);
}

int zrndv_srx_adopt_av(struct zrndv_ep *ep)
{
	struct zrndv_srx *srx = zrndv_ep_srx(ep);

	if (!srx || !ep->worker.av)
		return 0;
	if (srx->ep.worker.av && srx->ep.worker.av != ep->worker.av)
		return zrndv_refuse(-FI_EINVAL,
				    "fi_ep_bind: endpoints that share a receive context "
				    "must share their AV too");
	srx->ep.worker.av = ep->worker.av;
	srx->av_users++;
	return 0;
}

/* The AV may close once the last endpoint has. Receives that name a peer keep their VC. */
static void return_av(struct zrndv_worker *worker)
{
	for (fi_addr_t addr = 0; addr < worker->vc_count; addr++)
		zrndv_vc_forget(worker, addr);
	worker->av = NULL;
}

void zrndv_shared_unbind(struct zrndv_ep *ep)
{
	struct zrndv_srx *srx = zrndv_ep_srx(ep);
	struct zrndv_av *av = ep->worker.av;

	if (!srx)
		return;
	srx->users--;
	srx->av_users -= av != NULL;
	if (av && !srx->av_users)
		return_av(&srx->ep.worker);
}

void zrndv_srx_choose_cq(struct zrndv_srx *srx)
{
	struct zrndv_ctx *ctx = &srx->ep.rx.ctx;
	struct zrndv_rx_ctx *member;
	struct zrndv_cq *cq;

	TAILQ_FOREACH(member, &srx->shared.members, member_entry)
		if (member->ctx.cq)
			break;
	cq = member ? member->ctx.cq : srx->own_cq;
	if (cq != ctx->cq)
		zrndv_cq_release_pool(ctx->cq, &ctx->worker->requests);
	ctx->cq = cq;
	member = member ? member : TAILQ_FIRST(&srx->shared.members);
	ctx->counter[zrndv_direction_index(FI_RECV)] =
		member ? zrndv_ctx_counter(&member->ctx, FI_RECV) : NULL;
}

void zrndv_srx_join(struct zrndv_ep *ep)
{
	TAILQ_INSERT_TAIL(&ep->rx.shared->members, &ep->rx, member_entry);
}

void zrndv_srx_leave(struct zrndv_ep *ep)
{
	struct zrndv_shared_rx *shared = ep->rx.shared;

	TAILQ_REMOVE(&shared->members, &ep->rx, member_entry);
	if (ep->rx.in_backlog)
		TAILQ_REMOVE(&shared->backlog, &ep->rx, backlog_entry);
	ep->rx.in_backlog = false;
	zrndv_srx_choose_cq(zrndv_srx_of(shared));
}
