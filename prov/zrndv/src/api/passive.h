/* SPDX-License-Identifier: BSD-2-Clause */
/* Passive endpoints. */
#ifndef ZRNDV_API_PASSIVE_H
#define ZRNDV_API_PASSIVE_H

#include <rdma/fi_endpoint.h>

int zrndv_passive_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **fid,
		       void *context);

#endif
