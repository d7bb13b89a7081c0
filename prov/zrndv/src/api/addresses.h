/* SPDX-License-Identifier: BSD-2-Clause */
/* Where an endpoint will listen, from all the ways in which a program and its user can say so. */
#ifndef ZRNDV_API_ADDRESSES_H
#define ZRNDV_API_ADDRESSES_H

#include "api/hints.h"
#include "cm/iface.h"

struct zrndv_addresses {
	struct zrndv_name source, dest;
	bool has_source, has_dest;
	struct zrndv_iface iface;
};

/* The address family that a format demands, or AF_UNSPEC. */
int zrndv_format_family(uint32_t format);

/* The name by which the lower layers know a format. */
static inline uint32_t zrndv_format_plain(uint32_t format)
{
	return format == ZRNDV_SOCKADDR_IP ? FI_SOCKADDR : format;
}

/* Takes the addresses that the wish holds. */
int zrndv_addresses_read(struct zrndv_addresses *place, const struct zrndv_hints *wish);

/* The same for fi_getinfo, whose node and service take the place of one of the addresses. */
int zrndv_addresses_resolve(struct zrndv_addresses *place, const struct zrndv_hints *wish,
			    const char *node, const char *service, uint64_t flags);

/* Chooses the interface and completes the source, which stays a wildcard only if it has a port. */
int zrndv_addresses_settle(struct zrndv_addresses *place, const struct zrndv_hints *wish,
			   const struct zrndv_params *params);

#endif
