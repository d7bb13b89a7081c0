/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The source and destination addresses of an fi_info or an endpoint. They may come from the hints,
 * from the node and service of fi_getinfo, and from FI_ZRNDV_IFACE.
 */
#ifndef ZRNDV_API_ADDRESSES_H
#define ZRNDV_API_ADDRESSES_H

#include "api/hints.h"
#include "cm/iface.h"

struct zrndv_addresses {
	struct zrndv_name source, dest; /* where the endpoint listens; a peer, if one is named */
	bool has_source, has_dest;	/* whether the program gave them */
	struct zrndv_iface iface;	/* set by zrndv_addresses_choose_source */
};

/* The address family that an addr_format demands, or AF_UNSPEC if it allows both. */
int zrndv_format_family(uint32_t format);

/* The addr_format to pass to cm/name.h, which knows FI_SOCKADDR_IP only as FI_SOCKADDR. */
static inline uint32_t zrndv_format_plain(uint32_t format)
{
	return format == ZRNDV_SOCKADDR_IP ? FI_SOCKADDR : format;
}

/* Takes src_addr and dest_addr from the hints. -FI_EINVAL if one is not in their addr_format. */
int zrndv_addresses_read(struct zrndv_addresses *addresses, const struct zrndv_hints *hints);

/*
 * The same for fi_getinfo. If there is a node or a service, they replace the destination, or under
 * FI_SOURCE the source.
 */
int zrndv_addresses_resolve(struct zrndv_addresses *addresses, const struct zrndv_hints *hints,
			    const char *node, const char *service, uint64_t flags);

/*
 * Chooses the interface, and makes its address the source if the program gave none. A wildcard
 * source is replaced too, unless it has a port: a server on a known port listens on all interfaces.
 */
int zrndv_addresses_choose_source(struct zrndv_addresses *addresses,
				  const struct zrndv_hints *hints,
				  const struct zrndv_params *params);

/*
 * The same for fi_getinfo, which has an entry for each interface: lists them, and then takes the
 * i-th into a copy of `addresses`.
 */
int zrndv_addresses_list(const struct zrndv_addresses *addresses, const struct zrndv_hints *hints,
			 const struct zrndv_params *params, struct zrndv_ifaces *list);
void zrndv_addresses_take(struct zrndv_addresses *addresses, const struct zrndv_hints *hints,
			  const struct zrndv_ifaces *list, size_t i);

/* Applies the tclass of the domain's and then of the transmit attributes. False if one is refused.
 */
bool zrndv_addresses_take_tclass(const struct zrndv_hints *hints, struct zrndv_params *params);

#endif
