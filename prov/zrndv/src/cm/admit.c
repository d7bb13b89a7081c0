/* SPDX-License-Identifier: BSD-2-Clause */
/* Which peer a checked hello belongs to, what it ends, and how it is answered. */
#include "cm/fallback.h"
#include "cm/handshake.h"

/* Between tries to pass descriptors, while too many are on their way between processes. */
#define PASS_AGAIN_AFTER (50 * ZRNDV_MS)

static struct zrndv_peer *known_as(struct zrndv_cm *cm, const struct zrndv_name *name)
{
	struct zrndv_named *named = zrndv_directory_find(cm->by_name, name);

	return named ? zrndv_container(named, struct zrndv_peer, named) : NULL;
}

static bool has_hung_up(const struct zrndv_peer *peer)
{
	return zrndv_channel_hung_up(peer->dialled) || zrndv_channel_hung_up(peer->accepted);
}

/*
 * Whether the peer is another endpoint than the caller, and alive for all we know. Hosts behind
 * different NATs may give the same name. A successor calls from where its predecessor was.
 */
static bool is_namesake(const struct zrndv_peer *peer, const struct zrndv_channel *channel,
			const struct zrndv_name *seen)
{
	struct zrndv_name theirs;

	if (!peer || peer->state != ZRNDV_PEER_CONNECTED || peer->err ||
	    peer->id == channel->greeting.id || has_hung_up(peer))
		return false;
	theirs = peer->named.name;
	if (peer->accepted || peer->dialled)
		zrndv_channel_remote(peer->accepted ? peer->accepted : peer->dialled, &theirs);
	return !IN6_ARE_ADDR_EQUAL(&theirs.ip, &seen->ip);
}

/* The name under which the caller is known here. It is the caller's own, with two exceptions. */
static struct zrndv_name caller_name(struct zrndv_cm *cm, const struct zrndv_channel *channel)
{
	const struct zrndv_greeting *hello = &channel->greeting;
	struct zrndv_name seen = hello->to, alias;
	bool remote = zrndv_channel_remote(channel, &seen);
	struct zrndv_peer *by_own = known_as(cm, &hello->from), *by_alias;

	memcpy(seen.token, hello->from.token, sizeof(seen.token));
	alias = seen;
	alias.port = hello->from.port;
	by_alias = known_as(cm, &alias);

	/* One that listens on every address may be known by the one that it calls from. */
	if (by_alias && hello->wildcard && !by_own)
		return alias;
	/* One whose name is taken goes by the address of its NAT, and keeps that when it returns.
	 */
	if (remote && by_alias && by_alias->id == hello->id && !(by_own && by_own->id == hello->id))
		return alias;
	if (remote && is_namesake(by_own, channel, &seen))
		return by_alias && by_alias->state == ZRNDV_PEER_CONNECTED ? seen : alias;
	return hello->from;
}

/* The caller reaches the same verdict on our hello. */
static bool crosses_ours(const struct zrndv_peer *peer, const struct zrndv_channel *channel)
{
	return peer->state == ZRNDV_PEER_GREETED && peer->dialled->local == channel->local &&
	       !zrndv_fallback_continues(peer) &&
	       zrndv_name_same_port(&channel->greeting.to, &peer->cm->name) &&
	       zrndv_name_same_port(&channel->greeting.from, &peer->named.name);
}

static void adopt(struct zrndv_peer *peer, struct zrndv_channel *channel)
{
	int err;

	zrndv_accept_unlist(peer->cm, channel);
	peer->accepted = channel;
	channel->watch.role = ZRNDV_ROLE_OPEN;
	err = zrndv_peer_establish(peer, channel);
	if (err)
		zrndv_peer_fail(peer, err, NULL);
}

static void pair(struct zrndv_peer *peer, struct zrndv_channel *channel)
{
	struct zrndv_greeting answer = zrndv_greeting_make(peer->cm, ZRNDV_PAIRED, NULL);
	int err = zrndv_greeting_send(channel, &answer, NULL);

	adopt(peer, channel);
	/*
	 * If this caller has gone, our own call may have reached its successor, which would take
	 * our replies for answers to its own operations. A failed peer is heard, and gets none.
	 * A host that was reset closes no socket; there the successor learns it from our notice.
	 */
	if (!err && zrndv_channel_hung_up(channel))
		err = -FI_ECONNRESET;
	if (err)
		zrndv_peer_fail(peer, err, NULL);
	zrndv_peer_converge(peer);
}

/* `peer` is NULL if there was no memory for it. */
static void welcome(struct zrndv_cm *cm, struct zrndv_peer *peer, struct zrndv_channel *channel)
{
	const struct zrndv_greeting *hello = &channel->greeting;
	int err = -FI_ENOMEM;

	if (peer && peer->ledger.claim.reader && peer->ledger.claim.reader != hello->id)
		zrndv_ledger_settle(peer);
	if (peer)
		err = zrndv_peer_greet(peer, channel, ZRNDV_WELCOME);

	/* This passes as other processes take their hellos, and a refusal would lose frames. */
	if (err == -ETOOMANYREFS) {
		zrndv_accept_park(cm, channel, zrndv_now() + PASS_AGAIN_AFTER);
	} else if (err) {
		zrndv_accept_refuse(cm, channel,
				    channel->local && zrndv_greeting_shares_tcp(cm, hello) ?
					    ZRNDV_NO_SHARED_MEMORY :
					    ZRNDV_NO_RESOURCES);
	} else {
		peer->ledger.reader = hello->id;
		zrndv_channel_close(cm, &peer->dialled);
		adopt(peer, channel);
	}
}

/* The caller could not map our memory, and goes on by TCP. */
static void admit_continuation(struct zrndv_cm *cm, struct zrndv_channel *channel)
{
	struct zrndv_peer *peer =
		channel->local ? NULL : zrndv_fallback_find(cm, &channel->greeting);

	if (!peer ||
	    (!peer->fallback && zrndv_fallback_begin(peer, channel->greeting.stream.number))) {
		zrndv_accept_drop(cm, channel);
	} else if (peer->state == ZRNDV_PEER_GREETED) {
		pair(peer, channel);
	} else {
		welcome(cm, peer, channel);
		if (peer->state != ZRNDV_PEER_CONNECTED)
			zrndv_peer_fail(peer, -FI_ECONNRESET, NULL);
	}
}

/*
 * Whether the hello needs a peer of its own, which only receives: this one has a connection, or
 * its program has yet to accept a gap that the caller's program has accepted.
 */
static bool is_taken(const struct zrndv_peer *peer, const struct zrndv_greeting *hello)
{
	if (peer->ledger.refuted && peer->ledger.claim.reader == hello->id && !hello->remembers)
		return true;
	return peer->bootstrap &&
	       (peer->state != ZRNDV_PEER_DIALLING || zrndv_fallback_continues(peer));
}

static void answer(struct zrndv_peer *peer, struct zrndv_channel *channel)
{
	const struct zrndv_greeting *hello = &channel->greeting;
	struct zrndv_cm *cm = peer->cm;

	if (peer->err && !crosses_ours(peer, channel)) {
		zrndv_accept_park(cm, channel, 0);
	} else if (!zrndv_ledger_covers(cm, channel)) {
		/* A connection that exists is another alias's, and has lost nothing. */
		if (peer->state != ZRNDV_PEER_CONNECTED)
			zrndv_ledger_report_gap(peer, false);
		zrndv_accept_refuse(cm, channel, ZRNDV_MESSAGES_LOST);
	} else if (crosses_ours(peer, channel)) {
		pair(peer, channel);
	} else if (channel->local && zrndv_fallback_pending(peer)) {
		zrndv_accept_refuse(cm, channel, ZRNDV_NO_SHARED_MEMORY);
	} else if (is_taken(peer, hello)) {
		peer = zrndv_peer_new(cm, &peer->named.name);
		welcome(cm, peer, channel);
		if (peer)
			zrndv_peer_put(peer);
	} else {
		welcome(cm, peer, channel);
	}
}

static void admit_to(struct zrndv_peer *peer, struct zrndv_channel *channel)
{
	const struct zrndv_greeting *hello = &channel->greeting;
	struct zrndv_cm *cm = peer->cm;
	struct zrndv_receipt *receipt;

	/* An answer that we have yet to read may begin the very stream that this hello claims. */
	if (zrndv_dial_awaits_answer(peer))
		zrndv_dial_read_answer(peer);

	receipt = zrndv_ledger_receipt(cm, hello);
	if (receipt && hello->stream.number <= receipt->number) {
		/* A later hello has overtaken it. */
		zrndv_accept_drop(cm, channel);
		return;
	}
	if (receipt && receipt->open) {
		zrndv_peer_fail(receipt->peer, -FI_ECONNRESET, "the peer has lost the connection");
		zrndv_accept_park(cm, channel, 0);
		return;
	}
	if (peer->state == ZRNDV_PEER_CONNECTED && (peer->id != hello->id || has_hung_up(peer)))
		zrndv_peer_fail(peer, -FI_ECONNRESET, "the peer has started again");
	answer(peer, channel);
}

void zrndv_admit(struct zrndv_cm *cm, struct zrndv_channel *channel)
{
	struct zrndv_name name;
	struct zrndv_peer *peer;

	if (channel->greeting.continues) {
		admit_continuation(cm, channel);
		return;
	}
	name = caller_name(cm, channel);
	peer = zrndv_peer_get(cm, &name);
	if (!peer) {
		zrndv_accept_refuse(cm, channel, ZRNDV_NO_RESOURCES);
		return;
	}
	admit_to(peer, channel);
	zrndv_peer_put(peer);
}
