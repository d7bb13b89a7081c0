/* SPDX-License-Identifier: BSD-2-Clause */
/* The provider's getinfo: which types of endpoint an answer lists, and for whom. */
#ifndef ZRNDV_API_INFO_TYPES_H
#define ZRNDV_API_INFO_TYPES_H

#include <rdma/fabric.h>

int zrndv_getinfo_of_types(uint32_t version, const char *node, const char *service, uint64_t flags,
			   const struct fi_info *asked, struct fi_info **answer);

#endif
