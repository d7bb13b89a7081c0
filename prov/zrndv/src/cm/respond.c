/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Decides which peer a connection request belongs to, and replies.
 *
 * Usually the peer is idle, and the reply is CONN_ACCEPT. If our own request is on its way to it,
 * the reply is CONN_SIMULTANEOUS, and each direction keeps the socket that it began on. If the
 * request shows that an older connection is dead, it is deferred until that one has been drained
 * and closed.
 */
#include "cm/respond.h"

#include "cm/connect.h"
#include "cm/establish.h"
#include "cm/fallback.h"
#include "cm/pending.h"
#include "cm/resume.h"
#include "cm/siblings.h"

/* The pause after ETOOMANYREFS, before we try again to pass descriptors. */
#define PASS_AGAIN_AFTER (50 * ZRNDV_MS)
/* As the time to which a request is deferred: the next turn of the CM. */
#define NEXT_TURN 0

static struct zrndv_peer *known_as(struct zrndv_cm *cm, const struct zrndv_name *name)
{
	struct zrndv_named *named = zrndv_directory_find(cm->by_name, name);

	return named ? zrndv_container(named, struct zrndv_peer, named) : NULL;
}

/* The peer for context 0 exists as long as that for any other context does. */
static bool knows_endpoint(struct zrndv_cm *cm, struct zrndv_name name)
{
	name.context = 0;
	return known_as(cm, &name);
}

/* A parkable connection outlives its sockets, and a local one outlives the second of them. */
static bool has_hung_up(const struct zrndv_peer *peer)
{
	if (peer->parkable)
		return false;
	if (peer->outgoing && peer->incoming && peer->outgoing->local)
		return zrndv_sock_hung_up(peer->outgoing) && zrndv_sock_hung_up(peer->incoming);
	return zrndv_sock_hung_up(peer->outgoing) || zrndv_sock_hung_up(peer->incoming);
}

/*
 * Whether `peer` has the requester's name but is another worker, which is alive for all we know.
 * Hosts behind different NATs may have the same name. A restarted worker is told from such a host
 * by `seen`, the address that the request came from: it is the same as before.
 */
static bool is_name_collision(const struct zrndv_peer *peer, const struct zrndv_sock *sock,
			      const struct zrndv_name *seen)
{
	struct zrndv_name theirs;

	if (!peer || peer->state != ZRNDV_PEER_CONNECTED || peer->err || peer->id == sock->msg.id ||
	    has_hung_up(peer))
		return false;
	theirs = peer->named.name;
	if (peer->incoming || peer->outgoing)
		zrndv_sock_remote(peer->incoming ? peer->incoming : peer->outgoing, &theirs);
	return !IN6_ARE_ADDR_EQUAL(&theirs.ip, &seen->ip);
}

/*
 * The name under which we know the requester. That is the one that it states, unless the cases
 * below give it an alias: the IP address that the request came from, with the port that it states.
 * If even that alias is taken, it goes by `seen`, which has the request's source port too.
 */
static struct zrndv_name requester_name(struct zrndv_cm *cm, const struct zrndv_sock *sock)
{
	const struct zrndv_handshake *req = &sock->msg;
	/* A local socket has no remote address, and its requester is on the host that it asked for.
	 */
	struct zrndv_name seen = req->to, alias;
	bool remote = zrndv_sock_remote(sock, &seen);
	struct zrndv_peer *by_own = known_as(cm, &req->from), *by_alias;

	memcpy(seen.token, req->from.token, sizeof(seen.token));
	seen.context = req->from.context;
	alias = seen;
	alias.port = req->from.port;
	by_alias = known_as(cm, &alias);

	/*
	 * A worker that listens on every address may be in our AV under the one that it connects
	 * from.
	 */
	if (req->wildcard && knows_endpoint(cm, alias) && !knows_endpoint(cm, req->from))
		return alias;
	/*
	 * A worker whose name collides with another's goes by the address of its NAT. It keeps that
	 * alias when it reconnects, even if the other has gone.
	 */
	if (remote && by_alias && by_alias->id == req->id && !(by_own && by_own->id == req->id))
		return alias;
	if (remote && is_name_collision(by_own, sock, &seen))
		return by_alias && by_alias->state == ZRNDV_PEER_CONNECTED ? seen : alias;
	return req->from;
}

/*
 * Whether this request and our own are the two halves of a simultaneous connect. The test is
 * symmetric, so the peer comes to the same result for ours.
 */
static bool is_simultaneous(const struct zrndv_peer *peer, const struct zrndv_sock *sock)
{
	return peer->state == ZRNDV_PEER_REQ_SENT && peer->outgoing->local == sock->local &&
	       !zrndv_fallback_continues(peer) &&
	       zrndv_name_same_port(&sock->msg.to, &peer->cm->name) &&
	       zrndv_name_same_port(&sock->msg.from, &peer->named.name);
}

/* Gives the pending socket to the peer, and starts to receive from it. */
static void adopt(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	int err;

	zrndv_pending_remove(peer->cm, sock);
	peer->incoming = sock;
	sock->watch.role = ZRNDV_ROLE_OPEN;
	err = zrndv_connect_complete(peer, sock);
	if (err)
		zrndv_peer_fail(peer, err, NULL);
}

static void send_simultaneous(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	struct zrndv_handshake rep = zrndv_handshake_make(peer->cm, ZRNDV_CONN_SIMULTANEOUS, NULL);
	/* Once it has our reply, a requester that lives may close this socket too. */
	bool gone = zrndv_sock_hung_up(sock);
	int err = zrndv_handshake_send(sock, &rep, NULL);

	adopt(peer, sock);
	/*
	 * The requester may have gone, and a new worker have taken its name. Our own request could
	 * then have reached that one, which must never get the ACKs and RESULTs that are meant for
	 * the old one. So fail the peer: its frames are still delivered, but none is answered.
	 *
	 * This test misses a requester whose host was reset, since its socket still looks open. In
	 * that case the new worker finds the wrong id in our confirmation.
	 */
	if (!err && gone)
		err = -FI_ECONNRESET;
	if (err)
		zrndv_peer_fail(peer, err, NULL);
	zrndv_establish_merge(peer);
}

/* `peer` is NULL if there was no memory for it. */
static void send_accept(struct zrndv_cm *cm, struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	const struct zrndv_handshake *req = &sock->msg;
	int err = -FI_ENOMEM;

	/* A tx record for an earlier worker of this name means nothing to this one. */
	if (peer && peer->resync.tx_record.receiver_id &&
	    peer->resync.tx_record.receiver_id != req->id)
		zrndv_resync_clear(peer);
	if (peer)
		err = zrndv_establish_send(peer, sock, ZRNDV_CONN_ACCEPT);

	/*
	 * ETOOMANYREFS: this user has too many descriptors in flight between processes, and ours
	 * cannot be lent. That ends as other processes read their handshakes, so wait; a rejection
	 * would lose the requester's first frames.
	 */
	if (err == -ETOOMANYREFS) {
		zrndv_pending_defer(cm, sock, zrndv_now() + PASS_AGAIN_AFTER);
	} else if (err) {
		zrndv_pending_reject(cm, sock,
				     sock->local && zrndv_handshake_shares_tcp(cm, req) ?
					     ZRNDV_REJECT_NO_SHARED_MEMORY :
					     ZRNDV_REJECT_NO_RESOURCES);
	} else {
		peer->resync.receiver_id = req->id;
		/* Any socket of ours is still connecting, and has carried nothing. */
		zrndv_sock_close(cm, &peer->outgoing);
		adopt(peer, sock);
	}
}

/* The requester could not map our memory, and continues by TCP; see cm/fallback.h. */
static void respond_to_continuation(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	struct zrndv_peer *peer = sock->local ? NULL : zrndv_fallback_find(cm, &sock->msg);

	if (!peer || (!peer->fallback && zrndv_fallback_begin(peer, sock->msg.stream.number))) {
		zrndv_pending_drop(cm, sock);
	} else if (peer->state == ZRNDV_PEER_REQ_SENT) {
		send_simultaneous(peer, sock);
	} else {
		send_accept(cm, peer, sock);
		if (peer->state != ZRNDV_PEER_CONNECTED)
			zrndv_peer_fail(peer, -FI_ECONNRESET, NULL);
	}
}

/*
 * Whether the request needs a second peer: one that no look-up by name finds, so that our sends
 * never use it and it only receives.
 */
static bool needs_second_peer(const struct zrndv_peer *peer, const struct zrndv_handshake *req)
{
	/*
	 * Our stream has a gap. The requester's program has accepted that, by removing our address
	 * and inserting it again, which clears RECONNECT. Ours has not, so our sends must fail.
	 */
	if (peer->resync.tx_gap && peer->resync.tx_record.receiver_id == req->id &&
	    !(req->flags & ZRNDV_HANDSHAKE_RECONNECT))
		return true;
	/* The peer has a connection already, unless we are only just dialling it. */
	return peer->bootstrap &&
	       (peer->state != ZRNDV_PEER_CONNECTING || zrndv_fallback_continues(peer));
}

static void reply(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	const struct zrndv_handshake *req = &sock->msg;
	struct zrndv_cm *cm = peer->cm;

	if (peer->err && !is_simultaneous(peer, sock)) {
		zrndv_pending_defer(cm, sock, NEXT_TURN);
	} else if (!zrndv_resync_passes(cm, sock)) {
		/*
		 * The gap is in the requester's stream. If `peer` is connected, its connection is a
		 * separate one, made to another of our addresses, and must not be failed for this.
		 */
		if (peer->state != ZRNDV_PEER_CONNECTED)
			zrndv_resync_report_gap(peer, false);
		zrndv_pending_reject(cm, sock, ZRNDV_REJECT_MESSAGES_LOST);
	} else if (is_simultaneous(peer, sock)) {
		send_simultaneous(peer, sock);
	} else if (sock->local && zrndv_fallback_pending(peer)) {
		zrndv_pending_reject(cm, sock, ZRNDV_REJECT_NO_SHARED_MEMORY);
	} else if (needs_second_peer(peer, req)) {
		peer = zrndv_peer_new(cm, &peer->named.name);
		send_accept(cm, peer, sock);
		if (peer)
			zrndv_peer_put(peer);
	} else {
		send_accept(cm, peer, sock);
	}
}

static void respond_for_peer(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	const struct zrndv_handshake *req = &sock->msg;
	struct zrndv_cm *cm = peer->cm;
	struct zrndv_rx_record *rx_record;

	/*
	 * A reply that we have yet to read may begin the very stream that this request's tx record
	 * is about.
	 */
	if (zrndv_connect_awaits_reply(peer))
		zrndv_connect_read_reply(peer);

	rx_record = zrndv_rx_record_find(cm, req);
	if (rx_record && req->stream.number <= rx_record->number) {
		/* A newer request from the same sender has overtaken this one. */
		zrndv_pending_drop(cm, sock);
		return;
	}
	/*
	 * The sender has given up a stream that we are still reading. End that first, to make its
	 * rx record final.
	 */
	if (rx_record && rx_record->open) {
		zrndv_peer_fail(rx_record->peer, -FI_ECONNRESET,
				"the peer has lost the connection");
		zrndv_pending_defer(cm, sock, NEXT_TURN);
		return;
	}
	if (peer->state == ZRNDV_PEER_CONNECTED && (peer->id != req->id || has_hung_up(peer)))
		zrndv_peer_fail(peer, -FI_ECONNRESET, "the peer has started again");
	reply(peer, sock);
}

void zrndv_respond(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	struct zrndv_name name;
	struct zrndv_peer *peer;

	if (zrndv_siblings_divert(cm, sock))
		return;
	if (sock->msg.prefix.kind == ZRNDV_CONN_RESUME ||
	    sock->msg.prefix.kind == ZRNDV_CONN_PARK) {
		zrndv_resume_respond(cm, sock);
		return;
	}
	if (sock->msg.prefix.kind == ZRNDV_CONN_JOIN) {
		zrndv_rails_on_join(cm, sock);
		return;
	}
	if (sock->msg.continues) {
		respond_to_continuation(cm, sock);
		return;
	}
	name = requester_name(cm, sock);
	peer = zrndv_peer_get(cm, &name);
	if (!peer) {
		zrndv_pending_reject(cm, sock, ZRNDV_REJECT_NO_RESOURCES);
		return;
	}
	respond_for_peer(peer, sock);
	zrndv_peer_put(peer);
}
