/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_open_ops on an endpoint, which gives the statistics extension of fi_ext_zrndv.h. */
#ifndef ZRNDV_API_STATS_H
#define ZRNDV_API_STATS_H

#include "api/object.h"

int zrndv_ep_open_stats(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context);

#endif
