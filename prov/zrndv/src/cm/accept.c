/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Accepts sockets, reads their requests, and passes those that are sound to cm/respond.c. Anybody
 * can connect, so the number of pending sockets and the time that each may take are bounded.
 */
#include "cm/accept.h"

#include <fcntl.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "cm/listen.h"
#include "cm/pending.h"
#include "cm/respond.h"

enum { PENDING_MAX = 256, ACCEPT_BATCH = 64 };
/*
 * More than any backlog holds. It only keeps a flood of connections from trapping zrndv_accept_all.
 */
enum { ACCEPT_ALL_MAX = 1 << 17 };
/* How long a socket may take to send its request: normally, and once there are PENDING_MAX. */
#define REQUEST_TIMEOUT (10 * ZRNDV_SEC)
#define REQUEST_TIMEOUT_CROWDED ZRNDV_SEC
/* How long the listeners rest when no socket can be accepted. */
#define PAUSE (50 * ZRNDV_MS)
/*
 * At the descriptor limit, requests wait this long for one to come free. Rejecting them is the last
 * resort, since it loses the frames that follow them.
 */
#define SHORTAGE_TIMEOUT ZRNDV_SEC

static bool may_come_first(unsigned int kind)
{
	return kind == ZRNDV_CONN_REQ || kind == ZRNDV_CONN_JOIN || kind == ZRNDV_CONN_RESUME ||
	       kind == ZRNDV_CONN_PARK;
}

void zrndv_accept_read_request(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	const struct zrndv_handshake *req = &sock->msg;
	int err = zrndv_handshake_read(sock);
	enum zrndv_reject_reason reason;
	struct zrndv_name from;

	if (err == -FI_EAGAIN)
		return;
	if (!err && (!may_come_first(req->prefix.kind) ||
		     zrndv_name_read(FI_FORMAT_UNSPEC, &req->from, sizeof(from), &from)))
		err = -EPROTO;
	if (err == -EPROTONOSUPPORT) {
		zrndv_pending_reject(cm, sock, ZRNDV_REJECT_VERSION);
	} else if (err) {
		/*
		 * A socket that closes without a byte is not counted: peers abandon connects
		 * routinely.
		 */
		cm->env.stats->event[ZRNDV_EV_PEER_REFUSED] += sock->have > 0;
		zrndv_pending_drop(cm, sock);
	} else {
		reason = zrndv_handshake_check_request(cm, sock);
		/* We had no room for the descriptors of its shared memory. */
		if (!reason && sock->fds[ZRNDV_LOCAL_FDS - 1] == -EMFILE)
			reason = zrndv_handshake_shares_tcp(cm, req) ?
					 ZRNDV_REJECT_NO_SHARED_MEMORY :
					 ZRNDV_REJECT_NO_RESOURCES;
		if (reason)
			zrndv_pending_reject(cm, sock, reason);
		else
			zrndv_respond(cm, sock);
	}
}

static void pause_listening(struct zrndv_cm *cm, uint64_t pause)
{
	zrndv_listen_pause(cm, true);
	cm->listen_at = zrndv_now() + pause;
}

int zrndv_accept_keep_spare(struct zrndv_cm *cm)
{
	if (cm->spare_fd < 0)
		cm->spare_fd = ZRNDV_FD_OPEN(fcntl(cm->epoll, F_DUPFD_CLOEXEC, 0));
	return zrndv_min(cm->spare_fd, 0);
}

/* Accepts one socket and makes it pending, or returns a negative error. */
static int accept_socket(struct zrndv_cm *cm, struct zrndv_watch *listener,
			 struct zrndv_sock **sock)
{
	int fd = ZRNDV_FD_OPEN(accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

	if (fd < 0)
		return fd;
	*sock = zrndv_sock_open(cm, fd, listener == &cm->listener[ZRNDV_LISTEN_LOCAL]);
	if (!*sock)
		return -ECONNABORTED;
	zrndv_pending_add(cm, *sock);
	return 0;
}

/*
 * We are at the hard limit of descriptors. Requesters would wait in the backlog for ever, so after
 * SHORTAGE_TIMEOUT the spare descriptor is used to accept and reject each in turn.
 */
static void reject_backlog(struct zrndv_cm *cm, struct zrndv_watch *listener)
{
	struct zrndv_sock *sock;

	zrndv_room_note_shortage(cm);
	/*
	 * A caller may be resuming a parked connection, and have closed its socket already. It
	 * would not hear of a rejection, and keeps no copy of the frames that our kernel has
	 * acknowledged.
	 */
	if (cm->parking.parked.count || cm->parking.open.count)
		return;
	if (!cm->short_since)
		cm->short_since = zrndv_now();
	if (zrndv_now() - cm->short_since < SHORTAGE_TIMEOUT)
		return;
	zrndv_fd_close(&cm->spare_fd);
	for (int i = 0; i < PENDING_MAX && !accept_socket(cm, listener, &sock); i++)
		zrndv_pending_reject(cm, sock, ZRNDV_REJECT_NO_RESOURCES);
	zrndv_accept_keep_spare(cm);
}

static void await_request(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	if (zrndv_watch_set(cm, &sock->watch, ZRNDV_ROLE_PENDING, EPOLLIN))
		zrndv_pending_reject(cm, sock, ZRNDV_REJECT_NO_RESOURCES);
	else
		zrndv_accept_read_request(cm, sock);
}

void zrndv_cm_adopt_socket(struct zrndv_cm *cm, int fd)
{
	struct zrndv_sock *sock = zrndv_sock_open(cm, fd, false);

	if (!sock)
		return;
	zrndv_pending_add(cm, sock);
	await_request(cm, sock);
}

/* Returns false once there is nothing more to accept. */
static bool accept_one(struct zrndv_cm *cm, struct zrndv_watch *listener)
{
	struct zrndv_sock *sock;
	int err;

	if (zrndv_room_holds_accepts(cm)) {
		pause_listening(cm, ZRNDV_ROOM_PAUSE);
		return false;
	}
	err = cm->pending_count < PENDING_MAX ? accept_socket(cm, listener, &sock) : -FI_EBUSY;
	if (err == -EMFILE)
		reject_backlog(cm, listener);
	else
		cm->short_since = 0;
	if (err) {
		/* The listener stays readable, so without a pause every turn would spin on it. */
		if (err != -EAGAIN && err != -ECONNABORTED && err != -EINTR)
			pause_listening(cm, PAUSE);
		return false;
	}
	zrndv_accept_keep_spare(cm);
	await_request(cm, sock);
	return true;
}

void zrndv_accept_from(struct zrndv_cm *cm, struct zrndv_watch *listener)
{
	for (int i = 0; i < ACCEPT_BATCH && accept_one(cm, listener); i++)
		;
}

void zrndv_accept_all(struct zrndv_cm *cm)
{
	struct zrndv_sock *sock;

	ZRNDV_FOREACH_SAFE(sock, &cm->pending, entry)
		if (sock->watch.role == ZRNDV_ROLE_PENDING)
			zrndv_accept_read_request(cm, sock);
	for (size_t i = 0; i < ZRNDV_COUNT(cm->listener); i++)
		for (int n = 0; n < ACCEPT_ALL_MAX && cm->listener[i].added; n++)
			if (!accept_one(cm, &cm->listener[i]))
				break;
}

static uint64_t due(const struct zrndv_sock *sock, uint64_t timeout)
{
	return sock->watch.role == ZRNDV_ROLE_DEFERRED ? sock->retry_at : sock->since + timeout;
}

uint64_t zrndv_accept_timers(struct zrndv_cm *cm, uint64_t now)
{
	uint64_t timeout =
		cm->pending_count < PENDING_MAX ? REQUEST_TIMEOUT : REQUEST_TIMEOUT_CROWDED;
	struct zrndv_sock *sock;
	uint64_t next;

	if (now >= cm->listen_at) {
		zrndv_listen_pause(cm, false);
		cm->listen_at = ZRNDV_NEVER;
	}
	ZRNDV_FOREACH_SAFE(sock, &cm->pending, entry) {
		if (now < due(sock, timeout))
			continue;
		if (sock->watch.role == ZRNDV_ROLE_DEFERRED) {
			zrndv_respond(cm, sock);
		} else {
			/*
			 * Read once more: the request may have come while the program was not
			 * calling progress.
			 */
			zrndv_accept_read_request(cm, sock);
			if (sock->watch.role == ZRNDV_ROLE_PENDING) {
				cm->env.stats->event[ZRNDV_EV_PEER_REFUSED]++;
				zrndv_pending_drop(cm, sock);
			}
		}
	}
	next = cm->listen_at;
	TAILQ_FOREACH(sock, &cm->pending, entry)
		next = zrndv_min(next, due(sock, timeout));
	return next;
}

void zrndv_accept_close(struct zrndv_cm *cm)
{
	while (!TAILQ_EMPTY(&cm->pending))
		zrndv_pending_drop(cm, TAILQ_FIRST(&cm->pending));
	zrndv_fd_close(&cm->spare_fd);
}
