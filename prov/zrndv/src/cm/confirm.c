/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends and receives confirmations. */
#include "cm/confirm.h"

#include <unistd.h>

#include "cm/cm.h"
#include "cm/fallback.h"
#include "cm/park.h"
#include "cm/tx.h"

/* Every control message begins with a 32-bit type. The lower ones are cm/upgrade.c's. */
enum { CONFIRM_TYPE = 16 };

struct confirm {
	uint32_t type, result;
	uint64_t id, number; /* Of the worker, and of the stream, that the sender is reading. */
};

_Static_assert(sizeof(struct confirm) == ZRNDV_URGENT_CONTROL_SIZE, "part of the wire format");

void zrndv_confirm_send(struct zrndv_peer *peer, const struct zrndv_sock *sock,
			enum zrndv_resync_result result)
{
	const struct zrndv_handshake *msg = &sock->msg;
	struct confirm confirm = { CONFIRM_TYPE, result, msg->id, msg->stream.number };
	uint8_t byte = result;

	if (!sock->local)
		zrndv_ops_for_tcp()->send_urgent_control(peer->bootstrap, &confirm);
	else if (byte && TEMP_FAILURE_RETRY(send(sock->watch.fd, &byte, 1, MSG_NOSIGNAL)) < 0)
		zrndv_peer_fail(peer, errno == EPIPE ? -FI_ECONNRESET : -errno, NULL);
}

void zrndv_confirm_on_result(struct zrndv_peer *peer, unsigned int result)
{
	if (!peer->resync.tx_record.completed)
		return;
	if (result == ZRNDV_RESYNC_FAILED) {
		zrndv_resync_report_gap(peer, true);
	} else if (result == ZRNDV_RESYNC_PASSED) {
		zrndv_resync_clear(peer);
		zrndv_tx_try_start(peer);
	}
}

int zrndv_confirm_on_control(struct zrndv_link *tcp, const void *bytes, size_t len)
{
	struct zrndv_peer *peer = tcp->owner;
	const struct confirm *confirm = bytes;
	int err;

	/* A bulk rail carries no control message. */
	if (tcp->rail)
		return -EPROTO;
	if (confirm->type == ZRNDV_PARK_TYPE)
		return zrndv_park_on_control(tcp, bytes, len);
	if (confirm->type != CONFIRM_TYPE)
		return zrndv_upgrade_on_control(tcp, bytes, len);
	if (len != sizeof(*confirm))
		return -EPROTO;
	/*
	 * If the peer is reading another stream than ours, such as that of an earlier worker at
	 * this address, its responses would be taken for responses to our operations.
	 */
	if (confirm->id != peer->cm->id || confirm->number != peer->resync.stream.number) {
		zrndv_peer_fail(
			peer, -FI_ECONNRESET,
			"the peer took an old connection request from this address for ours");
		return -FI_ECONNRESET;
	}
	/* In a fallback, the frames in the peer's ring are older than those that follow here. */
	err = zrndv_fallback_drain(peer);
	if (!err)
		zrndv_confirm_on_result(peer, confirm->result);
	return err;
}
