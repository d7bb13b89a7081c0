/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_scalable_ep. */
#ifndef ZRNDV_API_SCALABLE_H
#define ZRNDV_API_SCALABLE_H

#include <rdma/fi_endpoint.h>

int zrndv_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
			void *context);

#endif
