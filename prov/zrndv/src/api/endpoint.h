/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_endpoint, for the domain's table of operations. The structure is in api/object.h. */
#ifndef ZRNDV_API_ENDPOINT_H
#define ZRNDV_API_ENDPOINT_H

#include "api/object.h"

int zrndv_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		  void *context);

struct zrndv_ep;

/*
 * Sends what a closing worker still owes its peers, for up to FI_ZRNDV_LINGER. It is called with
 * the domain's locks held, and lets go of them between polls.
 */
void zrndv_ep_linger(struct zrndv_ep *ep);

#endif
