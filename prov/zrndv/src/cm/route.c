/* SPDX-License-Identifier: BSD-2-Clause */
/* The RTM_GETROUTE request, and the diagnosis of a peer whose address leads back to this host. */
#include "cm/route.h"

#include <netlink/msg.h>
#include <netlink/route/route.h>

#include "cm/netlink.h"

struct query {
	const struct in6_addr *peer;
	struct zrndv_route *route;
};

static int read_reply(struct nl_msg *reply, void *arg)
{
	struct query *query = arg;
	struct rtnl_route *route;
	int err = rtnl_route_parse(nlmsg_hdr(reply), &route);

	if (err)
		return err;
	query->route->local = rtnl_route_get_type(route) == RTN_LOCAL;
	if (rtnl_route_get_nnexthops(route) &&
	    zrndv_netlink_ip(rtnl_route_get_pref_src(route), &query->route->source))
		query->route->index = rtnl_route_nh_get_ifindex(rtnl_route_nexthop_n(route, 0));
	rtnl_route_put(route);
	return NL_OK;
}

/* libnl 3.7 has no call that looks up one route, so this builds the request itself. */
static int query_kernel(struct nl_sock *sock, void *arg)
{
	const struct in6_addr *peer = ((struct query *)arg)->peer;
	int family = zrndv_ip_family(peer), err;
	int len = (int)zrndv_ip_size(family);
	struct rtmsg header = { .rtm_family = family, .rtm_dst_len = 8 * len };
	struct nl_msg *request = nlmsg_alloc_simple(RTM_GETROUTE, 0);

	if (!request)
		return -NLE_NOMEM;
	nl_socket_disable_auto_ack(sock);
	nl_socket_modify_cb(sock, NL_CB_VALID, NL_CB_CUSTOM, read_reply, arg);
	err = nlmsg_append(request, &header, sizeof(header), NLMSG_ALIGNTO);
	if (!err)
		err = nla_put(request, RTA_DST, len, zrndv_ip_bytes(peer));
	if (!err)
		err = nl_send_auto(sock, request);
	nlmsg_free(request);
	return err < 0 ? err : nl_recvmsgs_default(sock);
}

int zrndv_route_find(const struct in6_addr *peer, struct zrndv_route *route)
{
	int err;

	/*
	 * The kernel has no route to loopback while that is down, but such a peer is still local.
	 */
	if (zrndv_ip_is_loopback(peer)) {
		*route = (struct zrndv_route){ .index = ZRNDV_LOOPBACK_INDEX,
					       .source = zrndv_ip_loopback(zrndv_ip_family(peer)),
					       .local = true };
		return 0;
	}
	*route = (struct zrndv_route){ 0 };
	err = zrndv_netlink_run(query_kernel, &(struct query){ peer, route });
	if (err && err != -FI_ENODATA)
		return err;
	return route->index ? 0 : -FI_ENETUNREACH;
}

const char *zrndv_route_loops_back(const struct zrndv_name *peer)
{
	struct zrndv_route route;

	if (!zrndv_name_is_foreign(peer) || zrndv_route_find(&peer->ip, &route) || !route.local)
		return NULL;
	if (zrndv_ip_is_loopback(&peer->ip))
		return "the peer is on another host or in another network namespace, but its name "
		       "holds a loopback address; give it an interface with an address that is not "
		       "link-local IPv6, and name that in FI_ZRNDV_IFACE";
	return "the peer is on another host or in another network namespace, but its address is "
	       "also one of this host's; name an interface that joins the two in FI_ZRNDV_IFACE";
}
