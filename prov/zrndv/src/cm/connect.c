/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connects to a peer's listener, sends the request, and acts on the reply.
 *
 * Each attempt tries the local socket and then TCP, at the next of the name's addresses if the last
 * has failed. The peer may not have started yet, so attempts repeat with a growing pause until
 * FI_ZRNDV_CONNECT_TIMEOUT. Two things extend that deadline. A listener that is only busy is waited
 * for without limit. And timers run only while the program calls progress, so a step that is
 * overdue because of us still gets its chance.
 */
#include "cm/connect.h"

#include <sys/epoll.h>

#include "base/fd.h"
#include "base/log.h"
#include "cm/confirm.h"
#include "cm/diagnose.h"
#include "cm/establish.h"
#include "cm/fallback.h"
#include "cm/inet.h"
#include "cm/local.h"
#include "cm/nics.h"
#include "cm/tx.h"

/* The most peers whose timers a turn runs. The next turn goes on from there. */
enum { VISITS = 256 };
/* The pause between attempts doubles from the first to the last. */
#define FIRST_PAUSE ZRNDV_MS
#define LAST_PAUSE (200 * ZRNDV_MS)
/*
 * A peer that has been lost is probably dead, so it gets a single attempt. That has this long,
 * unless its host answers a probe.
 */
#define LOST_TIMEOUT ZRNDV_SEC
#define PROBE_GAP_MAX ZRNDV_SEC
/* The least time between two looks at whether our request has been acknowledged. */
#define ACK_POLL_GAP_MIN (50 * ZRNDV_US)

/*
 * Whether the error shows a listener that exists but has not been accepting, as while its program
 * computes.
 */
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

/* An attempt has failed: schedules the next, or fails the peer if there is no point in one. */
static void retry(struct zrndv_peer *peer, int err)
{
	struct zrndv_connect_state *state = &peer->connect;
	bool awaits_room = err == -FI_EMFILE && peer->cm->parking.open.count;
	bool busy = is_busy(err) || awaits_room || (state->backlogged && err == -FI_ECONNRESET);
	/* There may be no route from the worker's address, though there is from another. */
	bool other_source = (err == -ENETUNREACH || err == -FI_EINVAL) && !state->any_source;
	bool other_path = other_source || (!busy && zrndv_inet_next_address(peer));

	zrndv_sock_close(peer->cm, &peer->outgoing);
	if (err == -FI_EMFILE)
		zrndv_room_note_shortage(peer->cm);
	state->err = err;
	state->backlogged = false;
	state->any_source |= other_source;
	if (((peer->lost || peer->fallback || state->never_dials) && !busy && !other_path) ||
	    (err == -FI_EMFILE && !awaits_room) || err == -FI_ENOMEM) {
		zrndv_peer_fail(peer, err,
				err == -FI_EMFILE ? "RLIMIT_NOFILE is too low; see ulimit -n" :
						    NULL);
		return;
	}
	state->retry_at = zrndv_now() + state->pause;
	state->pause = zrndv_min(2 * state->pause, LAST_PAUSE);
	if (busy)
		state->deadline = zrndv_max(state->deadline, state->retry_at + LAST_PAUSE);
}

static int send_request(struct zrndv_peer *peer)
{
	int err = zrndv_watch_set(peer->cm, &peer->outgoing->watch, ZRNDV_ROLE_REQ_SENT, EPOLLIN);

	return err ? err : zrndv_establish_send(peer, peer->outgoing, ZRNDV_CONN_REQ);
}

/*
 * Connects and sends the request on the local socket, in place of any TCP socket that is
 * connecting. -FI_ECONNREFUSED means that TCP should be tried.
 */
static int try_local(struct zrndv_peer *peer)
{
	struct zrndv_sock *sock, *tcp = peer->outgoing;
	int fd, err;

	if (!zrndv_cm_allows(peer->cm, ZRNDV_REACH_LOCAL) || peer->fallback ||
	    (peer->address && zrndv_name_is_foreign(&peer->named.name)))
		return -FI_ECONNREFUSED;
	fd = zrndv_local_connect(&peer->named.name);
	if (fd < 0)
		return fd == -FI_EAGAIN || fd == -FI_EMFILE ? fd : -FI_ECONNREFUSED;
	sock = zrndv_sock_open(peer->cm, fd, true);
	if (!sock)
		return -FI_ENOMEM;

	/*
	 * The request holds secrets and anyone can bind an abstract name, so check the user first.
	 */
	peer->outgoing = sock;
	err = sock->same_user ? send_request(peer) : -FI_ECONNREFUSED;
	if (err) {
		zrndv_sock_close(peer->cm, &sock);
		peer->outgoing = tcp;
	} else {
		zrndv_sock_close(peer->cm, &tcp);
	}
	/* Any other error means that we cannot make a local link, but TCP may work. */
	if (err && !is_busy(err) && err != -FI_ECONNRESET && zrndv_cm_allows_network(peer->cm))
		return -FI_ECONNREFUSED;
	return err;
}

static int try_tcp(struct zrndv_peer *peer)
{
	int fd = zrndv_inet_connect(peer);

	if (fd < 0)
		return fd;
	peer->outgoing = zrndv_sock_open(peer->cm, fd, false);
	if (!peer->outgoing)
		return -FI_ENOMEM;
	peer->outgoing->peer = peer;
	peer->connect.probe_at = zrndv_now() + probe_gap(peer);
	return zrndv_watch_set(peer->cm, &peer->outgoing->watch, ZRNDV_ROLE_CONNECTING, EPOLLOUT);
}

/*
 * Whether the peer is on another host but has an address, such as loopback, that leads to this one.
 * We must not connect to that. The peer may still connect to us before the deadline, so it fails at
 * once only if our own address is loopback too.
 */
static bool leads_to_own_host(struct zrndv_peer *peer)
{
	const char *why = zrndv_inet_skip_own_addresses(peer);

	if (why && zrndv_ip_is_loopback(&peer->cm->name.ip) && !peer->cm->wildcard) {
		zrndv_diagnose_unreachable(peer, -FI_EHOSTUNREACH);
		zrndv_peer_fail(peer, -FI_EHOSTUNREACH, why);
	}
	return why;
}

static void attempt(struct zrndv_peer *peer)
{
	int err;

	zrndv_sock_close(peer->cm, &peer->outgoing);
	peer->connect.retry_at = ZRNDV_NEVER;
	if (leads_to_own_host(peer))
		return;
	if (zrndv_room_holds_dials(peer->cm)) {
		peer->connect.retry_at = zrndv_now() + ZRNDV_ROOM_PAUSE;
		peer->connect.deadline = peer->connect.retry_at + timeout_of(peer);
		return;
	}
	err = try_local(peer);
	if (err == -FI_ECONNREFUSED && zrndv_cm_allows_network(peer->cm) &&
	    !peer->connect.never_dials)
		err = try_tcp(peer);
	if (err)
		retry(peer, err);
}

/*
 * With no listener, the kernel may pick the same port as the source, and connect a socket to
 * itself.
 */
static bool loops_back(const struct zrndv_peer *peer)
{
	union zrndv_sockaddr addr;
	socklen_t len = sizeof(addr);
	struct zrndv_name ours;

	return !getsockname(peer->outgoing->watch.fd, &addr.any, &len) &&
	       !zrndv_name_read(FI_SOCKADDR, &addr, len, &ours) &&
	       zrndv_name_same_port(&ours, &peer->named.name);
}

void zrndv_connect_on_writable(struct zrndv_peer *peer)
{
	int err = zrndv_socket_error(peer->outgoing->watch.fd);

	if (!err && (zrndv_sock_hung_up(peer->outgoing) || loops_back(peer)))
		err = -FI_ECONNREFUSED;
	if (!err) {
		/* A local peer may have begun to listen since we tried its local socket. */
		err = try_local(peer);
		if (err == -FI_ECONNREFUSED)
			err = send_request(peer);
	}
	/*
	 * The program has not called progress for so long that the listener may have dropped the
	 * silent socket. Leave time for another attempt.
	 */
	if (zrndv_now() > peer->connect.deadline)
		peer->connect.deadline = zrndv_now() + LAST_PAUSE;
	if (err)
		retry(peer, err);
}

/*
 * The connection ended before the peer's kernel acknowledged our request. No frame has followed the
 * request, so nothing is lost by going back to CONNECTING.
 */
static void withdraw_request(struct zrndv_peer *peer, int err)
{
	peer->bootstrap->ops->close(peer->bootstrap);
	peer->bootstrap = peer->fallback ? peer->fallback->link : NULL;
	zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTING);
	retry(peer, err);
}

/* The peer's kernel has our request, so frames may follow it. */
static void req_acknowledged(struct zrndv_peer *peer)
{
	zrndv_peer_enter(peer, ZRNDV_PEER_REQ_SENT);
	zrndv_tx_try_start(peer);
}

static bool can_fall_back(const struct zrndv_peer *peer, unsigned int reason)
{
	return (reason == ZRNDV_REJECT_NO_SHARED_MEMORY || reason == ZRNDV_REJECT_USER) &&
	       !peer->err && peer->outgoing->local && peer->state == ZRNDV_PEER_REQ_SENT &&
	       zrndv_cm_allows(peer->cm, ZRNDV_REACH_TCP);
}

static void on_reject(struct zrndv_peer *peer, unsigned int reason)
{
	const struct zrndv_reject_meaning *meaning = zrndv_reject_meaning(reason);

	if (reason == ZRNDV_REJECT_MESSAGES_LOST) {
		zrndv_resync_report_gap(peer, true);
	} else if (can_fall_back(peer, reason) && !zrndv_fallback_begin(peer, 0)) {
		zrndv_connect_start(peer);
	} else {
		/*
		 * Sends that have completed already are lost, and the alert may be the only sign of
		 * that.
		 */
		if (!peer->lost)
			zrndv_diagnose_rejection(peer, reason);
		zrndv_peer_fail_for(peer, meaning->err, meaning->why);
	}
}

int zrndv_connect_complete(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	int err = zrndv_establish_receive(peer, sock);

	if (!err && !peer->err && peer->state == ZRNDV_PEER_CONNECTING)
		zrndv_connect_start(peer);
	return err;
}

static int on_accept(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	struct zrndv_rx_record *rx_record = zrndv_rx_record_find(peer->cm, &sock->msg);

	/*
	 * Another peer, an alias, is still reading this worker's last stream. Our rx record is not
	 * final until that ends, so the tx record cannot be checked yet.
	 */
	if (rx_record && rx_record->open && rx_record->peer != peer) {
		zrndv_peer_fail(rx_record->peer, -FI_ECONNRESET,
				"the peer has lost the connection");
		return -FI_ECONNRESET;
	}
	if (zrndv_resync_passes(peer->cm, sock))
		return zrndv_connect_complete(peer, sock);
	zrndv_confirm_send(peer, sock, ZRNDV_RESYNC_FAILED);
	zrndv_resync_report_gap(peer, false);
	return 0;
}

/* The reply is a CONN_ACCEPT or a CONN_SIMULTANEOUS. Either shows that our tx record has passed. */
static int on_positive_reply(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	const struct zrndv_handshake *rep = &sock->msg;
	int err;

	peer->resync.receiver_id = rep->id;
	if (peer->state == ZRNDV_PEER_CONNECTED)
		zrndv_resync_clear(peer);
	else
		zrndv_resync_drop_tx_record(peer);
	/*
	 * We have accepted a request from the peer, so the same worker must reply
	 * CONN_SIMULTANEOUS.
	 */
	if (peer->incoming &&
	    (rep->prefix.kind == ZRNDV_CONN_ACCEPT || rep->id != peer->incoming->msg.id)) {
		zrndv_peer_fail(peer, -FI_ECONNRESET,
				"the peer has lost its half of the connection");
		return 0;
	}
	if (rep->prefix.kind == ZRNDV_CONN_ACCEPT)
		return on_accept(peer, sock);
	if (peer->connect.req_unacked)
		req_acknowledged(peer);
	zrndv_tx_try_start(peer);
	err = zrndv_sock_end_handshake(peer->cm, sock);
	zrndv_establish_merge(peer);
	return err;
}

bool zrndv_connect_awaits_reply(const struct zrndv_peer *peer)
{
	return peer->outgoing && peer->outgoing->watch.role == ZRNDV_ROLE_REQ_SENT;
}

void zrndv_connect_read_reply(struct zrndv_peer *peer)
{
	struct zrndv_sock *sock = peer->outgoing;
	const struct zrndv_handshake_prefix *rep = &sock->msg.prefix;
	int err = zrndv_handshake_read(sock);

	if (err == -FI_EAGAIN)
		return;
	sock->watch.role = ZRNDV_ROLE_OPEN;
	if (err == -EPROTONOSUPPORT) {
		on_reject(peer, ZRNDV_REJECT_VERSION);
	} else if (err && peer->connect.req_unacked && !sock->have && !peer->err) {
		withdraw_request(peer, err);
	} else if (!err && rep->kind != ZRNDV_CONN_ACCEPT && rep->kind != ZRNDV_CONN_SIMULTANEOUS) {
		on_reject(peer, rep->kind == ZRNDV_CONN_REJECT ? rep->reason : ZRNDV_REJECT_NONE);
	} else if (err) {
		zrndv_peer_fail(peer, err, NULL);
	} else {
		enum zrndv_reject_reason reason = zrndv_handshake_negotiate(peer->cm, &sock->msg);

		if (reason)
			on_reject(peer, reason);
		else
			err = on_positive_reply(peer, sock);
		if (err)
			zrndv_peer_fail(peer, err, NULL);
	}
}

/* If the peer is this very worker, connects it without a handshake and returns true. */
static bool connect_self(struct zrndv_peer *peer)
{
	enum zrndv_transport transport = zrndv_transport_for(ZRNDV_REACH_IN_PROCESS);
	struct zrndv_cm *cm = peer->cm;
	struct zrndv_nic *nic;

	if (!zrndv_params_allow(cm->env.params, transport) ||
	    !zrndv_name_same(&peer->named.name, &cm->name) ||
	    zrndv_name_is_foreign(&peer->named.name))
		return false;
	nic = zrndv_cm_nic(cm, transport, NULL);
	if (!nic)
		return false;
	peer->bootstrap = peer->tx = zrndv_transports[transport]->in_process.link(nic);
	peer->bootstrap->owner = peer;
	peer->id = cm->id;
	peer->features = cm->features.offered;
	peer->lost = 0;
	zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTED);
	cm->callbacks->ready(peer);
	return true;
}

void zrndv_connect_start(struct zrndv_peer *peer)
{
	uint64_t now = zrndv_now();

	assert(peer->state == ZRNDV_PEER_CONNECTING);
	peer->connect = (struct zrndv_connect_state){ .began_at = now,
						      .deadline = now + timeout_of(peer),
						      .pause = FIRST_PAUSE,
						      .any_source = peer->connect.any_source &&
								    peer->lost };
	peer->cm->turn_at = 0;
	attempt(peer);
}

void zrndv_peer_connect(struct zrndv_peer *peer)
{
	if (peer->state != ZRNDV_PEER_IDLE || connect_self(peer))
		return;
	zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTING);
	/*
	 * Only a restart of the peer could close a gap in our stream, and a restarted peer would
	 * have another token. So there is no point in connecting.
	 */
	if (peer->resync.tx_gap && zrndv_name_has_token(&peer->named.name))
		zrndv_peer_fail(peer, ZRNDV_GAP_ERROR, ZRNDV_GAP_TEXT);
	else
		zrndv_connect_start(peer);
}

void zrndv_peer_connect_over(struct zrndv_peer *peer, int fd)
{
	uint64_t now = zrndv_now();
	int err = -FI_ENOMEM;

	zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTING);
	peer->connect = (struct zrndv_connect_state){ .began_at = now,
						      .deadline = now + timeout_of(peer),
						      .pause = FIRST_PAUSE,
						      .probe_at = ZRNDV_NEVER,
						      .never_dials = true };
	peer->cm->turn_at = 0;
	peer->outgoing = zrndv_sock_open(peer->cm, fd, false);
	if (peer->outgoing) {
		peer->outgoing->peer = peer;
		err = zrndv_name_is_foreign(&peer->named.name) ? -FI_ECONNREFUSED : try_local(peer);
	}
	if (err == -FI_ECONNREFUSED && zrndv_cm_allows_network(peer->cm))
		err = send_request(peer);
	if (err)
		retry(peer, err);
}

/* The host has answered a probe, so the listen backlog must be full: the timeout starts again. */
static void wait_for_backlog(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_connect_state *state = &peer->connect;

	state->deadline = now + zrndv_max(timeout_of(peer), LAST_PAUSE);
	state->backlogged = true;
	if (now - state->began_at > peer->cm->env.params->connect_timeout)
		zrndv_diagnose_backlog(peer);
	/* Use a new socket: the kernel would back off between its SYNs, and give up in the end. */
	if (peer->state != ZRNDV_PEER_CONNECTING)
		return;
	/* A firewall may look the same, and let another address through. */
	zrndv_inet_next_address(peer);
	attempt(peer);
}

/*
 * Our SYN or our request has had no answer for a while. Starts a probe (cm/inet.h), or looks at its
 * result.
 */
static void probe(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_sock *sock = peer->outgoing;
	struct zrndv_connect_state *state = &peer->connect;
	bool overdue = state->probe_at < state->deadline && now >= state->deadline;
	int err;

	state->probe_at = now + probe_gap(peer);
	if (state->err == -FI_ECONNREFUSED)
		state->err = 0;
	if (sock->probe < 0) {
		sock->probe = zrndv_inet_probe(peer);
		/* If progress was not called when the probe was due, it still gets its chance. */
		if (overdue && sock->probe >= 0)
			state->deadline = state->probe_at + LAST_PAUSE;
		return;
	}
	err = zrndv_inet_probe_result(sock->probe);
	if (err != -FI_EAGAIN)
		zrndv_fd_close(&sock->probe);
	if (!err) {
		wait_for_backlog(peer, now);
	} else if (peer->state == ZRNDV_PEER_CONNECTING && zrndv_inet_change_path(peer)) {
		attempt(peer);
	}
}

/* Does what is due for one peer on cm->connecting. Returns when it is next due. */
static uint64_t run_timers(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_connect_state *state = &peer->connect;
	uint64_t next;

	if (state->req_unacked && zrndv_sock_acknowledged(peer->outgoing) &&
	    !zrndv_sock_hung_up(peer->outgoing)) {
		req_acknowledged(peer);
	} else if (peer->outgoing && now >= state->probe_at) {
		probe(peer, now);
	} else if (!peer->outgoing && now >= state->retry_at) {
		/* If progress was not called when a retry was due, it still gets its chance. */
		if (state->retry_at < state->deadline)
			state->deadline = zrndv_max(state->deadline, now + LAST_PAUSE);
		attempt(peer);
	}
	if (!zrndv_peer_is_connecting(peer) || peer->err)
		return ZRNDV_NEVER;
	if (now >= state->deadline) {
		if (!peer->lost)
			zrndv_diagnose_unreachable(peer, state->err);
		zrndv_peer_fail(peer, -FI_ETIMEDOUT, "no listener within FI_ZRNDV_CONNECT_TIMEOUT");
	}
	next = zrndv_min(peer->outgoing ? state->probe_at : state->retry_at, state->deadline);
	/* No epoll event reports an acknowledgement, so a sleeping worker must wake to look. */
	if (state->req_unacked)
		next = zrndv_min(next, now + ACK_POLL_GAP_MIN +
					       (zrndv_now() - peer->outgoing->since) / 4);
	return next;
}

uint64_t zrndv_connect_timers(struct zrndv_cm *cm, uint64_t now)
{
	size_t visits = zrndv_min(cm->connecting_count, VISITS);
	uint64_t next = visits < cm->connecting_count ? now + FIRST_PAUSE : ZRNDV_NEVER;
	struct zrndv_peer *peer;

	while (visits-- && (peer = TAILQ_FIRST(&cm->connecting))) {
		TAILQ_REMOVE(&cm->connecting, peer, connecting_entry);
		TAILQ_INSERT_TAIL(&cm->connecting, peer, connecting_entry);
		next = zrndv_min(next, peer->err ? ZRNDV_NEVER : run_timers(peer, now));
	}
	return next;
}
