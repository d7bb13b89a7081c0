/* SPDX-License-Identifier: BSD-2-Clause */
/* What interface discovery and route look-up share: a netlink socket for one query. */
#ifndef ZRNDV_CM_NETLINK_H
#define ZRNDV_CM_NETLINK_H

#include <netlink/addr.h>
#include <netlink/netlink.h>

#include "cm/ip.h"

/* The interface index of loopback, which is the same in every network namespace. */
enum { ZRNDV_LOOPBACK_INDEX = 1 };

/*
 * Opens a routing socket, calls `query` with it, and closes it. `query` returns a libnl error code,
 * which becomes -FI_ENOMEM or -FI_ENODATA. It runs under zrndv_fd_lock, so only one runs at a time.
 */
int zrndv_netlink_run(int (*query)(struct nl_sock *sock, void *arg), void *arg);

/* False if `addr` is NULL or not an IP address. */
bool zrndv_netlink_ip(const struct nl_addr *addr, struct in6_addr *ip);

#endif
