/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What zrndv_info asks of the verbs NIC. The provider itself reaches the NIC only through
 * zrndv_rc_transport and zrndv_ud_transport (nic/transport.h). port.h describes the NIC's parts.
 */
#ifndef ZRNDV_NIC_VERBS_VERBS_H
#define ZRNDV_NIC_VERBS_VERBS_H

#include <net/if.h>

#include "nic/transport.h"

/* Whether this host has any RDMA device, and what to tell the user if not. */
bool zrndv_verbs_present(void);
extern const char zrndv_verbs_absence[];

struct zrndv_verbs_port_info {
	char device[64];
	unsigned int port;
	unsigned int gid_index;
	const char *kind; /* "InfiniBand", "RoCE v1" or "RoCE v2" */
	unsigned int mtu;
};

/* Describes the port that links from `source` would use, or returns -FI_ENODEV. */
int zrndv_verbs_describe(const struct zrndv_route_source *source,
			 struct zrndv_verbs_port_info *info);

/* NULL if registrations can be cached in this process, or else the reason why not. */
const char *zrndv_verbs_cache_obstacle(void);

#endif
