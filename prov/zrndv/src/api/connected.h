/* SPDX-License-Identifier: BSD-2-Clause */
/* Connected endpoints: FI_EP_MSG. */
#ifndef ZRNDV_API_CONNECTED_H
#define ZRNDV_API_CONNECTED_H

#include <rdma/fi_endpoint.h>

int zrndv_connected_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
			 void *context);

#endif
