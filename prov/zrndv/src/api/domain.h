/* SPDX-License-Identifier: BSD-2-Clause */
/* The domain, which opens every object that moves data. */
#ifndef ZRNDV_API_DOMAIN_H
#define ZRNDV_API_DOMAIN_H

#include <rdma/fabric.h>

int zrndv_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		      void *context);

#endif
