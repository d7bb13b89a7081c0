/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/upgrade.h"

#include <stdlib.h>

#include "base/log.h"
#include "cm/cm.h"
#include "cm/iface.h"
#include "cm/route.h"
#include "nic/tcp/tcp.h"
#include "nic/verbs/verbs.h"

/* Those up to MOVED are in order, so that the last one said tells how far a side has come. */
enum word { NOTHING, OFFER, READY, PROVEN, MOVED, ASIDE };

struct message {
	uint32_t word, transport;
	union {
		struct zrndv_verbs_address address;
		char aside[ZRNDV_VERBS_ASIDE_MAX];
	};
};

#define MESSAGE_BARE offsetof(struct message, address)
_Static_assert(sizeof(struct message) == ZRNDV_HEADER_MAX, "part of the wire format");

struct side {
	enum zrndv_transport transport;
	enum word said; /* about that transport */
	struct zrndv_verbs_address address;
};

struct zrndv_upgrade {
	struct zrndv_peer *peer;
	struct zrndv_link *link; /* on ours.transport; NULL before it is made, and for TCP */
	struct side ours, theirs;
	bool connected, probing;
	bool offered; /* the peer has had an offer, or made one: it waits for our word */
	bool talking, settled, finished;
	int err; /* of the last transport that we gave up */
	const char *why;
	LIST_ENTRY(zrndv_upgrade) entry;
};

static int say(struct zrndv_upgrade *up, enum word word, const void *body, size_t len)
{
	struct message message = { .word = word, .transport = up->ours.transport };

	zrndv_copy(message.aside, body, len);
	return zrndv_tcp_control(up->peer->bootstrap, &message, MESSAGE_BARE + len);
}

static int say_aside(struct zrndv_link *link, const void *bytes, size_t len)
{
	return say(((struct zrndv_peer *)link->owner)->upgrade, ASIDE, bytes, len);
}

struct zrndv_nic *zrndv_upgrade_open_nic(const struct zrndv_nic_env *env)
{
	return zrndv_verbs_open(env, say_aside);
}

static void set_talking(struct zrndv_upgrade *up, bool talking)
{
	if (talking && !up->talking)
		LIST_INSERT_HEAD(&up->peer->cm->upgrades.talking, up, entry);
	else if (!talking && up->talking)
		LIST_REMOVE(up, entry);
	up->talking = talking;
}

int zrndv_upgrade_begin(struct zrndv_peer *peer)
{
	struct zrndv_upgrade *up = calloc(1, sizeof(*up));

	if (!up)
		return -FI_ENOMEM;
	up->peer = peer;
	up->ours.transport = up->theirs.transport = ZRNDV_RC;
	/* Transfers may hold descriptors from shared memory, which verbs must not be given. */
	if (peer->fallback)
		up->ours.transport = ZRNDV_TCP;
	peer->upgrade = up;
	set_talking(up, true);
	peer->cm->turn_at = 0;
	return 0;
}

static void close_link(struct zrndv_upgrade *up)
{
	if (!up->link)
		return;
	up->peer->cm->upgrades.rc_links -= up->link->transport == ZRNDV_RC;
	up->link->ops->close(up->link);
	up->link = NULL;
}

/* A route to one of our own addresses leads through loopback, which has no RDMA port. */
static struct zrndv_verbs_origin origin_of(const struct zrndv_peer *peer)
{
	struct zrndv_iface_hints wish = { .choice = "", .source = &peer->cm->name.ip };
	struct zrndv_route route;
	struct zrndv_iface iface;

	if (!zrndv_route_find(&peer->named.name.ip, &route) && !route.local)
		return (struct zrndv_verbs_origin){ route.index, route.source };
	if (!zrndv_iface_choose(&wish, &iface))
		return (struct zrndv_verbs_origin){ iface.index, iface.ip };
	return (struct zrndv_verbs_origin){ 0 };
}

static void descend(struct zrndv_upgrade *up, enum zrndv_transport to)
{
	close_link(up);
	up->ours = (struct side){ .transport = to };
	up->connected = up->probing = false;
}

static void give_up(struct zrndv_upgrade *up, int err, const char *why)
{
	up->err = err;
	up->why = why;
	descend(up, err == -FI_ENODEV ? ZRNDV_TCP : up->ours.transport + 1);
}

static void make_link(struct zrndv_upgrade *up)
{
	struct zrndv_cm *cm = up->peer->cm;
	enum zrndv_transport transport = up->ours.transport;
	const char *why = "cannot open the verbs NIC";
	struct zrndv_verbs_origin origin;
	struct zrndv_link *link;
	struct zrndv_nic *nic;
	int err = -FI_ENOMEM;

	if (!zrndv_params_allow(cm->env.params, transport)) {
		descend(up, transport + 1);
		return;
	}
	if (transport == ZRNDV_RC && cm->upgrades.rc_links >= cm->env.params->rc_limit) {
		cm->env.stats->event[ZRNDV_EV_RC_FULL]++;
		give_up(up, -FI_ENOSPC, "FI_ZRNDV_RC_LIMIT is reached");
		return;
	}
	if (!cm->nic[ZRNDV_RC] && (cm->upgrades.no_device || !zrndv_verbs_present())) {
		give_up(up, -FI_ENODEV, zrndv_verbs_absence);
		return;
	}
	origin = origin_of(up->peer);
	nic = zrndv_cm_nic(cm, ZRNDV_RC);
	if (nic)
		err = zrndv_verbs_link(nic, transport, &origin, &link, &up->ours.address, &why);
	if (err) {
		give_up(up, err, why);
		return;
	}
	up->link = link;
	link->owner = up->peer;
	cm->upgrades.rc_links += transport == ZRNDV_RC;
}

static void stay_on_tcp(struct zrndv_upgrade *up)
{
	struct zrndv_cm *cm = up->peer->cm;
	const char *why = up->why ? up->why : "the peer offers no RDMA transport that we allow";
	char name[ZRNDV_NAME_TEXT_MAX];

	if (!zrndv_params_allow(cm->env.params, ZRNDV_TCP)) {
		zrndv_peer_fail(up->peer, -FI_ENETUNREACH, why);
		return;
	}
	if (cm->upgrades.no_device || up->peer->fallback ||
	    !(cm->env.params->transports & (1U << ZRNDV_RC | 1U << ZRNDV_UD)))
		return;
	if (why == zrndv_verbs_absence)
		cm->upgrades.no_device = true;
	else
		cm->env.stats->event[ZRNDV_EV_TCP_FALLBACK]++;
	zrndv_warn("%s is reached by TCP: %s%s%s", zrndv_name_text(&up->peer->named.name, name),
		   why, up->err ? ": " : "", up->err ? fi_strerror(-up->err) : "");
}

/* The word that it is our turn to say about our link, or NOTHING. */
static enum word next_word(struct zrndv_upgrade *up)
{
	enum word theirs = up->theirs.transport == up->ours.transport ? up->theirs.said : NOTHING;

	if (theirs < up->ours.said)
		return NOTHING;
	switch (up->ours.said) {
	case OFFER:
		if (!up->connected)
			up->connected = !zrndv_verbs_connect(up->link, &up->theirs.address);
		return up->connected ? READY : NOTHING;
	case READY:
		if (!up->probing)
			zrndv_verbs_probe(up->link);
		up->probing = true;
		return zrndv_verbs_proven(up->link) ? PROVEN : NOTHING;
	case PROVEN:
		/* No link may carry our operations until our claim has passed. */
		return up->peer->ledger.claim.completed ? NOTHING : MOVED;
	default:
		return up->ours.said + 1;
	}
}

/* Ends with a link that has not failed, or with TCP. */
static enum word find_word(struct zrndv_upgrade *up)
{
	if (up->theirs.transport > up->ours.transport)
		descend(up, up->theirs.transport);
	while (up->ours.transport != ZRNDV_TCP) {
		enum word word;

		if (!up->link) {
			make_link(up);
			continue;
		}
		word = up->link->err ? NOTHING : next_word(up);
		if (!up->link->err)
			return word;
		/* The peer may have moved already. */
		if (up->ours.said == PROVEN) {
			zrndv_peer_fail(up->peer, up->link->err, up->link->why);
			return NOTHING;
		}
		give_up(up, up->link->err, up->link->why);
	}
	return OFFER;
}

/* False if the socket has no room. */
static bool talk(struct zrndv_upgrade *up)
{
	struct zrndv_peer *peer = up->peer;
	enum word word;

	while (up->talking && (word = find_word(up))) {
		bool silent = up->ours.transport == ZRNDV_TCP && !up->offered;

		if (!silent &&
		    say(up, word, &up->ours.address, word == OFFER ? sizeof(up->ours.address) : 0))
			return false;
		up->ours.said = silent ? NOTHING : word;
		up->offered = !silent;
		set_talking(up, word != MOVED && up->ours.transport != ZRNDV_TCP);
		if (word == MOVED) {
			zrndv_verbs_commit(up->link);
			peer->tx = up->link;
			peer->cm->callbacks->ready(peer);
		} else if (!up->talking && !up->settled) {
			up->settled = true;
			stay_on_tcp(up);
		}
	}
	return true;
}

uint64_t zrndv_upgrade_turn(struct zrndv_cm *cm, uint64_t now)
{
	uint64_t again = ZRNDV_NEVER;

	for (struct zrndv_upgrade *up = LIST_FIRST(&cm->upgrades.talking), *next; up; up = next) {
		next = LIST_NEXT(up, entry);
		if (!up->peer->err && !talk(up))
			again = now + ZRNDV_MS;
	}
	return again;
}

bool zrndv_upgrade_due(const struct zrndv_cm *cm)
{
	struct zrndv_upgrade *up;

	LIST_FOREACH(up, &cm->upgrades.talking, entry)
		if (up->link &&
		    (up->link->err || (up->ours.said == READY && zrndv_verbs_proven(up->link))))
			return true;
	return false;
}

static int hear_offer(struct zrndv_upgrade *up, const struct message *message, size_t len)
{
	/* One whose probe has crossed may follow us down, but not lead. */
	if (len != MESSAGE_BARE + sizeof(message->address) || message->transport > ZRNDV_TCP ||
	    message->transport < up->theirs.transport + !!up->theirs.said ||
	    (up->theirs.said >= PROVEN && up->ours.transport == up->theirs.transport))
		return -EPROTO;
	up->theirs = (struct side){ message->transport, OFFER, message->address };
	/* We stay silent about TCP until somebody asks. */
	if (!up->offered && message->transport != ZRNDV_TCP) {
		up->offered = true;
		set_talking(up, true);
	}
	return 0;
}

int zrndv_upgrade_control(struct zrndv_link *tcp, const void *bytes, size_t len)
{
	struct zrndv_peer *peer = tcp->owner;
	struct zrndv_upgrade *up = peer->upgrade;
	const struct message *message = bytes;
	bool current;

	if (!up || len < MESSAGE_BARE)
		return -EPROTO;
	current = up->link && message->transport == up->ours.transport;
	if (message->word == ASIDE)
		return current ? zrndv_verbs_take_aside(up->link, message->aside,
							len - MESSAGE_BARE) :
				 0;
	peer->cm->turn_at = 0;
	if (message->word == OFFER)
		return hear_offer(up, message, len);
	if (message->transport != up->theirs.transport || message->word != up->theirs.said + 1 ||
	    (message->word == MOVED && (!current || up->ours.said < PROVEN)))
		return -EPROTO;
	up->theirs.said = message->word;
	if (message->word == MOVED)
		zrndv_verbs_admit(up->link);
	/* Its next frames may come before our next turn, and are best answered by the new link. */
	if (up->ours.said == PROVEN && !peer->err)
		talk(up);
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
	/* TCP's goodbye comes next, and nothing may follow that. */
	set_talking(up, false);
	up->finished = up->ours.said != MOVED || up->link->ops->finish(up->link);
	return up->finished;
}

void zrndv_upgrade_close(struct zrndv_peer *peer)
{
	if (!peer->upgrade)
		return;
	close_link(peer->upgrade);
	set_talking(peer->upgrade, false);
	free(peer->upgrade);
	peer->upgrade = NULL;
}
