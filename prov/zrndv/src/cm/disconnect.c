/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Ends a failed connection, in this order: deliver the frames that did arrive, settle on the error
 * to report, write the records of cm/resync.h, tell the protocols, and close.
 */
#include "cm/disconnect.h"

#include "base/log.h"
#include "cm/accept.h"
#include "cm/connect.h"
#include "cm/diagnose.h"
#include "cm/fallback.h"
#include "cm/park.h"
#include "cm/resume.h"

void zrndv_disconnect_close(struct zrndv_peer *peer)
{
	struct zrndv_cm *cm = peer->cm;

	zrndv_sock_end_loan(peer->outgoing);
	zrndv_sock_end_loan(peer->incoming);
	zrndv_parking_end(peer);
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
	peer->features = 0;
	peer->said_goodbye = false;
	zrndv_sock_close(cm, &peer->outgoing);
	zrndv_sock_close(cm, &peer->incoming);
	if (zrndv_hash_added(peer))
		HASH_DELETE(hh, cm->by_id, peer);
	peer->hh.tbl = NULL;
}

/* Sets peer->err and peer->why to what the program should see, and logs them. */
static void report(struct zrndv_peer *peer, bool connected, bool goodbye)
{
	char text[ZRNDV_NAME_TEXT_MAX];

	if (goodbye) {
		peer->err = -FI_ESHUTDOWN;
		peer->why = "the peer closed its endpoint";
		return;
	}
	if (connected) {
		peer->cm->env.stats->event[ZRNDV_EV_PEER_LOST] += !peer->said_goodbye;
		if (peer->err == -FI_ETIMEDOUT || peer->err == -EHOSTUNREACH)
			zrndv_diagnose_silence(peer);
	}
	if (peer->resync.gap) {
		peer->err = ZRNDV_GAP_ERROR;
		peer->why = ZRNDV_GAP_TEXT;
	} else if (!connected && peer->lost && !(peer->lost == peer->err && peer->why)) {
		peer->err = peer->lost;
		peer->why = "the peer has gone, and has not come back";
	}
	zrndv_warn("%s: %s%s%s", zrndv_name_text(&peer->named.name, text), fi_strerror(-peer->err),
		   peer->why ? ": " : "", peer->why ? peer->why : "");
}

/*
 * Delivers the frames that the peer left, oldest link first, unless it has broken the protocol.
 * False if that must be tried again.
 */
static bool drain(struct zrndv_peer *peer)
{
	if (peer->err == -EPROTO)
		return true;
	if (zrndv_fallback_drain(peer) == -FI_EAGAIN)
		return false;
	if (peer->state != ZRNDV_PEER_CONNECTED)
		return true;
	do
		if (!peer->bootstrap->ops->drain(peer->bootstrap))
			return false;
	while (zrndv_resume_next_socket(peer));
	return zrndv_upgrade_drain(peer);
}

static void reset_connection(struct zrndv_peer *peer)
{
	zrndv_disconnect_close(peer);
	zrndv_peer_set_canonical(peer, peer);
	TAILQ_REMOVE(&peer->cm->failed, peer, fail_entry);
	peer->err = 0;
}

/*
 * The program accepted the gap while this handshake was under way, and the handshake has failed on
 * the old tx record. The operations posted since then must not fail with it, so they stay queued
 * while we connect again without the record.
 */
static void reconnect(struct zrndv_peer *peer)
{
	zrndv_resync_end_streams(peer, false);
	reset_connection(peer);
	peer->lost = -FI_ECONNRESET;
	zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTING);
	peer->cm->callbacks->ready(peer);
	zrndv_connect_start(peer);
}

bool zrndv_disconnect_failed(struct zrndv_peer *peer)
{
	struct zrndv_cm *cm = peer->cm;
	bool connected, goodbye;

	assert(peer->err && peer->state != ZRNDV_PEER_IDLE);
	/* The peer's last frames may lie behind a request or a reply that we have not read yet. */
	if (peer->state == ZRNDV_PEER_REQ_SENT && peer->err != ZRNDV_GAP_ERROR)
		zrndv_accept_all(cm);
	if (zrndv_connect_awaits_reply(peer))
		zrndv_connect_read_reply(peer);
	if (!drain(peer))
		return false;
	if (peer->resync.gap_accepted && !cm->callbacks->count_ops(peer).used) {
		reconnect(peer);
		return true;
	}

	connected = peer->state == ZRNDV_PEER_CONNECTED;
	/* With FI_ESHUTDOWN, it is we who end a connected endpoint's connection in good order. */
	goodbye = peer->err == -FI_ESHUTDOWN || (connected && peer->bootstrap->goodbye);
	report(peer, connected, goodbye);
	if (connected && !goodbye)
		zrndv_park_suspect_host(peer);
	zrndv_resync_end_streams(peer, goodbye);
	/*
	 * Remember the loss if the peer was ever there. One that never answered may just be
	 * starting late, and gets the whole connect timeout again.
	 */
	if (connected || zrndv_fallback_continues(peer) || peer->resync.gap ||
	    peer->resync.tx_record.completed || (peer->bootstrap && peer->err == -FI_ECONNRESET))
		peer->lost = peer->err;
	cm->callbacks->lost(peer);
	reset_connection(peer);
	zrndv_peer_enter(peer, ZRNDV_PEER_IDLE);
	return true;
}

void zrndv_peer_forget(struct zrndv_peer *peer)
{
	if (peer->lost == ZRNDV_GAP_ERROR)
		peer->lost = 0;
	/* A handshake that is under way has sent the tx record already, so it must end first. */
	if (peer->state == ZRNDV_PEER_IDLE)
		zrndv_resync_clear(peer);
	else
		peer->resync.gap_accepted = peer->resync.gap || peer->resync.tx_record.completed;
	zrndv_peer_put(peer);
}
