/* SPDX-License-Identifier: BSD-2-Clause */
/* Connects a bulk rail's socket, and makes a TCP link on it. */
#include "cm/rail_tcp.h"

#include <poll.h>

#include "cm/inet.h"
#include "cm/pending.h"

int zrndv_rail_dial(struct zrndv_rail *rail, const struct in6_addr *source)
{
	struct zrndv_cm *cm = rail->peer->cm;
	struct zrndv_name to = rail->peer->named.name;
	int fd;

	memcpy(&to.ip, rail->theirs.address.bytes, sizeof(to.ip));
	fd = zrndv_inet_dial(cm, &to,
			     zrndv_ip_family(source) == zrndv_name_family(&to) ? source : NULL);
	if (fd < 0)
		return fd;
	rail->sock = zrndv_sock_open(cm, fd, false);
	return rail->sock ? 0 : -FI_ENOMEM;
}

/* The TCP NIC watches the socket from now on, so it is not in the connection manager's epoll set.
 */
static int make_link(struct zrndv_rail *rail)
{
	struct zrndv_link *bootstrap = rail->peer->bootstrap;
	int fd = rail->sock->watch.fd;

	rail->sock->peer = rail->peer;
	rail->sock->watch.role = ZRNDV_ROLE_DEFERRED;
	zrndv_sock_make_firm(rail->peer->cm, rail->sock);
	rail->link = zrndv_ops_for_tcp()->create_link(bootstrap->nic, fd);
	if (!rail->link)
		return -FI_ENOMEM;
	rail->link->owner = rail->peer;
	rail->link->rail = rail->ours.rail;
	return zrndv_ops_for_tcp()->accept(rail->link, fd, bootstrap->segment);
}

int zrndv_rail_send_join(struct zrndv_rail *rail)
{
	struct zrndv_peer *peer = rail->peer;
	struct zrndv_rail_join join = { rail->ours.epoch, rail->ours.rail };
	struct zrndv_handshake msg;
	int err;

	if (poll(&(struct pollfd){ rail->sock->watch.fd, POLLOUT, 0 }, 1, 0) <= 0)
		return -FI_EAGAIN;
	err = zrndv_socket_error(rail->sock->watch.fd);
	if (err)
		return err;
	msg = zrndv_handshake_make(peer->cm, ZRNDV_CONN_JOIN, &peer->named.name);
	msg.stream = peer->resync.stream;
	memcpy(msg.local.bytes, &join, sizeof(join));
	err = zrndv_handshake_send(rail->sock, &msg, NULL);
	/* Half a message may have gone, so a full socket is no reason to call again. */
	if (err)
		return err == -FI_EAGAIN ? -FI_ENOMEM : err;
	return make_link(rail);
}

int zrndv_rail_take_join(struct zrndv_rail *rail, struct zrndv_sock *sock)
{
	zrndv_pending_remove(rail->peer->cm, sock);
	zrndv_watch_remove(rail->peer->cm, &sock->watch);
	rail->sock = sock;
	return make_link(rail);
}
