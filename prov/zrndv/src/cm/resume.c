/* SPDX-License-Identifier: BSD-2-Clause */
/* Dials a parked peer, accepts its dials, and hands the new sockets to its link. */
#include "cm/resume.h"

#include <poll.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "cm/inet.h"
#include "cm/local.h"
#include "cm/pending.h"

/* The pause between dials doubles from the first to the last. The first also paces other waits. */
#define FIRST_PAUSE ZRNDV_MS
#define LAST_PAUSE (128 * ZRNDV_MS)
/* How long a dial may go unanswered before a probe (cm/inet.h) is started, or looked at. */
#define PROBE_GAP ZRNDV_SEC
/*
 * Waits are counted in tries and not in time, so that they do not run out while the program
 * computes. A socket gets the first number to await the reply that begins its connection, and the
 * second to await the sockets before it.
 */
enum { TRIES_FOR_REPLY = 256, TRIES_FOR_EARLIER = 10000 };

static struct zrndv_handshake make_message(const struct zrndv_peer *peer,
					   enum zrndv_handshake_kind kind, bool dialled)
{
	struct zrndv_handshake msg =
		zrndv_handshake_make(peer->cm, kind, dialled ? &peer->named.name : NULL);

	msg.stream = peer->resync.stream;
	msg.resumption.parked = peer->cm->parking.parked.count;
	return msg;
}

static void resumed(struct zrndv_peer *peer)
{
	if (!peer->parking.wanted)
		peer->parking.check_gap = 0;
	peer->parking.wanted = false;
	peer->parking.tries = 0;
	peer->parking.retry_at = peer->parking.silent_for = 0;
	peer->cm->env.stats->event[ZRNDV_EV_RESUMED]++;
	zrndv_parking_file(peer);
	if (peer->parking.stalled) {
		peer->parking.stalled = false;
		peer->cm->callbacks->ready(peer);
	}
}

static int start_writing(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	struct zrndv_handshake msg = make_message(peer, ZRNDV_CONN_RESUME, sock == peer->outgoing);
	int err;

	msg.resumption.number = ++peer->parking.written;
	msg.resumption.offset = zrndv_ops_for_resume()->status(peer->bootstrap).acknowledged;
	err = zrndv_handshake_send(sock, &msg, NULL);
	sock->writes = !err;
	if (!err)
		zrndv_ops_for_resume()->write_to(peer->bootstrap, sock->watch.fd);
	return err;
}

int zrndv_resume_send_park(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	struct zrndv_handshake msg = make_message(peer, ZRNDV_CONN_PARK, false);

	return zrndv_handshake_send(sock, &msg, NULL);
}

/* ---- Dialling ---- */

static void give_up(struct zrndv_peer *peer, int err)
{
	if (peer->outgoing)
		zrndv_parking_close_socket(peer, peer->outgoing);
	peer->parking.gone = err;
	peer->parking.tries = 0;
	zrndv_parking_review_by(peer, 0);
}

/* Whether the error is no sign of the peer's state, or shows only that it is not accepting. */
static bool is_shortage(int err)
{
	return err == -FI_EAGAIN || err == -FI_EMFILE || err == -ENFILE || err == -FI_ENOMEM ||
	       err == -ENOBUFS || err == -FI_EADDRNOTAVAIL;
}

static bool dials_proven_address(const struct zrndv_peer *peer)
{
	return zrndv_parking_is_local(peer) || peer->address == peer->proven_address;
}

static bool awaits_proof(const struct zrndv_peer *peer)
{
	return peer->outgoing && peer->outgoing->watch.role == ZRNDV_ROLE_RESUME_SENT &&
	       !peer->outgoing->writes;
}

static void retry(struct zrndv_peer *peer, int err)
{
	struct zrndv_parking *parking = &peer->parking;
	bool refused = err == -FI_ECONNREFUSED && dials_proven_address(peer);
	uint64_t pause = zrndv_min(FIRST_PAUSE << zrndv_min(parking->tries++, 16), LAST_PAUSE);

	if (err == -FI_EMFILE)
		zrndv_room_note_shortage(peer->cm);
	if (!is_shortage(err))
		parking->silent_for += pause;
	if (refused || parking->silent_for >= peer->cm->env.params->peer_timeout) {
		give_up(peer, refused ? -FI_ECONNRESET : -FI_ETIMEDOUT);
		return;
	}
	if (!is_shortage(err) && !zrndv_parking_is_local(peer)) {
		zrndv_inet_change_path(peer);
		zrndv_inet_skip_own_addresses(peer);
	}
	if (peer->outgoing)
		zrndv_parking_close_socket(peer, peer->outgoing);
	parking->retry_at = zrndv_now() + pause;
	zrndv_parking_review_by(peer, parking->retry_at);
}

/* Leaves a socket in *sock only if it succeeds. */
static int send_locally(struct zrndv_peer *peer, enum zrndv_handshake_kind kind,
			struct zrndv_sock **sock)
{
	struct zrndv_handshake msg = make_message(peer, kind, true);
	int fd = zrndv_local_connect(&peer->named.name), err;

	if (fd < 0)
		return fd;
	*sock = zrndv_sock_open(peer->cm, fd, true);
	if (!*sock)
		return -FI_ENOMEM;
	(*sock)->peer = peer;
	/* The message holds secrets, and another user may have taken a dead peer's name. */
	err = (*sock)->same_user ? zrndv_handshake_send(*sock, &msg, NULL) : -FI_ECONNREFUSED;
	if (err)
		zrndv_sock_close(peer->cm, sock);
	return err;
}

static int use_local_socket(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	zrndv_ops_for_local()->move_socket(peer->bootstrap, sock->watch.fd);
	zrndv_ops_for_local()->wake(peer->bootstrap);
	resumed(peer);
	return zrndv_sock_end_handshake(peer->cm, sock);
}

static int dial(struct zrndv_peer *peer, uint64_t now)
{
	int fd, err;

	peer->parking.stalled = !zrndv_parking_is_local(peer) && peer->tx == peer->bootstrap;
	if (zrndv_room_holds_dials(peer->cm)) {
		peer->parking.retry_at = now + ZRNDV_ROOM_PAUSE;
		return 0;
	}
	if (zrndv_parking_is_local(peer)) {
		err = send_locally(peer, ZRNDV_CONN_RESUME, &peer->outgoing);
		if (!err && (err = use_local_socket(peer, peer->outgoing)))
			zrndv_peer_fail(peer, err, NULL);
		return err;
	}
	fd = zrndv_inet_connect(peer);
	if (fd < 0)
		return fd;
	peer->outgoing = zrndv_sock_open(peer->cm, fd, false);
	if (!peer->outgoing)
		return -FI_ENOMEM;
	peer->outgoing->peer = peer;
	peer->parking.retry_at = now + PROBE_GAP;
	zrndv_parking_file(peer);
	return zrndv_watch_set(peer->cm, &peer->outgoing->watch, ZRNDV_ROLE_REDIALLING, EPOLLOUT);
}

static int ask_for_proof(struct zrndv_peer *peer)
{
	struct zrndv_handshake msg = make_message(peer, ZRNDV_CONN_PARK, true);

	peer->parking.retry_at = zrndv_now() + PROBE_GAP;
	zrndv_parking_review_by(peer, peer->parking.retry_at);
	return zrndv_handshake_send(peer->outgoing, &msg, NULL);
}

void zrndv_resume_on_writable(struct zrndv_peer *peer)
{
	struct zrndv_sock *sock = peer->outgoing;
	int err = zrndv_socket_error(sock->watch.fd);

	/* If the program has not called progress for long, the listener has dropped the socket. */
	if (!err && zrndv_sock_hung_up(sock))
		err = -FI_ECONNRESET;
	if (!err)
		err = zrndv_watch_set(peer->cm, &sock->watch, ZRNDV_ROLE_RESUME_SENT, EPOLLIN);
	if (!err)
		err = dials_proven_address(peer) ? start_writing(peer, sock) : ask_for_proof(peer);
	zrndv_fd_close(&sock->probe);
	if (err)
		retry(peer, err);
	else if (sock->writes)
		resumed(peer);
}

/* A dial has had no answer: tells a full listen backlog from a silent host, as cm/connect.c does.
 */
static void probe(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_sock *sock = peer->outgoing;

	peer->parking.silent_for += PROBE_GAP;
	if (poll(&(struct pollfd){ sock->watch.fd, POLLOUT, 0 }, 1, 0) > 0) {
		zrndv_resume_on_writable(peer);
	} else if (sock->probe < 0) {
		sock->probe = zrndv_inet_probe(peer);
		peer->parking.retry_at = now + PROBE_GAP;
	} else if (zrndv_inet_probe_result(sock->probe)) {
		retry(peer, -FI_ETIMEDOUT);
	} else {
		/* That is all that a check wanted to know. */
		peer->parking.wanted = false;
		peer->parking.silent_for = 0;
		retry(peer, -FI_EAGAIN);
	}
}

static bool needs_socket(struct zrndv_peer *peer)
{
	if (peer->outgoing || (peer->incoming && (peer->incoming->local || peer->incoming->writes)))
		return false;
	if (peer->parking.wanted && !peer->incoming)
		return true;
	return !zrndv_parking_is_local(peer) &&
	       zrndv_ops_for_resume()->status(peer->bootstrap).has_output;
}

/* ---- Reading the peer's stream from a new socket ---- */

static bool is_reading(const struct zrndv_peer *peer)
{
	return (peer->outgoing && peer->outgoing->reads) ||
	       (peer->incoming && peer->incoming->reads);
}

/* The peer leaves one socket before it takes the next, so a later one has all that this has. */
static bool is_obsolete(const struct zrndv_peer *peer, const struct zrndv_sock *sock)
{
	return sock->msg.resumption.number <= peer->parking.read;
}

static bool is_next(struct zrndv_peer *peer, const struct zrndv_sock *sock)
{
	return !is_reading(peer) &&
	       sock->msg.resumption.offset <=
		       zrndv_ops_for_resume()->status(peer->bootstrap).received;
}

static void start_reading(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	peer->parking.read = sock->msg.resumption.number;
	sock->reads = true;
	zrndv_sock_end_handshake(peer->cm, sock);
	zrndv_ops_for_resume()->read_from(peer->bootstrap, sock->watch.fd,
					  sock->msg.resumption.offset);
}

/* Counts a try, and fails the peer if it was the last. */
static bool may_await_earlier(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	if (++sock->tries < TRIES_FOR_EARLIER)
		return true;
	zrndv_peer_fail(peer, -FI_ECONNRESET, "a socket of its parked connection was lost");
	return false;
}

/* peer->outgoing has the peer's CONN_RESUME. Returns false if it must wait for other sockets. */
static bool take_reply(struct zrndv_peer *peer)
{
	struct zrndv_sock *sock = peer->outgoing;

	if (is_obsolete(peer, sock))
		zrndv_parking_close_socket(peer, sock);
	else if (is_next(peer, sock))
		start_reading(peer, sock);
	else
		return false;
	return true;
}

static struct zrndv_peer *sender_of(struct zrndv_cm *cm, const struct zrndv_handshake *msg)
{
	struct zrndv_rx_record *rx_record = zrndv_rx_record_find(cm, msg);

	return rx_record && rx_record->open && rx_record->number == msg->stream.number ?
		       rx_record->peer :
		       NULL;
}

/* `err` is that of reading the reply. The next review dials again, whatever the result. */
static void take_proof(struct zrndv_peer *peer, int err)
{
	const struct zrndv_handshake *msg = &peer->outgoing->msg;

	if (err || msg->prefix.kind != ZRNDV_CONN_PARK || sender_of(peer->cm, msg) != peer) {
		retry(peer, -FI_EHOSTUNREACH);
		return;
	}
	peer->proven_address = peer->address;
	peer->parking.retry_at = peer->parking.silent_for = 0;
	zrndv_parking_close_socket(peer, peer->outgoing);
}

void zrndv_resume_read_reply(struct zrndv_peer *peer)
{
	struct zrndv_sock *sock = peer->outgoing;
	const struct zrndv_handshake *msg = &sock->msg;
	int err = zrndv_handshake_read(sock);

	if (err == -FI_EAGAIN)
		return;
	zrndv_parking_review_by(peer, 0);
	if (!sock->writes) {
		take_proof(peer, err);
	} else if (err && sock->marked) {
		zrndv_parking_close_socket(peer, sock);
	} else if (err && !sock->have && !zrndv_sock_acknowledged(sock) && err != -FI_ETIMEDOUT) {
		/* A full backlog may have dropped it. If the peer is dead, we shall be refused. */
		peer->parking.wanted = true;
		retry(peer, err);
	} else if (err || sender_of(peer->cm, msg) != peer ||
		   (msg->prefix.kind != ZRNDV_CONN_RESUME && msg->prefix.kind != ZRNDV_CONN_PARK)) {
		give_up(peer, err == -FI_ETIMEDOUT ? err : -FI_ECONNRESET);
	} else if (msg->prefix.kind == ZRNDV_CONN_PARK) {
		zrndv_parking_note_load(peer, zrndv_min(msg->resumption.parked, UINT32_MAX));
		zrndv_parking_close_socket(peer, sock);
	} else if (!take_reply(peer)) {
		zrndv_watch_remove(peer->cm, &sock->watch);
		sock->watch.role = ZRNDV_ROLE_DEFERRED;
	}
}

static void adopt(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	int err;

	zrndv_pending_remove(peer->cm, sock);
	peer->incoming = sock;
	sock->peer = peer;
	if (sock->local) {
		err = use_local_socket(peer, sock);
		if (err)
			zrndv_peer_fail(peer, err, NULL);
		return;
	}
	/* Our own dial has carried nothing. */
	if (peer->outgoing && !peer->outgoing->writes)
		zrndv_parking_close_socket(peer, peer->outgoing);
	start_reading(peer, sock);
	if (!peer->outgoing && !peer->err && !peer->parking.gone && !zrndv_sock_hung_up(sock))
		start_writing(peer, sock);
	resumed(peer);
	zrndv_parking_review_by(peer, 0);
}

static bool can_adopt(struct zrndv_peer *peer, const struct zrndv_sock *sock)
{
	return !peer->incoming && (sock->local || is_next(peer, sock));
}

void zrndv_resume_respond(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	struct zrndv_peer *peer = sender_of(cm, &sock->msg);
	/* What it waits for has usually come already, and the next turn reads that. */
	uint64_t again = sock->tries < 4 ? 0 : zrndv_now() + FIRST_PAUSE;

	if (!peer && cm->requests_sent && ++sock->tries < TRIES_FOR_REPLY) {
		zrndv_pending_defer(cm, sock, again);
	} else if (!peer || !peer->parkable || sock->local != zrndv_parking_is_local(peer)) {
		zrndv_pending_reject(cm, sock, ZRNDV_REJECT_NO_CONNECTION);
	} else if (sock->msg.prefix.kind == ZRNDV_CONN_PARK) {
		if (sock->local)
			zrndv_ops_for_local()->wake(peer->bootstrap);
		else
			zrndv_resume_send_park(peer, sock);
		zrndv_pending_drop(cm, sock);
	} else if (!sock->local && is_obsolete(peer, sock)) {
		zrndv_pending_drop(cm, sock);
	} else if (!peer->err && can_adopt(peer, sock)) {
		adopt(peer, sock);
	} else {
		may_await_earlier(peer, sock);
		zrndv_pending_defer(cm, sock, again);
	}
}

bool zrndv_resume_next_socket(struct zrndv_peer *peer)
{
	struct zrndv_sock *sock;

	if (!peer->parkable || zrndv_parking_is_local(peer) || peer->bootstrap->goodbye)
		return false;
	if (peer->outgoing && peer->outgoing->reads)
		zrndv_parking_close_socket(peer, peer->outgoing);
	if (peer->incoming)
		zrndv_parking_close_socket(peer, peer->incoming);
	if (peer->outgoing && peer->outgoing->watch.role == ZRNDV_ROLE_RESUME_SENT)
		zrndv_resume_read_reply(peer);
	if (peer->outgoing && peer->outgoing->watch.role == ZRNDV_ROLE_DEFERRED)
		take_reply(peer);
	ZRNDV_FOREACH_SAFE(sock, &peer->cm->pending, entry)
		if (sock->watch.role == ZRNDV_ROLE_DEFERRED && !sock->local &&
		    sock->msg.prefix.kind == ZRNDV_CONN_RESUME &&
		    sender_of(peer->cm, &sock->msg) == peer && !is_obsolete(peer, sock) &&
		    can_adopt(peer, sock))
			adopt(peer, sock);
	return is_reading(peer);
}

static bool has_backlog(const struct zrndv_cm *cm)
{
	for (size_t i = ZRNDV_LISTEN_TCP; i < ZRNDV_COUNT(cm->listener); i++)
		if (poll(&(struct pollfd){ cm->listener[i].fd, POLLIN, 0 }, 1, 0) > 0)
			return true;
	return false;
}

/* Fails a peer that has gone, once we have accepted the sockets that have its last frames. */
static uint64_t fail_gone(struct zrndv_peer *peer, uint64_t now)
{
	int err = peer->parking.gone;

	if (!zrndv_parking_is_local(peer) && has_backlog(peer->cm) &&
	    ++peer->parking.tries < TRIES_FOR_EARLIER)
		return now + FIRST_PAUSE;
	zrndv_peer_fail(peer, err,
			err == -FI_ETIMEDOUT ? "its host was silent for FI_ZRNDV_PEER_TIMEOUT" :
					       "it went away while its connection was parked");
	return ZRNDV_NEVER;
}

uint64_t zrndv_resume_review(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_parking *parking = &peer->parking;
	int err;

	if (parking->gone)
		return fail_gone(peer, now);
	if (peer->outgoing && peer->outgoing->watch.role == ZRNDV_ROLE_DEFERRED &&
	    !take_reply(peer))
		return may_await_earlier(peer, peer->outgoing) ? now + FIRST_PAUSE : ZRNDV_NEVER;
	if (peer->outgoing && peer->outgoing->watch.role == ZRNDV_ROLE_REDIALLING) {
		if (now >= parking->retry_at)
			probe(peer, now);
	} else if (awaits_proof(peer)) {
		/* This may be the peer, which computes, or a stranger that will never answer. */
		if (now >= parking->retry_at) {
			parking->silent_for = 0;
			retry(peer, -FI_ETIMEDOUT);
		}
	} else if (!needs_socket(peer)) {
		return ZRNDV_NEVER;
	} else if (now >= parking->retry_at && (err = dial(peer, now))) {
		retry(peer, err);
	}
	return parking->retry_at ? parking->retry_at : ZRNDV_NEVER;
}

/* ---- Local peers that have no socket ---- */

/*
 * This runs inside the NIC's send, which may be the program's last call for a long time. So it
 * wakes the peer at once, through a socket that it does not keep.
 */
int zrndv_resume_knock(struct zrndv_link *link, const void *bytes, size_t len)
{
	struct zrndv_peer *peer = link->owner;
	struct zrndv_sock *sock = NULL;

	/* A peer whose reply we have not read may have parked us already. */
	if (peer->err || peer->fallback || (peer->state == ZRNDV_PEER_CONNECTED && !peer->parkable))
		return 0;
	if (send_locally(peer, ZRNDV_CONN_PARK, &sock) ||
	    zrndv_room_pressure(peer->cm, 0) < ZRNDV_PRESSURE_PARK) {
		peer->parking.wanted = true;
		zrndv_parking_review_by(peer, 0);
	}
	zrndv_sock_close(peer->cm, &sock);
	return 0;
}

/* ---- Closing the worker ---- */

/* A socket that closes with no note ends the connection, and the peer then drains the ring. */
static void show_goodbye(struct zrndv_peer *peer)
{
	const struct zrndv_sock *kept = peer->outgoing ? peer->outgoing : peer->incoming;
	struct zrndv_sock *sock = NULL;

	if (!kept || zrndv_sock_hung_up(kept))
		send_locally(peer, ZRNDV_CONN_RESUME, &sock);
	zrndv_sock_close(peer->cm, &sock);
}

bool zrndv_resume_finish(struct zrndv_peer *peer)
{
	struct zrndv_parking_state *state = &peer->cm->parking;
	struct zrndv_parking *parking = &peer->parking;
	struct zrndv_link *link = peer->bootstrap;
	bool first = !parking->said_goodbye, finished;

	parking->said_goodbye = true;
	if (zrndv_parking_is_local(peer)) {
		finished = link->ops->finish(link);
		if (first)
			show_goodbye(peer);
		return finished;
	}
	if (first)
		parking->only_goodbye = !zrndv_ops_for_resume()->status(link).has_output;
	if (!state->goodbyes_end)
		state->goodbyes_end = zrndv_now() + peer->cm->env.params->linger / 2;
	return link->ops->finish(link) ||
	       (parking->only_goodbye && zrndv_now() >= state->goodbyes_end);
}
