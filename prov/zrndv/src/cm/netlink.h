/* SPDX-License-Identifier: BSD-2-Clause */
/* What interface choice and route look-up share: a short conversation with the kernel. */
#ifndef ZRNDV_CM_NETLINK_H
#define ZRNDV_CM_NETLINK_H

#include <netlink/addr.h>
#include <netlink/netlink.h>

#include "cm/ip.h"

/* The same in every network namespace. */
enum { ZRNDV_LOOPBACK_INDEX = 1 };

/*
 * Runs `talk`, which returns a libnl error code, on a routing socket of its own.
 * Conversations take turns, and none spans a fork.
 */
int zrndv_netlink_run(int (*talk)(struct nl_sock *sock, void *arg), void *arg);

/* False if `addr` is NULL or not an IP address. */
bool zrndv_netlink_ip(const struct nl_addr *addr, struct in6_addr *ip);

#endif
