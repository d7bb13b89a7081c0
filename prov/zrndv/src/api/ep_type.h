/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_endpoint: choosing among the types of endpoint. */
#ifndef ZRNDV_API_EP_TYPE_H
#define ZRNDV_API_EP_TYPE_H

#include "api/connected.h"
#include "api/datagram.h"
#include "api/endpoint.h"
#include "api/hints.h"

static inline int zrndv_typed_ep_open(struct fid_domain *domain, struct fi_info *info,
				      struct fid_ep **fid, void *context)
{
	switch (zrndv_hints_of(info).ep->type) {
	case FI_EP_MSG:
		return zrndv_connected_open(domain, info, fid, context);
	case FI_EP_DGRAM:
		return zrndv_datagram_open(domain, info, fid, context);
	default:
		return zrndv_ep_open(domain, info, fid, context);
	}
}

#endif
