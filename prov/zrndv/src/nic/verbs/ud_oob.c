/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * UD's out-of-band messages, which go by the bootstrap link. A UD peer acknowledges packets only
 * while it polls, and that causes two problems.
 *
 * Silence may mean a broken path, or a peer that is computing. So a stalled sender sends PING, and
 * a peer that polls answers PONG. If it keeps answering and still acknowledges nothing, the link
 * fails.
 *
 * A close cannot wait for a peer that is computing. So it sends the unacknowledged packets out of
 * band, where the kernel delivers them even after we have gone.
 *
 * NEW_QP also goes this way, since a peer drops datagrams from a QP that it does not know.
 */
#include <stdlib.h>

#include "nic/verbs/ud.h"

enum kind {
	PING,	  /* are you polling? */
	PONG,	  /* yes */
	FRAGMENT, /* a part of an unacknowledged packet */
	LAST_FRAGMENT,
	NEW_QP, /* our shared QP has been replaced by one with this number */
};

struct oob_message {
	uint32_t kind, len;
	char bytes[ZRNDV_OOB_MAX - 8];
};

/* The time without an acknowledgement or a PONG after which a PING goes. */
#define PING_AFTER (500 * ZRNDV_MS)

/* False if the bootstrap link has no room. The message is padded to a multiple of 8 bytes. */
static bool send_message(struct zrndv_ud_link *link, enum kind kind, const void *bytes, size_t len)
{
	struct oob_message message = { .kind = kind, .len = len };

	zrndv_copy(message.bytes, bytes, len);
	return !link->base.port->send_oob(&link->base.link, &message,
					  offsetof(struct oob_message, bytes) + (len + 7) / 8 * 8);
}

/*
 * False if it has to be tried again. Until our probe begins, the peer may have no link that could
 * take the message; the probe schedules the link anew.
 */
static bool announce_qp(struct zrndv_ud_link *link)
{
	uint32_t qpn = zrndv_ud_of(link)->qp->qp_num;

	if (link->known_qpn == qpn || !link->probe_rounds || link->closing)
		return true;
	if (!send_message(link, NEW_QP, &qpn, sizeof(qpn)))
		return false;
	link->known_qpn = qpn;
	return true;
}

bool zrndv_ud_send_oob(struct zrndv_ud_link *link, uint64_t now)
{
	if (link->pong_owed)
		link->pong_owed = !send_message(link, PONG, NULL, 0);
	if (!STAILQ_EMPTY(&link->unacked) && !link->ping_sent &&
	    now > zrndv_max(link->stalled_since, link->last_pong_at) + PING_AFTER)
		link->ping_sent = send_message(link, PING, NULL, 0);
	return announce_qp(link) && !link->pong_owed;
}

/*
 * Adds up the time for which the peer has polled without acknowledging. A long gap between two
 * PONGs means that the peer was computing, so each gap counts for at most 2 * PING_AFTER.
 */
static void handle_pong(struct zrndv_ud_link *link)
{
	uint64_t now = zrndv_now(), since = now - link->last_pong_at;

	link->ping_sent = false;
	if (!STAILQ_EMPTY(&link->unacked) && link->last_pong_at > link->stalled_since)
		link->stalled_while_polling += zrndv_min(since, 2 * PING_AFTER);
	link->last_pong_at = now;
	if (link->stalled_while_polling >
	    zrndv_max(link->base.port->params->peer_timeout, 4 * PING_AFTER))
		zrndv_verbs_fail(&link->base, -FI_ECONNRESET,
				 "it is running, but gets no datagram");
}

static int handle_fragment(struct zrndv_ud_link *link, const struct oob_message *message)
{
	const struct zrndv_ud_header *header;

	if (link->oob_packet_len + message->len > link->mtu_max)
		return -EPROTO;
	if (!link->oob_packet)
		link->oob_packet = malloc(link->mtu_max);
	if (!link->oob_packet)
		return -FI_ENOMEM;
	memcpy(link->oob_packet + link->oob_packet_len, message->bytes, message->len);
	link->oob_packet_len += message->len;
	if (message->kind == FRAGMENT)
		return 0;
	if (link->oob_packet_len < sizeof(*header))
		return -EPROTO;

	/*
	 * Every earlier packet was acknowledged or has come out of band, so this one is either the
	 * next in order or a duplicate.
	 */
	header = (const void *)link->oob_packet;
	if (header->seq == link->expected)
		zrndv_ud_handle_packet(link, header, link->oob_packet_len - sizeof(*header));
	link->oob_packet_len = 0;
	return 0;
}

int zrndv_ud_receive_oob(struct zrndv_ud_link *link, const void *bytes, size_t len)
{
	const struct oob_message *message = bytes;

	if (!link->ah || len < offsetof(struct oob_message, bytes) ||
	    message->len > len - offsetof(struct oob_message, bytes))
		return -EPROTO;
	switch (message->kind) {
	case PING:
		link->pong_owed = true;
		zrndv_ud_schedule(link, false);
		return 0;
	case PONG:
		handle_pong(link);
		return 0;
	case FRAGMENT:
	case LAST_FRAGMENT:
		return handle_fragment(link, message);
	case NEW_QP:
		if (message->len != sizeof(link->peer_qpn))
			return -EPROTO;
		memcpy(&link->peer_qpn, message->bytes, message->len);
		return 0;
	default:
		return -EPROTO;
	}
}

bool zrndv_ud_finish(struct zrndv_link *base)
{
	struct zrndv_ud_link *link = zrndv_ud_link_of(base);
	struct zrndv_ud_packet *packet;

	link->closing = true;
	while (!base->err && (packet = STAILQ_FIRST(&link->unacked))) {
		size_t left = sizeof(*packet->header) + packet->len - link->oob_sent;
		size_t len = zrndv_min(left, sizeof((struct oob_message){ 0 }.bytes));

		if (!send_message(link, len < left ? FRAGMENT : LAST_FRAGMENT,
				  (char *)packet->header + link->oob_sent, len))
			return false;
		link->oob_sent = len < left ? link->oob_sent + len : 0;
		if (link->oob_sent)
			continue;
		if (link->unsent == packet)
			link->unsent = STAILQ_NEXT(packet, entry);
		zrndv_ud_drop_first(zrndv_ud_of(link), &link->unacked);
		link->acked++;
	}
	return true;
}
