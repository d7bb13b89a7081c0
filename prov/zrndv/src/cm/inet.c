/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes the sockets for a connect and for a probe. They leave from the worker's own address where
 * they can, so that traffic stays on the network that FI_ZRNDV_IFACE chose.
 */
#include "cm/inet.h"

#include <poll.h>

#include "base/fd.h"
#include "base/log.h"
#include "cm/cm.h"
#include "cm/route.h"

enum { DISCARD_PORT = 9 };

/*
 * A loopback address cannot be the source of a packet for another host. And a peer's other address
 * is tried because our own network does not seem to reach it.
 */
static bool can_leave_from_our_address(const struct zrndv_peer *peer)
{
	const struct zrndv_name *ours = &peer->cm->name, *theirs = &peer->named.name;

	return !peer->cm->wildcard && !peer->address &&
	       zrndv_name_family(ours) == zrndv_name_family(theirs) &&
	       zrndv_ip_is_loopback(&ours->ip) == zrndv_ip_is_loopback(&theirs->ip);
}

/* If this fails, as when the address has left the host, the kernel chooses the source. */
static void bind_source(const struct in6_addr *ip, int fd)
{
	struct zrndv_name source = zrndv_name_make(ip, 0);
	union zrndv_sockaddr addr;
	socklen_t len = zrndv_name_sockaddr(&source, &addr);

	/*
	 * Leave the port to connect, which can reuse one for different peers. A port that bind
	 * chose would serve one peer only, and a large job would run out.
	 */
	if (!setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){ 1 }, sizeof(int)))
		(void)!bind(fd, &addr.any, len);
}

void zrndv_inet_set_class(const struct zrndv_cm *cm, int fd)
{
	int class = (int)cm->env.params->traffic_class;

	if (cm->env.params->traffic_class == ZRNDV_UNSET)
		return;
	/* An IPv6 socket may carry IPv4 too. On an IPv4 socket the second call just fails. */
	setsockopt(fd, IPPROTO_IP, IP_TOS, &class, sizeof(class));
	setsockopt(fd, IPPROTO_IPV6, IPV6_TCLASS, &class, sizeof(class));
}

int zrndv_inet_dial(const struct zrndv_cm *cm, const struct zrndv_name *to,
		    const struct in6_addr *source)
{
	union zrndv_sockaddr addr;
	socklen_t len = zrndv_name_sockaddr(to, &addr);
	int fd = zrndv_socket(addr.any.sa_family), err;

	if (fd < 0)
		return fd;
	zrndv_inet_set_class(cm, fd);
	if (source)
		bind_source(source, fd);
	if (!connect(fd, &addr.any, len) || errno == EINPROGRESS || errno == EINTR)
		return fd;
	err = -errno;
	zrndv_fd_close(&fd);
	return err;
}

static int start_connect(const struct zrndv_peer *peer, in_port_t port)
{
	struct zrndv_name name = zrndv_name_at(&peer->named.name, peer->address);
	bool binds = !peer->connect.any_source && can_leave_from_our_address(peer);

	name.port = port;
	return zrndv_inet_dial(peer->cm, &name, binds ? &peer->cm->name.ip : NULL);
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

bool zrndv_inet_next_address(struct zrndv_peer *peer)
{
	size_t count = zrndv_name_addresses(&peer->named.name);

	peer->address = (uint8_t)((peer->address + 1) % count);
	if (peer->connect.addresses_passed + 1U >= count)
		return false;
	peer->connect.addresses_passed++;
	return true;
}

bool zrndv_inet_change_path(struct zrndv_peer *peer)
{
	struct zrndv_connect_state *state = &peer->connect;
	bool alternates = zrndv_inet_has_other_source(peer);
	uint64_t now = zrndv_min(zrndv_now(), state->probe_at);

	/* The peer may have no route back to the worker's address, but one to the kernel's choice.
	 */
	state->any_source = alternates ? !state->any_source : state->any_source;
	/* An address takes two gaps between probes, and gets them however short the timeout is. */
	if ((!alternates || !state->any_source) && zrndv_inet_next_address(peer))
		state->deadline = zrndv_max(state->deadline, now + 3 * (state->probe_at - now));
	return alternates || zrndv_name_addresses(&peer->named.name) > 1;
}

const char *zrndv_inet_skip_own_addresses(struct zrndv_peer *peer)
{
	for (size_t i = zrndv_name_addresses(&peer->named.name); i--;) {
		struct zrndv_name name = zrndv_name_at(&peer->named.name, peer->address);
		const char *why = zrndv_route_loops_back(&name);

		if (!why || !i)
			return why;
		zrndv_inet_next_address(peer);
	}
	return NULL;
}

void zrndv_inet_connected(struct zrndv_peer *peer)
{
	const struct zrndv_sock *sock = peer->outgoing ? peer->outgoing : peer->incoming;
	char first[ZRNDV_NAME_TEXT_MAX], other[ZRNDV_NAME_TEXT_MAX];
	size_t count = zrndv_name_addresses(&peer->named.name);
	struct zrndv_name remote;

	/* A connected endpoint's socket may have come from a passive endpoint's listener. */
	if (sock)
		zrndv_inet_set_class(peer->cm, sock->watch.fd);
	peer->proven_address = peer->address;
	if (count == 1 || !sock || !zrndv_sock_remote(sock, &remote))
		return;
	for (size_t i = 0; i < count; i++) {
		struct zrndv_name name = zrndv_name_at(&peer->named.name, i);

		if (!IN6_ARE_ADDR_EQUAL(&name.ip, &remote.ip))
			continue;
		peer->address = peer->proven_address = (uint8_t)i;
		if (!i)
			return;
		peer->cm->env.stats->event[ZRNDV_EV_OTHER_ADDRESS]++;
		zrndv_warn("%s is reached at its other address %s; FI_ZRNDV_IFACE can name that "
			   "network",
			   zrndv_name_text(&peer->named.name, first),
			   zrndv_name_text(&name, other));
	}
}
