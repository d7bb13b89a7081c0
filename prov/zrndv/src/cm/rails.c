/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opens bulk rails, notices their failure, and opens them again. A message or a failure is only
 * noted where it comes, which is within a NIC's poll. The next turn acts on it.
 */
#include "cm/rails.h"

#include <stdlib.h>

#include "base/log.h"
#include "cm/pending.h"
#include "cm/rail_tcp.h"

/*
 * A rail on which nothing is acknowledged for so long is given up. That is far sooner than a peer
 * is, since a transfer is waiting, and since a mistake costs only speed until the next offer.
 */
#define SILENCE (2 * ZRNDV_SEC)
#define WATCH_GAP (250 * ZRNDV_MS)
/* The pause before the next offer doubles from the first to the last. */
#define FIRST_PAUSE ZRNDV_SEC
#define LAST_PAUSE (30 * ZRNDV_SEC)
/* No event reports room for a message or the end of a probe, so a sleeping worker wakes to look. */
#define LOOK_GAP ZRNDV_MS

_Static_assert((int)ZRNDV_RAILS_MAX <= (int)ZRNDV_IFACE_ENTRIES_MAX, "each rail has an entry");

struct zrndv_rails {
	struct zrndv_peer *peer;
	bool leads, started, finished;
	bool active;  /* it is on the worker's list */
	bool watched; /* see zrndv_rails_watch */
	enum zrndv_transport transport;
	struct zrndv_rail rail[ZRNDV_RAILS_MAX - 1];
	LIST_ENTRY(zrndv_rails) entry;
};

static struct zrndv_rail_set *set_of(const struct zrndv_peer *peer)
{
	return &peer->cm->upgrades.rails;
}

static void activate(struct zrndv_rails *rails)
{
	struct zrndv_rail_set *set = set_of(rails->peer);

	if (!rails->active)
		LIST_INSERT_HEAD(&set->active, rails, entry);
	rails->active = true;
	set->due_at = rails->peer->cm->turn_at = 0;
}

static void deactivate(struct zrndv_rails *rails)
{
	if (rails->active)
		LIST_REMOVE(rails, entry);
	rails->active = false;
}

static bool is_tcp(unsigned int transport)
{
	return transport == zrndv_transport_for(ZRNDV_REACH_TCP);
}

static bool goes_by_devices(const struct zrndv_cm *cm, unsigned int transport)
{
	return !is_tcp(transport) && cm->env.params->devices.count;
}

void zrndv_rails_begin(struct zrndv_peer *peer)
{
	struct zrndv_rail_set *set = set_of(peer);
	struct zrndv_cm *cm = peer->cm;

	if (!set->has_entries)
		zrndv_iface_entries(cm->env.params->iface, zrndv_name_family(&cm->name),
				    &set->entries);
	set->has_entries = true;
	/* A worker that is short of sockets opens no more than it must. */
	if ((set->entries.count < 2 && cm->env.params->devices.count < 2) || peer->id == cm->id ||
	    peer->fallback || peer->parkable)
		return;
	/* Without memory the peer has one rail. */
	peer->rails = calloc(1, sizeof(*peer->rails));
	if (!peer->rails)
		return;
	peer->rails->peer = peer;
	peer->rails->leads = cm->id < peer->id;
	for (size_t i = 0; i < ZRNDV_COUNT(peer->rails->rail); i++)
		peer->rails->rail[i] = (struct zrndv_rail){ .peer = peer,
							    .ours = { ZRNDV_RAIL_CONTROL,
								      .rail = (uint8_t)(i + 1) },
							    .retry_at = ZRNDV_NEVER,
							    .pause = FIRST_PAUSE };
}

/* The entry of FI_ZRNDV_IFACE that carries the headers, and so gets no bulk rail. */
static size_t entry_of_rail_0(const struct zrndv_peer *peer)
{
	const struct zrndv_iface_entries *entries = &set_of(peer)->entries;
	const struct zrndv_sock *sock = peer->incoming ? peer->incoming : peer->outgoing;
	union zrndv_sockaddr addr;
	socklen_t len = sizeof(addr);
	struct zrndv_name ours;

	if (!sock || getsockname(sock->watch.fd, &addr.any, &len) ||
	    zrndv_name_read(FI_SOCKADDR, &addr, len, &ours))
		return 0;
	for (size_t i = 0; i < entries->count; i++)
		if (IN6_ARE_ADDR_EQUAL(&entries->iface[i].ip, &ours.ip))
			return i;
	return 0;
}

void zrndv_rails_start(struct zrndv_peer *peer, enum zrndv_transport transport)
{
	struct zrndv_rails *rails = peer->rails;
	bool by_devices = goes_by_devices(peer->cm, transport);
	size_t count, taken;

	if (!rails || rails->started)
		return;
	rails->started = true;
	rails->transport = transport;
	count = by_devices ? peer->cm->env.params->devices.count : set_of(peer)->entries.count;
	taken = by_devices ? 0 : entry_of_rail_0(peer);
	for (size_t i = 0; rails->leads && i + 1 < count && i < ZRNDV_COUNT(rails->rail); i++) {
		rails->rail[i].ours.entry = (uint8_t)(i + (i >= taken));
		rails->rail[i].ours.transport = transport;
		rails->rail[i].retry_at = 0;
	}
	activate(rails);
}

static struct zrndv_link **slot_of(const struct zrndv_rail *rail)
{
	return &rail->peer->extra_rail[rail->ours.rail - 1];
}

static const struct zrndv_upgrade_ops *ops_of(const struct zrndv_rail *rail)
{
	return &zrndv_transports[rail->ours.transport]->upgrade;
}

static void say(struct zrndv_rail *rail, enum zrndv_rail_step step)
{
	rail->ours.step = step;
	rail->unsent = true;
}

static void put_to_use(struct zrndv_rail *rail)
{
	struct zrndv_peer *peer = rail->peer;
	char name[ZRNDV_NAME_TEXT_MAX];

	*slot_of(rail) = rail->link;
	rail->was_up = true;
	rail->pause = FIRST_PAUSE;
	peer->cm->env.stats->event[ZRNDV_EV_RAIL_OPENED]++;
	zrndv_info("rail %u to %s is up", rail->ours.rail,
		   zrndv_name_text(&peer->named.name, name));
	peer->cm->callbacks->ready(peer);
}

static void close_link(struct zrndv_rail *rail)
{
	*slot_of(rail) = NULL;
	if (rail->link)
		rail->link->ops->close(rail->link);
	rail->link = NULL;
	rail->probing = false;
	zrndv_sock_close(rail->peer->cm, &rail->sock);
}

/* Has the protocols move the rail's work to others, and then closes it. */
static void take_down(struct zrndv_rail *rail, int err, const char *why)
{
	struct zrndv_peer *peer = rail->peer;
	struct zrndv_link *link = *slot_of(rail);
	char name[ZRNDV_NAME_TEXT_MAX];

	if (!link || !link->goodbye) {
		peer->cm->env.stats->event[ZRNDV_EV_RAIL_LOST] += link != NULL;
		zrndv_warn("rail %u to %s %s: %s%s%s", rail->ours.rail,
			   zrndv_name_text(&peer->named.name, name),
			   link ? "has failed" : "cannot be opened", fi_strerror(-err),
			   why ? ": " : "", why ? why : "");
	}
	if (link) {
		*slot_of(rail) = NULL;
		zrndv_link_fail(link, err, why);
		peer->cm->callbacks->rail_lost(peer, link);
	}
	close_link(rail);
}

/*
 * Ends this epoch. Our end is closed before the peer hears, so no put on it can land after its
 * bytes have gone by another rail.
 */
static void give_up(struct zrndv_rail *rail, int err, const char *why, uint64_t now)
{
	bool told =
		rail->theirs.epoch == rail->ours.epoch && rail->theirs.step >= ZRNDV_RAIL_CLOSED;
	/* A port that has worked before may only be down. */
	bool final = (err == -FI_ENODEV && !rail->was_up) ||
		     (told && rail->theirs.step == ZRNDV_RAIL_DECLINED);
	bool goodbye = rail->link && rail->link->goodbye;
	unsigned int attempt = told ? rail->theirs.attempt : 0;

	if (rail->link && rail->link->err && !*slot_of(rail) && !is_tcp(rail->ours.transport) &&
	    ops_of(rail)->next_attempt)
		attempt = zrndv_max(attempt, ops_of(rail)->next_attempt(rail->link));
	take_down(rail, err, why);
	say(rail, final ? ZRNDV_RAIL_DECLINED : ZRNDV_RAIL_CLOSED);
	rail->unsent = !told && !goodbye;
	/* The attempts start again from the first once the last has failed. */
	rail->ours.attempt = attempt > rail->ours.attempt ? (uint8_t)attempt : 0;
	if (!rail->peer->rails->leads || final)
		return;
	rail->retry_at = rail->ours.attempt ? now : now + rail->pause;
	rail->pause = zrndv_min(2 * rail->pause, LAST_PAUSE);
}

/* Begins our side of an epoch. -FI_ENODEV if we have no such rail. */
static int make_end(struct zrndv_rail *rail, const char **why)
{
	struct zrndv_peer *peer = rail->peer;
	struct zrndv_iface_entries *entries = &set_of(peer)->entries;
	const struct zrndv_iface *iface = &entries->iface[rail->ours.entry];
	struct zrndv_route_source source = { .rail = rail->ours.rail,
					     .attempt = rail->ours.attempt };
	struct zrndv_link *link;
	int err;

	*why = "the two sides have no such rail in common";
	if (rail->ours.transport != peer->rails->transport)
		return -FI_ENODEV;
	if (!goes_by_devices(peer->cm, rail->ours.transport)) {
		if (rail->ours.entry >= entries->count || !iface->index)
			return -FI_ENODEV;
		source.ifindex = iface->index;
		source.ip = iface->ip;
		source.own_port = true;
	} else if (rail->ours.rail >= peer->cm->env.params->devices.count) {
		return -FI_ENODEV;
	}
	*why = NULL;
	if (is_tcp(rail->ours.transport)) {
		memcpy(rail->ours.address.bytes, &source.ip, sizeof(source.ip));
		return peer->rails->leads ? 0 : zrndv_rail_dial(rail, &source.ip);
	}
	err = ops_of(rail)->create_link(peer->tx->nic, &source, &link, &rail->ours.address, why);
	if (err)
		return err;
	rail->link = link;
	link->owner = peer;
	link->rail = rail->ours.rail;
	return 0;
}

/* The leader begins an epoch when its pause is over, and the follower when it is offered one. */
static void begin_epoch_if_due(struct zrndv_rail *rail, uint64_t now)
{
	bool leads = rail->peer->rails->leads;
	const char *why;
	int err;

	if (leads ? now < rail->retry_at : rail->theirs.epoch == rail->ours.epoch)
		return;
	if (rail->link || rail->sock)
		take_down(rail, -FI_ECONNRESET, "the peer has given it up");
	rail->retry_at = ZRNDV_NEVER;
	if (leads)
		rail->ours.epoch++;
	else
		rail->ours = rail->theirs;
	/* The leader may have given the epoch up before we saw its offer. */
	if (!leads && rail->theirs.step != ZRNDV_RAIL_ADDRESS) {
		rail->ours.step = ZRNDV_RAIL_CLOSED;
		rail->unsent = false;
		return;
	}
	err = make_end(rail, &why);
	say(rail, ZRNDV_RAIL_ADDRESS);
	/* A follower on TCP answers with its join. */
	rail->unsent = !rail->sock;
	if (err)
		give_up(rail, err, why, now);
}

/* Takes a link on RC through its next step, if the peer has caught up with our last. */
static void step_on_verbs(struct zrndv_rail *rail)
{
	const struct zrndv_upgrade_ops *ops = ops_of(rail);

	if (rail->unsent || rail->theirs.epoch != rail->ours.epoch ||
	    rail->theirs.step < rail->ours.step)
		return;
	if (rail->ours.step == ZRNDV_RAIL_ADDRESS) {
		if (!ops->connect(rail->link, &rail->theirs.address))
			say(rail, ZRNDV_RAIL_CONNECTED);
	} else if (rail->ours.step == ZRNDV_RAIL_CONNECTED) {
		if (!rail->probing)
			ops->probe(rail->link);
		rail->probing = !ops->probe_passed(rail->link);
		if (!rail->probing) {
			ops->start_receiving(rail->link);
			say(rail, ZRNDV_RAIL_PROBED);
		}
	} else {
		ops->start_sending(rail->link);
		put_to_use(rail);
	}
}

/* Takes a rail that is being opened as far as it can go, or returns why it has failed. */
static int go_on(struct zrndv_rail *rail, uint64_t now)
{
	int err;

	if (rail->link && !rail->link->err && !is_tcp(rail->ours.transport))
		step_on_verbs(rail);
	if (!rail->sock || rail->link)
		return 0;
	err = zrndv_rail_send_join(rail);
	if (err == -FI_EAGAIN)
		return now > rail->sock->since + SILENCE ? -FI_ETIMEDOUT : 0;
	if (!err)
		put_to_use(rail);
	return err;
}

/* Closes the rail if it has failed, and otherwise takes its next step. */
static void review(struct zrndv_rail *rail, uint64_t now)
{
	int err;

	if (!rail->ours.step || rail->ours.step >= ZRNDV_RAIL_CLOSED)
		return;
	if (rail->theirs.epoch == rail->ours.epoch && rail->theirs.step >= ZRNDV_RAIL_CLOSED) {
		give_up(rail, -FI_ECONNRESET, "the peer has given it up, or has no such rail", now);
		return;
	}
	if (!*slot_of(rail))
		err = go_on(rail, now);
	else
		err = zrndv_sock_silent(rail->sock, SILENCE) ? -FI_ETIMEDOUT : 0;
	if (rail->link && rail->link->err)
		give_up(rail, rail->link->err, rail->link->why, now);
	else if (err)
		give_up(rail, err, NULL, now);
}

/* Returns when the rail is next due. */
static uint64_t advance(struct zrndv_rail *rail, uint64_t now)
{
	struct zrndv_peer *peer = rail->peer;

	begin_epoch_if_due(rail, now);
	review(rail, now);
	if (rail->unsent) {
		rail->unsent = zrndv_ops_for_tcp()->send_control(peer->bootstrap, &rail->ours,
								 sizeof(rail->ours));
		return rail->unsent ? now + LOOK_GAP : now;
	}
	if (rail->sock && !rail->link)
		return now + zrndv_max(LOOK_GAP / 8, (zrndv_now() - rail->sock->since) / 4);
	return rail->probing ? now + LOOK_GAP : rail->retry_at;
}

static uint64_t advance_all(struct zrndv_rails *rails, uint64_t now)
{
	uint64_t next = ZRNDV_NEVER;

	if (!rails->started || rails->finished || rails->peer->err)
		return next;
	for (size_t i = 0; i < ZRNDV_COUNT(rails->rail); i++) {
		struct zrndv_rail *rail = &rails->rail[i];
		uint64_t due = advance(rail, now);

		next = zrndv_min(next, due);
	}
	return rails->watched ? zrndv_min(next, now + WATCH_GAP) : next;
}

uint64_t zrndv_rails_turn(struct zrndv_cm *cm, uint64_t now)
{
	struct zrndv_rail_set *set = &cm->upgrades.rails;
	uint64_t due_at = ZRNDV_NEVER;

	if (now < set->due_at)
		return set->due_at;
	for (struct zrndv_rails *rails = LIST_FIRST(&set->active), *next; rails; rails = next) {
		uint64_t due = advance_all(rails, now);

		next = LIST_NEXT(rails, entry);
		due_at = zrndv_min(due_at, due);
		if (due == ZRNDV_NEVER)
			deactivate(rails);
	}
	set->due_at = due_at;
	return due_at;
}

void zrndv_rails_watch(struct zrndv_peer *peer, bool watch)
{
	struct zrndv_rails *rails = peer->rails;

	if (!rails || !is_tcp(rails->transport))
		return;
	if (watch && !rails->watched)
		activate(rails);
	rails->watched = watch;
}

bool zrndv_rails_need_room(const struct zrndv_peer *peer)
{
	for (size_t i = 0;
	     peer->rails && peer->tx == peer->bootstrap && i < ZRNDV_COUNT(peer->rails->rail); i++)
		if (peer->rails->rail[i].unsent)
			return true;
	return false;
}

void zrndv_rails_link_failed(struct zrndv_link *link)
{
	struct zrndv_peer *peer = link->owner;

	if (!link->rail || link->err == -EPROTO)
		zrndv_peer_link_failed(link);
	else if (peer->rails)
		activate(peer->rails);
}

static bool is_well_formed(const struct zrndv_rail_message *message, size_t len)
{
	static const uint8_t zeros[sizeof(message->reserved)];

	return len == sizeof(*message) && !memcmp(message->reserved, zeros, sizeof(zeros)) &&
	       message->rail && message->rail < ZRNDV_RAILS_MAX && message->step &&
	       message->step <= ZRNDV_RAIL_DECLINED && message->epoch &&
	       message->entry < ZRNDV_IFACE_ENTRIES_MAX && message->attempt < ZRNDV_ATTEMPTS_MAX &&
	       message->transport < ZRNDV_TRANSPORTS &&
	       zrndv_network_mask() >> message->transport & 1;
}

int zrndv_rails_on_control(struct zrndv_peer *peer, const void *bytes, size_t len)
{
	const struct zrndv_rail_message *message = bytes;
	struct zrndv_rail_message answer;
	struct zrndv_rail *rail;

	if (!is_well_formed(message, len))
		return -EPROTO;
	if (!peer->rails) {
		/* If this finds no room, the leader keeps an idle end, and nothing worse. */
		answer = *message;
		answer.step = ZRNDV_RAIL_DECLINED;
		if (message->step == ZRNDV_RAIL_ADDRESS)
			zrndv_ops_for_tcp()->send_control(peer->bootstrap, &answer, sizeof(answer));
		return 0;
	}
	rail = &peer->rails->rail[message->rail - 1];
	if (peer->rails->leads && message->epoch > rail->ours.epoch)
		return -EPROTO;
	if (message->epoch < rail->ours.epoch || message->epoch < rail->theirs.epoch)
		return 0;
	rail->theirs = *message;
	activate(peer->rails);
	return 0;
}

void zrndv_rails_on_join(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	struct zrndv_rx_record *record = zrndv_rx_record_find(cm, &sock->msg);
	struct zrndv_rails *rails =
		record && record->open && record->number == sock->msg.stream.number ?
			record->peer->rails :
			NULL;
	struct zrndv_rail *rail = NULL;
	struct zrndv_rail_join join;
	int err;

	memcpy(&join, sock->msg.local.bytes, sizeof(join));
	if (rails && rails->leads && !rails->finished && !rails->peer->err && !sock->local &&
	    join.rail && join.rail < ZRNDV_RAILS_MAX)
		rail = &rails->rail[join.rail - 1];
	if (!rail || rail->ours.epoch != join.epoch || rail->ours.step != ZRNDV_RAIL_ADDRESS ||
	    !is_tcp(rail->ours.transport) || rail->sock) {
		zrndv_pending_drop(cm, sock);
		return;
	}
	err = zrndv_rail_take_join(rail, sock);
	if (err)
		give_up(rail, err, NULL, zrndv_now());
	else
		put_to_use(rail);
	activate(rails);
}

void zrndv_rails_finish(struct zrndv_peer *peer)
{
	struct zrndv_rails *rails = peer->rails;

	if (!rails || rails->finished)
		return;
	rails->finished = true;
	/* No send has completed with bytes still on a bulk rail, so there is no need to wait. */
	for (size_t i = 0; i < ZRNDV_COUNT(rails->rail); i++)
		if (rails->rail[i].link && rails->rail[i].sock)
			rails->rail[i].link->ops->finish(rails->rail[i].link);
}

void zrndv_rails_close(struct zrndv_peer *peer)
{
	struct zrndv_rails *rails = peer->rails;

	if (!rails)
		return;
	for (size_t i = 0; i < ZRNDV_COUNT(rails->rail); i++)
		close_link(&rails->rail[i]);
	deactivate(rails);
	free(rails);
	peer->rails = NULL;
}
