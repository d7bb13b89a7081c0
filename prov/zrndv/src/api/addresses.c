/* SPDX-License-Identifier: BSD-2-Clause */
/* Reading addresses from hints, resolving a node and a service, and choosing a source address. */
#include "api/addresses.h"

#include <netdb.h>
#include <stdlib.h>

#include "base/log.h"

int zrndv_format_family(uint32_t format)
{
	if (format == FI_SOCKADDR_IN)
		return AF_INET;
	return format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

/* False if `addr` is invalid. *present says whether `name` now holds an address. */
static bool read_hint(const struct zrndv_hints *hints, const void *addr, size_t len,
		      struct zrndv_name *name, bool *present)
{
	*present = addr &&
		   !zrndv_name_read(zrndv_format_plain(hints->info->addr_format), addr, len, name);
	return *present || !addr;
}

int zrndv_addresses_read(struct zrndv_addresses *addresses, const struct zrndv_hints *hints)
{
	return zrndv_addresses_resolve(addresses, hints, NULL, NULL, 0);
}

int zrndv_addresses_resolve(struct zrndv_addresses *addresses, const struct zrndv_hints *hints,
			    const char *node, const char *service, uint64_t flags)
{
	const struct fi_info *info = hints->info;
	int family = zrndv_format_family(hints->addr_format);
	int numeric = flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0;
	bool source = flags & FI_SOURCE, named = node || service;
	const char *invalid = NULL;

	/*
	 * An address that the node and service replace is not read. fi_getinfo(3) has src_addr
	 * ignored under FI_SOURCE, so there an invalid one is no error; but a valid one is used if
	 * there is neither a node nor a service.
	 */
	*addresses = (struct zrndv_addresses){ 0 };
	if (!read_hint(hints, source && named ? NULL : info->src_addr, info->src_addrlen,
		       &addresses->source, &addresses->has_source) &&
	    !source)
		invalid = "src_addr";
	if (!read_hint(hints, !source && named ? NULL : info->dest_addr, info->dest_addrlen,
		       &addresses->dest, &addresses->has_dest))
		invalid = "dest_addr";
	if (invalid) {
		zrndv_info("refused %s: it is not an address in addr_format", invalid);
		return -FI_EINVAL;
	}
	if (!named)
		return 0;
	if (source) {
		addresses->has_source = true;
		return zrndv_name_resolve(node, service, family, numeric | AI_PASSIVE,
					  &addresses->source);
	}
	addresses->has_dest = true;
	return zrndv_name_resolve(node, service, family, numeric, &addresses->dest);
}

int zrndv_addresses_list(const struct zrndv_addresses *addresses, const struct zrndv_hints *hints,
			 const struct zrndv_params *params, struct zrndv_ifaces *list)
{
	struct zrndv_iface_hints iface_hints = {
		.choice = params->iface,
		.name = hints->domain_name,
		.family = zrndv_format_family(hints->addr_format),
		.local_only = !(zrndv_hints_caps(hints) & FI_REMOTE_COMM),
		.source = addresses->has_source ? &addresses->source.ip : NULL,
		.peer = addresses->has_dest ? &addresses->dest.ip : NULL,
	};
	int err = zrndv_iface_list(&iface_hints, list);

	/* A server on a known port listens on every interface, so all entries would be the same. */
	if (!err && addresses->has_source && addresses->source.port)
		list->count = 1;
	return err;
}

static bool is_ipv4(const struct zrndv_iface *iface)
{
	return zrndv_ip_family(&iface->ip) == AF_INET;
}

void zrndv_addresses_take(struct zrndv_addresses *addresses, const struct zrndv_hints *hints,
			  const struct zrndv_ifaces *list, size_t i)
{
	size_t others = 0;

	addresses->iface = list->iface[i];
	if (addresses->has_source &&
	    (!zrndv_ip_is_wildcard(&addresses->source.ip) || addresses->source.port))
		return;
	addresses->source = zrndv_name_make(&addresses->iface.ip, 0);
	/* Only a name with a token opens further ports, and one on loopback is to stay there. */
	if (hints->addr_format != FI_FORMAT_UNSPEC || !is_ipv4(&addresses->iface) ||
	    zrndv_ip_is_loopback(&addresses->iface.ip))
		return;
	for (size_t j = 0; j < list->count && others < ZRNDV_OTHER_ADDRESSES_MAX; j++)
		if (j != i && is_ipv4(&list->iface[j]) && !zrndv_ip_is_loopback(&list->iface[j].ip))
			addresses->source.other[others++].s_addr = list->iface[j].ip.s6_addr32[3];
}

int zrndv_addresses_choose_source(struct zrndv_addresses *addresses,
				  const struct zrndv_hints *hints,
				  const struct zrndv_params *params)
{
	struct zrndv_ifaces list;
	int err = zrndv_addresses_list(addresses, hints, params, &list);

	if (!err)
		zrndv_addresses_take(addresses, hints, &list, 0);
	free(list.iface);
	return err;
}

bool zrndv_addresses_take_tclass(const struct zrndv_hints *hints, struct zrndv_params *params)
{
	if (zrndv_params_take_tclass(params, hints->domain->tclass) &&
	    zrndv_params_take_tclass(params, hints->tx->tclass))
		return true;
	zrndv_info("refused tclass: it is neither one of the FI_TC_ labels nor a DSCP below 64");
	return false;
}
