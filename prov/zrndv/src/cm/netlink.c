/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening a netlink socket for one query, and converting libnl's addresses and errors. */
#include "cm/netlink.h"

#include "base/fd.h"
#include "base/log.h"

/* Returns 0, or -1 with errno set. */
static int connect_socket(struct nl_sock *sock)
{
	do {
		errno = EIO;
		if (!nl_connect(sock, NETLINK_ROUTE))
			return 0;
	} while (errno == EMFILE && zrndv_fd_raise_limit());
	return -1;
}

int zrndv_netlink_run(int (*query)(struct nl_sock *sock, void *arg), void *arg)
{
	struct nl_sock *sock;
	int err;

	/*
	 * The lock keeps a forked child from inheriting the socket, and guards libnl's global
	 * reference counts, which are not atomic.
	 */
	zrndv_fd_lock();
	sock = nl_socket_alloc();
	if (!sock) {
		err = -FI_ENOMEM;
	} else if (connect_socket(sock)) {
		/* This gives -errno, and alerts the user if descriptors have run out. */
		err = zrndv_fd_record(-1);
		zrndv_warn("cannot open a netlink socket: %s", fi_strerror(-err));
	} else if ((err = query(sock, arg)) < 0) {
		zrndv_info("netlink: %s", nl_geterror(err));
		err = err == -NLE_NOMEM ? -FI_ENOMEM : -FI_ENODATA;
	}
	nl_socket_free(sock);
	zrndv_fd_unlock();
	return err < 0 ? err : 0;
}

bool zrndv_netlink_ip(const struct nl_addr *addr, struct in6_addr *ip)
{
	int family = addr ? nl_addr_get_family(addr) : AF_UNSPEC;

	if ((family != AF_INET && family != AF_INET6) ||
	    nl_addr_get_len(addr) != zrndv_ip_size(family))
		return false;
	*ip = zrndv_ip_make(family, nl_addr_get_binary_addr(addr));
	return true;
}
