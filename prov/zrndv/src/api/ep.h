/* SPDX-License-Identifier: BSD-2-Clause */
/* The endpoint: its life is in ep.c, its bindings in bind.c, and each table of calls has a file. */
#ifndef ZRNDV_API_EP_H
#define ZRNDV_API_EP_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "api/place.h"
#include "core/ep.h"

ZRNDV_INLINE struct zrndv_ep *zrndv_ep_of(struct fid *fid)
{
	return zrndv_container(fid, struct zrndv_ep, fid.fid);
}

/* These hold the domain's lock. */
int zrndv_ep_bind(struct zrndv_ep *ep, struct fid *other, uint64_t flags);
int zrndv_ep_enable(struct zrndv_ep *ep);
/* Lets go of the CQs, the counters and the EQ. Nothing polls the endpoint afterwards. */
void zrndv_ep_unbind(struct zrndv_ep *ep);
/* Works out the flags of the calls that take none. */
void zrndv_ep_apply_defaults(struct zrndv_ep *ep);

/* Settles the place, and takes it as the endpoint's name. */
int zrndv_ep_listen(struct zrndv_ep *ep, struct zrndv_place *place, const struct zrndv_wish *wish);
int zrndv_ep_open_stats(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context);

extern struct fi_ops_cm zrndv_name_ops;
extern struct fi_ops_msg zrndv_msg_ops;
extern struct fi_ops_tagged zrndv_tagged_ops;
extern struct fi_ops_rma zrndv_rma_ops;
extern struct fi_ops_atomic zrndv_atomic_ops;

#endif
