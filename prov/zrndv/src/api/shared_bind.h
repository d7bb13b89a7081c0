/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared contexts, as the endpoints that are bound to them see them. api/shared.c opens them. */
#ifndef ZRNDV_API_SHARED_BIND_H
#define ZRNDV_API_SHARED_BIND_H

#include "api/object.h"

/*
 * A shared transmit context. Other providers share a queue in hardware by one. An endpoint's queues
 * here take memory only for what waits in them, so each keeps its own, and threads stay apart.
 */
struct zrndv_shared_tx {
	struct fid_stx fid;
	struct zrndv_domain *domain;
};

/* A shared receive context: an endpoint with no name. proto/shared_rx.h says how it works. */
struct zrndv_srx {
	struct zrndv_ep ep;
	struct zrndv_shared_rx shared;
	/*
	 * Nobody reads this CQ. Its wait lists the members' workers, which gives them all one lock.
	 * It is the context's CQ while no member has one to which a cancelled receive could go.
	 */
	struct zrndv_cq *own_cq;
	size_t users, av_users; /* the endpoints that are bound to it, and those that have an AV */
};

static inline struct zrndv_srx *zrndv_srx_of(struct zrndv_shared_rx *shared)
{
	return zrndv_container(shared, struct zrndv_srx, shared);
}

/* The shared receive context to which an endpoint is bound, or NULL. */
static inline struct zrndv_srx *zrndv_ep_srx(const struct zrndv_ep *ep)
{
	return ep->rx.shared && ep->rx.shared->rx != &ep->rx ? zrndv_srx_of(ep->rx.shared) : NULL;
}

extern struct fi_ops zrndv_stx_fid_ops;

/* The callers of these hold every lock of the domain. */

/* fi_ep_bind, for an object of class FI_CLASS_STX_CTX or FI_CLASS_SRX_CTX. */
int zrndv_shared_bind(struct zrndv_ep *ep, struct fid *other);
/* The endpoint's worker has closed. */
void zrndv_shared_unbind(struct zrndv_ep *ep);

/* The endpoint has just got its AV or its shared receive context. If it has both, they meet. */
int zrndv_srx_adopt_av(struct zrndv_ep *ep);
/* An endpoint that is bound to a shared receive context is its member while it is enabled. */
void zrndv_srx_join(struct zrndv_ep *ep);
void zrndv_srx_leave(struct zrndv_ep *ep);
/* A member's bindings have changed. */
void zrndv_srx_choose_cq(struct zrndv_srx *srx);

#endif
