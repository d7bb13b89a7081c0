/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Runs the exchange that migrate.h describes. The connection manager knows only the link that is
 * sending, so that link's drain and close are replaced by ones that also see to the other.
 */
#include "nic/verbs/migrate.h"

#include <stdlib.h>

#include "base/log.h"
#include "nic/verbs/rc.h"
#include "nic/verbs/ud.h"

/* UD's own out-of-band messages have kinds below these. */
enum step { NOTHING = 256, ADDRESS, CONNECTED, PROBED, SWITCHED, ABORT };

struct message {
	uint32_t step, round;
	struct zrndv_upgrade_address address; /* zero but in ADDRESS */
};

_Static_assert(sizeof(struct message) == 48, "part of the wire format");

/* The pause after a round that came to nothing doubles with each, up to a quarter of an hour. */
#define FIRST_PAUSE (250 * ZRNDV_MS)
enum { DOUBLINGS_MAX = 12 };

/* It is made for a peer's first round, and lasts as long as the connection. */
struct zrndv_verbs_migration {
	struct zrndv_verbs_link *current; /* the one that is sending */
	const struct zrndv_nic_ops *own_ops;
	struct zrndv_nic_ops ops; /* what `current` has in their place */

	struct zrndv_verbs_link *old, *new; /* both NULL between rounds */
	enum step ours, theirs;		    /* the last that each side has sent */
	struct zrndv_upgrade_address address, their_address;
	bool connected, probing;
	uint32_t round, next_round;

	bool owes_abort; /* for the round before next_round */
	unsigned int aborts;
	bool listed;
	TAILQ_ENTRY(zrndv_verbs_migration) entry;
};

static void set_listed(struct zrndv_verbs_migration *migration, bool listed)
{
	struct zrndv_verbs_nic *verbs = zrndv_verbs_nic_of(migration->current->link.nic);

	if (listed && !migration->listed)
		TAILQ_INSERT_TAIL(&verbs->migrations, migration, entry);
	else if (!listed && migration->listed)
		TAILQ_REMOVE(&verbs->migrations, migration, entry);
	migration->listed = listed;
}

static const struct zrndv_nic_ops *own_ops(const struct zrndv_verbs_migration *migration,
					   const struct zrndv_verbs_link *link)
{
	return link == migration->current ? migration->own_ops : link->link.ops;
}

/* Ends the round, and closes the link that is not sending. */
static void end_round(struct zrndv_verbs_migration *migration)
{
	struct zrndv_verbs_link *other =
		migration->current == migration->old ? migration->new : migration->old;

	migration->old = migration->new = NULL;
	if (other)
		other->link.ops->close(&other->link);
}

/* Delivers the last frames of the old link, and lets the new one's follow. False if not yet. */
static bool hand_over(struct zrndv_verbs_migration *migration)
{
	struct zrndv_verbs_link *old = migration->old;

	if (migration->new->receiving)
		return true;
	if (!own_ops(migration, old)->drain(&old->link))
		return false;
	if (migration->theirs == SWITCHED && !old->rx_stopped)
		zrndv_verbs_start_receiving(&migration->new->link);
	return true;
}

static bool drain_both(struct zrndv_link *base)
{
	struct zrndv_verbs_migration *migration = zrndv_verbs_link_of(base)->migration;

	if (!migration->new)
		return migration->own_ops->drain(base);
	return hand_over(migration) &&
	       own_ops(migration, migration->new)->drain(&migration->new->link);
}

static void close_both(struct zrndv_link *base)
{
	struct zrndv_verbs_migration *migration = zrndv_verbs_link_of(base)->migration;

	end_round(migration);
	set_listed(migration, false);
	base->ops = migration->own_ops;
	zrndv_verbs_link_of(base)->migration = NULL;
	free(migration);
	base->ops->close(base);
}

static void make_current(struct zrndv_verbs_migration *migration, struct zrndv_verbs_link *link)
{
	if (migration->current) {
		migration->current->link.ops = migration->own_ops;
		migration->current->migration = NULL;
	}
	migration->current = link;
	migration->own_ops = link->link.ops;
	migration->ops = *link->link.ops;
	migration->ops.drain = drain_both;
	migration->ops.close = close_both;
	link->link.ops = &migration->ops;
	link->migration = migration;
}

/* NULL if there is no memory. */
static struct zrndv_verbs_migration *migration_of(struct zrndv_verbs_link *link)
{
	struct zrndv_verbs_migration *migration = link->migration;

	if (!migration && (migration = calloc(1, sizeof(*migration))))
		make_current(migration, link);
	return migration;
}

static void give_up(struct zrndv_verbs_migration *migration)
{
	end_round(migration);
	migration->current->migrate_after = zrndv_now() + (FIRST_PAUSE << migration->aborts);
	migration->aborts = zrndv_min(migration->aborts + 1, DOUBLINGS_MAX);
}

static bool is_free_to_move(const struct zrndv_verbs_link *link)
{
	const struct zrndv_verbs_migration *migration = link->migration;
	const struct zrndv_verbs_port *port = link->port;

	return link->sending && link->receiving && !link->link.err && !port->down &&
	       zrndv_params_allow(port->params, ZRNDV_RC) &&
	       zrndv_params_allow(port->params, ZRNDV_UD) &&
	       !(migration && (migration->new || migration->owes_abort));
}

bool zrndv_verbs_may_migrate(const struct zrndv_verbs_link *link, uint64_t now)
{
	return now >= link->migrate_after && is_free_to_move(link);
}

/* Makes the new link for the next round. False, with that round not begun, if it cannot. */
static bool begin_round(struct zrndv_verbs_migration *migration)
{
	struct zrndv_verbs_link *old = migration->current;
	struct zrndv_verbs_link_address address;
	struct zrndv_link *made;
	const char *why;

	if (zrndv_verbs_create_link(old->port,
				    old->link.transport == ZRNDV_RC ? ZRNDV_UD : ZRNDV_RC,
				    old->attempt, &made, &address, &why))
		return false;
	made->owner = old->link.owner;
	memcpy(migration->address.bytes, &address, sizeof(address));
	migration->old = old;
	migration->new = zrndv_verbs_link_of(made);
	migration->ours = migration->theirs = NOTHING;
	migration->connected = migration->probing = false;
	migration->round = migration->next_round++;
	set_listed(migration, true);
	return true;
}

void zrndv_verbs_migrate(struct zrndv_verbs_link *link)
{
	struct zrndv_verbs_migration *migration = migration_of(link);

	if (migration && !begin_round(migration))
		give_up(migration);
}

static bool send_step(struct zrndv_verbs_migration *migration, enum step step, uint32_t round)
{
	struct message message = { .step = step, .round = round };

	if (step == ADDRESS)
		message.address = migration->address;
	return !migration->current->port->send_oob(&migration->current->link, &message,
						   sizeof(message));
}

/*
 * Whether the old link can be left: it takes no new RDMA, has none under way, and has lost no
 * frame. If frames on the new link had to wait for that, a sender that went off to compute would
 * hold them up.
 */
static bool has_wound_down(struct zrndv_verbs_migration *migration)
{
	struct zrndv_verbs_link *old = migration->old;

	old->leaving = true;
	old->link.can_get = old->link.can_put = false;
	old->link.direct = ZRNDV_DIRECT_NEVER;
	if (old->memhs ||
	    (old->link.transport == ZRNDV_RC && zrndv_rc_link_of(&old->link)->segment_count))
		return false;
	return migration->own_ops->finish(&old->link) && !old->link.err;
}

/* Does the work for our next step, and says whether that step may be sent. */
static bool is_next_step_due(struct zrndv_verbs_migration *migration)
{
	struct zrndv_link *new = &migration->new->link;

	if (migration->theirs < migration->ours)
		return false;
	switch (migration->ours) {
	case NOTHING:
		return true;
	case ADDRESS:
		if (!migration->connected)
			migration->connected = !zrndv_verbs_connect(new, &migration->their_address);
		return migration->connected;
	case CONNECTED:
		if (!migration->probing)
			zrndv_verbs_probe(new);
		migration->probing = true;
		return migration->new->probe_passed;
	case PROBED:
		return has_wound_down(migration);
	default:
		return false;
	}
}

static void switch_links(struct zrndv_verbs_migration *migration)
{
	struct zrndv_verbs_link *old = migration->old, *new = migration->new;
	bool promoted = new->link.transport == ZRNDV_RC;

	/* The peer will close its end unannounced, so the old link's errors mean nothing now. */
	old->sending = false;
	new->lap = old->lap;
	new->lap_began = old->lap_began;
	new->traffic = old->traffic;
	migration->aborts = 0;
	make_current(migration, new);
	zrndv_verbs_start_sending(&new->link);
	new->port->event[promoted ? ZRNDV_VERBS_EV_RC_PROMOTED : ZRNDV_VERBS_EV_RC_DEMOTED]++;
	/* With no bytes, this tells the connection manager which link now sends. */
	new->port->send_oob(&new->link, NULL, 0);
}

static void advance(struct zrndv_verbs_migration *migration)
{
	struct zrndv_verbs_link *old = migration->old, *new = migration->new;

	while (!new->link.err && is_next_step_due(migration) &&
	       send_step(migration, migration->ours + 1, migration->round))
		if (++migration->ours == SWITCHED)
			switch_links(migration);
	if (new->link.err && migration->ours < PROBED) {
		zrndv_info("a peer stays on its transport: %s", fi_strerror(-new->link.err));
		/* The next round's MTU is the smaller of the two ends', so one has to remember. */
		old->attempt |= zrndv_verbs_next_attempt(&new->link) & ZRNDV_VERBS_SMALL_MTU;
		migration->owes_abort = true;
		give_up(migration);
		return;
	}
	/* The peer may have switched, and its frames on the new link may be lost. */
	if (new->link.err)
		zrndv_verbs_fail(migration->current, new->link.err, new->link.why);
	if (old->rx_stopped)
		zrndv_verbs_fail(migration->current, old->link.err, old->link.why);
	/* A finished UD link returns credits only out of band, and the peer may still need some. */
	if (migration->ours == SWITCHED && migration->theirs != SWITCHED)
		old->link.ops->finish(&old->link);
	if (migration->theirs == SWITCHED && hand_over(migration) && new->receiving &&
	    migration->ours == SWITCHED)
		end_round(migration);
}

void zrndv_verbs_migrations_poll(struct zrndv_verbs_nic *verbs)
{
	struct zrndv_verbs_migration *migration;

	ZRNDV_FOREACH_SAFE(migration, &verbs->migrations, entry) {
		if (migration->new && !migration->current->link.err)
			advance(migration);
		if (migration->current->link.err) {
			set_listed(migration, false);
			continue;
		}
		if (migration->owes_abort)
			migration->owes_abort =
				!send_step(migration, ABORT, migration->next_round - 1);
		set_listed(migration, migration->new || migration->owes_abort);
	}
}

/*
 * Only we know whether there is room for the peer in RC. And only we see our own direct reads and
 * writes, so the peer may be wrong in finding the link quiet.
 */
static bool agrees_to_move(struct zrndv_verbs_link *link)
{
	if (!is_free_to_move(link))
		return false;
	if (link->link.transport == ZRNDV_RC)
		return zrndv_verbs_lap(link, zrndv_now()) > ZRNDV_VERBS_QUIET_LAP / 2;
	return zrndv_verbs_nic_of(link->link.nic)->rc_peers < link->port->params->rc_limit;
}

static int on_message(struct zrndv_verbs_migration *migration, const struct message *message)
{
	if (message->round == migration->next_round && message->step == ADDRESS &&
	    !(agrees_to_move(migration->current) && begin_round(migration))) {
		migration->next_round++;
		migration->owes_abort = true;
		set_listed(migration, true);
		return 0;
	}
	if (!migration->new || message->round != migration->round) {
		/* A round that we have given up, or one that the peer gave up before its ADDRESS.
		 */
		if (message->round == migration->next_round && message->step == ABORT)
			migration->next_round++;
		return (int32_t)(message->round - migration->next_round) < 0 ? 0 : -EPROTO;
	}
	if (message->step == ABORT && migration->theirs < PROBED) {
		give_up(migration);
		return 0;
	}
	if (message->step != migration->theirs + 1U || message->step > SWITCHED ||
	    migration->theirs > migration->ours)
		return -EPROTO;
	migration->theirs = message->step;
	if (message->step == ADDRESS)
		migration->their_address = message->address;
	return 0;
}

/* During a round either link may be the UD one. After it, the old link's last words are dropped. */
static int pass_to_ud(struct zrndv_verbs_link *link, const void *bytes, size_t len)
{
	const struct zrndv_verbs_migration *migration = link->migration;

	if (migration && migration->new && migration->old->link.transport == ZRNDV_UD)
		link = migration->old;
	else if (migration && migration->new && migration->connected)
		link = migration->new;
	if (link->link.transport == ZRNDV_UD)
		return zrndv_ud_receive_oob(zrndv_ud_link_of(&link->link), bytes, len);
	return migration ? 0 : -EPROTO;
}

int zrndv_verbs_receive_oob(struct zrndv_link *base, const void *bytes, size_t len)
{
	struct zrndv_verbs_link *link = zrndv_verbs_link_of(base);
	const struct message *message = bytes;

	if (len < sizeof(message->step) || message->step < ADDRESS)
		return pass_to_ud(link, bytes, len);
	if (len != sizeof(*message) || !link->sending)
		return -EPROTO;
	if (!migration_of(link))
		return -FI_ENOMEM;
	zrndv_verbs_nic_of(base->nic)->migration_due = true;
	return on_message(link->migration, message);
}
