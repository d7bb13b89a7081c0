/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening an address vector (AV). FI_AV_MAP works like FI_AV_TABLE: an fi_addr_t is an index. */
#ifndef ZRNDV_API_AV_H
#define ZRNDV_API_AV_H

#include "api/object.h"

int zrndv_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		  void *context);
/* NULL unless `fid` is an AV of this domain. */
struct zrndv_av *zrndv_av_in(const struct zrndv_domain *domain, struct fid *fid);

#endif
