/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and recognising counters, for the rest of the API layer. */
#ifndef ZRNDV_API_COUNTER_H
#define ZRNDV_API_COUNTER_H

#include "api/object.h"

int zrndv_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		       void *context);
/* NULL unless `fid` is a counter of this domain. */
struct zrndv_counter *zrndv_counter_in(const struct zrndv_domain *domain, struct fid *fid);
int zrndv_counter_trywait(struct fid *fid);

#endif
