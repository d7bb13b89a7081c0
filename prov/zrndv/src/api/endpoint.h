/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening, controlling and closing an endpoint. */
#ifndef ZRNDV_API_ENDPOINT_H
#define ZRNDV_API_ENDPOINT_H

#include "api/object.h"

int zrndv_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		  void *context);

#endif
