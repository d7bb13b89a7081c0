/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo. zrndv gives at most one answer, for one interface, fitted to the hints. */
#ifndef ZRNDV_API_INFO_H
#define ZRNDV_API_INFO_H

#include <rdma/fabric.h>

int zrndv_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		  const struct fi_info *hints, struct fi_info **answer);

#endif
