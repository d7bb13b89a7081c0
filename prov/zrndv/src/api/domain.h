/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_domain, for the fabric's table of operations. The structure is in core/domain.h. */
#ifndef ZRNDV_API_DOMAIN_H
#define ZRNDV_API_DOMAIN_H

#include <rdma/fabric.h>

int zrndv_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		      void *context);

#endif
