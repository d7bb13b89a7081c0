/* SPDX-License-Identifier: BSD-2-Clause */
/* What an endpoint is bound to, and what it can do once it is enabled. The lock is held. */
#ifndef ZRNDV_API_BIND_H
#define ZRNDV_API_BIND_H

#include "api/object.h"

int zrndv_ep_bind(struct zrndv_ep *ep, struct fid *other, uint64_t flags);
int zrndv_ep_enable(struct zrndv_ep *ep);
/* Lets go of the CQs, the counters and the EQ. Nothing polls the endpoint afterwards. */
void zrndv_ep_unbind(struct zrndv_ep *ep);
/* Works out the flags of the calls that take none. */
void zrndv_ep_apply_defaults(struct zrndv_ep *ep);

#endif
