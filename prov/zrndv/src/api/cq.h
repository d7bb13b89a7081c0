/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and recognising completion queues, for the rest of the API layer. */
#ifndef ZRNDV_API_CQ_H
#define ZRNDV_API_CQ_H

#include "api/object.h"

int zrndv_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
		  void *context);
/* NULL unless `fid` is a CQ of this domain. */
struct zrndv_cq *zrndv_cq_in(const struct zrndv_domain *domain, struct fid *fid);
int zrndv_cq_trywait(struct fid *fid);

#endif
