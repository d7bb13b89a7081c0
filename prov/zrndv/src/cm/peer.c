/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer's life as an object: finding and freeing it, its state, its aliases, and marking it as
 * failed.
 */
#include "cm/peer.h"

#include "cm/cm.h"
#include "cm/departed.h"

static bool may_be_dead(const struct zrndv_peer *peer)
{
	return peer->lost && peer->lost != -FI_ESHUTDOWN;
}

struct zrndv_peer *zrndv_peer_new(struct zrndv_cm *cm, const struct zrndv_name *name)
{
	struct zrndv_peer *peer, *endpoint = NULL;
	struct zrndv_name first = *name;

	first.context = 0;
	if (name->context && !(endpoint = zrndv_peer_get(cm, &first)))
		return NULL;
	peer = cm->callbacks->create(cm);
	if (!peer) {
		if (endpoint)
			zrndv_peer_put(endpoint);
		return NULL;
	}
	*peer = (struct zrndv_peer){ .canonical = peer, .refs = 1, .cm = cm, .named.name = *name };
	if (endpoint) {
		peer->endpoint = endpoint;
		peer->canonical = endpoint->canonical;
		peer->lost = may_be_dead(endpoint) ? -FI_ECONNRESET : 0;
		LIST_INSERT_HEAD(&endpoint->contexts, peer, context_entry);
	}
	TAILQ_INSERT_TAIL(&cm->peers, peer, entry);
	return peer;
}

struct zrndv_peer *zrndv_peer_get(struct zrndv_cm *cm, const struct zrndv_name *name)
{
	struct zrndv_named *named = zrndv_directory_find(cm->by_name, name);
	struct zrndv_peer *peer;

	if (named) {
		/* The peer may have been inserted by host and service, which give no token. */
		if (zrndv_name_has_token(name))
			memcpy(named->name.token, name->token, sizeof(name->token));
		if (zrndv_name_addresses(name) > zrndv_name_addresses(&named->name))
			memcpy(named->name.other, name->other, sizeof(name->other));
		peer = zrndv_container(named, struct zrndv_peer, named);
		zrndv_peer_hold(peer);
		return peer;
	}
	peer = zrndv_peer_new(cm, name);
	if (!peer)
		return NULL;
	if (zrndv_directory_add(&cm->by_name, &peer->named)) {
		zrndv_peer_free(peer);
		return NULL;
	}
	if (!peer->endpoint)
		peer->lost = zrndv_departed_take(&cm->departed, name);
	return peer;
}

void zrndv_peer_free(struct zrndv_peer *peer)
{
	struct zrndv_peer *endpoint = peer->endpoint;

	assert(!peer->bootstrap && !peer->outgoing && !peer->incoming);
	zrndv_rx_record_release(peer);
	if (may_be_dead(peer) && !endpoint && zrndv_hash_added(&peer->named))
		zrndv_departed_add(&peer->cm->departed, &peer->named.name, peer->lost);
	zrndv_directory_remove(&peer->cm->by_name, &peer->named);
	if (peer->cm->to_check == peer)
		peer->cm->to_check = TAILQ_NEXT(peer, entry);
	TAILQ_REMOVE(&peer->cm->peers, peer, entry);
	if (endpoint)
		LIST_REMOVE(peer, context_entry);
	peer->cm->callbacks->destroy(peer);
	if (endpoint)
		zrndv_peer_put(endpoint);
}

static void add_to_connecting(struct zrndv_peer *peer)
{
	TAILQ_INSERT_TAIL(&peer->cm->connecting, peer, connecting_entry);
	peer->cm->connecting_count++;
}

void zrndv_peer_await_ack(struct zrndv_peer *peer)
{
	assert(peer->state == ZRNDV_PEER_REQ_SENT && !peer->connect.req_unacked);
	peer->connect.req_unacked = true;
	add_to_connecting(peer);
}

void zrndv_peer_enter(struct zrndv_peer *peer, enum zrndv_peer_state state)
{
	assert(state != ZRNDV_PEER_IDLE || (peer->state != ZRNDV_PEER_IDLE && !peer->bootstrap));
	assert(state < ZRNDV_PEER_REQ_SENT || peer->bootstrap);
	if (peer->state == ZRNDV_PEER_IDLE)
		zrndv_peer_hold(peer);
	if (zrndv_peer_is_connecting(peer)) {
		TAILQ_REMOVE(&peer->cm->connecting, peer, connecting_entry);
		peer->cm->connecting_count--;
	}
	peer->connect.req_unacked = false;
	if (state == ZRNDV_PEER_CONNECTING)
		add_to_connecting(peer);
	peer->cm->requests_sent +=
		(size_t)(state == ZRNDV_PEER_REQ_SENT) - (peer->state == ZRNDV_PEER_REQ_SENT);
	peer->state = state;
	if (state == ZRNDV_PEER_IDLE)
		zrndv_peer_put(peer);
}

void zrndv_peer_fail(struct zrndv_peer *peer, int err, const char *why)
{
	assert(err < 0);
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
	assert(peer->state != ZRNDV_PEER_IDLE);
	zrndv_peer_fail(peer, err, why);
	peer->err = err;
	peer->why = why;
}

void zrndv_peer_link_failed(struct zrndv_link *link)
{
	zrndv_peer_fail(link->owner, link->err, link->why);
}

void zrndv_peer_set_canonical(struct zrndv_peer *peer, struct zrndv_peer *canonical)
{
	struct zrndv_peer *old = peer->canonical, *context;

	if (canonical == old || peer->endpoint || canonical->endpoint)
		return;
	if (canonical != peer)
		zrndv_peer_hold(canonical);
	peer->canonical = canonical;
	LIST_FOREACH(context, &peer->contexts, context_entry)
		context->canonical = canonical;
	peer->cm->callbacks->aliased(peer);
	if (old != peer)
		zrndv_peer_put(old);
}

int zrndv_peer_identify(struct zrndv_peer *peer, uint64_t id)
{
	struct zrndv_peer *known;

	/* The two handshakes of a fallback must be with one worker. */
	if (zrndv_hash_added(peer) && peer->id != id)
		return -EPROTO;
	peer->id = id;
	HASH_FIND(hh, peer->cm->by_id, &id, sizeof(id), known);
	if (known) {
		zrndv_peer_set_canonical(peer, known);
		return 0;
	}
	HASH_ADD(hh, peer->cm->by_id, id, sizeof(peer->id), peer);
	return zrndv_hash_added(peer) ? 0 : -FI_ENOMEM;
}
