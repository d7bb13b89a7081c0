/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/place.h"

#include <netdb.h>

#include "base/log.h"

int zrndv_format_family(uint32_t format)
{
	if (format == FI_SOCKADDR_IN)
		return AF_INET;
	return format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

int zrndv_place_read(struct zrndv_place *place, const struct zrndv_wish *wish)
{
	const struct fi_info *info = wish->info;
	uint32_t format = zrndv_format_plain(info->addr_format);

	*place = (struct zrndv_place){ .has_source = info->src_addr, .has_dest = info->dest_addr };
	if ((place->has_source &&
	     zrndv_name_read(format, info->src_addr, info->src_addrlen, &place->source)) ||
	    (place->has_dest &&
	     zrndv_name_read(format, info->dest_addr, info->dest_addrlen, &place->dest))) {
		zrndv_info("refused src_addr or dest_addr: it is not an address in addr_format");
		return -FI_EINVAL;
	}
	return 0;
}

int zrndv_place_resolve(struct zrndv_place *place, const struct zrndv_wish *wish, const char *node,
			const char *service, uint64_t flags)
{
	int family = zrndv_format_family(wish->info->addr_format);
	int numeric = flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0;

	if (!node && !service)
		return 0;
	if (flags & FI_SOURCE) {
		place->has_source = true;
		return zrndv_name_resolve(node, service, family, numeric | AI_PASSIVE,
					  &place->source);
	}
	place->has_dest = true;
	return zrndv_name_resolve(node, service, family, numeric, &place->dest);
}

int zrndv_place_settle(struct zrndv_place *place, const struct zrndv_wish *wish,
		       const struct zrndv_params *params)
{
	struct zrndv_iface_wish iface_wish = {
		.choice = params->iface,
		.name = wish->domain->name,
		.family = zrndv_format_family(wish->info->addr_format),
		.local_only = !(zrndv_offer_caps(wish) & FI_REMOTE_COMM),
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
