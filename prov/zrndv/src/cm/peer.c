/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/peer.h"

#include "base/log.h"
#include "cm/cm.h"
#include "cm/diagnose.h"
#include "cm/fallback.h"
#include "cm/handshake.h"
#include "cm/notice.h"
#include "nic/tcp/tcp.h"

struct zrndv_peer *zrndv_peer_new(struct zrndv_cm *cm, const struct zrndv_name *name)
{
	struct zrndv_peer *peer = cm->callbacks->create(cm);

	if (!peer)
		return NULL;
	*peer = (struct zrndv_peer){ .canonical = peer, .refs = 1, .cm = cm, .named.name = *name };
	TAILQ_INSERT_TAIL(&cm->peers, peer, entry);
	return peer;
}

struct zrndv_peer *zrndv_peer_get(struct zrndv_cm *cm, const struct zrndv_name *name)
{
	struct zrndv_named *named = zrndv_directory_find(cm->by_name, name);
	struct zrndv_peer *peer;

	if (named) {
		if (zrndv_name_has_token(name))
			memcpy(named->name.token, name->token, sizeof(name->token));
		peer = zrndv_container(named, struct zrndv_peer, named);
		zrndv_peer_hold(peer);
		return peer;
	}
	peer = zrndv_peer_new(cm, name);
	if (peer && zrndv_directory_add(&cm->by_name, &peer->named)) {
		zrndv_peer_free(peer);
		return NULL;
	}
	return peer;
}

void zrndv_peer_forget(struct zrndv_peer *peer)
{
	if (peer->lost == ZRNDV_GAP_ERROR)
		peer->lost = 0;
	if (peer->state == ZRNDV_PEER_IDLE)
		zrndv_ledger_settle(peer);
	else
		peer->ledger.forgiven = peer->ledger.gap || peer->ledger.claim.completed;
	zrndv_peer_put(peer);
}

void zrndv_peer_free(struct zrndv_peer *peer)
{
	zrndv_ledger_release(peer);
	zrndv_directory_remove(&peer->cm->by_name, &peer->named);
	TAILQ_REMOVE(&peer->cm->peers, peer, entry);
	peer->cm->callbacks->destroy(peer);
}

void zrndv_peer_enter(struct zrndv_peer *peer, enum zrndv_peer_state state)
{
	if (peer->state == ZRNDV_PEER_IDLE)
		zrndv_peer_hold(peer);
	if (zrndv_peer_is_dialling(peer))
		TAILQ_REMOVE(&peer->cm->dialling, peer, dial_entry);
	peer->dial.unconfirmed = false;
	if (state == ZRNDV_PEER_DIALLING)
		TAILQ_INSERT_TAIL(&peer->cm->dialling, peer, dial_entry);
	peer->state = state;
	if (state == ZRNDV_PEER_IDLE)
		zrndv_peer_put(peer);
}

void zrndv_peer_fail(struct zrndv_peer *peer, int err, const char *why)
{
	if (peer->err || peer->state == ZRNDV_PEER_IDLE)
		return;
	peer->err = err;
	peer->why = why;
	TAILQ_INSERT_TAIL(&peer->cm->failed, peer, fail_entry);
	peer->cm->turn_at = 0;
	if (peer->bootstrap)
		zrndv_link_fail(peer->bootstrap, err, why);
	if (peer->tx)
		zrndv_link_fail(peer->tx, err, why);
}

void zrndv_peer_fail_for(struct zrndv_peer *peer, int err, const char *why)
{
	zrndv_peer_fail(peer, err, why);
	peer->err = err;
	peer->why = why;
}

void zrndv_peer_link_failed(struct zrndv_link *link)
{
	zrndv_peer_fail(link->owner, link->err, link->why);
}

/* Whether our frames wait until we have read the peer's greeting. */
static bool awaits_greeting(const struct zrndv_peer *peer)
{
	if (peer->dial.unconfirmed || zrndv_fallback_continues(peer))
		return true;
	/* A name with a token is never taken again: what listens there now is likely a stranger. */
	if (peer->lost == -FI_ESHUTDOWN)
		return zrndv_name_has_token(&peer->named.name);
	/* After any other end, its greeting may claim messages that we never got. */
	return peer->lost;
}

void zrndv_peer_start_sending(struct zrndv_peer *peer)
{
	int err;

	/* Where TCP may carry no data, that waits for verbs. */
	if (peer->tx || peer->ledger.claim.completed || peer->state == ZRNDV_PEER_DIALLING ||
	    (peer->state != ZRNDV_PEER_CONNECTED && awaits_greeting(peer)) ||
	    !zrndv_params_allow(peer->cm->env.params, peer->bootstrap->transport))
		return;
	err = zrndv_fallback_resend(peer);
	if (err) {
		zrndv_peer_fail(peer, err, NULL);
		return;
	}
	peer->tx = peer->bootstrap;
	peer->cm->callbacks->ready(peer);
}

void zrndv_peer_confirm(struct zrndv_peer *peer)
{
	zrndv_peer_enter(peer, ZRNDV_PEER_GREETED);
	zrndv_peer_start_sending(peer);
}

/* The greeting that opens our next stream, or goes on with the one that began in a ring. */
static struct zrndv_greeting introduce(struct zrndv_peer *peer, enum zrndv_greeting_kind kind)
{
	struct zrndv_greeting greeting =
		zrndv_greeting_make(peer->cm, kind, kind == ZRNDV_HELLO ? &peer->named.name : NULL);

	greeting.continues = zrndv_fallback_continues(peer);
	if (!greeting.continues)
		zrndv_ledger_begin_stream(peer);
	greeting.stream = peer->ledger.stream;
	greeting.remembers = peer->lost != 0;
	greeting.claim = peer->ledger.claim;
	if (greeting.claim.completed)
		greeting.claim.sent_at = zrndv_now();
	return greeting;
}

int zrndv_peer_greet(struct zrndv_peer *peer, struct zrndv_channel *channel,
		     enum zrndv_greeting_kind kind)
{
	struct zrndv_cm *cm = peer->cm;
	struct zrndv_nic *nic = zrndv_cm_nic(cm, channel->local ? ZRNDV_SHM : ZRNDV_TCP);
	struct zrndv_greeting greeting = introduce(peer, kind);
	int fds[ZRNDV_SHM_FDS] = { -1, -1 };
	struct zrndv_link *link = NULL;
	int err = -FI_ENOMEM;

	if (nic && channel->local)
		err = zrndv_shm_link(nic, channel->watch.fd, channel->pid, &link, &greeting.card,
				     fds);
	else if (nic)
		link = zrndv_tcp_link(nic, channel->watch.fd);
	if (!link)
		return err;
	link->owner = peer;
	err = zrndv_greeting_send(channel, &greeting, channel->local ? fds : NULL);
	zrndv_shm_sent(fds);

	/* One that said hello and left may have sent frames, which only the link can read. */
	if (err && (kind == ZRNDV_HELLO || err != -FI_ECONNRESET)) {
		link->ops->close(link);
		return err;
	}
	peer->bootstrap = link;
	channel->peer = peer;
	zrndv_peer_enter(peer, ZRNDV_PEER_GREETED);
	if (kind != ZRNDV_HELLO)
		return 0;
	if (channel->local || zrndv_channel_acknowledged(channel)) {
		zrndv_peer_start_sending(peer);
	} else {
		peer->dial.unconfirmed = true;
		TAILQ_INSERT_TAIL(&cm->dialling, peer, dial_entry);
	}
	return 0;
}

static void set_source(struct zrndv_peer *peer, struct zrndv_peer *source)
{
	struct zrndv_peer *old = peer->canonical;

	if (source == old)
		return;
	if (source != peer)
		zrndv_peer_hold(source);
	peer->canonical = source;
	peer->cm->callbacks->aliased(peer);
	if (old != peer)
		zrndv_peer_put(old);
}

/* An endpoint may be known by several addresses. Its id shows that they are one. */
static int identify(struct zrndv_peer *peer, uint64_t id)
{
	struct zrndv_peer *known;

	peer->id = id;
	HASH_FIND(hh, peer->cm->by_id, &id, sizeof(id), known);
	if (known) {
		set_source(peer, known);
		return 0;
	}
	HASH_ADD(hh, peer->cm->by_id, id, sizeof(peer->id), peer);
	return zrndv_hash_added(peer) ? 0 : -FI_ENOMEM;
}

static int start_reading(struct zrndv_peer *peer, const struct zrndv_channel *channel)
{
	const struct zrndv_greeting *greeting = &channel->greeting;

	if (!channel->local)
		return zrndv_tcp_accept(peer->bootstrap, channel->watch.fd, greeting->frame_max);
	if (channel->fds[ZRNDV_SHM_FDS - 1] == -EMFILE)
		return -FI_EMFILE;
	return zrndv_shm_accept(peer->bootstrap, &greeting->card, channel->fds);
}

/* We could not map the memory that came with this greeting. */
static int continue_by_tcp(struct zrndv_peer *peer, const struct zrndv_greeting *greeting, int err)
{
	if (err == -EPROTO || !zrndv_greeting_shares_tcp(peer->cm, greeting))
		return err;
	err = zrndv_fallback_begin(peer, greeting->stream.number);
	if (!err && !peer->err)
		zrndv_dial_start(peer);
	return err;
}

int zrndv_peer_establish(struct zrndv_peer *peer, struct zrndv_channel *channel)
{
	const struct zrndv_greeting *greeting = &channel->greeting;
	bool judged = greeting->prefix.kind == ZRNDV_WELCOME && greeting->claim.completed;
	int err = zrndv_ledger_accept_stream(peer, greeting);

	channel->peer = peer;
	peer->lost = 0;
	zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTED);
	if (!peer->ledger.claim.completed)
		zrndv_ledger_settle(peer);
	if (err)
		return err;
	if (judged || greeting->continues || (peer->dialled && peer->accepted))
		zrndv_notice_send(peer, channel, judged ? ZRNDV_CLAIM_COVERED : ZRNDV_NO_CLAIM);
	err = start_reading(peer, channel);
	if (err)
		return channel->local ? continue_by_tcp(peer, greeting, err) : err;
	zrndv_peer_start_sending(peer);
	err = identify(peer, greeting->id);
	if (!err && !channel->local)
		err = zrndv_upgrade_begin(peer);
	return err ? err : zrndv_channel_settle(peer->cm, channel);
}

void zrndv_peer_converge(struct zrndv_peer *peer)
{
	int err;

	if (!peer->accepted || peer->accepted->local ||
	    peer->dialled->watch.role != ZRNDV_ROLE_OPEN)
		return;
	err = zrndv_channel_settle(peer->cm, peer->dialled);
	if (err)
		zrndv_peer_fail(peer, err, NULL);
	else if (peer->id != peer->cm->id)
		zrndv_tcp_converge(peer->bootstrap, peer->cm->id > peer->id);
}

void zrndv_peer_close(struct zrndv_peer *peer)
{
	struct zrndv_cm *cm = peer->cm;

	zrndv_upgrade_close(peer);
	for (size_t i = 0; i < ZRNDV_COUNT(peer->extra_rail); i++) {
		if (peer->extra_rail[i])
			peer->extra_rail[i]->ops->close(peer->extra_rail[i]);
		peer->extra_rail[i] = NULL;
	}
	zrndv_fallback_close(peer);
	if (peer->bootstrap)
		peer->bootstrap->ops->close(peer->bootstrap);
	peer->bootstrap = peer->tx = NULL;
	zrndv_channel_close(cm, &peer->dialled);
	zrndv_channel_close(cm, &peer->accepted);
	if (zrndv_hash_added(peer))
		HASH_DELETE(hh, cm->by_id, peer);
	peer->hh.tbl = NULL;
}

static void report(struct zrndv_peer *peer, bool connected, bool goodbye)
{
	char text[ZRNDV_NAME_TEXT_MAX];

	if (goodbye) {
		peer->err = -FI_ESHUTDOWN;
		peer->why = "the peer closed its endpoint";
		return;
	}
	if (connected) {
		peer->cm->env.stats->event[ZRNDV_EV_PEER_LOST]++;
		if (peer->err == -FI_ETIMEDOUT || peer->err == -EHOSTUNREACH)
			zrndv_diagnose_silence(peer);
	}
	if (peer->ledger.gap) {
		peer->err = ZRNDV_GAP_ERROR;
		peer->why = zrndv_gap_text;
	} else if (!connected && peer->lost && !(peer->lost == peer->err && peer->why)) {
		peer->err = peer->lost;
		peer->why = "the peer has gone, and has not come back";
	}
	zrndv_warn("%s: %s%s%s", zrndv_name_text(&peer->named.name, text), fi_strerror(-peer->err),
		   peer->why ? ": " : "", peer->why ? peer->why : "");
}

/* False if that must be tried again. */
static bool drain(struct zrndv_peer *peer)
{
	if (peer->err == -EPROTO)
		return true;
	if (zrndv_fallback_drain(peer) == -FI_EAGAIN)
		return false;
	return peer->state != ZRNDV_PEER_CONNECTED ||
	       (peer->bootstrap->ops->drain(peer->bootstrap) && zrndv_upgrade_drain(peer));
}

static void leave_failure(struct zrndv_peer *peer)
{
	zrndv_peer_close(peer);
	set_source(peer, peer);
	TAILQ_REMOVE(&peer->cm->failed, peer, fail_entry);
	peer->err = 0;
}

/*
 * The program accepted the gap while this handshake was under way. The operations that it has
 * posted since must not fail with it, so they wait for one more.
 */
static void dial_again(struct zrndv_peer *peer)
{
	zrndv_ledger_end_streams(peer, false);
	leave_failure(peer);
	peer->lost = -FI_ECONNRESET;
	zrndv_peer_enter(peer, ZRNDV_PEER_DIALLING);
	peer->cm->callbacks->ready(peer);
	zrndv_dial_start(peer);
}

bool zrndv_peer_end(struct zrndv_peer *peer)
{
	struct zrndv_cm *cm = peer->cm;
	bool connected, goodbye;

	/* Its last words may lie behind a greeting that we have not read. */
	if (peer->state == ZRNDV_PEER_GREETED && peer->err != ZRNDV_GAP_ERROR)
		zrndv_accept_all(cm);
	if (zrndv_dial_awaits_answer(peer))
		zrndv_dial_read_answer(peer);
	if (!drain(peer))
		return false;
	if (peer->ledger.forgiven && !cm->callbacks->tally(peer).used) {
		dial_again(peer);
		return true;
	}

	connected = peer->state == ZRNDV_PEER_CONNECTED;
	goodbye = connected && peer->bootstrap->goodbye;
	report(peer, connected, goodbye);
	zrndv_ledger_end_streams(peer, goodbye);
	if (connected || zrndv_fallback_continues(peer) || peer->ledger.gap ||
	    peer->ledger.claim.completed || (peer->bootstrap && peer->err == -FI_ECONNRESET))
		peer->lost = peer->err;
	cm->callbacks->lost(peer);
	leave_failure(peer);
	zrndv_peer_enter(peer, ZRNDV_PEER_IDLE);
	return true;
}
