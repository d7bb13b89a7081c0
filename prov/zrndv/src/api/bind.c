/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fi_ep_bind and fi_enable. Binding records a CQ or counter in the endpoint's contexts. Enabling
 * adds the worker to the wait of each (core/wait.h), so that reading any of them drives the
 * worker's progress, and works out which operations may be posted.
 */
#include "api/bind.h"

#include "api/av.h"
#include "api/counter.h"
#include "api/cq.h"
#include "api/eq.h"
#include "api/shared_bind.h"
#include "proto/grant.h"

/*
 * A direction is one of the six flags from FI_READ to FI_REMOTE_WRITE (ZRNDV_DIRECTIONS). The
 * counter for the i-th is kept in the transmit or the receive context, whichever has that
 * direction.
 */
static struct zrndv_counter **counter_slot(struct zrndv_ep *ep, size_t i)
{
	return &(FI_READ << i & ZRNDV_TX_DIRECTIONS ? &ep->tx.ctx : &ep->rx.ctx)->counter[i];
}

/* Triggered receives on a shared receive context start only when its own worker is polled. */
static int add_to_wait(struct zrndv_ep *ep, struct zrndv_wait *wait)
{
	struct zrndv_srx *srx = zrndv_ep_srx(ep);
	int err = zrndv_wait_add(wait, &ep->worker);

	if (!err && srx && ep->rx.ctx.caps & FI_TRIGGER)
		err = zrndv_wait_add(wait, &srx->ep.worker);
	return err;
}

/* Makes `wait` poll an endpoint that is enabled already. For any other, fi_enable does so. */
static int poll_if_enabled(struct zrndv_ep *ep, struct zrndv_wait *wait)
{
	int err = zrndv_ep_is_enabled(ep) ? add_to_wait(ep, wait) : 0;

	return err ? zrndv_refuse(err, "fi_ep_bind: cannot add the endpoint to the wait set") : 0;
}

static int bind_cq(struct zrndv_ep *ep, struct zrndv_cq *cq, uint64_t flags)
{
	uint64_t always = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	int err;

	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return zrndv_refuse(-FI_EBADFLAGS, "fi_ep_bind: flags %#" PRIx64 " for a CQ",
				    flags);
	if (!(flags & (FI_TRANSMIT | FI_RECV)))
		return zrndv_refuse(-FI_EINVAL, "fi_ep_bind: a CQ needs FI_TRANSMIT or FI_RECV");
	if ((flags & FI_TRANSMIT && ep->tx.ctx.cq) || (flags & FI_RECV && ep->rx.ctx.cq))
		return zrndv_refuse(zrndv_ep_is_enabled(ep) ? -FI_EOPBADSTATE : -FI_EINVAL,
				    "fi_ep_bind: this direction has a CQ already");
	err = poll_if_enabled(ep, &cq->wait);
	if (err)
		return err;
	if (flags & FI_TRANSMIT) {
		ep->tx.ctx.cq = cq;
		ep->tx.ctx.forced_flags = always;
		cq->users++;
	}
	if (flags & FI_RECV) {
		ep->rx.ctx.cq = cq;
		ep->rx.ctx.forced_flags = always;
		cq->users++;
	}
	return 0;
}

static uint64_t counted_directions(struct zrndv_ep *ep)
{
	uint64_t directions = 0;

	for (size_t i = 0; i < ZRNDV_DIRECTION_COUNT; i++)
		directions |= *counter_slot(ep, i) ? FI_READ << i : 0;
	return directions;
}

static int bind_counter(struct zrndv_ep *ep, struct zrndv_counter *counter, uint64_t flags)
{
	int err;

	if (flags & ~ZRNDV_DIRECTIONS)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_ep_bind: flags %#" PRIx64 " for a counter",
				    flags);
	if (flags & counted_directions(ep))
		return zrndv_refuse(-FI_EINVAL, "fi_ep_bind: this direction has a counter already");
	err = flags ? poll_if_enabled(ep, &counter->wait) : 0;
	if (err)
		return err;
	for (; flags; flags &= flags - 1) {
		*counter_slot(ep, zrndv_direction_index(flags)) = counter;
		counter->users++;
	}
	return 0;
}

static int bind_av(struct zrndv_ep *ep, struct zrndv_av *av)
{
	int err;

	/* Programs that serve several endpoint types bind one anyway. */
	if (ep->type == FI_EP_MSG)
		return 0;
	if (ep->worker.av)
		return zrndv_refuse(zrndv_ep_is_enabled(ep) ? -FI_EOPBADSTATE : -FI_EINVAL,
				    "fi_ep_bind: the endpoint has an AV already");
	ep->worker.av = av;
	err = zrndv_srx_adopt_av(ep);
	if (err)
		ep->worker.av = NULL;
	else
		av->users++;
	return err;
}

/* The directions whose operations would report to neither a CQ nor a counter. */
static uint64_t unreported_directions(struct zrndv_ep *ep)
{
	uint64_t reported =
		(ep->tx.ctx.cq ? ZRNDV_TX_DIRECTIONS : 0) | (ep->rx.ctx.cq ? FI_RECV : 0);

	return (ZRNDV_TX_DIRECTIONS | FI_RECV) & ~(reported | counted_directions(ep));
}

/* Works out which operations may be posted: those whose completion has somewhere to go. */
static void apply_bindings(struct zrndv_ep *ep)
{
	struct zrndv_ctx *tx = &ep->tx.ctx, *rx = &ep->rx.ctx;
	uint64_t reported = ~unreported_directions(ep);

	zrndv_ep_apply_defaults(ep);
	tx->usable_caps = tx->enabled ? tx->caps & reported : 0;
	rx->usable_caps = rx->enabled ? rx->caps & reported : 0;
	tx->inline_caps = ep->tx.in_batch ? 0 : tx->usable_caps;
	rx->inline_caps = ep->rx.shared ? 0 : rx->usable_caps;
	if (zrndv_ep_srx(ep))
		zrndv_srx_choose_cq(zrndv_ep_srx(ep));
}

/*
 * fi_endpoint(3) wants everything bound before fi_enable, but the sockets provider does not, and
 * Sandia OpenSHMEM binds its counters afterwards. So any slot that is empty may be filled late.
 */
int zrndv_ep_bind(struct zrndv_ep *ep, struct fid *other, uint64_t flags)
{
	struct zrndv_counter *counter = zrndv_counter_in(ep->worker.domain, other);
	struct zrndv_cq *cq = zrndv_cq_in(ep->worker.domain, other);
	struct zrndv_av *av = zrndv_av_in(ep->worker.domain, other);
	int err;

	assert(zrndv_domain_is_locked(ep->worker.domain));
	if (cq)
		err = bind_cq(ep, cq, flags);
	else if (counter)
		err = bind_counter(ep, counter, flags);
	else if (av)
		err = bind_av(ep, av);
	else if (other->fclass == FI_CLASS_STX_CTX || other->fclass == FI_CLASS_SRX_CTX)
		err = zrndv_shared_bind(ep, other);
	else if (other->fclass == FI_CLASS_EQ)
		err = zrndv_eq_bind(&ep->eq, other, "fi_ep_bind");
	else
		err = zrndv_refuse(-FI_EINVAL,
				   "fi_ep_bind: the object is no CQ, counter or AV of this domain");
	if (!err && zrndv_ep_is_enabled(ep))
		apply_bindings(ep);
	if (!err && counter && zrndv_ep_is_enabled(ep))
		zrndv_grant_review(&ep->worker);
	return err;
}

static bool is_served_by(struct zrndv_ep *ep, const struct zrndv_wait *wait)
{
	for (size_t i = 0; i < ZRNDV_DIRECTION_COUNT; i++)
		if (*counter_slot(ep, i) && wait == &(*counter_slot(ep, i))->wait)
			return true;
	if (zrndv_ep_srx(ep) && wait == &zrndv_ep_srx(ep)->own_cq->wait)
		return true;
	if (zrndv_ep_srx(ep) && wait->polls_members &&
	    zrndv_wait_polls(wait, &zrndv_ep_srx(ep)->ep.worker))
		return true;
	return wait->polls_all_workers || (ep->tx.ctx.cq && wait == &ep->tx.ctx.cq->wait) ||
	       (ep->rx.ctx.cq && wait == &ep->rx.ctx.cq->wait);
}

static void leave_waits(struct zrndv_ep *ep)
{
	struct zrndv_wait *wait;

	TAILQ_FOREACH(wait, &ep->worker.domain->waits, entry)
		zrndv_wait_remove(wait, &ep->worker);
}

static void apply_defaults(struct zrndv_ctx *ctx)
{
	uint64_t flags =
		(ctx->default_flags | ctx->forced_flags) & (ctx->cq ? ~0ULL : ~FI_COMPLETION);

	/* Data calls read this before they lock, and a counter may be bound while they run. */
	if (ctx->op_flags != flags)
		ctx->op_flags = flags;
}

void zrndv_ep_apply_defaults(struct zrndv_ep *ep)
{
	assert(zrndv_domain_is_locked(ep->worker.domain));
	/* A datagram is complete once it has been copied. */
	if (ep->type == FI_EP_DGRAM)
		ep->tx.ctx.default_flags &= ~ZRNDV_COMPLETION_LEVELS;
	apply_defaults(&ep->tx.ctx);
	apply_defaults(&ep->rx.ctx);
}

static bool needs_av(const struct zrndv_ep *ep)
{
	return ep->type != FI_EP_MSG && ep->fid.fid.fclass != FI_CLASS_SRX_CTX;
}

/* Enables the contexts that have these directions, and with the first of them the worker. */
static int enable(struct zrndv_ep *ep, uint64_t directions)
{
	uint64_t caps = (ep->tx.ctx.caps & ZRNDV_TX_DIRECTIONS) | (ep->rx.ctx.caps & FI_RECV);
	uint64_t missing = caps & directions & ~ep->optional & unreported_directions(ep);
	struct zrndv_wait *wait;
	int err = 0;

	assert(zrndv_domain_is_locked(ep->worker.domain));
	/* An endpoint with any counter may lack a CQ; posting what nothing reports fails later. */
	if (missing && !(counted_directions(ep) & directions))
		return zrndv_refuse(-FI_ENOCQ, "fi_enable: no CQ is bound for %s, and no counter",
				    missing & FI_RECV ? "FI_RECV" : "FI_TRANSMIT");
	if (!ep->worker.av && needs_av(ep))
		return zrndv_refuse(-FI_ENOAV, "fi_enable: no AV is bound");
	if (!zrndv_ep_is_enabled(ep)) {
		TAILQ_FOREACH(wait, &ep->worker.domain->waits, entry)
			if (!err && is_served_by(ep, wait))
				err = add_to_wait(ep, wait);
		if (err) {
			leave_waits(ep);
			return zrndv_refuse(err,
					    "fi_enable: cannot add the endpoint to a wait set");
		}
		ep->worker.enabled = true;
		TAILQ_INSERT_TAIL(&ep->worker.domain->workers, &ep->worker, entry);
		if (zrndv_ep_srx(ep))
			zrndv_srx_join(ep);
	}
	ep->tx.ctx.enabled |= !!(directions & ZRNDV_TX_DIRECTIONS);
	ep->rx.ctx.enabled |= !!(directions & ZRNDV_RX_DIRECTIONS);
	apply_bindings(ep);
	return 0;
}

int zrndv_ep_enable(struct zrndv_ep *ep)
{
	return zrndv_ep_is_enabled(ep) ? 0 : enable(ep, ZRNDV_DIRECTIONS);
}

int zrndv_ep_enable_context(struct zrndv_ep *ep, struct zrndv_ctx *ctx)
{
	return enable(ep, ctx == &ep->tx.ctx ? ZRNDV_TX_DIRECTIONS : ZRNDV_RX_DIRECTIONS);
}

static void unbind(struct zrndv_ctx *ctx)
{
	zrndv_triggers_abandon(ctx);
	if (ctx->cq) {
		zrndv_cq_release_pool(ctx->cq, &ctx->worker->requests);
		ctx->cq->users--;
	}
	ctx->cq = NULL;
	ctx->forced_flags = 0;
	for (size_t i = 0; i < ZRNDV_DIRECTION_COUNT; i++) {
		if (ctx->counter[i])
			ctx->counter[i]->users--;
		ctx->counter[i] = NULL;
	}
}

/* The CQ and the counters go on polling the worker while they exist, which does no harm. */
void zrndv_ep_unbind_context(struct zrndv_ep *ep, struct zrndv_ctx *ctx)
{
	assert(zrndv_domain_is_locked(ep->worker.domain));
	unbind(ctx);
	ctx->enabled = false;
	apply_bindings(ep);
}

void zrndv_ep_unbind(struct zrndv_ep *ep)
{
	assert(zrndv_domain_is_locked(ep->worker.domain));
	leave_waits(ep);
	if (zrndv_ep_srx(ep) && zrndv_ep_is_enabled(ep))
		zrndv_srx_leave(ep);
	unbind(&ep->tx.ctx);
	unbind(&ep->rx.ctx);
	zrndv_eq_unbind(ep->eq);
	ep->eq = NULL;
}
