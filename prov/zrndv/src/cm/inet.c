/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes the sockets for a connect and for a probe. They leave from the worker's own address where
 * they can, so that traffic stays on the network that FI_ZRNDV_IFACE chose.
 */
#include "cm/inet.h"

#include <poll.h>

#include "base/fd.h"
#include "cm/cm.h"
#include "cm/route.h"

enum { DISCARD_PORT = 9 };

/* A loopback address cannot be the source of a packet for another host. */
static bool can_leave_from_our_address(const struct zrndv_peer *peer)
{
	const struct zrndv_name *ours = &peer->cm->name, *theirs = &peer->named.name;

	return !peer->cm->wildcard && zrndv_name_family(ours) == zrndv_name_family(theirs) &&
	       zrndv_ip_is_loopback(&ours->ip) == zrndv_ip_is_loopback(&theirs->ip);
}

/* If this fails, as when the address has left the host, the kernel chooses the source. */
static void bind_source(const struct zrndv_peer *peer, int fd)
{
	struct zrndv_name source = zrndv_name_make(&peer->cm->name.ip, 0);
	union zrndv_sockaddr addr;
	socklen_t len = zrndv_name_sockaddr(&source, &addr);

	/*
	 * Leave the port to connect, which can reuse one for different peers. A port that bind
	 * chose would serve one peer only, and a large job would run out.
	 */
	if (!setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int)))
		(void)!bind(fd, &addr.any, len);
}

static int start_connect(const struct zrndv_peer *peer, in_port_t port)
{
	struct zrndv_name name = peer->named.name;
	union zrndv_sockaddr addr;
	socklen_t len;
	int fd, err;

	name.port = port;
	len = zrndv_name_sockaddr(&name, &addr);
	fd = zrndv_socket(addr.any.sa_family);
	if (fd < 0)
		return fd;
	if (!peer->connect.any_source && can_leave_from_our_address(peer))
		bind_source(peer, fd);
	if (!connect(fd, &addr.any, len) || errno == EINPROGRESS || errno == EINTR)
		return fd;
	err = -errno;
	zrndv_fd_close(&fd);
	return err;
}

int zrndv_inet_connect(const struct zrndv_peer *peer)
{
	return start_connect(peer, peer->named.name.port);
}

int zrndv_inet_probe(const struct zrndv_peer *peer)
{
	return start_connect(peer, htons(DISCARD_PORT));
}

int zrndv_inet_probe_result(int probe)
{
	int err;

	if (poll(&(struct pollfd){ probe, POLLOUT, 0 }, 1, 0) <= 0)
		return -FI_EAGAIN;
	err = zrndv_socket_error(probe);
	/* A reset is an answer too. */
	return err == -FI_ECONNREFUSED ? 0 : err;
}

bool zrndv_inet_has_other_source(const struct zrndv_peer *peer)
{
	struct zrndv_route route;

	return can_leave_from_our_address(peer) &&
	       !zrndv_route_find(&peer->named.name.ip, &route) &&
	       !IN6_ARE_ADDR_EQUAL(&route.source, &peer->cm->name.ip);
}
