/* SPDX-License-Identifier: BSD-2-Clause */
/* What interface choice and route look-up share: a short conversation with the kernel. */
#ifndef ZRNDV_CM_NETLINK_H
#define ZRNDV_CM_NETLINK_H

#include <netinet/in.h>

#include <netlink/addr.h>
#include <netlink/netlink.h>

#include "base/base.h"

/*
 * Runs `talk`, which returns a libnl error code, on a routing socket of its own.
 * Conversations take turns, and none spans a fork.
 */
int zrndv_netlink_run(int (*talk)(struct nl_sock *sock, void *arg), void *arg);

/* False if `addr` is NULL or not an IP address. IPv4 comes out in its IPv6-mapped form. */
bool zrndv_netlink_ip(const struct nl_addr *addr, struct in6_addr *ip);

static inline int zrndv_ip_family(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_V4MAPPED(ip) ? AF_INET : AF_INET6;
}

#endif
