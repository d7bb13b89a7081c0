/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/channel.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "cm/cm.h"

enum { KEEPALIVE_PROBES_MAX = 127, KEEPALIVE_SECONDS_MAX = 32767, RTO_SECONDS_MAX = 120 };

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* since Linux 6.15 */
#endif

int zrndv_watch_set(struct zrndv_cm *cm, struct zrndv_watch *watch, enum zrndv_role role,
		    uint32_t events)
{
	struct epoll_event event = { events, { .ptr = watch } };

	watch->role = role;
	if (epoll_ctl(cm->epoll, watch->added ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watch->fd, &event))
		return -errno;
	watch->added = true;
	return 0;
}

void zrndv_watch_remove(struct zrndv_cm *cm, struct zrndv_watch *watch)
{
	if (watch->added)
		epoll_ctl(cm->epoll, EPOLL_CTL_DEL, watch->fd, NULL);
	watch->added = false;
}

socklen_t zrndv_local_address(const struct zrndv_name *name, struct sockaddr_un *addr)
{
	char text[ZRNDV_NAME_TEXT_MAX];
	int len;

	*addr = (struct sockaddr_un){ .sun_family = AF_UNIX };
	len = snprintf(addr->sun_path + 1, sizeof(addr->sun_path) - 1, "zrndv/%s",
		       zrndv_name_text(name, text));
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);
}

int zrndv_socket(int family)
{
	int type = family == AF_UNIX ? SOCK_SEQPACKET : SOCK_STREAM;

	return ZRNDV_FD_OPEN(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int zrndv_socket_error(int fd)
{
	int err = 0;

	return getsockopt(fd, SOL_SOCKET, SO_ERROR, &err, &(socklen_t){ sizeof(err) }) ? -errno :
											 -err;
}

static int whole_seconds(uint64_t time)
{
	return (int)zrndv_min(zrndv_max((time + ZRNDV_SEC - 1) / ZRNDV_SEC, 1),
			      KEEPALIVE_SECONDS_MAX);
}

/*
 * An outage may begin just before the first keepalive probe. If it is shorter than nine tenths of
 * the timeout, the last probe must leave after its end. The kernel gives up one gap later.
 */
static void tune_tcp(int fd, uint64_t timeout)
{
	int idle = whole_seconds(timeout / 10), gap = whole_seconds(timeout / 20);
	int probes = (int)zrndv_min(timeout / 10 * 9 / ZRNDV_SEC / (uint64_t)gap + 2,
				    KEEPALIVE_PROBES_MAX);

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof(idle));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &gap, sizeof(gap));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof(probes));
	/*
	 * Probes of a full socket take the place of keepalive, and would back off to minutes. With
	 * a lower cap than this, the kernel's 15 retransmissions would end before the timeout.
	 */
	setsockopt(fd, IPPROTO_TCP, TCP_RTO_MAX_MS,
		   &(int){ 1000 * zrndv_min(whole_seconds(timeout / 8), RTO_SECONDS_MAX) },
		   sizeof(int));
}

struct zrndv_channel *zrndv_channel_open(struct zrndv_cm *cm, int fd, bool local)
{
	struct zrndv_channel *channel = malloc(sizeof(*channel));
	struct ucred peer;

	if (!channel) {
		zrndv_fd_close(&fd);
		return NULL;
	}
	*channel = (struct zrndv_channel){ .watch.fd = fd,
					   .since = zrndv_now(),
					   .local = local,
					   .uid = (uid_t)-1,
					   .probe = -1,
					   .fds = { -1, -1 } };
	if (!local) {
		tune_tcp(fd, cm->env.params->peer_timeout);
	} else if (!getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) })) {
		channel->same_user = peer.uid == geteuid();
		channel->pid = peer.pid;
		channel->uid = peer.uid;
	}
	return channel;
}

void zrndv_channel_close_passed(struct zrndv_channel *channel)
{
	for (size_t i = 0; i < ZRNDV_SHM_FDS; i++)
		zrndv_fd_close(&channel->fds[i]);
}

int zrndv_channel_settle(struct zrndv_cm *cm, struct zrndv_channel *channel)
{
	/* The TCP NIC reads to the end of the peer's frames, once it knows where they come. */
	uint32_t events = channel->peer->state == ZRNDV_PEER_CONNECTED ? 0 : EPOLLRDHUP;

	zrndv_channel_close_passed(channel);
	return zrndv_watch_set(cm, &channel->watch, ZRNDV_ROLE_OPEN,
			       channel->local ? EPOLLIN | EPOLLRDHUP : events);
}

void zrndv_channel_close(struct zrndv_cm *cm, struct zrndv_channel **channel)
{
	if (!*channel)
		return;
	zrndv_watch_remove(cm, &(*channel)->watch);
	zrndv_fd_close(&(*channel)->watch.fd);
	zrndv_fd_close(&(*channel)->probe);
	zrndv_channel_close_passed(*channel);
	(*channel)->watch.role = ZRNDV_ROLE_CLOSED;
	TAILQ_INSERT_TAIL(&cm->closed, *channel, entry);
	*channel = NULL;
}

bool zrndv_channel_acknowledged(const struct zrndv_channel *channel)
{
	int unacknowledged = 0;

	return ioctl(channel->watch.fd, SIOCOUTQ, &unacknowledged) || !unacknowledged;
}

bool zrndv_channel_remote(const struct zrndv_channel *channel, struct zrndv_name *name)
{
	union zrndv_sockaddr addr;
	socklen_t len = sizeof(addr);

	return !channel->local && !getpeername(channel->watch.fd, &addr.any, &len) &&
	       !zrndv_name_read(FI_SOCKADDR, &addr, len, name);
}

bool zrndv_channel_hung_up(const struct zrndv_channel *channel)
{
	return channel && poll(&(struct pollfd){ channel->watch.fd, POLLRDHUP, 0 }, 1, 0) > 0;
}

/* Keepalive covers only an idle socket, and TCP_USER_TIMEOUT would end a busy peer's full one. */
bool zrndv_channel_silent(const struct zrndv_channel *channel, uint64_t timeout)
{
	struct tcp_info info;

	return channel && !channel->local &&
	       !getsockopt(channel->watch.fd, IPPROTO_TCP, TCP_INFO, &info,
			   &(socklen_t){ sizeof(info) }) &&
	       (info.tcpi_retransmits || info.tcpi_probes > 1) &&
	       info.tcpi_last_ack_recv * ZRNDV_MS >= timeout &&
	       !zrndv_channel_acknowledged(channel);
}
