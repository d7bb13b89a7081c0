/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's bindings to CQs, counters, an AV and an EQ, and what it can do once it is enabled.
 * The caller of each function holds every lock of the domain (zrndv_domain_lock).
 */
#ifndef ZRNDV_API_BIND_H
#define ZRNDV_API_BIND_H

#include "api/object.h"

int zrndv_ep_bind(struct zrndv_ep *ep, struct fid *other, uint64_t flags);
int zrndv_ep_enable(struct zrndv_ep *ep);
/* For an endpoint whose two contexts the program enables and closes apart. `ctx` is one of them. */
int zrndv_ep_enable_context(struct zrndv_ep *ep, struct zrndv_ctx *ctx);
void zrndv_ep_unbind_context(struct zrndv_ep *ep, struct zrndv_ctx *ctx);
/* Lets go of the CQs, the counters and the EQ. Nothing polls the endpoint afterwards. */
void zrndv_ep_unbind(struct zrndv_ep *ep);
/* Recomputes each context's `op_flags`, which calls with no flags argument (fi_send) use. */
void zrndv_ep_apply_defaults(struct zrndv_ep *ep);

#endif
