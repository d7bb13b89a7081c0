/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/bind.h"

#include "api/av.h"
#include "api/counter.h"
#include "api/cq.h"
#include "api/eq.h"

#define TX_DIRECTIONS (FI_SEND | FI_READ | FI_WRITE)

static int bind_cq(struct zrndv_ep *ep, struct zrndv_cq *cq, uint64_t flags)
{
	uint64_t always = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;

	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	if (!(flags & (FI_TRANSMIT | FI_RECV)) || (flags & FI_TRANSMIT && ep->tx_cq) ||
	    (flags & FI_RECV && ep->rx_cq))
		return -FI_EINVAL;
	if (flags & FI_TRANSMIT) {
		ep->tx_cq = cq;
		ep->tx_always = always;
		cq->users++;
	}
	if (flags & FI_RECV) {
		ep->rx_cq = cq;
		ep->rx_always = always;
		cq->users++;
	}
	return 0;
}

static uint64_t counted(const struct zrndv_ep *ep)
{
	uint64_t directions = 0;

	for (size_t i = 0; i < ZRNDV_DIRECTION_COUNT; i++)
		directions |= ep->counter[i] ? FI_READ << i : 0;
	return directions;
}

static int bind_counter(struct zrndv_ep *ep, struct zrndv_counter *counter, uint64_t flags)
{
	if (flags & ~ZRNDV_DIRECTIONS)
		return -FI_EBADFLAGS;
	if (flags & counted(ep))
		return -FI_EINVAL;
	for (; flags; flags &= flags - 1) {
		ep->counter[zrndv_direction_index(flags)] = counter;
		counter->users++;
	}
	return 0;
}

int zrndv_ep_bind(struct zrndv_ep *ep, struct fid *other, uint64_t flags)
{
	struct zrndv_counter *counter = zrndv_counter_in(ep->domain, other);
	struct zrndv_cq *cq = zrndv_cq_in(ep->domain, other);
	struct zrndv_av *av = zrndv_av_in(ep->domain, other);

	if (ep->enabled)
		return -FI_EOPBADSTATE;
	if (cq)
		return bind_cq(ep, cq, flags);
	if (counter)
		return bind_counter(ep, counter, flags);
	if (!av)
		return zrndv_eq_bind(&ep->eq, other);
	if (ep->av)
		return -FI_EINVAL;
	ep->av = av;
	av->users++;
	return 0;
}

static bool is_served_by(const struct zrndv_ep *ep, const struct zrndv_wait *wait)
{
	for (size_t i = 0; i < ZRNDV_DIRECTION_COUNT; i++)
		if (ep->counter[i] && wait == &ep->counter[i]->wait)
			return true;
	return wait->whole_domain || (ep->tx_cq && wait == &ep->tx_cq->wait) ||
	       (ep->rx_cq && wait == &ep->rx_cq->wait);
}

static void leave_waits(struct zrndv_ep *ep)
{
	struct zrndv_wait *wait;

	TAILQ_FOREACH(wait, &ep->domain->waits, entry)
		zrndv_wait_remove(wait, ep);
}

void zrndv_ep_apply_defaults(struct zrndv_ep *ep)
{
	ep->tx_flags = (ep->tx_defaults | ep->tx_always) & (ep->tx_cq ? ~0ULL : ~FI_COMPLETION);
	ep->rx_flags = (ep->rx_defaults | ep->rx_always) & (ep->rx_cq ? ~0ULL : ~FI_COMPLETION);
}

int zrndv_ep_enable(struct zrndv_ep *ep)
{
	uint64_t reported = (ep->tx_cq ? TX_DIRECTIONS : 0) | (ep->rx_cq ? FI_RECV : 0);
	uint64_t mute = (TX_DIRECTIONS | FI_RECV) & ~(reported | counted(ep));
	struct zrndv_wait *wait;
	int err = 0;

	if (ep->enabled)
		return 0;
	if (ep->caps & mute && !counted(ep))
		return -FI_ENOCQ;
	if (!ep->av)
		return -FI_ENOAV;
	TAILQ_FOREACH(wait, &ep->domain->waits, entry)
		if (!err && is_served_by(ep, wait))
			err = zrndv_wait_add(wait, ep);
	if (err) {
		leave_waits(ep);
		return err;
	}
	zrndv_ep_apply_defaults(ep);
	ep->can = ep->caps & ~mute;
	ep->quick = ep->domain->threaded ? 0 : ep->can;
	ep->enabled = true;
	TAILQ_INSERT_TAIL(&ep->domain->endpoints, ep, entry);
	return 0;
}

static void unbind_cq(struct zrndv_cq **cq)
{
	if (*cq)
		(*cq)->users--;
	*cq = NULL;
}

void zrndv_ep_unbind(struct zrndv_ep *ep)
{
	leave_waits(ep);
	unbind_cq(&ep->tx_cq);
	unbind_cq(&ep->rx_cq);
	for (size_t i = 0; i < ZRNDV_DIRECTION_COUNT; i++) {
		if (ep->counter[i])
			ep->counter[i]->users--;
		ep->counter[i] = NULL;
	}
	zrndv_eq_unbind(ep->eq);
	ep->eq = NULL;
}
