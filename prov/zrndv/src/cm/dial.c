/* SPDX-License-Identifier: BSD-2-Clause */
/* The dialling side. Each attempt tries the local socket, and then TCP. */
#include <sys/epoll.h>

#include "base/fd.h"
#include "base/log.h"
#include "cm/diagnose.h"
#include "cm/fallback.h"
#include "cm/handshake.h"
#include "cm/notice.h"
#include "cm/reach.h"
#include "cm/route.h"
#include "nic/self/self.h"

#define FIRST_PAUSE ZRNDV_MS
#define LAST_PAUSE (200 * ZRNDV_MS)
/* A peer that was connected once gets one attempt, of this length unless its host answers a probe.
 */
#define LOST_TIMEOUT ZRNDV_SEC
#define PROBE_GAP_MAX ZRNDV_SEC
#define CONFIRM_GAP_MIN (50 * ZRNDV_US)

static bool has_network(const struct zrndv_peer *peer)
{
	return peer->cm->env.params->transports & ZRNDV_NETWORK;
}

/* The listener is there, and may be computing. */
static bool is_busy(int err)
{
	return err == -FI_EAGAIN || err == -ETOOMANYREFS;
}

static uint64_t timeout_of(const struct zrndv_peer *peer)
{
	uint64_t timeout = peer->cm->env.params->connect_timeout;

	return peer->lost ? zrndv_min(timeout, LOST_TIMEOUT) : timeout;
}

static uint64_t probe_gap(const struct zrndv_peer *peer)
{
	return zrndv_min(timeout_of(peer) / 4, PROBE_GAP_MAX);
}

static void retry(struct zrndv_peer *peer, int err)
{
	struct zrndv_dial *dial = &peer->dial;
	bool busy = is_busy(err) || (dial->backlogged && err == -FI_ECONNRESET);
	/* Packets from the endpoint's address may have no route where others have one. */
	bool turns = (err == -ENETUNREACH || err == -FI_EINVAL) && !dial->any_source;

	zrndv_channel_close(peer->cm, &peer->dialled);
	dial->err = err;
	dial->backlogged = false;
	dial->any_source |= turns;
	if (((peer->lost || peer->fallback) && !busy && !turns) || err == -FI_EMFILE ||
	    err == -FI_ENOMEM) {
		zrndv_peer_fail(peer, err,
				err == -FI_EMFILE ? "RLIMIT_NOFILE is too low; see ulimit -n" :
						    NULL);
		return;
	}
	dial->retry_at = zrndv_now() + dial->pause;
	dial->pause = zrndv_min(2 * dial->pause, LAST_PAUSE);
	if (busy)
		dial->deadline = zrndv_max(dial->deadline, dial->retry_at + LAST_PAUSE);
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

	if (!zrndv_params_allow(peer->cm->env.params, ZRNDV_SHM) || peer->fallback)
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
	/* We cannot make shared memory. */
	if (err && !is_busy(err) && err != -FI_ECONNRESET && has_network(peer))
		return -FI_ECONNREFUSED;
	return err;
}

static int dial_tcp(struct zrndv_peer *peer)
{
	int fd = zrndv_reach_listener(peer);

	if (fd < 0)
		return fd;
	peer->dialled = zrndv_channel_open(peer->cm, fd, false);
	if (!peer->dialled)
		return -FI_ENOMEM;
	peer->dialled->peer = peer;
	peer->dial.probe_at = zrndv_now() + probe_gap(peer);
	return zrndv_watch_set(peer->cm, &peer->dialled->watch, ZRNDV_ROLE_CONNECTING, EPOLLOUT);
}

/*
 * Whether the peer's address would lead to a stranger on our own host. The peer may still call us
 * before the deadline, unless our address is no better.
 */
static bool is_misleading(struct zrndv_peer *peer)
{
	const char *why = zrndv_route_loops_back(&peer->named.name);

	if (why && zrndv_ip_is_loopback(&peer->cm->name.ip) && !peer->cm->wildcard) {
		zrndv_diagnose_unreachable(peer, -FI_EHOSTUNREACH);
		zrndv_peer_fail(peer, -FI_EHOSTUNREACH, why);
	}
	return why;
}

static void attempt(struct zrndv_peer *peer)
{
	int err;

	zrndv_channel_close(peer->cm, &peer->dialled);
	peer->dial.retry_at = ZRNDV_NEVER;
	if (is_misleading(peer))
		return;
	err = dial_local(peer);
	if (err == -FI_ECONNREFUSED && has_network(peer))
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
	int err = zrndv_socket_error(peer->dialled->watch.fd);

	if (!err && (zrndv_channel_hung_up(peer->dialled) || loops_back(peer)))
		err = -FI_ECONNREFUSED;
	if (!err) {
		/* A local peer may have started between our two attempts. */
		err = dial_local(peer);
		if (err == -FI_ECONNREFUSED)
			err = say_hello(peer);
	}
	/* We were away, for so long that a listener may have given up on our hello. */
	if (zrndv_now() > peer->dial.deadline)
		peer->dial.deadline = zrndv_now() + LAST_PAUSE;
	if (err)
		retry(peer, err);
}

/* The listener's host never took our hello, and nothing has followed it: we are dialling again. */
static void withdraw_hello(struct zrndv_peer *peer, int err)
{
	peer->bootstrap->ops->close(peer->bootstrap);
	peer->bootstrap = peer->fallback ? peer->fallback->link : NULL;
	zrndv_peer_enter(peer, ZRNDV_PEER_DIALLING);
	retry(peer, err);
}

static bool can_fall_back(const struct zrndv_peer *peer, unsigned int refusal)
{
	return (refusal == ZRNDV_NO_SHARED_MEMORY || refusal == ZRNDV_WRONG_USER) && !peer->err &&
	       peer->dialled->local && peer->state == ZRNDV_PEER_GREETED &&
	       zrndv_params_allow(peer->cm->env.params, ZRNDV_TCP);
}

static void refused(struct zrndv_peer *peer, unsigned int refusal)
{
	const struct zrndv_refusal_meaning *meaning = zrndv_refusal_meaning(refusal);

	if (refusal == ZRNDV_MESSAGES_LOST) {
		zrndv_ledger_report_gap(peer, true);
	} else if (can_fall_back(peer, refusal) && !zrndv_fallback_begin(peer, 0)) {
		zrndv_dial_start(peer);
	} else {
		/* Sends that had completed by now are lost, and this may be the only word of it. */
		if (!peer->lost)
			zrndv_diagnose_refusal(peer, refusal);
		zrndv_peer_fail_for(peer, meaning->err, meaning->why);
	}
}

static int welcomed(struct zrndv_peer *peer, struct zrndv_channel *channel)
{
	struct zrndv_receipt *receipt = zrndv_ledger_receipt(peer->cm, &channel->greeting);

	/* We took the last stream under another alias, and its count is not final yet. */
	if (receipt && receipt->open && receipt->peer != peer) {
		zrndv_peer_fail(receipt->peer, -FI_ECONNRESET, "the peer has lost the connection");
		return -FI_ECONNRESET;
	}
	if (zrndv_ledger_covers(peer->cm, channel))
		return zrndv_peer_establish(peer, channel);
	zrndv_notice_send(peer, channel, ZRNDV_CLAIM_NOT_COVERED);
	zrndv_ledger_report_gap(peer, false);
	return 0;
}

/* The listener has taken our stream, which it does only if our claim has passed. */
static int admitted(struct zrndv_peer *peer, struct zrndv_channel *channel)
{
	const struct zrndv_greeting *answer = &channel->greeting;
	int err;

	peer->ledger.reader = answer->id;
	if (peer->state == ZRNDV_PEER_CONNECTED)
		zrndv_ledger_settle(peer);
	else
		zrndv_ledger_drop_claim(peer);
	if (peer->accepted &&
	    (answer->prefix.kind == ZRNDV_WELCOME || answer->id != peer->accepted->greeting.id)) {
		zrndv_peer_fail(peer, -FI_ECONNRESET,
				"the peer has lost its half of the connection");
		return 0;
	}
	if (answer->prefix.kind == ZRNDV_WELCOME)
		return welcomed(peer, channel);
	if (peer->dial.unconfirmed)
		zrndv_peer_confirm(peer);
	zrndv_peer_start_sending(peer);
	err = zrndv_channel_settle(peer->cm, channel);
	zrndv_peer_converge(peer);
	return err;
}

bool zrndv_dial_awaits_answer(const struct zrndv_peer *peer)
{
	return peer->dialled && peer->dialled->watch.role == ZRNDV_ROLE_GREETED;
}

void zrndv_dial_read_answer(struct zrndv_peer *peer)
{
	struct zrndv_channel *channel = peer->dialled;
	const struct zrndv_greeting_prefix *answer = &channel->greeting.prefix;
	int err = zrndv_greeting_read(channel);

	if (err == -FI_EAGAIN)
		return;
	channel->watch.role = ZRNDV_ROLE_OPEN;
	if (err == -EPROTONOSUPPORT) {
		refused(peer, ZRNDV_WRONG_VERSION);
	} else if (err && peer->dial.unconfirmed && !channel->have && !peer->err) {
		withdraw_hello(peer, err);
	} else if (!err && answer->kind != ZRNDV_WELCOME && answer->kind != ZRNDV_PAIRED) {
		refused(peer, answer->kind == ZRNDV_REFUSED ? answer->refusal : ZRNDV_ADMITTED);
	} else {
		err = err ? err : admitted(peer, channel);
		if (err)
			zrndv_peer_fail(peer, err, NULL);
	}
}

static bool connect_self(struct zrndv_peer *peer)
{
	struct zrndv_cm *cm = peer->cm;
	struct zrndv_nic *nic;

	if (!zrndv_params_allow(cm->env.params, ZRNDV_SELF) ||
	    !zrndv_name_same(&peer->named.name, &cm->name) ||
	    zrndv_name_is_foreign(&peer->named.name))
		return false;
	nic = zrndv_cm_nic(cm, ZRNDV_SELF);
	if (!nic)
		return false;
	peer->bootstrap = peer->tx = zrndv_self_link(nic);
	peer->bootstrap->owner = peer;
	peer->id = cm->id;
	peer->lost = 0;
	zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTED);
	cm->callbacks->ready(peer);
	return true;
}

void zrndv_dial_start(struct zrndv_peer *peer)
{
	uint64_t now = zrndv_now();

	peer->dial = (struct zrndv_dial){ .began_at = now,
					  .deadline = now + timeout_of(peer),
					  .pause = FIRST_PAUSE,
					  .any_source = peer->dial.any_source && peer->lost };
	peer->cm->turn_at = 0;
	attempt(peer);
}

void zrndv_peer_connect(struct zrndv_peer *peer)
{
	if (peer->state != ZRNDV_PEER_IDLE || connect_self(peer))
		return;
	zrndv_peer_enter(peer, ZRNDV_PEER_DIALLING);
	/* Only a restart could close a gap in our stream, and it would not have this name's token.
	 */
	if (peer->ledger.refuted && zrndv_name_has_token(&peer->named.name))
		zrndv_peer_fail(peer, ZRNDV_GAP_ERROR, zrndv_gap_text);
	else
		zrndv_dial_start(peer);
}

/* The host is up, so its listener's backlog is full: the timeout starts again. */
static void wait_for_backlog(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_dial *dial = &peer->dial;

	dial->deadline = now + zrndv_max(timeout_of(peer), LAST_PAUSE);
	dial->backlogged = true;
	if (now - dial->began_at > peer->cm->env.params->connect_timeout)
		zrndv_diagnose_backlog(peer);
	/* The kernel would wait longer and longer between its SYNs, and give up in the end. */
	if (peer->state == ZRNDV_PEER_DIALLING)
		attempt(peer);
}

/* Our SYN or our hello has had no answer for a while. Starts a probe, or looks at its result. */
static void probe(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_channel *channel = peer->dialled;
	struct zrndv_dial *dial = &peer->dial;
	bool overdue = dial->probe_at < dial->deadline && now >= dial->deadline;
	int err;

	dial->probe_at = now + probe_gap(peer);
	if (dial->err == -FI_ECONNREFUSED)
		dial->err = 0;
	if (channel->probe < 0) {
		channel->probe = zrndv_reach_probe(peer);
		/* If we were away when the probe was due, it still gets its chance. */
		if (overdue && channel->probe >= 0)
			dial->deadline = dial->probe_at + LAST_PAUSE;
		return;
	}
	err = zrndv_reach_probe_result(channel->probe);
	if (err != -FI_EAGAIN)
		zrndv_fd_close(&channel->probe);
	if (!err) {
		wait_for_backlog(peer, now);
	} else if (peer->state == ZRNDV_PEER_DIALLING && zrndv_reach_has_other_source(peer)) {
		/* The peer may have no route back to the endpoint's address: try each in turn. */
		dial->any_source = !dial->any_source;
		attempt(peer);
	}
}

/* Returns when it next needs a look. */
static uint64_t attend(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_dial *dial = &peer->dial;
	uint64_t next;

	if (dial->unconfirmed && zrndv_channel_acknowledged(peer->dialled) &&
	    !zrndv_channel_hung_up(peer->dialled)) {
		zrndv_peer_confirm(peer);
	} else if (peer->dialled && now >= dial->probe_at) {
		probe(peer, now);
	} else if (!peer->dialled && now >= dial->retry_at) {
		/* If we were away when a retry was due, it still gets its chance. */
		if (dial->retry_at < dial->deadline)
			dial->deadline = zrndv_max(dial->deadline, now + LAST_PAUSE);
		attempt(peer);
	}
	if (!zrndv_peer_is_dialling(peer) || peer->err)
		return ZRNDV_NEVER;
	if (now >= dial->deadline) {
		if (!peer->lost)
			zrndv_diagnose_unreachable(peer, dial->err);
		zrndv_peer_fail(peer, -FI_ETIMEDOUT, "no listener within FI_ZRNDV_CONNECT_TIMEOUT");
	}
	next = zrndv_min(peer->dialled ? dial->probe_at : dial->retry_at, dial->deadline);
	/* No event tells a sleeper of an acknowledgement. */
	if (dial->unconfirmed)
		next = zrndv_min(next,
				 now + CONFIRM_GAP_MIN + (zrndv_now() - peer->dialled->since) / 4);
	return next;
}

uint64_t zrndv_dial_timers(struct zrndv_cm *cm, uint64_t now)
{
	uint64_t next = ZRNDV_NEVER;
	struct zrndv_peer *peer;

	ZRNDV_FOREACH_SAFE(peer, &cm->dialling, dial_entry) {
		uint64_t due = peer->err ? ZRNDV_NEVER : attend(peer, now);

		next = zrndv_min(next, due);
	}
	return next;
}
