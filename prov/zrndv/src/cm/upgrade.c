/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Runs the exchange that cm/upgrade.h describes. Each side tracks which transport both are trying
 * and the last step that each has sent. A side's position is its transport's row in nic/table.h and
 * then its attempt on that transport. A larger one is less preferred, and a side only ever moves to
 * a larger one.
 */
#include "cm/upgrade.h"

#include <stdlib.h>

#include "base/log.h"
#include "cm/iface.h"
#include "cm/inet.h"
#include "cm/nics.h"
#include "cm/route.h"

/*
 * The types of message. Those up to SWITCHED are the steps, in order, so the last one sent tells
 * how far a side has come. OOB carries a NIC's out-of-band message.
 */
enum type { NOTHING, ADDRESS, CONNECTED, PROBED, SWITCHED, OOB };

struct message {
	uint32_t type;
	uint16_t transport, attempt;
	union {
		struct zrndv_upgrade_address address;
		char oob[ZRNDV_OOB_MAX];
	};
};

/* The size of a message with no body. */
#define MESSAGE_BARE offsetof(struct message, address)
_Static_assert(sizeof(struct message) == ZRNDV_HEADER_MAX, "part of the wire format");

struct side {
	enum zrndv_transport transport;
	unsigned int attempt;
	enum type last; /* the last step sent in that attempt */
	struct zrndv_upgrade_address address;
};

struct zrndv_upgrade {
	struct zrndv_peer *peer;
	struct zrndv_link *link; /* on ours.transport; NULL before it is made, and for TCP */
	struct side ours, theirs;
	bool connected, probing; /* we have called `connect` with success, and `probe` */
	/*
	 * One side has sent an ADDRESS for an upgrade, so the peer must be told if we stay on TCP.
	 * Two sides with no upgrade to try exchange nothing.
	 */
	bool exchanging;
	bool active;	     /* it is on cm->upgrades.active */
	bool on_tcp;	     /* stay_on_tcp has run */
	bool finished;	     /* zrndv_upgrade_finish has returned true */
	unsigned int absent; /* the transports that we have found no device for */
	int err;	     /* with `why`: the reason for giving up the last transport */
	const char *why;
	LIST_ENTRY(zrndv_upgrade) entry;
};

static enum zrndv_transport tcp_transport(void)
{
	return zrndv_transport_for(ZRNDV_REACH_TCP);
}

static unsigned int position(unsigned int transport, unsigned int attempt)
{
	return transport * ZRNDV_ATTEMPTS_MAX + attempt;
}

static unsigned int position_of(const struct side *side)
{
	return position(side->transport, side->attempt);
}

/* The most preferred upgrade that is not in the mask `skip`, or TCP if there is none. */
static enum zrndv_transport first_upgrade(unsigned int skip)
{
	unsigned int left = zrndv_transport_mask(ZRNDV_REACH_UPGRADE) & ~skip;

	assert(left < 1U << tcp_transport());
	return left ? (enum zrndv_transport)__builtin_ctz(left) : tcp_transport();
}

static const struct zrndv_upgrade_ops *ops_of(const struct zrndv_upgrade *up)
{
	assert(zrndv_transports[up->ours.transport]->reach == ZRNDV_REACH_UPGRADE);
	return &zrndv_transports[up->ours.transport]->upgrade;
}

static int send_message(struct zrndv_upgrade *up, enum type type, const void *body, size_t len)
{
	struct message message = { .type = type,
				   .transport = up->ours.transport,
				   .attempt = up->ours.attempt };

	zrndv_copy(message.oob, body, len);
	return zrndv_ops_for_tcp()->send_control(up->peer->bootstrap, &message, MESSAGE_BARE + len);
}

/* Only on the best transport: UD is for peers that are not worth one RC link, let alone several. */
static void start_rails_beside(struct zrndv_link *link)
{
	if (link->transport == first_upgrade(0))
		zrndv_rails_start(link->owner, link->transport);
}

/*
 * With no bytes, the NIC has replaced the upgraded link by this one. Our messages go on naming the
 * first link's transport, as do the peer's.
 */
static int send_oob(struct zrndv_link *link, const void *bytes, size_t len)
{
	struct zrndv_peer *peer = link->owner;

	/* No control message may follow the TCP link's goodbye. */
	if (len)
		return peer->upgrade->finished ? -FI_EAGAIN :
						 send_message(peer->upgrade, OOB, bytes, len);
	assert(peer->tx == peer->upgrade->link);
	peer->tx = peer->upgrade->link = link;
	peer->cm->callbacks->ready(peer);
	start_rails_beside(link);
	return 0;
}

static void set_active(struct zrndv_upgrade *up, bool active)
{
	if (active && !up->active)
		LIST_INSERT_HEAD(&up->peer->cm->upgrades.active, up, entry);
	else if (!active && up->active)
		LIST_REMOVE(up, entry);
	up->active = active;
}

int zrndv_upgrade_begin(struct zrndv_peer *peer)
{
	struct zrndv_upgrade *up = calloc(1, sizeof(*up));

	if (!up)
		return -FI_ENOMEM;
	up->peer = peer;
	up->ours.transport = up->theirs.transport = first_upgrade(0);
	/*
	 * After a fallback, transfers may hold memhs of the local link, which no other NIC can use.
	 */
	if (peer->fallback)
		up->ours.transport = tcp_transport();
	peer->upgrade = up;
	zrndv_inet_connected(peer);
	zrndv_rails_begin(peer);
	set_active(up, true);
	peer->cm->turn_at = 0;
	return 0;
}

static void close_link(struct zrndv_upgrade *up)
{
	if (!up->link)
		return;
	up->link->ops->close(up->link);
	up->link = NULL;
}

/*
 * The interface through which the peer is reached. For a peer on this host that would be loopback,
 * which has no RDMA port, so the interface of the worker's own address is used.
 */
static struct zrndv_route_source route_source_of(const struct zrndv_peer *peer)
{
	struct zrndv_iface_hints hints = { .choice = "", .source = &peer->cm->name.ip };
	struct zrndv_name name = zrndv_name_at(&peer->named.name, peer->address);
	struct zrndv_route route;
	struct zrndv_iface iface;

	if (!zrndv_route_find(&name.ip, &route) && !route.local)
		return (struct zrndv_route_source){ .ifindex = route.index, .ip = route.source };
	if (!zrndv_iface_choose(&hints, &iface))
		return (struct zrndv_route_source){ .ifindex = iface.index, .ip = iface.ip };
	return (struct zrndv_route_source){ 0 };
}

/* Closes our link, if any, and starts afresh with the transport `to`. */
static void restart_with(struct zrndv_upgrade *up, enum zrndv_transport to, unsigned int attempt)
{
	close_link(up);
	up->ours = (struct side){ .transport = to, .attempt = attempt };
	up->connected = up->probing = false;
}

/* Goes on to the next transport in the table that is not in the mask `skip`. */
static void try_next(struct zrndv_upgrade *up, unsigned int skip)
{
	unsigned int tried = (2U << up->ours.transport) - 1;

	restart_with(up, first_upgrade(tried | skip), 0);
}

static void give_up(struct zrndv_upgrade *up, int err, const char *why)
{
	unsigned int attempt =
		up->link && ops_of(up)->next_attempt ? ops_of(up)->next_attempt(up->link) : 0;

	assert(attempt < ZRNDV_ATTEMPTS_MAX);
	up->err = err;
	up->why = why;
	if (attempt > up->ours.attempt)
		restart_with(up, up->ours.transport, attempt);
	else
		try_next(up, err == -FI_ENODEV ? zrndv_transports_of_nic(up->ours.transport) : 0);
}

/* Makes up->link on the transport that we are trying, or else moves on from that transport. */
static void make_link(struct zrndv_upgrade *up)
{
	struct zrndv_cm *cm = up->peer->cm;
	enum zrndv_transport transport = up->ours.transport;
	unsigned int same_nic = zrndv_transports_of_nic(transport);
	struct zrndv_route_source source;
	struct zrndv_link *link;
	struct zrndv_nic *nic;
	const char *why;
	int err = -FI_ENOMEM;

	if (!zrndv_params_allow(cm->env.params, transport) || cm->upgrades.absent & same_nic) {
		try_next(up, 0);
		return;
	}
	why = cm->nics & same_nic ? NULL : ops_of(up)->why_absent();
	if (why) {
		up->absent |= same_nic;
		give_up(up, -FI_ENODEV, why);
		return;
	}
	why = "cannot open the NIC";
	source = route_source_of(up->peer);
	source.attempt = (uint8_t)up->ours.attempt;
	nic = zrndv_cm_nic(cm, transport, send_oob);
	if (nic)
		err = ops_of(up)->create_link(nic, &source, &link, &up->ours.address, &why);
	if (err) {
		give_up(up, err, why);
		return;
	}
	up->link = link;
	link->owner = up->peer;
}

/* No upgrade is left. Fails the peer if TCP may not carry data, and otherwise logs the reason. */
static void stay_on_tcp(struct zrndv_upgrade *up)
{
	struct zrndv_cm *cm = up->peer->cm;
	uint64_t allowed = cm->env.params->transports & zrndv_transport_mask(ZRNDV_REACH_UPGRADE);
	const char *why = up->why ? up->why : "the peer offers no RDMA transport that we allow";
	char name[ZRNDV_NAME_TEXT_MAX];

	if (!zrndv_cm_allows(cm, ZRNDV_REACH_TCP)) {
		zrndv_peer_fail(up->peer, -FI_ENETUNREACH, why);
		return;
	}
	if (up->peer->fallback || !(allowed & ~cm->upgrades.absent))
		return;
	cm->upgrades.absent |= up->absent;
	/* TCP counts as a fallback only on a host that has something better. */
	if (allowed & ~cm->upgrades.absent)
		cm->env.stats->event[ZRNDV_EV_TCP_FALLBACK]++;
	zrndv_warn("%s is reached by TCP: %s%s%s", zrndv_name_text(&up->peer->named.name, name),
		   why, up->err ? ": " : "", up->err ? fi_strerror(-up->err) : "");
}

/* Does the work for our next step on up->link, and returns that step; or NOTHING if we must wait.
 */
static enum type next_step(struct zrndv_upgrade *up)
{
	enum type theirs =
		position_of(&up->theirs) == position_of(&up->ours) ? up->theirs.last : NOTHING;

	if (theirs < up->ours.last)
		return NOTHING;
	switch (up->ours.last) {
	case ADDRESS:
		if (!up->connected)
			up->connected = !ops_of(up)->connect(up->link, &up->theirs.address);
		return up->connected ? CONNECTED : NOTHING;
	case CONNECTED:
		if (!up->probing)
			ops_of(up)->probe(up->link);
		up->probing = true;
		return ops_of(up)->probe_passed(up->link) ? PROBED : NOTHING;
	case PROBED:
		/*
		 * No link may carry our operations until our tx record has passed; see cm/resync.h.
		 */
		return up->peer->resync.tx_record.completed ? NOTHING : SWITCHED;
	default:
		return up->ours.last + 1;
	}
}

/*
 * Like next_step, but first follows the peer to a later transport, and passes over those that fail.
 * Afterwards either up->link has not failed, or we are on TCP, or the peer has failed.
 */
static enum type find_step(struct zrndv_upgrade *up)
{
	if (position_of(&up->theirs) > position_of(&up->ours))
		restart_with(up, up->theirs.transport, up->theirs.attempt);
	while (up->ours.transport != tcp_transport()) {
		enum type type;

		if (!up->link) {
			make_link(up);
			continue;
		}
		type = up->link->err ? NOTHING : next_step(up);
		if (!up->link->err)
			return type;
		/*
		 * Once we have sent PROBED the peer may have switched, and its frames on this link
		 * may be lost. So it is too late to try another transport.
		 */
		if (up->ours.last == PROBED) {
			zrndv_peer_fail(up->peer, up->link->err, up->link->why);
			return NOTHING;
		}
		give_up(up, up->link->err, up->link->why);
	}
	return ADDRESS;
}

/*
 * Sends every step that is due. False if the TCP link has no room, so that it must be tried again.
 */
static bool advance(struct zrndv_upgrade *up)
{
	struct zrndv_peer *peer = up->peer;
	enum type type;

	while (up->active && (type = find_step(up))) {
		bool silent = up->ours.transport == tcp_transport() && !up->exchanging;

		if (!silent && send_message(up, type, &up->ours.address,
					    type == ADDRESS ? sizeof(up->ours.address) : 0))
			return false;
		up->ours.last = silent ? NOTHING : type;
		up->exchanging = !silent;
		set_active(up, type != SWITCHED && up->ours.transport != tcp_transport());
		if (type == SWITCHED) {
			ops_of(up)->start_sending(up->link);
			peer->tx = up->link;
			peer->cm->callbacks->ready(peer);
			start_rails_beside(up->link);
		} else if (!up->active && !up->on_tcp) {
			up->on_tcp = true;
			stay_on_tcp(up);
			zrndv_rails_start(peer, tcp_transport());
		}
	}
	return true;
}

uint64_t zrndv_upgrade_turn(struct zrndv_cm *cm, uint64_t now)
{
	uint64_t again = ZRNDV_NEVER;

	for (struct zrndv_upgrade *up = LIST_FIRST(&cm->upgrades.active), *next; up; up = next) {
		next = LIST_NEXT(up, entry);
		if (!up->peer->err && !advance(up))
			again = now + ZRNDV_MS;
	}
	return zrndv_min(again, zrndv_rails_turn(cm, now));
}

bool zrndv_upgrade_due(const struct zrndv_cm *cm)
{
	struct zrndv_upgrade *up;

	LIST_FOREACH(up, &cm->upgrades.active, entry)
		if (up->link && (up->link->err || (up->ours.last == CONNECTED &&
						   ops_of(up)->probe_passed(up->link))))
			return true;
	return false;
}

static int on_address(struct zrndv_upgrade *up, const struct message *message, size_t len)
{
	/*
	 * The peer may only move on to a later position. Once it has sent PROBED we may have
	 * switched, so it may then move only to follow us, when we have already left its position.
	 */
	if (len != MESSAGE_BARE + sizeof(message->address) ||
	    message->transport >= ZRNDV_TRANSPORTS ||
	    !(zrndv_network_mask() & 1U << message->transport) ||
	    position(message->transport, message->attempt) <
		    position_of(&up->theirs) + !!up->theirs.last ||
	    (up->theirs.last >= PROBED && position_of(&up->ours) == position_of(&up->theirs)))
		return -EPROTO;
	up->theirs =
		(struct side){ message->transport, message->attempt, ADDRESS, message->address };
	/* If we had settled on TCP without a word, the peer now needs to be told. */
	if (!up->exchanging && message->transport != tcp_transport()) {
		up->exchanging = true;
		set_active(up, true);
	}
	return 0;
}

int zrndv_upgrade_on_control(struct zrndv_link *tcp, const void *bytes, size_t len)
{
	struct zrndv_peer *peer = tcp->owner;
	struct zrndv_upgrade *up = peer->upgrade;
	const struct message *message = bytes;
	unsigned int at;
	bool current;

	if (up && message->type == ZRNDV_RAIL_CONTROL)
		return zrndv_rails_on_control(peer, bytes, len);
	if (!up || len < MESSAGE_BARE || message->attempt >= ZRNDV_ATTEMPTS_MAX)
		return -EPROTO;
	at = position(message->transport, message->attempt);
	current = up->link && at == position_of(&up->ours);
	/* An out-of-band message for a link that we have given up is dropped. */
	if (message->type == OOB)
		return current ?
			       ops_of(up)->receive_oob(up->link, message->oob, len - MESSAGE_BARE) :
			       0;
	peer->cm->turn_at = 0;
	if (message->type == ADDRESS)
		return on_address(up, message, len);
	if (at != position_of(&up->theirs) || message->type != up->theirs.last + 1 ||
	    (message->type == SWITCHED && (!current || up->ours.last < PROBED)))
		return -EPROTO;
	up->theirs.last = message->type;
	if (message->type == SWITCHED)
		ops_of(up)->start_receiving(up->link);
	/*
	 * Switch now, and not in the next turn: the peer's next frames may come before that, and
	 * are best answered on the new link.
	 */
	if (up->ours.last == PROBED && !peer->err)
		advance(up);
	return 0;
}

bool zrndv_upgrade_drain(struct zrndv_peer *peer)
{
	struct zrndv_link *link = peer->upgrade ? peer->upgrade->link : NULL;

	return !link || link->ops->drain(link);
}

bool zrndv_upgrade_finish(struct zrndv_peer *peer)
{
	struct zrndv_upgrade *up = peer->upgrade;

	if (!up || up->finished)
		return true;
	zrndv_rails_finish(peer);
	/* The TCP link's goodbye comes next, and no control message may follow that. */
	set_active(up, false);
	up->finished = up->ours.last != SWITCHED || up->link->ops->finish(up->link);
	return up->finished;
}

void zrndv_upgrade_close(struct zrndv_peer *peer)
{
	if (!peer->upgrade)
		return;
	zrndv_rails_close(peer);
	close_link(peer->upgrade);
	set_active(peer->upgrade, false);
	free(peer->upgrade);
	peer->upgrade = NULL;
}
