/* SPDX-License-Identifier: BSD-2-Clause */
/* The dialling side. Each attempt tries the local socket, and then TCP. */
#include <sys/epoll.h>

#include "base/fd.h"
#include "base/log.h"
#include "cm/handshake.h"
#include "cm/route.h"
#include "nic/self/self.h"

#define FIRST_PAUSE ZRNDV_MS
#define LAST_PAUSE (200 * ZRNDV_MS)
/* A peer that was connected once gets one attempt, of this length at most. */
#define LOST_TIMEOUT ZRNDV_SEC

static void retry(struct zrndv_peer *peer, int err)
{
	bool busy = err == -FI_EAGAIN || err == -ETOOMANYREFS;

	zrndv_channel_close(peer->cm, &peer->dialled);
	if ((peer->lost && !busy) || err == -FI_EMFILE || err == -FI_ENOMEM) {
		zrndv_peer_fail(peer, err,
				err == -FI_EMFILE ? "RLIMIT_NOFILE is too low; see ulimit -n" :
						    NULL);
		return;
	}
	peer->retry_at = zrndv_now() + peer->pause;
	peer->pause = zrndv_min(2 * peer->pause, LAST_PAUSE);
	/* The listener is there, and may be computing. */
	if (busy)
		peer->deadline = zrndv_max(peer->deadline, peer->retry_at + LAST_PAUSE);
}

static int say_hello(struct zrndv_peer *peer)
{
	int err = zrndv_watch_set(peer->cm, &peer->dialled->watch, ZRNDV_ROLE_GREETED, EPOLLIN);

	return err ? err : zrndv_peer_greet(peer, peer->dialled, ZRNDV_HELLO);
}

static int connect_local(const struct zrndv_name *name)
{
	struct sockaddr_un addr;
	socklen_t len = zrndv_local_address(name, &addr);
	int fd = zrndv_socket(AF_UNIX), err;

	if (fd < 0 || !connect(fd, (struct sockaddr *)&addr, len))
		return fd;
	err = -errno;
	zrndv_fd_close(&fd);
	return err;
}

/* A listener on every address serves this name only if the address is one of this host's. */
static int connect_wildcard(const struct zrndv_name *name)
{
	struct zrndv_name any = *name;
	struct zrndv_route route;
	int fd = -FI_ECONNREFUSED;

	if (zrndv_route_find(&name->ip, &route) || !route.local)
		return fd;
	if (zrndv_name_family(name) == AF_INET) {
		any.ip = zrndv_ip_wildcard(AF_INET);
		fd = connect_local(&any);
	}
	any.ip = zrndv_ip_wildcard(AF_INET6);
	return fd == -FI_ECONNREFUSED ? connect_local(&any) : fd;
}

/* -FI_ECONNREFUSED means that the network is the way, if there is one. */
static int dial_local(struct zrndv_peer *peer)
{
	struct zrndv_channel *channel, *tcp = peer->dialled;
	int fd, err;

	if (!zrndv_params_allow(peer->cm->env.params, ZRNDV_SHM))
		return -FI_ECONNREFUSED;
	fd = connect_local(&peer->named.name);
	if (fd == -FI_ECONNREFUSED)
		fd = connect_wildcard(&peer->named.name);
	if (fd < 0)
		return fd == -FI_EAGAIN || fd == -FI_EMFILE ? fd : -FI_ECONNREFUSED;
	channel = zrndv_channel_open(peer->cm, fd, true);
	if (!channel)
		return -FI_ENOMEM;

	/* The hello holds secrets, and anyone can take an abstract name. */
	peer->dialled = channel;
	err = channel->same_user ? say_hello(peer) : -FI_ECONNREFUSED;
	if (err) {
		zrndv_channel_close(peer->cm, &channel);
		peer->dialled = tcp;
	} else {
		zrndv_channel_close(peer->cm, &tcp);
	}
	return err;
}

static int dial_tcp(struct zrndv_peer *peer)
{
	union zrndv_sockaddr addr;
	socklen_t len = zrndv_name_sockaddr(&peer->named.name, &addr);
	int fd = zrndv_socket(addr.any.sa_family);

	if (fd < 0)
		return fd;
	peer->dialled = zrndv_channel_open(peer->cm, fd, false);
	if (!peer->dialled)
		return -FI_ENOMEM;
	peer->dialled->peer = peer;
	if (connect(fd, &addr.any, len) && errno != EINPROGRESS && errno != EINTR)
		return -errno;
	return zrndv_watch_set(peer->cm, &peer->dialled->watch, ZRNDV_ROLE_CONNECTING, EPOLLOUT);
}

static void attempt(struct zrndv_peer *peer)
{
	int err = dial_local(peer);

	peer->retry_at = ZRNDV_NEVER;
	if (err == -FI_ECONNREFUSED && peer->cm->env.params->transports & ZRNDV_NETWORK)
		err = dial_tcp(peer);
	if (err)
		retry(peer, err);
}

/* With no listener, the kernel may connect a socket to itself. */
static bool loops_back(const struct zrndv_peer *peer)
{
	union zrndv_sockaddr addr;
	socklen_t len = sizeof(addr);
	struct zrndv_name ours;

	return !getsockname(peer->dialled->watch.fd, &addr.any, &len) &&
	       !zrndv_name_read(FI_SOCKADDR, &addr, len, &ours) &&
	       zrndv_name_same_port(&ours, &peer->named.name);
}

void zrndv_dial_connected(struct zrndv_peer *peer)
{
	int err = -FI_ECONNREFUSED;

	if (!zrndv_channel_hung_up(peer->dialled) && !loops_back(peer)) {
		/* A local peer may have started between our two attempts. */
		err = dial_local(peer);
		if (err == -FI_ECONNREFUSED)
			err = say_hello(peer);
	}
	/* We were away, for so long that a listener may have given up on our hello. */
	if (err && zrndv_now() > peer->deadline)
		peer->deadline = zrndv_now() + LAST_PAUSE;
	if (err)
		retry(peer, err);
}

static void refused(struct zrndv_peer *peer, unsigned int refusal)
{
	char text[ZRNDV_NAME_TEXT_MAX];
	const char *why;
	int err = zrndv_refusal_explain(refusal, &why);

	/* Sends that had completed by now are lost, and only this says so. */
	if (!peer->lost)
		zrndv_alert("%s refused us: %s", zrndv_name_text(&peer->named.name, text), why);
	zrndv_peer_fail(peer, err, why);
	/* A refusal explains any failure that was noted before it, such as a reset. */
	peer->err = err;
	peer->why = why;
}

void zrndv_dial_read_answer(struct zrndv_peer *peer)
{
	struct zrndv_channel *channel = peer->dialled;
	const struct zrndv_greeting_prefix *answer = &channel->greeting.prefix;
	int err = zrndv_greeting_read(channel);

	if (err == -FI_EAGAIN)
		return;
	channel->watch.role = ZRNDV_ROLE_OPEN;
	if (err) {
		if (err == -EPROTONOSUPPORT)
			refused(peer, ZRNDV_WRONG_VERSION);
		else
			zrndv_peer_fail(peer, err, NULL);
		return;
	}
	if (answer->kind == ZRNDV_WELCOME && peer->accepted) {
		zrndv_peer_fail(peer, -FI_ECONNRESET,
				"the peer has lost its half of the connection");
	} else if (answer->kind == ZRNDV_WELCOME) {
		err = zrndv_peer_establish(peer, channel);
	} else if (answer->kind == ZRNDV_PAIRED) {
		err = zrndv_channel_settle(peer->cm, channel);
		zrndv_peer_converge(peer);
	} else {
		refused(peer, answer->kind == ZRNDV_REFUSED ? answer->refusal : ZRNDV_ADMITTED);
	}
	if (err)
		zrndv_peer_fail(peer, err, NULL);
}

static bool connect_self(struct zrndv_peer *peer)
{
	struct zrndv_cm *cm = peer->cm;
	struct zrndv_nic *nic;

	if (!zrndv_params_allow(cm->env.params, ZRNDV_SELF) ||
	    !zrndv_name_same(&peer->named.name, &cm->name))
		return false;
	nic = zrndv_cm_nic(cm, ZRNDV_SELF);
	if (!nic)
		return false;
	peer->first = peer->tx = zrndv_self_link(nic);
	peer->first->owner = peer;
	peer->id = cm->id;
	peer->lost = 0;
	zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTED);
	cm->host->ready(peer);
	return true;
}

void zrndv_peer_connect(struct zrndv_peer *peer)
{
	uint64_t timeout = peer->cm->env.params->connect_timeout;

	if (peer->state != ZRNDV_PEER_IDLE || connect_self(peer))
		return;
	peer->deadline = zrndv_now() + (peer->lost ? zrndv_min(timeout, LOST_TIMEOUT) : timeout);
	peer->pause = FIRST_PAUSE;
	peer->cm->turn_at = 0;
	zrndv_peer_enter(peer, ZRNDV_PEER_DIALLING);
	attempt(peer);
}

uint64_t zrndv_dial_timers(struct zrndv_cm *cm, uint64_t now)
{
	uint64_t next = ZRNDV_NEVER;
	struct zrndv_peer *peer;

	ZRNDV_FOREACH_SAFE(peer, &cm->dialling, dial_entry) {
		if (peer->err)
			continue;
		/* If we were away when a retry was due, it still gets its chance. */
		if (now >= peer->retry_at) {
			if (peer->retry_at < peer->deadline)
				peer->deadline = zrndv_max(peer->deadline, now + LAST_PAUSE);
			attempt(peer);
		}
		if (peer->state != ZRNDV_PEER_DIALLING)
			continue;
		if (now >= peer->deadline)
			zrndv_peer_fail(peer, -FI_ETIMEDOUT,
					"no listener within FI_ZRNDV_CONNECT_TIMEOUT");
		next = zrndv_min(next, zrndv_min(peer->retry_at, peer->deadline));
	}
	return next;
}
