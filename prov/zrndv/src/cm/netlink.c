/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/netlink.h"

#include <string.h>

#include "base/fd.h"
#include "base/log.h"

int zrndv_netlink_run(int (*talk)(struct nl_sock *sock, void *arg), void *arg)
{
	struct nl_sock *sock;
	int err;

	/* This keeps the socket from a child, and guards libnl's own reference counts. */
	zrndv_fd_lock();
	sock = nl_socket_alloc();
	if (!sock) {
		err = -FI_ENOMEM;
	} else if (errno = EIO, nl_connect(sock, NETLINK_ROUTE)) {
		err = zrndv_fd_record(-1);
		zrndv_warn("cannot open a netlink socket: %s", fi_strerror(-err));
	} else if ((err = talk(sock, arg)) < 0) {
		zrndv_info("netlink: %s", nl_geterror(err));
		err = err == -NLE_NOMEM ? -FI_ENOMEM : -FI_ENODATA;
	}
	nl_socket_free(sock);
	zrndv_fd_unlock();
	return err < 0 ? err : 0;
}

bool zrndv_netlink_ip(const struct nl_addr *addr, struct in6_addr *ip)
{
	size_t len = addr ? nl_addr_get_len(addr) : 0;

	if (!(len == sizeof(struct in_addr) && nl_addr_get_family(addr) == AF_INET) &&
	    !(len == sizeof(*ip) && nl_addr_get_family(addr) == AF_INET6))
		return false;
	*ip = (struct in6_addr){ .s6_addr = { [10] = 0xff, [11] = 0xff } };
	memcpy(ip->s6_addr + sizeof(*ip) - len, nl_addr_get_binary_addr(addr), len);
	return true;
}
