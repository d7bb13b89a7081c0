/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Interface discovery: reads the kernel's interfaces, addresses and routes through libnl, and its
 * RoCE ports and speeds from sysfs, and classifies each interface. In this file "link" is netlink's
 * word for a network interface, and has nothing to do with struct zrndv_link.
 */
#include "cm/discovery.h"

#include <glob.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/route.h>

#include "base/fd.h"
#include "base/hash.h"
#include "cm/netlink.h"
#include "cm/sysfs.h"

/* IFF_LOWER_UP, from a header that clashes with <net/if.h>. IFF_RUNNING lags it by a second. */
enum { CARRIER = 1 << 16 };
/* The candidates that add_missing_loopback may add. */
enum { IMPLIED_MAX = 2 };

/* What the routes, the other links and the RDMA devices say about one link. */
struct link_info {
	int index;
	struct rtnl_link *link;
	bool rdma;	    /* a RoCE port uses it */
	bool gateway;	    /* some route through it has a gateway */
	bool physical_port; /* it is a bridge or a bond with a member that may leave this host */
	uint64_t metric4, metric6; /* of its best default route in each family, or UINT64_MAX */
	UT_hash_handle hh;
};

/* The state of one call of zrndv_discover_addresses. */
struct discovery {
	struct nl_cache *links, *addresses, *routes;
	struct link_info *info; /* a hash table, by interface index */
	struct zrndv_candidates *candidates;
};

static struct link_info *info_of(const struct discovery *discovery, int index)
{
	struct link_info *info;

	HASH_FIND_INT(discovery->info, &index, info);
	return info;
}

static bool has_type(struct rtnl_link *link, const char *type)
{
	const char *actual = rtnl_link_get_type(link);

	return actual && !strcmp(actual, type);
}

static void note_bridge_port(struct nl_object *object, void *discovery)
{
	struct rtnl_link *link = (struct rtnl_link *)object;
	struct link_info *master = info_of(discovery, rtnl_link_get_master(link));

	if (master && !has_type(link, "veth") && !has_type(link, "tun") && !has_type(link, "dummy"))
		master->physical_port = true;
}

static void note_route(struct nl_object *object, void *discovery)
{
	struct rtnl_route *route = (struct rtnl_route *)object;
	int family = rtnl_route_get_family(route);

	if ((family != AF_INET && family != AF_INET6) ||
	    rtnl_route_get_type(route) != RTN_UNICAST ||
	    rtnl_route_get_table(route) != RT_TABLE_MAIN)
		return;
	for (int i = 0; i < rtnl_route_get_nnexthops(route); i++) {
		struct rtnl_nexthop *hop = rtnl_route_nexthop_n(route, i);
		struct link_info *info = info_of(discovery, rtnl_route_nh_get_ifindex(hop));
		uint64_t *metric;

		if (!info)
			continue;
		info->gateway |= rtnl_route_nh_get_gateway(hop) != NULL;
		metric = family == AF_INET ? &info->metric4 : &info->metric6;
		if (!nl_addr_get_prefixlen(rtnl_route_get_dst(route)))
			*metric = zrndv_min(*metric, rtnl_route_get_priority(route));
	}
}

/* Marks the links that RoCE ports use. sysfs names the link for each port's first GID. */
static void note_roce(const struct discovery *discovery)
{
	glob_t ports;
	int err;

	/* A port that is missed for want of a descriptor would change the choice of interface. */
	do {
		errno = 0;
		err = glob("/sys/class/infiniband/*/ports/*/gid_attrs/ndevs/0", GLOB_NOSORT, NULL,
			   &ports);
	} while (err && errno == EMFILE && zrndv_fd_raise_limit());
	if (err)
		return;
	for (size_t i = 0; i < ports.gl_pathc; i++) {
		FILE *file = fopen(ports.gl_pathv[i], "re");
		char name[IF_NAMESIZE];
		struct link_info *info;

		if (!file)
			continue;
		if (fscanf(file, "%15s", name) == 1 &&
		    (info = info_of(discovery, rtnl_link_name2i(discovery->links, name))))
			info->rdma = true;
		fclose(file);
	}
	globfree(&ports);
}

static enum zrndv_iface_kind kind_of(const struct discovery *discovery,
				     const struct link_info *info)
{
	struct rtnl_link *link = info->link;
	const struct link_info *base =
		has_type(link, "vlan") ? info_of(discovery, rtnl_link_get_link(link)) : info;

	if (rtnl_link_get_flags(link) & IFF_LOOPBACK)
		return ZRNDV_IFACE_LOOPBACK;
	if ((base && base->rdma) || rtnl_link_get_arptype(link) == ARPHRD_INFINIBAND)
		return ZRNDV_IFACE_RDMA;
	if (info->metric4 != UINT64_MAX || info->metric6 != UINT64_MAX)
		return ZRNDV_IFACE_DEFAULT_ROUTE;
	if (has_type(link, "dummy") ||
	    (has_type(link, "bridge") && !info->physical_port && !info->gateway))
		return ZRNDV_IFACE_HOST_ONLY;
	return ZRNDV_IFACE_EXTERNAL;
}

static void write_hardware_address(struct nl_addr *address, char text[ZRNDV_HARDWARE_TEXT_MAX])
{
	size_t len = address ? zrndv_min(nl_addr_get_len(address), ZRNDV_HARDWARE_TEXT_MAX / 3) : 0;
	const uint8_t *bytes = len ? nl_addr_get_binary_addr(address) : NULL;

	for (size_t i = 0; i < len; i++)
		snprintf(text + 3 * i, sizeof("00:"), i + 1 < len ? "%02x:" : "%02x", bytes[i]);
}

static struct zrndv_hardware hardware_of(struct rtnl_link *link)
{
	struct zrndv_hardware hardware = { .mtu = rtnl_link_get_mtu(link),
					   .carrier = rtnl_link_get_flags(link) & CARRIER,
					   .infiniband = rtnl_link_get_arptype(link) ==
							 ARPHRD_INFINIBAND };
	const char *name = rtnl_link_get_name(link);
	char text[PATH_MAX];

	write_hardware_address(rtnl_link_get_addr(link), hardware.address);
	/* sysfs may be that of another network namespace, where the name is another link's. */
	if (rtnl_link_get_flags(link) & IFF_LOOPBACK ||
	    !zrndv_sysfs_read(name, "address", text, sizeof(text)) ||
	    strcmp(text, hardware.address) != 0)
		return hardware;
	/* In Mbit/s, and -1 if the driver does not know. */
	if (zrndv_sysfs_read(name, "speed", text, sizeof(text)))
		hardware.speed = (uint64_t)zrndv_max(strtol(text, NULL, 10), 0) * 1000 * 1000;
	hardware.has_device = zrndv_sysfs_follow(name, "device", text);
	return hardware;
}

/* These kinds of link report the speed of the adapters beneath them. */
static bool is_stacked_on_adapter(const struct link_info *info)
{
	return info->physical_port || has_type(info->link, "vlan") ||
	       has_type(info->link, "macvlan") || has_type(info->link, "ipvlan") ||
	       has_type(info->link, "ipoib");
}

static void add_candidate(struct nl_object *object, void *arg)
{
	const struct discovery *discovery = arg;
	struct rtnl_addr *address = (struct rtnl_addr *)object;
	struct zrndv_candidate *candidate =
		&discovery->candidates->candidate[discovery->candidates->count];
	const struct link_info *info = info_of(discovery, rtnl_addr_get_ifindex(address));
	const char *label = rtnl_addr_get_label(address);
	unsigned int flags = rtnl_addr_get_flags(address);
	int family = rtnl_addr_get_family(address);

	/* A tentative address cannot be bound yet. */
	if (!info || !(rtnl_link_get_flags(info->link) & IFF_UP) || (flags & IFA_F_TENTATIVE) ||
	    !zrndv_netlink_ip(rtnl_addr_get_local(address), &candidate->iface.ip))
		return;
	snprintf(candidate->iface.name, IF_NAMESIZE, "%s", rtnl_link_get_name(info->link));
	snprintf(candidate->label, IF_NAMESIZE, "%s", label ? label : "");
	candidate->iface.index = info->index;
	candidate->prefix = rtnl_addr_get_prefixlen(address) + zrndv_ip_mapping_bits(family);
	candidate->kind = kind_of(discovery, info);
	candidate->iface.external = candidate->kind <= ZRNDV_IFACE_EXTERNAL;
	/* A host may have hundreds of links with only such an address, and none can be chosen. */
	if (!IN6_IS_ADDR_LINKLOCAL(&candidate->iface.ip))
		candidate->iface.hardware = hardware_of(info->link);
	candidate->physical = candidate->iface.hardware.has_device || is_stacked_on_adapter(info);
	candidate->short_lived = flags & (IFA_F_TEMPORARY | IFA_F_DEPRECATED);
	candidate->metric = family == AF_INET ? info->metric4 : info->metric6;
	discovery->candidates->count++;
}

/*
 * An endpoint that uses only shared memory needs an address for its name, but no network. So if
 * loopback is down or has no address, 127.0.0.1 and ::1 are candidates all the same.
 */
static void add_missing_loopback(const struct discovery *discovery)
{
	static const int families[IMPLIED_MAX] = { AF_INET, AF_INET6 };
	const struct link_info *info = info_of(discovery, ZRNDV_LOOPBACK_INDEX);
	struct zrndv_candidates *candidates = discovery->candidates;

	for (size_t i = 0; i < candidates->count; i++)
		if (candidates->candidate[i].kind == ZRNDV_IFACE_LOOPBACK)
			return;
	for (size_t i = 0; info && i < IMPLIED_MAX; i++) {
		struct zrndv_candidate *candidate = &candidates->candidate[candidates->count++];

		*candidate = (struct zrndv_candidate){
			.iface = { .index = info->index,
				   .ip = zrndv_ip_loopback(families[i]),
				   .hardware.mtu = rtnl_link_get_mtu(info->link) },
			.prefix = families[i] == AF_INET ? zrndv_ip_mapping_bits(AF_INET) + 8 : 128,
			.kind = ZRNDV_IFACE_LOOPBACK,
			.metric = UINT64_MAX,
		};
		snprintf(candidate->iface.name, IF_NAMESIZE, "%s", rtnl_link_get_name(info->link));
	}
}

static bool index_links(struct discovery *discovery, struct link_info *info)
{
	for (struct nl_object *link = nl_cache_get_first(discovery->links); link;
	     link = nl_cache_get_next(link), info++) {
		info->link = (struct rtnl_link *)link;
		info->index = rtnl_link_get_ifindex(info->link);
		info->metric4 = info->metric6 = UINT64_MAX;
		HASH_ADD_INT(discovery->info, index, info);
		if (!zrndv_hash_added(info))
			return false;
	}
	return true;
}

/* Builds the list from libnl's caches. Returns a libnl error code. */
static int list_candidates(struct discovery *discovery)
{
	struct link_info *info = calloc(nl_cache_nitems(discovery->links) + 1, sizeof(*info));
	struct zrndv_candidate *list =
		calloc(nl_cache_nitems(discovery->addresses) + IMPLIED_MAX, sizeof(*list));
	bool ready = info && list && index_links(discovery, info);

	if (ready) {
		*discovery->candidates = (struct zrndv_candidates){ list, 0 };
		nl_cache_foreach(discovery->links, note_bridge_port, discovery);
		nl_cache_foreach(discovery->routes, note_route, discovery);
		note_roce(discovery);
		nl_cache_foreach(discovery->addresses, add_candidate, discovery);
		add_missing_loopback(discovery);
	} else {
		free(list);
	}
	HASH_CLEAR(hh, discovery->info);
	free(info);
	return ready ? 0 : -NLE_NOMEM;
}

static int query_kernel(struct nl_sock *sock, void *candidates)
{
	struct discovery discovery = { .candidates = candidates };
	int err = rtnl_link_alloc_cache(sock, AF_UNSPEC, &discovery.links);

	if (!err)
		err = rtnl_addr_alloc_cache(sock, &discovery.addresses);
	if (!err)
		err = rtnl_route_alloc_cache(sock, AF_UNSPEC, 0, &discovery.routes);
	if (!err)
		err = list_candidates(&discovery);
	nl_cache_free(discovery.routes);
	nl_cache_free(discovery.addresses);
	nl_cache_free(discovery.links);
	return err;
}

int zrndv_discover_addresses(struct zrndv_candidates *candidates)
{
	return zrndv_netlink_run(query_kernel, candidates);
}
