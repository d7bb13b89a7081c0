/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Chooses the connections to park, closes their sockets, and chooses the parked peers to check.
 * Both choices go round a list a few peers at a time, so a turn's cost does not grow with the
 * peers.
 *
 * A TCP socket closes in three steps, none of which needs the peer to poll:
 *
 *	mark   tell the peer, so that it does not take the end of the socket for our death
 *	shut   once its kernel has acknowledged that, have ours acknowledge no further byte
 *	close  once the link has read all that was acknowledged
 */
#include "cm/park.h"

#include <poll.h>

#include "cm/local.h"
#include "cm/resume.h"

/* The most peers that a turn visits in each list. */
enum { VISITS = 128 };
/* Between the turns that look at a socket which is closing, or go on with a long list. */
#define STEP_GAP ZRNDV_MS
/* For how long a connection must have been idle to be parked: normally, and urgently. */
#define IDLE_FOR (50 * ZRNDV_MS)
#define IDLE_FOR_URGENT ZRNDV_MS
/* For how long a busy connection keeps a socket that it has been given. */
#define BUSY_FOR (10 * ZRNDV_MS)
/* After this long, the choice begins again with the connections that it would rather park. */
#define ROUNDS_LAST (100 * ZRNDV_MS)
/* Parked peers are visited at most so often, and at least so often, VISITS at a time. */
#define VISIT_GAP_MIN (10 * ZRNDV_MS)
#define VISIT_GAP_MAX (250 * ZRNDV_MS)
/* A worker makes one check in this time, besides those on a suspect host. */
#define TIME_PER_CHECK ZRNDV_MS
/* A peer that nothing waits for is checked only to free its memory: after so many peer timeouts. */
enum { UNWANTED_TIMEOUTS = 10 };

/* Each round of the open list that finds nothing to park is followed by a less choosy one. */
enum round { ROUND_UNAWAITED, ROUND_IDLE, ROUND_ANY, ROUNDS };

struct marker {
	uint32_t type, parked;
	uint64_t number; /* of the socket; a marker that is sent again on a later one is void */
};

static uint32_t parked_count(const struct zrndv_cm *cm)
{
	return (uint32_t)zrndv_min(cm->parking.parked.count, UINT32_MAX);
}

/* Notes whether the connection has been used since the last call, and says if anything waits. */
static bool observe(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_activity activity = peer->cm->callbacks->activity(peer);

	if (!zrndv_parking_is_local(peer)) {
		struct zrndv_stream_status status = zrndv_ops_for_resume()->status(peer->bootstrap);

		activity.count += status.acknowledged + status.received;
	}
	if (activity.count != peer->parking.traffic) {
		peer->parking.traffic = activity.count;
		peer->parking.traffic_at = now;
	}
	return activity.awaited;
}

/* ---- Closing sockets ---- */

bool zrndv_park_local_socket(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	struct zrndv_closing_note note = { ZRNDV_NOTE_CLOSING, { 0 }, parked_count(peer->cm) };

	if (zrndv_sock_has_loan(sock) || zrndv_sock_send(sock, &note, sizeof(note), NULL))
		return false;
	zrndv_parking_close_socket(peer, sock);
	return true;
}

void zrndv_park_on_note(struct zrndv_sock *sock, uint32_t parked)
{
	struct zrndv_peer *peer = sock->peer;

	/* A firm connection may close only the second socket of a simultaneous connect. */
	if (peer->state != ZRNDV_PEER_CONNECTED ||
	    !(peer->parkable || (peer->outgoing && peer->incoming))) {
		zrndv_peer_fail(peer, -EPROTO, "it parked a connection that is firm");
		return;
	}
	observe(peer, zrndv_now());
	zrndv_parking_note_load(peer, parked);
	zrndv_parking_close_socket(peer, sock);
	zrndv_parking_review_by(peer, 0);
}

/* Of the two sockets of a simultaneous connect, which act as one, this is `outgoing`. */
static struct zrndv_sock *reading_socket(const struct zrndv_peer *peer)
{
	if (peer->outgoing && peer->outgoing->reads)
		return peer->outgoing;
	return peer->incoming;
}

int zrndv_park_on_control(struct zrndv_link *tcp, const void *bytes, size_t len)
{
	struct zrndv_peer *peer = tcp->owner;
	const struct marker *marker = bytes;

	if (len != sizeof(*marker) || !peer->parkable || marker->number > peer->parking.read)
		return -EPROTO;
	if (marker->number < peer->parking.read || !reading_socket(peer))
		return 0;
	zrndv_parking_note_load(peer, marker->parked);
	reading_socket(peer)->peer_marked = true;
	zrndv_parking_review_by(peer, 0);
	return 0;
}

static void set_marked(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	sock->marked = true;
	peer->cm->parking.closing++;
}

/* The link has no output, so that its stream is at the end of a frame. */
static bool mark(struct zrndv_peer *peer, struct zrndv_sock *sock, bool finished)
{
	struct marker marker = { ZRNDV_PARK_TYPE, parked_count(peer->cm), peer->parking.written };
	int err = 0;

	/* Nothing may follow a goodbye, which ends the connection for the peer in any case. */
	if (!sock->writes)
		err = zrndv_resume_send_park(peer, sock);
	else if (!finished)
		err = zrndv_ops_for_tcp()->send_control(peer->bootstrap, &marker, sizeof(marker));
	if (err)
		return false;
	if (sock->writes)
		zrndv_ops_for_resume()->stop_sending(peer->bootstrap);
	set_marked(peer, sock);
	return true;
}

/* Whether the socket is between its handshake and its closing. */
static bool is_settled(const struct zrndv_sock *sock)
{
	return !sock ||
	       (!sock->marked && (sock->watch.role == ZRNDV_ROLE_OPEN ||
				  (sock->watch.role == ZRNDV_ROLE_RESUME_SENT && sock->writes)));
}

static bool park_tcp(struct zrndv_peer *peer)
{
	struct zrndv_stream_status status = zrndv_ops_for_resume()->status(peer->bootstrap);
	struct zrndv_sock *outgoing = peer->outgoing, *incoming = peer->incoming;
	bool any;

	if (status.has_output)
		return false;
	if (outgoing && incoming && outgoing->first) {
		if (status.split ||
		    !mark(peer, status.socket == outgoing->watch.fd ? outgoing : incoming,
			  status.finished))
			return false;
		set_marked(peer, outgoing->marked ? incoming : outgoing);
		return true;
	}
	any = outgoing && mark(peer, outgoing, status.finished);
	return (incoming && mark(peer, incoming, status.finished)) || any;
}

static bool park(struct zrndv_peer *peer)
{
	struct zrndv_parking *parking = &peer->parking;

	/* The answer to a tx record would come on the socket; see cm/confirm.h. */
	if (peer->err || parking->gone || peer->resync.tx_record.completed ||
	    !is_settled(peer->outgoing) || !is_settled(peer->incoming))
		return false;
	if (!zrndv_parking_is_local(peer)) {
		if (!park_tcp(peer))
			return false;
	} else if ((peer->outgoing && !zrndv_park_local_socket(peer, peer->outgoing)) ||
		   (peer->incoming && !zrndv_park_local_socket(peer, peer->incoming))) {
		return false;
	}
	/* A local peer too: it may have become `wanted` while it still had a second socket. */
	zrndv_parking_review_by(peer, 0);
	parking->check_at = zrndv_now() + zrndv_max(parking->check_gap, ZRNDV_CHECK_GAP_MIN);
	peer->cm->env.stats->event[ZRNDV_EV_PARKED]++;
	return true;
}

/* Shuts a marked socket if its time has come. Returns whether it is still to be shut. */
static bool try_to_shut(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	int fd;

	if (!sock || !sock->marked || sock->shut)
		return false;
	fd = sock->watch.fd;
	/* The FIN behind the marker lets the peer see the closing without reading. */
	if (!sock->writes || !zrndv_ops_for_resume()->status(peer->bootstrap).unwritten) {
		shutdown(fd, SHUT_WR);
		sock->shut = zrndv_sock_acknowledged(sock);
	}
	/* With no event asked for, poll tells only that the socket has ended both ways. */
	sock->shut = sock->shut || poll(&(struct pollfd){ fd, 0, 0 }, 1, 0) > 0;
	if (sock->shut)
		shutdown(fd, SHUT_RD);
	return !sock->shut;
}

/* Takes the steps that are due for a parkable peer. Returns when it is next due. */
static uint64_t review(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_sock *reading = reading_socket(peer);
	bool waits;

	if (reading && !reading->local) {
		int err = zrndv_ops_for_resume()->status(peer->bootstrap).read_err;

		if (reading->peer_marked || (err && reading->marked && err != -FI_ETIMEDOUT))
			zrndv_parking_close_socket(peer, reading);
		else if (err)
			zrndv_peer_fail(peer, err, NULL);
	}
	if (peer->err)
		return ZRNDV_NEVER;
	waits = try_to_shut(peer, peer->outgoing);
	waits |= try_to_shut(peer, peer->incoming);
	return zrndv_min(waits ? now + STEP_GAP : ZRNDV_NEVER, zrndv_resume_review(peer, now));
}

static uint64_t review_due(struct zrndv_cm *cm, uint64_t now)
{
	size_t count = cm->parking.due.count, visits = zrndv_min(count, 2 * VISITS);
	uint64_t next = visits < count ? now + STEP_GAP : ZRNDV_NEVER;

	while (visits--) {
		struct zrndv_peer *peer = zrndv_parking_next_due(cm);
		uint64_t due = peer->parking.review_at;

		if (now >= due)
			due = peer->err ? ZRNDV_NEVER : review(peer, now);
		zrndv_parking_review_by(peer, due);
		next = zrndv_min(next, peer->parking.due ? peer->parking.review_at : ZRNDV_NEVER);
	}
	return next;
}

/* ---- Choosing the connections to park ---- */

static enum round round_of(const struct zrndv_parking_state *state)
{
	return state->open.count ? zrndv_min(state->passed_over / state->open.count, ROUNDS) :
				   ROUNDS;
}

static bool is_to_be_parked(struct zrndv_peer *peer, bool urgent, uint64_t now)
{
	enum round round = round_of(&peer->cm->parking);
	bool awaited = observe(peer, now);

	if (round >= ROUND_ANY && urgent && now >= peer->parking.filed_at + BUSY_FOR)
		return true;
	return now >= peer->parking.traffic_at + (urgent ? IDLE_FOR_URGENT : IDLE_FOR) &&
	       (!awaited || round >= ROUND_IDLE);
}

static uint64_t sweep(struct zrndv_cm *cm, uint64_t now)
{
	struct zrndv_parking_state *state = &cm->parking;
	size_t visits = zrndv_min(state->open.count, VISITS);
	enum zrndv_pressure pressure = zrndv_room_pressure(cm, state->closing);

	if (pressure < ZRNDV_PRESSURE_PARK || !visits) {
		state->passed_over = 0;
		return ZRNDV_NEVER;
	}
	if (now < state->sweep_at)
		return state->sweep_at;
	if (now >= state->rounds_end && state->fruitful) {
		state->rounds_end = now + ROUNDS_LAST;
		state->passed_over = 0;
		state->fruitful = false;
	}
	while (visits-- && pressure >= ZRNDV_PRESSURE_PARK) {
		struct zrndv_peer *peer = TAILQ_FIRST(&state->open.peers);

		if (is_to_be_parked(peer, pressure >= ZRNDV_PRESSURE_URGENT, now) && park(peer)) {
			/* The round goes on for as long as it finds any. */
			state->passed_over =
				zrndv_min(round_of(state), ROUND_ANY) * state->open.count;
			state->fruitful = true;
			pressure = zrndv_room_pressure(cm, state->closing);
		} else {
			state->passed_over++;
		}
		zrndv_parking_file(peer);
	}
	state->sweep_at = now + (round_of(state) < ROUNDS ? STEP_GAP : BUSY_FOR);
	return state->sweep_at;
}

/* ---- Choosing the parked peers to check ---- */

static bool is_to_be_checked(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_parking *parking = &peer->parking;

	if (now < parking->check_at || parking->wanted)
		return false;
	/* Sends to a local peer complete without a socket, and must not do so for ever. */
	return observe(peer, now) ||
	       (zrndv_parking_is_local(peer) && parking->traffic_at > parking->filed_at) ||
	       (now - zrndv_min(now, parking->check_at)) / UNWANTED_TIMEOUTS >=
		       peer->cm->env.params->peer_timeout;
}

/* Checks of a peer that does not poll wait in its listen backlog, so they become rarer. */
static void check(struct zrndv_peer *peer, uint64_t now)
{
	struct zrndv_parking *parking = &peer->parking;

	parking->check_gap =
		zrndv_max(zrndv_min(2 * parking->check_gap, peer->cm->env.params->peer_timeout / 4),
			  ZRNDV_CHECK_GAP_MIN);
	parking->check_at = now + parking->check_gap;
	parking->wanted = true;
	zrndv_parking_review_by(peer, 0);
}

static uint64_t host_bit(const struct zrndv_peer *peer)
{
	unsigned int hash;

	HASH_JEN(&peer->named.name.ip, sizeof(peer->named.name.ip), hash);
	return UINT64_C(1) << hash % 64;
}

void zrndv_park_suspect_host(const struct zrndv_peer *lost)
{
	struct zrndv_parking_state *state = &lost->cm->parking;

	if (!state->suspect_visits)
		state->suspects = 0;
	state->suspects |= host_bit(lost);
	state->suspect_visits = state->parked.count;
}

static uint64_t check_parked(struct zrndv_cm *cm, uint64_t now)
{
	struct zrndv_parking_state *state = &cm->parking;
	size_t visits = zrndv_min(state->parked.count, VISITS);
	uint64_t gap, checks;
	bool hurries;

	if (!visits)
		return ZRNDV_NEVER;
	if (now < state->check_at)
		return state->check_at;
	gap = zrndv_max(VISIT_GAP_MAX * visits / state->parked.count, VISIT_GAP_MIN);
	/* Checks that queued for a socket would be overtaken by those of the next round. */
	hurries = state->suspect_visits && !zrndv_room_holds_dials(cm);
	for (checks = gap / TIME_PER_CHECK; checks && visits; visits--) {
		struct zrndv_peer *peer = TAILQ_FIRST(&state->parked.peers);

		if (is_to_be_checked(peer, now)) {
			check(peer, now);
			checks -= !(hurries && state->suspects & host_bit(peer));
		}
		state->suspect_visits -= state->suspect_visits > 0;
		zrndv_parking_file(peer);
	}
	state->check_at = now + gap;
	return state->check_at;
}

uint64_t zrndv_park_turn(struct zrndv_cm *cm, uint64_t now)
{
	uint64_t next;

	if (!cm->parking.open.count && !cm->parking.parked.count)
		return ZRNDV_NEVER;
	next = sweep(cm, now);
	next = zrndv_min(next, check_parked(cm, now));
	next = zrndv_min(next, review_due(cm, now));
	/* The reviews may have opened or closed sockets, which the sweep and the checks must see.
	 */
	if (cm->parking.parked.count)
		next = zrndv_min(next, cm->parking.check_at);
	return zrndv_room_pressure(cm, cm->parking.closing) >= ZRNDV_PRESSURE_PARK &&
			       cm->parking.open.count ?
		       zrndv_min(next, cm->parking.sweep_at) :
		       next;
}
