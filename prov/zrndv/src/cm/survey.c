/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/survey.h"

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

/* IFF_LOWER_UP, from a header that clashes with <net/if.h>. IFF_RUNNING lags it by a second. */
enum { CARRIER = 1 << 16 };
/* The candidates that add_missing_loopback may add. */
enum { IMPLIED_MAX = 2 };

/* What the routes, the other links and the RDMA devices say about one link. */
struct facts {
	int index;
	struct rtnl_link *link;
	bool rdma, gateway, real_port;
	uint64_t metric4, metric6;
	UT_hash_handle hh;
};

struct kernel {
	struct nl_cache *links, *addresses, *routes;
	struct facts *facts; /* by index */
	struct zrndv_survey *survey;
};

static struct facts *facts_of(const struct kernel *kernel, int index)
{
	struct facts *facts;

	HASH_FIND_INT(kernel->facts, &index, facts);
	return facts;
}

static bool has_type(struct rtnl_link *link, const char *type)
{
	const char *actual = rtnl_link_get_type(link);

	return actual && !strcmp(actual, type);
}

static void note_port(struct nl_object *object, void *kernel)
{
	struct rtnl_link *link = (struct rtnl_link *)object;
	struct facts *master = facts_of(kernel, rtnl_link_get_master(link));

	if (master && !has_type(link, "veth") && !has_type(link, "tun") && !has_type(link, "dummy"))
		master->real_port = true;
}

static void note_route(struct nl_object *object, void *kernel)
{
	struct rtnl_route *route = (struct rtnl_route *)object;
	int family = rtnl_route_get_family(route);

	if ((family != AF_INET && family != AF_INET6) ||
	    rtnl_route_get_type(route) != RTN_UNICAST ||
	    rtnl_route_get_table(route) != RT_TABLE_MAIN)
		return;
	for (int i = 0; i < rtnl_route_get_nnexthops(route); i++) {
		struct rtnl_nexthop *hop = rtnl_route_nexthop_n(route, i);
		struct facts *facts = facts_of(kernel, rtnl_route_nh_get_ifindex(hop));
		uint64_t *metric;

		if (!facts)
			continue;
		facts->gateway |= rtnl_route_nh_get_gateway(hop) != NULL;
		metric = family == AF_INET ? &facts->metric4 : &facts->metric6;
		if (!nl_addr_get_prefixlen(rtnl_route_get_dst(route)))
			*metric = zrndv_min(*metric, rtnl_route_get_priority(route));
	}
}

/* The first GID of a RoCE port names the interface under it. */
static void note_roce(const struct kernel *kernel)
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
		struct facts *facts;

		if (!file)
			continue;
		if (fscanf(file, "%15s", name) == 1 &&
		    (facts = facts_of(kernel, rtnl_link_name2i(kernel->links, name))))
			facts->rdma = true;
		fclose(file);
	}
	globfree(&ports);
}

static enum zrndv_reach reach_of(const struct kernel *kernel, const struct facts *facts)
{
	struct rtnl_link *link = facts->link;
	const struct facts *base =
		has_type(link, "vlan") ? facts_of(kernel, rtnl_link_get_link(link)) : facts;

	if (rtnl_link_get_flags(link) & IFF_LOOPBACK)
		return ZRNDV_REACH_LOOPBACK;
	if ((base && base->rdma) || rtnl_link_get_arptype(link) == ARPHRD_INFINIBAND)
		return ZRNDV_REACH_RDMA;
	if (facts->metric4 != UINT64_MAX || facts->metric6 != UINT64_MAX)
		return ZRNDV_REACH_DEFAULT;
	if (has_type(link, "dummy") ||
	    (has_type(link, "bridge") && !facts->real_port && !facts->gateway))
		return ZRNDV_REACH_IDLE;
	return ZRNDV_REACH_LINK;
}

static void add_candidate(struct nl_object *object, void *arg)
{
	const struct kernel *kernel = arg;
	struct rtnl_addr *address = (struct rtnl_addr *)object;
	struct zrndv_candidate *candidate = &kernel->survey->candidate[kernel->survey->count];
	const struct facts *facts = facts_of(kernel, rtnl_addr_get_ifindex(address));
	const char *label = rtnl_addr_get_label(address);
	unsigned int flags = rtnl_addr_get_flags(address);
	int family = rtnl_addr_get_family(address);

	/* A tentative address cannot be bound yet. */
	if (!facts || !(rtnl_link_get_flags(facts->link) & IFF_UP) || (flags & IFA_F_TENTATIVE) ||
	    !zrndv_netlink_ip(rtnl_addr_get_local(address), &candidate->iface.ip))
		return;
	snprintf(candidate->iface.name, IF_NAMESIZE, "%s", rtnl_link_get_name(facts->link));
	snprintf(candidate->label, IF_NAMESIZE, "%s", label ? label : "");
	candidate->iface.index = facts->index;
	candidate->prefix = rtnl_addr_get_prefixlen(address) + zrndv_ip_mapping_bits(family);
	candidate->reach = reach_of(kernel, facts);
	candidate->carrier = rtnl_link_get_flags(facts->link) & CARRIER;
	candidate->fading = flags & (IFA_F_TEMPORARY | IFA_F_DEPRECATED);
	candidate->metric = family == AF_INET ? facts->metric4 : facts->metric6;
	kernel->survey->count++;
}

/*
 * Shared memory needs a name but no network. So if loopback is down or has no address, its usual
 * addresses are candidates all the same.
 */
static void add_missing_loopback(const struct kernel *kernel)
{
	static const int families[IMPLIED_MAX] = { AF_INET, AF_INET6 };
	const struct facts *facts = facts_of(kernel, ZRNDV_LOOPBACK_INDEX);
	struct zrndv_survey *survey = kernel->survey;

	for (size_t i = 0; i < survey->count; i++)
		if (survey->candidate[i].reach == ZRNDV_REACH_LOOPBACK)
			return;
	for (size_t i = 0; facts && i < IMPLIED_MAX; i++) {
		struct zrndv_candidate *candidate = &survey->candidate[survey->count++];

		*candidate = (struct zrndv_candidate){
			.iface = { .index = facts->index, .ip = zrndv_ip_loopback(families[i]) },
			.prefix = families[i] == AF_INET ? zrndv_ip_mapping_bits(AF_INET) + 8 : 128,
			.reach = ZRNDV_REACH_LOOPBACK,
			.metric = UINT64_MAX,
		};
		snprintf(candidate->iface.name, IF_NAMESIZE, "%s", rtnl_link_get_name(facts->link));
	}
}

static bool index_links(struct kernel *kernel, struct facts *facts)
{
	for (struct nl_object *link = nl_cache_get_first(kernel->links); link;
	     link = nl_cache_get_next(link), facts++) {
		facts->link = (struct rtnl_link *)link;
		facts->index = rtnl_link_get_ifindex(facts->link);
		facts->metric4 = facts->metric6 = UINT64_MAX;
		HASH_ADD_INT(kernel->facts, index, facts);
		if (!zrndv_hash_added(facts))
			return false;
	}
	return true;
}

static int weigh(struct kernel *kernel)
{
	struct facts *facts = calloc(nl_cache_nitems(kernel->links) + 1, sizeof(*facts));
	struct zrndv_candidate *list =
		calloc(nl_cache_nitems(kernel->addresses) + IMPLIED_MAX, sizeof(*list));
	bool ready = facts && list && index_links(kernel, facts);

	if (ready) {
		*kernel->survey = (struct zrndv_survey){ list, 0 };
		nl_cache_foreach(kernel->links, note_port, kernel);
		nl_cache_foreach(kernel->routes, note_route, kernel);
		note_roce(kernel);
		nl_cache_foreach(kernel->addresses, add_candidate, kernel);
		add_missing_loopback(kernel);
	} else {
		free(list);
	}
	HASH_CLEAR(hh, kernel->facts);
	free(facts);
	return ready ? 0 : -NLE_NOMEM;
}

static int ask(struct nl_sock *sock, void *survey)
{
	struct kernel kernel = { .survey = survey };
	int err = rtnl_link_alloc_cache(sock, AF_UNSPEC, &kernel.links);

	if (!err)
		err = rtnl_addr_alloc_cache(sock, &kernel.addresses);
	if (!err)
		err = rtnl_route_alloc_cache(sock, AF_UNSPEC, 0, &kernel.routes);
	if (!err)
		err = weigh(&kernel);
	nl_cache_free(kernel.routes);
	nl_cache_free(kernel.addresses);
	nl_cache_free(kernel.links);
	return err;
}

int zrndv_survey_take(struct zrndv_survey *survey)
{
	return zrndv_netlink_run(ask, survey);
}
