/* SPDX-License-Identifier: BSD-2-Clause */
/* Decides whether a connection is parkable, and keeps the lists of those that are. */
#include "cm/parking.h"

#include "cm/cm.h"

/* Each of a worker's parked peers leaves this long, for each of them, before it checks on it. */
#define CHECK_GAP_PER_PEER ZRNDV_MS

void zrndv_parking_open(struct zrndv_cm *cm)
{
	TAILQ_INIT(&cm->parking.open.peers);
	TAILQ_INIT(&cm->parking.parked.peers);
	TAILQ_INIT(&cm->parking.due.peers);
}

static void link_needs_review(struct zrndv_link *link)
{
	zrndv_parking_review_by(link->owner, 0);
}

/* A requester whose packets come from none of its own addresses may be behind a NAT. */
static bool can_be_dialled(const struct zrndv_sock *sock)
{
	struct zrndv_name seen;

	if (sock->msg.prefix.kind != ZRNDV_CONN_REQ)
		return true;
	if (!zrndv_sock_remote(sock, &seen))
		return false;
	for (size_t i = 0; i < zrndv_name_addresses(&sock->msg.from); i++) {
		struct zrndv_name stated = zrndv_name_at(&sock->msg.from, i);

		if (IN6_ARE_ADDR_EQUAL(&seen.ip, &stated.ip))
			return true;
	}
	return false;
}

uint8_t zrndv_parking_offer(struct zrndv_peer *peer, const struct zrndv_sock *sock,
			    struct zrndv_link *link)
{
	bool pinned = peer->cm->pinned || peer->fallback;

	if (!pinned && sock->local)
		pinned = zrndv_ops_for_local()->needs_socket(link);
	else if (!pinned)
		pinned = !can_be_dialled(sock) ||
			 zrndv_ops_for_resume()->begin(link, link_needs_review);
	if (pinned)
		peer->parking.flags = ZRNDV_HANDSHAKE_PINNED;
	else
		peer->parking.flags =
			zrndv_room_pressure(peer->cm, 0) ? ZRNDV_HANDSHAKE_PARKABLE : 0;
	return peer->parking.flags;
}

bool zrndv_parking_is_local(const struct zrndv_peer *peer)
{
	return peer->bootstrap->transport == zrndv_transport_for(ZRNDV_REACH_LOCAL);
}

static void settle_socket(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	if (!sock)
		return;
	sock->first = sock->reads = sock->writes = peer->parkable;
	if (!peer->parkable)
		zrndv_sock_make_firm(peer->cm, sock);
}

void zrndv_parking_settle(struct zrndv_peer *peer, uint8_t flags)
{
	flags |= peer->parking.flags;
	peer->parkable = flags & ZRNDV_HANDSHAKE_PARKABLE && !(flags & ZRNDV_HANDSHAKE_PINNED);
	settle_socket(peer, peer->outgoing);
	settle_socket(peer, peer->incoming);
	if (peer->parkable)
		zrndv_parking_file(peer);
	else if (!zrndv_parking_is_local(peer))
		zrndv_ops_for_resume()->end(peer->bootstrap);
}

static void unfile(struct zrndv_peer *peer)
{
	struct zrndv_rota *rota = peer->parking.rota;

	if (!rota)
		return;
	TAILQ_REMOVE(&rota->peers, peer, parking.entry);
	rota->count--;
}

void zrndv_parking_file(struct zrndv_peer *peer)
{
	struct zrndv_parking_state *state = &peer->cm->parking;
	struct zrndv_rota *rota = peer->outgoing || peer->incoming ? &state->open : &state->parked;

	unfile(peer);
	if (rota != peer->parking.rota)
		peer->parking.filed_at = peer->parking.traffic_at = zrndv_now();
	peer->parking.rota = rota;
	TAILQ_INSERT_TAIL(&rota->peers, peer, parking.entry);
	rota->count++;
}

static void leave_due(struct zrndv_peer *peer)
{
	struct zrndv_rota *due = &peer->cm->parking.due;

	if (!peer->parking.due)
		return;
	TAILQ_REMOVE(&due->peers, peer, parking.due_entry);
	due->count--;
	peer->parking.due = false;
}

void zrndv_parking_review_by(struct zrndv_peer *peer, uint64_t when)
{
	struct zrndv_rota *due = &peer->cm->parking.due;
	struct zrndv_parking *parking = &peer->parking;

	if (!peer->parkable || when >= (parking->due ? parking->review_at : ZRNDV_NEVER))
		return;
	leave_due(peer);
	parking->due = true;
	parking->review_at = when;
	due->count++;
	if (when) {
		TAILQ_INSERT_TAIL(&due->peers, peer, parking.due_entry);
	} else {
		TAILQ_INSERT_HEAD(&due->peers, peer, parking.due_entry);
		peer->cm->turn_at = 0;
	}
}

struct zrndv_peer *zrndv_parking_next_due(struct zrndv_cm *cm)
{
	struct zrndv_peer *peer = TAILQ_FIRST(&cm->parking.due.peers);

	leave_due(peer);
	return peer;
}

void zrndv_parking_end(struct zrndv_peer *peer)
{
	if (peer->outgoing)
		peer->cm->parking.closing -= peer->outgoing->marked;
	if (peer->incoming)
		peer->cm->parking.closing -= peer->incoming->marked;
	unfile(peer);
	leave_due(peer);
	peer->parking = (struct zrndv_parking){ 0 };
	peer->parkable = false;
}

void zrndv_parking_close_socket(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	struct zrndv_sock **slot = sock == peer->outgoing ? &peer->outgoing : &peer->incoming;
	struct zrndv_sock *other = sock == peer->outgoing ? peer->incoming : peer->outgoing;

	assert(sock && sock == *slot);
	if (sock->local) {
		zrndv_ops_for_local()->move_socket(peer->bootstrap, other ? other->watch.fd : -1);
		/* A note to wake us may be unread. */
		zrndv_ops_for_local()->wake(peer->bootstrap);
	} else {
		if (sock->reads)
			zrndv_ops_for_resume()->read_from(peer->bootstrap, -1, 0);
		if (sock->writes)
			zrndv_ops_for_resume()->write_to(peer->bootstrap, -1);
	}
	peer->cm->parking.closing -= sock->marked;
	zrndv_sock_close(peer->cm, slot);
	/* The link treats the two TCP sockets of a simultaneous connect as one. */
	if (!sock->local && sock->first && other && other->first)
		zrndv_parking_close_socket(peer, other);
	else if (peer->parkable)
		zrndv_parking_file(peer);
}

void zrndv_parking_note_load(struct zrndv_peer *peer, uint32_t parked)
{
	uint64_t gap =
		zrndv_min(parked * CHECK_GAP_PER_PEER, 2 * peer->cm->env.params->peer_timeout);

	peer->parking.check_at = zrndv_now() + zrndv_max(gap, ZRNDV_CHECK_GAP_MIN);
}
