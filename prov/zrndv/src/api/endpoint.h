/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fi_endpoint, and the parts of it from which the other kinds of endpoint and context are built.
 * The structure is in api/object.h.
 */
#ifndef ZRNDV_API_ENDPOINT_H
#define ZRNDV_API_ENDPOINT_H

#include "api/hints.h"
#include "api/object.h"

int zrndv_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		  void *context);

/*
 * Makes an endpoint that has no name yet, at the start of a zeroed block of `size` bytes. `call` is
 * for the log.
 */
int zrndv_ep_create(struct zrndv_domain *domain, const struct zrndv_hints *hints, size_t size,
		    const char *call, struct zrndv_ep **made);
/* Opens its listeners, on the source address of the hints if they have one. */
int zrndv_ep_take_name(struct zrndv_ep *ep, const struct zrndv_hints *hints, const char *call);
/* Closes and frees endpoints of one domain, which linger together. */
void zrndv_eps_destroy(struct zrndv_ep **eps, size_t count);
/* fi_close: calls `destroy`, unless the endpoint is inherited or has an alias open. */
int zrndv_ep_close(struct zrndv_ep *ep, void (*destroy)(struct zrndv_ep *ep));

/* One step towards sending what a worker still owes its peers. True once it has all left. */
typedef bool zrndv_linger_fn(struct zrndv_worker *worker);

/*
 * Repeats `step` on each enabled endpoint, for up to FI_ZRNDV_LINGER. It is called with the
 * domain's locks held, and lets go of them between polls.
 */
void zrndv_eps_linger(struct zrndv_ep **eps, size_t count, zrndv_linger_fn *step);
/* The same for one endpoint whose worker is closing. */
void zrndv_ep_linger(struct zrndv_ep *ep);

/* An endpoint's fi_ep_bind, fi_control and fi_cancel. `sides` has FI_TRANSMIT, FI_RECV or both. */
int zrndv_ep_bind_fid(struct fid *fid, struct fid *other, uint64_t flags);
int zrndv_ep_control(struct fid *fid, int command, void *arg);
ssize_t zrndv_ep_cancel(struct zrndv_ep *ep, uint64_t sides, void *context);

#endif
