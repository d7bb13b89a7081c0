/* SPDX-License-Identifier: BSD-2-Clause */
/* The transmit and receive contexts of a scalable endpoint: their fids and their control calls. */
#include "api/scalable_context.h"

#include "api/bind.h"
#include "api/calls.h"
#include "api/cq_keep.h"
#include "api/endpoint.h"
#include "api/enosys.h"
#include "api/hints.h"
#include "api/stats.h"
#include "proto/context_close.h"
#include "proto/grant.h"
#include "proto/post_op.h"

/* It reads no argument, so it can stand in for any data call, as the stubs of enosys.h do. */
static ssize_t refuse_call(void)
{
	return zrndv_refuse(-FI_EOPNOTSUPP,
			    "a scalable endpoint sends by its transmit contexts, and "
			    "receives by its receive contexts");
}

#define REFUSED ((void *)refuse_call)
#define SIX_REFUSED REFUSED, REFUSED, REFUSED, REFUSED, REFUSED, REFUSED
#define NINE_REFUSED SIX_REFUSED, REFUSED, REFUSED, REFUSED

struct fi_ops_msg zrndv_refused_msg_ops = { sizeof(struct fi_ops_msg), NINE_REFUSED };
struct fi_ops_tagged zrndv_refused_tagged_ops = { sizeof(struct fi_ops_tagged), NINE_REFUSED };
struct fi_ops_rma zrndv_refused_rma_ops = { sizeof(struct fi_ops_rma), NINE_REFUSED };

static int base_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return zrndv_atomic_ops.writevalid(fid, datatype, op, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return zrndv_atomic_ops.readwritevalid(fid, datatype, op, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
			 size_t *count)
{
	return zrndv_atomic_ops.compwritevalid(fid, datatype, op, count);
}

struct fi_ops_atomic zrndv_refused_atomic_ops = {
	sizeof(struct fi_ops_atomic), NINE_REFUSED, REFUSED, base_valid, fetch_valid, compare_valid
};

static bool is_tx(const struct fid *fid)
{
	return fid->fclass == FI_CLASS_TX_CTX;
}

static struct zrndv_context_pair *rx_pair(struct fid_ep *fid)
{
	return zrndv_container(fid, struct zrndv_context_pair, rx_fid.fid);
}

static struct zrndv_context_pair *pair_of(struct fid *fid)
{
	return is_tx(fid) ? zrndv_container(fid, struct zrndv_context_pair, ep.fid.fid) :
			    zrndv_container(fid, struct zrndv_context_pair, rx_fid.fid.fid);
}

static struct zrndv_ctx *ctx_of(struct fid *fid)
{
	struct zrndv_ep *ep = &pair_of(fid)->ep;

	return is_tx(fid) ? &ep->tx.ctx : &ep->rx.ctx;
}

/* ---- A receive context's data calls are those of the pair's endpoint. ---- */

static ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from,
			void *context)
{
	return zrndv_msg_ops.recv(&rx_pair(fid)->ep.fid, buf, len, desc, from, context);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t from, void *context)
{
	return zrndv_msg_ops.recvv(&rx_pair(fid)->ep.fid, iov, desc, count, from, context);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return zrndv_msg_ops.recvmsg(&rx_pair(fid)->ep.fid, msg, flags);
}

static ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from,
			   uint64_t tag, uint64_t ignore, void *context)
{
	struct zrndv_context_pair *pair = rx_pair(fid);

	return pair->tagged->recv(&pair->ep.fid, buf, len, desc, from, tag, ignore, context);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	struct zrndv_context_pair *pair = rx_pair(fid);

	return pair->tagged->recvv(&pair->ep.fid, iov, desc, count, from, tag, ignore, context);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct zrndv_context_pair *pair = rx_pair(fid);

	return pair->tagged->recvmsg(&pair->ep.fid, msg, flags);
}

/* ---- Control calls ---- */

static int context_close(struct fid *fid)
{
	struct zrndv_context_pair *pair = pair_of(fid);
	struct zrndv_ctx *ctx = ctx_of(fid);
	struct zrndv_ep *ep = &pair->ep;
	bool paused, busy;

	if (zrndv_domain_is_inherited(ep->worker.domain))
		return 0;
	paused = zrndv_fork_pause();
	zrndv_domain_lock(ep->worker.domain);
	busy = ctx->aliases;
	if (!busy) {
		zrndv_post_op_end_batch(&ep->tx);
		zrndv_ep_unbind_context(ep, ctx);
		if (is_tx(fid))
			zrndv_tx_ctx_stop(&ep->tx);
		else
			zrndv_rx_ctx_stop(&ep->rx);
		if (is_tx(fid) && zrndv_ep_is_enabled(ep))
			zrndv_eps_linger(&ep, 1, zrndv_tx_ctx_linger);
		if (ep->worker.sleepers)
			zrndv_wait_rearm(&ep->worker);
		*(is_tx(fid) ? &pair->tx_open : &pair->rx_open) = false;
	}
	zrndv_domain_unlock(ep->worker.domain);
	zrndv_fork_resume(paused);
	return busy ? zrndv_refuse(-FI_EBUSY, "fi_close: the context has an alias open") : 0;
}

/* Programs give a context the flags that they would give an endpoint. Only its own side's count. */
static int context_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct zrndv_context_pair *pair = pair_of(fid);
	int err;

	if (other && other->fclass == FI_CLASS_CQ)
		flags = (flags & ~(FI_TRANSMIT | FI_RECV)) | (is_tx(fid) ? FI_TRANSMIT : FI_RECV);
	else if (other && other->fclass == FI_CLASS_CNTR)
		flags &= ~(is_tx(fid) ? ZRNDV_RX_DIRECTIONS : ZRNDV_TX_DIRECTIONS);
	else
		return fi_scalable_ep_bind(pair->scalable, other, flags);
	err = zrndv_ep_bind_fid(&pair->ep.fid.fid, other, flags);
	if (!err && other->fclass == FI_CLASS_CQ)
		zrndv_cq_keep(is_tx(fid) ? &pair->tx_cq : &pair->rx_cq, ctx_of(fid)->cq);
	return err;
}

static int context_control(struct fid *fid, int command, void *arg)
{
	struct zrndv_ep *ep = &pair_of(fid)->ep;
	int err;

	if (command != FI_ENABLE && command != FI_ALIAS)
		return zrndv_ep_control(&ep->fid.fid, command, arg);
	err = zrndv_domain_check(ep->worker.domain, "fi_control");
	if (err)
		return err;
	zrndv_domain_lock(ep->worker.domain);
	if (command == FI_ENABLE)
		err = zrndv_ep_enable_context(ep, ctx_of(fid));
	else
		err = zrndv_alias_open(ep, zrndv_container(fid, struct fid_ep, fid), ctx_of(fid),
				       arg);
	zrndv_domain_unlock(ep->worker.domain);
	return err;
}

static ssize_t context_cancel(struct fid *fid, void *context)
{
	return zrndv_ep_cancel(&pair_of(fid)->ep, is_tx(fid) ? FI_TRANSMIT : FI_RECV, context);
}

static struct fi_ops tx_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = context_close,
	.bind = context_bind,
	.control = context_control,
	.ops_open = zrndv_ep_open_stats,
};

static struct fi_ops rx_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = context_close,
	.bind = context_bind,
	.control = context_control,
	.ops_open = zrndv_alias_open_stats,
};

static void init_tx_fid(struct zrndv_context_pair *pair)
{
	struct fid_ep *fid = &pair->ep.fid;

	pair->tagged = fid->tagged;
	pair->tx_msg = *fid->msg;
	pair->tx_msg.recv = REFUSED;
	pair->tx_msg.recvv = REFUSED;
	pair->tx_msg.recvmsg = REFUSED;
	pair->tx_tagged = *fid->tagged;
	pair->tx_tagged.recv = REFUSED;
	pair->tx_tagged.recvv = REFUSED;
	pair->tx_tagged.recvmsg = REFUSED;
	pair->tx_ops = *fid->ops;
	pair->tx_ops.cancel = context_cancel;
	pair->tx_cm = *fid->cm;
	pair->tx_cm.setname = ZRNDV_ENOSYS(fi_setname);

	fid->fid = (struct fid){ FI_CLASS_TX_CTX, NULL, &tx_fid_ops };
	fid->ops = &pair->tx_ops;
	fid->cm = &pair->tx_cm;
	fid->msg = &pair->tx_msg;
	fid->tagged = &pair->tx_tagged;
}

static void init_rx_fid(struct zrndv_context_pair *pair)
{
	static struct fi_ops_msg msg = { sizeof(msg), msg_recv, msg_recvv, msg_recvmsg,
					 SIX_REFUSED };
	static struct fi_ops_tagged tagged = { sizeof(tagged), tagged_recv, tagged_recvv,
					       tagged_recvmsg, SIX_REFUSED };
	struct fid_ep *fid = &pair->rx_fid.fid;

	zrndv_alias_init(&pair->rx_fid, &pair->ep.fid, &pair->ep.rx.ctx, NULL);
	pair->rx_ops = *fid->ops;
	pair->rx_ops.cancel = context_cancel;

	fid->fid = (struct fid){ FI_CLASS_RX_CTX, NULL, &rx_fid_ops };
	fid->ops = &pair->rx_ops;
	fid->msg = &msg;
	fid->tagged = &tagged;
	fid->rma = &zrndv_refused_rma_ops;
	fid->atomic = &zrndv_refused_atomic_ops;
}

void zrndv_context_pair_init(struct zrndv_context_pair *pair, struct fid_ep *scalable)
{
	pair->scalable = scalable;
	pair->caps = pair->ep.tx.ctx.caps;
	pair->tx_flags = pair->ep.tx.ctx.default_flags;
	pair->rx_flags = pair->ep.rx.ctx.default_flags;
	pair->order = pair->ep.tx.order;
	init_tx_fid(pair);
	init_rx_fid(pair);
}

/* Checks the one attribute structure in `info`, whose caps are `asked`. */
static int check_open(const struct zrndv_context_pair *pair, const char *call, bool open,
		      const struct fi_info *info, uint64_t asked)
{
	struct zrndv_hints hints = zrndv_hints_of(info);

	if (open)
		return zrndv_refuse(-FI_EBUSY, "%s: this context is open already", call);
	if (!zrndv_hints_are_met(&hints) || asked & ZRNDV_KINDS & ~pair->caps)
		return zrndv_refuse(-FI_EINVAL, "%s: attr asks for more than the endpoint has",
				    call);
	return 0;
}

/* A context that names kinds of operation has only those. All else is the endpoint's. */
static uint64_t context_caps(const struct zrndv_context_pair *pair, uint64_t asked)
{
	return asked & ZRNDV_KINDS ? pair->caps & (asked | ~ZRNDV_KINDS) : pair->caps;
}

int zrndv_tx_context_open(struct zrndv_context_pair *pair, struct fi_tx_attr *attr,
			  struct fid_ep **fid, void *context)
{
	struct zrndv_tx_ctx *tx = &pair->ep.tx;
	int err = check_open(pair, "fi_tx_context", pair->tx_open,
			     &(struct fi_info){ .tx_attr = attr }, attr ? attr->caps : 0);

	if (err)
		return err;
	tx->ctx.caps = context_caps(pair, attr ? attr->caps : 0);
	tx->ctx.default_flags = attr ? attr->op_flags : pair->tx_flags;
	tx->order = pair->order | (attr ? attr->msg_order : 0);
	tx->orders_rma = tx->order & ~ZRNDV_FREE_ORDERS;
	if (attr) {
		attr->caps = tx->ctx.caps & ZRNDV_TX_CAPS;
		attr->msg_order = tx->order | ZRNDV_FREE_ORDERS;
		attr->inject_size = ZRNDV_INJECT_MAX;
		attr->iov_limit = attr->rma_iov_limit = ZRNDV_IOV_MAX;
	}
	pair->tx_open = true;
	*fid = &pair->ep.fid;
	(*fid)->fid.context = context;
	return 0;
}

int zrndv_rx_context_open(struct zrndv_context_pair *pair, struct fi_rx_attr *attr,
			  struct fid_ep **fid, void *context)
{
	struct zrndv_rx_ctx *rx = &pair->ep.rx;
	int err = check_open(pair, "fi_rx_context", pair->rx_open,
			     &(struct fi_info){ .rx_attr = attr }, attr ? attr->caps : 0);

	if (err)
		return err;
	rx->ctx.caps = context_caps(pair, attr ? attr->caps : 0);
	rx->ctx.default_flags = attr ? attr->op_flags : pair->rx_flags;
	if (attr) {
		attr->caps = rx->ctx.caps & ZRNDV_RX_CAPS;
		attr->iov_limit = ZRNDV_IOV_MAX;
	}
	if (zrndv_ep_is_enabled(&pair->ep))
		zrndv_grant_review(&pair->ep.worker);
	pair->rx_open = true;
	*fid = &pair->rx_fid.fid;
	(*fid)->fid.context = context;
	return 0;
}
