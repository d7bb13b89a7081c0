/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opens, watches and closes the connection manager's sockets, passes descriptors on them, and
 * asks the kernel about their state.
 */
#include "cm/sock.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "cm/cm.h"

/* The largest values that Linux takes for these options. */
enum { KEEPALIVE_PROBES_MAX = 127, KEEPALIVE_SECONDS_MAX = 32767, RTO_SECONDS_MAX = 120 };

/* Room for the SCM_RIGHTS of one message. */
union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(ZRNDV_LOCAL_FDS * sizeof(int))];
};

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

socklen_t zrndv_local_sockaddr(const struct zrndv_name *name, struct sockaddr_un *addr)
{
	char text[ZRNDV_NAME_TEXT_MAX];
	int len;

	*addr = (struct sockaddr_un){ .sun_family = AF_UNIX };
	len = snprintf(addr->sun_path + 1, sizeof(addr->sun_path) - 1, "zrndv/%s",
		       zrndv_name_text(name, text));
	if (name->context)
		len += snprintf(addr->sun_path + 1 + len, sizeof(addr->sun_path) - 1 - (size_t)len,
				"/%u", name->context);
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
 * Sets keepalive so that an idle connection fails after about `timeout`, FI_ZRNDV_PEER_TIMEOUT, but
 * survives any outage shorter than nine tenths of that. The worst outage begins just before the
 * first keepalive probe, so there are enough probes for the last to leave after its end.
 */
void zrndv_tune_tcp(int fd, uint64_t timeout)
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
	 * While the peer's window is full, the kernel sends window probes in place of keepalive,
	 * and would back off to minutes between them. This caps the back-off. With a lower cap, the
	 * kernel's 15 retransmissions would end before the timeout.
	 */
	setsockopt(fd, IPPROTO_TCP, TCP_RTO_MAX_MS,
		   &(int){ 1000 * zrndv_min(whole_seconds(timeout / 8), RTO_SECONDS_MAX) },
		   sizeof(int));
}

struct zrndv_sock *zrndv_sock_open(struct zrndv_cm *cm, int fd, bool local)
{
	struct zrndv_sock *sock = malloc(sizeof(*sock));
	struct ucred peer;

	if (!sock) {
		zrndv_fd_close(&fd);
		return NULL;
	}
	*sock = (struct zrndv_sock){ .watch.fd = fd,
				     .since = zrndv_now(),
				     .local = local,
				     .uid = (uid_t)-1,
				     .probe = -1,
				     .fds = { -1, -1 },
				     .lent = { -1, -1 } };
	zrndv_room_take(cm, fd);
	if (!local) {
		zrndv_tune_tcp(fd, cm->env.params->peer_timeout);
	} else if (!getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) })) {
		sock->same_user = peer.uid == geteuid();
		sock->pid = peer.pid;
		sock->uid = peer.uid;
	}
	return sock;
}

void zrndv_sock_make_firm(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	cm->room.firm += !sock->firm;
	sock->firm = true;
}

int zrndv_sock_send(const struct zrndv_sock *sock, const void *bytes, size_t len,
		    const int fds[ZRNDV_LOCAL_FDS])
{
	struct iovec iov = { (void *)bytes, len };
	struct msghdr hdr = { .msg_iov = &iov, .msg_iovlen = 1 };
	union rights rights = { .bytes = { 0 } };

	if (fds) {
		rights.header.cmsg_len = CMSG_LEN(ZRNDV_LOCAL_FDS * sizeof(int));
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		memcpy(rights.bytes + CMSG_LEN(0), fds, ZRNDV_LOCAL_FDS * sizeof(int));
		hdr.msg_control = &rights;
		hdr.msg_controllen = sizeof(rights);
	}
	/* On TCP these are the first bytes, so there is no need to wait for room. */
	while (iov.iov_len) {
		ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(sock->watch.fd, &hdr, MSG_NOSIGNAL));

		if (sent < 0 && errno == ETOOMANYREFS && zrndv_fd_raise_limit())
			continue;
		if (sent < 0)
			return errno == EPIPE ? -FI_ECONNRESET : -errno;
		iov = (struct iovec){ (char *)iov.iov_base + sent, iov.iov_len - (size_t)sent };
	}
	return 0;
}

/*
 * The kernel drops passed descriptors for which we have no room, and they cannot be asked for
 * again. Opening as many beforehand makes base/fd.c raise the soft limit if it has to.
 */
static void make_room_for_descriptors(void)
{
	int fds[ZRNDV_LOCAL_FDS];

	for (size_t i = 0; i < ZRNDV_LOCAL_FDS; i++)
		fds[i] = ZRNDV_FD_OPEN(eventfd(0, EFD_CLOEXEC));
	for (size_t i = 0; i < ZRNDV_LOCAL_FDS; i++)
		zrndv_fd_close(&fds[i]);
}

ssize_t zrndv_sock_receive(struct zrndv_sock *sock, struct iovec *iov, size_t count, bool takes_fds)
{
	union rights rights = { .bytes = { 0 } };
	struct msghdr hdr = { .msg_iov = iov,
			      .msg_iovlen = count,
			      .msg_control = &rights,
			      .msg_controllen = takes_fds ? sizeof(rights) : 0 };
	ssize_t got;

	if (sock->local && takes_fds)
		make_room_for_descriptors();
	zrndv_fd_lock();
	got = TEMP_FAILURE_RETRY(recvmsg(sock->watch.fd, &hdr, MSG_CMSG_CLOEXEC));
	if (got < 0) {
		got = -errno;
	} else if (rights.header.cmsg_level == SOL_SOCKET &&
		   rights.header.cmsg_type == SCM_RIGHTS) {
		size_t size = rights.header.cmsg_len - CMSG_LEN(0);

		memcpy(sock->fds, rights.bytes + CMSG_LEN(0), size);
		for (size_t i = 0; i < size / sizeof(int); i++)
			sock->fds[i] = zrndv_fd_record(sock->fds[i]);
	}
	/* Mark descriptors that the kernel dropped for lack of room; see zrndv_sock.fds. */
	if (got > 0 && takes_fds && hdr.msg_flags & MSG_CTRUNC &&
	    sock->fds[ZRNDV_LOCAL_FDS - 1] < 0) {
		errno = EMFILE;
		sock->fds[ZRNDV_LOCAL_FDS - 1] = zrndv_fd_record(-1);
	}
	zrndv_fd_unlock();
	return got;
}

void zrndv_sock_end_loan(struct zrndv_sock *sock)
{
	for (size_t i = 0; sock && i < ZRNDV_LOCAL_FDS; i++)
		zrndv_fd_close(&sock->lent[i]);
}

void zrndv_sock_close_passed(struct zrndv_sock *sock)
{
	for (size_t i = 0; i < ZRNDV_LOCAL_FDS; i++)
		zrndv_fd_close(&sock->fds[i]);
}

int zrndv_sock_end_handshake(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	/*
	 * Once the peer is CONNECTED, the TCP NIC finds the end of its stream, behind the last
	 * frame. Until then we must watch for the end ourselves.
	 */
	uint32_t events = sock->peer->state == ZRNDV_PEER_CONNECTED ? 0 : EPOLLRDHUP;

	zrndv_sock_close_passed(sock);
	/* The end of such a socket means what the last bytes on it say, and the NIC reads those. */
	if (sock->peer->parkable && !sock->local) {
		zrndv_watch_remove(cm, &sock->watch);
		sock->watch.role = ZRNDV_ROLE_OPEN;
		return 0;
	}
	return zrndv_watch_set(cm, &sock->watch, ZRNDV_ROLE_OPEN,
			       sock->local ? EPOLLIN | EPOLLRDHUP : events);
}

void zrndv_sock_close(struct zrndv_cm *cm, struct zrndv_sock **sock)
{
	if (!*sock)
		return;
	zrndv_watch_remove(cm, &(*sock)->watch);
	zrndv_fd_close(&(*sock)->watch.fd);
	zrndv_fd_close(&(*sock)->probe);
	zrndv_sock_close_passed(*sock);
	zrndv_sock_end_loan(*sock);
	cm->room.sockets--;
	cm->room.firm -= (*sock)->firm;
	(*sock)->watch.role = ZRNDV_ROLE_CLOSED;
	TAILQ_INSERT_TAIL(&cm->closed, *sock, entry);
	*sock = NULL;
}

bool zrndv_sock_acknowledged(const struct zrndv_sock *sock)
{
	int unacknowledged = 0;

	return ioctl(sock->watch.fd, SIOCOUTQ, &unacknowledged) || !unacknowledged;
}

bool zrndv_sock_remote(const struct zrndv_sock *sock, struct zrndv_name *name)
{
	union zrndv_sockaddr addr;
	socklen_t len = sizeof(addr);

	return !sock->local && !getpeername(sock->watch.fd, &addr.any, &len) &&
	       !zrndv_name_read(FI_SOCKADDR, &addr, len, name);
}

bool zrndv_sock_hung_up(const struct zrndv_sock *sock)
{
	return sock && poll(&(struct pollfd){ sock->watch.fd, POLLRDHUP, 0 }, 1, 0) > 0;
}

/*
 * Keepalive covers only an idle socket. TCP_USER_TIMEOUT would cover a busy one, but would also end
 * the connection to a live peer that computes and leaves its window full.
 */
bool zrndv_sock_silent(const struct zrndv_sock *sock, uint64_t timeout)
{
	struct tcp_info info;

	return sock && !sock->local &&
	       !getsockopt(sock->watch.fd, IPPROTO_TCP, TCP_INFO, &info,
			   &(socklen_t){ sizeof(info) }) &&
	       (info.tcpi_retransmits || info.tcpi_probes > 1) &&
	       info.tcpi_last_ack_recv * ZRNDV_MS >= timeout && !zrndv_sock_acknowledged(sock);
}
