/* SPDX-License-Identifier: BSD-2-Clause */
/* The conditions that hold a peer's frames back during the handshake. */
#include "cm/tx.h"

#include "cm/cm.h"
#include "cm/fallback.h"

/*
 * Frames normally follow our request at once. Whether they must instead wait until we have read the
 * peer's handshake message.
 */
static bool must_await_handshake(const struct zrndv_peer *peer)
{
	if (peer->connect.req_unacked || zrndv_fallback_continues(peer))
		return true;
	/*
	 * The peer closed in good order. A name with a token is never used again, so whatever
	 * listens on its port now will probably reject us, and our frames would be lost.
	 */
	if (peer->lost == -FI_ESHUTDOWN)
		return zrndv_name_has_token(&peer->named.name);
	/* After any other loss, the peer's tx record may show a gap, which must fail our sends. */
	return peer->lost;
}

void zrndv_tx_try_start(struct zrndv_peer *peer)
{
	int err;

	/*
	 * A tx record must pass first. And if FI_ZRNDV_TRANSPORTS leaves out the transport of the
	 * bootstrap link, that link serves only the upgrade, which sets peer->tx itself.
	 */
	if (peer->tx || peer->resync.tx_record.completed || peer->state == ZRNDV_PEER_CONNECTING ||
	    (peer->state != ZRNDV_PEER_CONNECTED && must_await_handshake(peer)) ||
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
