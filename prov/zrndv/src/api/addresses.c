/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/addresses.h"

#include <netdb.h>

#include "base/log.h"

int zrndv_format_family(uint32_t format)
{
	if (format == FI_SOCKADDR_IN)
		return AF_INET;
	return format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

/* `present` is left false if the program gave no such address. */
static bool read_hint(const struct zrndv_hints *wish, const void *addr, size_t len,
		      struct zrndv_name *name, bool *present)
{
	*present = addr &&
		   !zrndv_name_read(zrndv_format_plain(wish->info->addr_format), addr, len, name);
	return *present || !addr;
}

int zrndv_addresses_read(struct zrndv_addresses *place, const struct zrndv_hints *wish)
{
	return zrndv_addresses_resolve(place, wish, NULL, NULL, 0);
}

int zrndv_addresses_resolve(struct zrndv_addresses *place, const struct zrndv_hints *wish,
			    const char *node, const char *service, uint64_t flags)
{
	const struct fi_info *info = wish->info;
	int family = zrndv_format_family(wish->addr_format);
	int numeric = flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0;
	bool source = flags & FI_SOURCE, named = node || service;
	const char *bad = NULL;

	/* Under FI_SOURCE with no node or service, a valid src_addr is all that there is to use. */
	*place = (struct zrndv_addresses){ 0 };
	if (!read_hint(wish, source && named ? NULL : info->src_addr, info->src_addrlen,
		       &place->source, &place->has_source) &&
	    !source)
		bad = "src_addr";
	if (!read_hint(wish, !source && named ? NULL : info->dest_addr, info->dest_addrlen,
		       &place->dest, &place->has_dest))
		bad = "dest_addr";
	if (bad) {
		zrndv_info("refused %s: it is not an address in addr_format", bad);
		return -FI_EINVAL;
	}
	if (!named)
		return 0;
	if (source) {
		place->has_source = true;
		return zrndv_name_resolve(node, service, family, numeric | AI_PASSIVE,
					  &place->source);
	}
	place->has_dest = true;
	return zrndv_name_resolve(node, service, family, numeric, &place->dest);
}

int zrndv_addresses_settle(struct zrndv_addresses *place, const struct zrndv_hints *wish,
			   const struct zrndv_params *params)
{
	struct zrndv_iface_hints iface_wish = {
		.choice = params->iface,
		.name = wish->domain_name,
		.family = zrndv_format_family(wish->addr_format),
		.local_only = !(zrndv_hints_caps(wish) & FI_REMOTE_COMM),
		.source = place->has_source ? &place->source.ip : NULL,
		.peer = place->has_dest ? &place->dest.ip : NULL,
	};
	int err = zrndv_iface_choose(&iface_wish, &place->iface);

	if (err)
		return err;
	if (!place->has_source || (zrndv_ip_is_wildcard(&place->source.ip) && !place->source.port))
		place->source = zrndv_name_make(&place->iface.ip, 0);
	return 0;
}
