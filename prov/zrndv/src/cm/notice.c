/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/notice.h"

#include <unistd.h>

#include "cm/cm.h"
#include "cm/fallback.h"
#include "nic/tcp/tcp.h"

/* Control frames begin with a word. The lower ones are cm/upgrade.c's. */
enum { NOTICE_WORD = 16 };

struct notice {
	uint32_t word, judgement;
	uint64_t id, number; /* of the endpoint, and of its stream, that the sender reads */
};

_Static_assert(sizeof(struct notice) == ZRNDV_TCP_NOTICE_SIZE, "part of the wire format");

void zrndv_notice_send(struct zrndv_peer *peer, const struct zrndv_channel *channel,
		       enum zrndv_judgement judgement)
{
	const struct zrndv_greeting *greeting = &channel->greeting;
	struct notice notice = { NOTICE_WORD, judgement, greeting->id, greeting->stream.number };
	uint8_t byte = judgement;

	if (!channel->local)
		zrndv_tcp_notice(peer->bootstrap, &notice);
	else if (byte && TEMP_FAILURE_RETRY(send(channel->watch.fd, &byte, 1, MSG_NOSIGNAL)) < 0)
		zrndv_peer_fail(peer, errno == EPIPE ? -FI_ECONNRESET : -errno, NULL);
}

void zrndv_notice_hear(struct zrndv_peer *peer, unsigned int judgement)
{
	if (!peer->ledger.claim.completed)
		return;
	if (judgement == ZRNDV_CLAIM_NOT_COVERED) {
		zrndv_ledger_report_gap(peer, true);
	} else if (judgement == ZRNDV_CLAIM_COVERED) {
		zrndv_ledger_settle(peer);
		zrndv_peer_start_sending(peer);
	}
}

int zrndv_notice_control(struct zrndv_link *tcp, const void *bytes, size_t len)
{
	struct zrndv_peer *peer = tcp->owner;
	const struct notice *notice = bytes;
	int err;

	if (notice->word != NOTICE_WORD)
		return zrndv_upgrade_control(tcp, bytes, len);
	if (len != sizeof(*notice))
		return -EPROTO;
	/* The frames that follow would pass for replies to our own operations. */
	if (notice->id != peer->cm->id || notice->number != peer->ledger.stream.number) {
		zrndv_peer_fail(peer, -FI_ECONNRESET,
				"the peer took an old hello from this address for ours");
		return -FI_ECONNRESET;
	}
	err = zrndv_fallback_drain(peer);
	if (!err)
		zrndv_notice_hear(peer, notice->judgement);
	return err;
}
