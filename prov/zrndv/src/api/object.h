/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The endpoint's structure, and what all objects of a domain have in common: each keeps the domain
 * from closing, and each refuses calls from a forked child, where it is "inherited".
 */
#ifndef ZRNDV_API_OBJECT_H
#define ZRNDV_API_OBJECT_H

#include "base/fd.h"
#include "base/log.h"
#include "core/context.h"

/* An endpoint: one context for each direction, and the worker that serves both. */
struct zrndv_ep {
	struct fid_ep fid;
	struct zrndv_tx_ctx tx;
	struct zrndv_rx_ctx rx;
	struct zrndv_worker worker;

	uint64_t optional; /* the directions for which fi_enable asks for no CQ */
	struct zrndv_eq *eq;
	uint32_t addr_format;
	enum fi_ep_type type;
	struct zrndv_connection *connection; /* for FI_EP_MSG; see api/connected.c */
};

static inline bool zrndv_ep_is_enabled(const struct zrndv_ep *ep)
{
	return ep->worker.enabled;
}

static inline struct zrndv_domain *zrndv_domain_of(struct fid_domain *fid)
{
	return zrndv_container(fid, struct zrndv_domain, fid);
}

ZRNDV_INLINE struct zrndv_ep *zrndv_ep_of(struct fid *fid)
{
	return zrndv_container(fid, struct zrndv_ep, fid.fid);
}

/*
 * Whether this is a forked child of the process that opened the domain. Its locks may be held by
 * threads that the child does not have, so fi_close does nothing there and other calls fail.
 */
static inline bool zrndv_domain_is_inherited(const struct zrndv_domain *domain)
{
	return zrndv_gate_is_inherited(&domain->lock.gate);
}

/* Refuses `call`, such as "fi_av_insert", in a forked child. Returns 0 in the domain's process. */
int zrndv_domain_check(const struct zrndv_domain *domain, const char *call);
/* The refusal itself. It also prints the cause to stderr, since some calls return no code. */
int zrndv_refuse_inherited(const char *call) __attribute__((cold));

/* Each object keeps its domain from closing. These take the lock; hold fails in a forked child. */
int zrndv_domain_hold(struct zrndv_domain *domain);
void zrndv_domain_put(struct zrndv_domain *domain);

/* zrndv_domain_hold for a CQ or a counter: it also opens the wait. `call` is for the log. */
int zrndv_domain_open_wait(struct zrndv_domain *domain, struct zrndv_wait *wait,
			   enum fi_wait_obj kind, const char *call);
/*
 * fi_close for a CQ or a counter: closes the wait and frees `object`, unless *users says that it is
 * still bound. `cq` is the object if that is a CQ, and otherwise NULL.
 */
int zrndv_domain_close_wait(void *object, struct zrndv_wait *wait, const size_t *users,
			    struct zrndv_cq *cq);

#endif
