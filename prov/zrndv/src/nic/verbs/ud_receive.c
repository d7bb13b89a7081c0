/* SPDX-License-Identifier: BSD-2-Clause */
/* The receiving half of UD's reliability: order, duplicates, and messages from their parts. */
#include <stdlib.h>

#include "nic/verbs/ud.h"

enum { POLL_MAX = 64 };

static void dispatch(struct zrndv_ud_link *link, const struct zrndv_ud_header *header,
		     const char *message)
{
	bool is_pull = header->total == sizeof(struct zrndv_ud_pull);
	const struct zrndv_ud_pull *pull = (const void *)message;

	if (header->type == ZRNDV_UD_FRAME)
		zrndv_verbs_receive(&link->base, message, 8 * header->header_words, header->total);
	else if (header->type == ZRNDV_UD_PULL && is_pull)
		zrndv_ud_pull(link, pull);
	else if (header->type == ZRNDV_UD_PULLED && is_pull)
		zrndv_ud_pulled(link, pull);
	else if (header->type != ZRNDV_UD_CREDITS)
		zrndv_verbs_malformed(&link->base);
}

/* Takes the packet that is next in order. */
static void consume(struct zrndv_ud_link *link, const struct zrndv_ud_header *header, size_t len)
{
	const char *body = (const char *)(header + 1);

	link->expected++;
	link->sack >>= 1;
	zrndv_verbs_credit(&link->base, header->credits);
	if (header->total > ZRNDV_UD_MESSAGE_MAX || link->message_len + len > header->total)
		zrndv_verbs_malformed(&link->base);
	if (link->base.deaf)
		return;
	if (len == header->total) {
		dispatch(link, header, body);
		return;
	}

	if (!link->message)
		link->message = malloc(ZRNDV_UD_MESSAGE_MAX);
	if (!link->message) {
		zrndv_verbs_deafen(&link->base, -FI_ENOMEM, NULL);
		return;
	}
	memcpy(link->message + link->message_len, body, len);
	link->message_len += len;
	if (link->message_len == header->total) {
		dispatch(link, header, link->message);
		free(link->message);
		link->message = NULL;
		link->message_len = 0;
	}
}

/* Without memory it counts as lost. */
static void keep_early(struct zrndv_ud_link *link, const struct zrndv_ud_header *header, size_t len)
{
	struct zrndv_ud_packet *packet = malloc(sizeof(*packet) + len), *before = NULL, *other;

	if (!packet)
		return;
	packet->len = len;
	packet->header = *header;
	memcpy(packet->body, header + 1, len);
	for (other = STAILQ_FIRST(&link->early);
	     other && (int32_t)(other->header.seq - header->seq) < 0;
	     other = STAILQ_NEXT(other, entry))
		before = other;
	if (before)
		STAILQ_INSERT_AFTER(&link->early, before, packet, entry);
	else
		STAILQ_INSERT_HEAD(&link->early, packet, entry);
	link->sack |= UINT64_C(1) << (header->seq - link->expected);
}

void zrndv_ud_accept(struct zrndv_ud_link *link, const struct zrndv_ud_header *header, size_t len)
{
	uint32_t ahead = header->seq - link->expected;

	/* A gap or a repeat means that the sender needs to hear from us at once. */
	link->unacked += ahead || link->sack ? ZRNDV_UD_ACK_EVERY : 1;
	if (!ahead) {
		consume(link, header, len);
		while (link->sack & 1) {
			struct zrndv_ud_packet *packet = STAILQ_FIRST(&link->early);

			link->unacked++;
			consume(link, &packet->header, packet->len);
			zrndv_ud_drop_first(&link->early);
		}
	} else if (ahead < ZRNDV_UD_WINDOW && !(link->sack >> ahead & 1)) {
		keep_early(link, header, len);
	} else {
		link->base.port->event[ZRNDV_EV_UD_DUPLICATE]++;
	}
	zrndv_ud_attend(link,
			link->unacked >= ZRNDV_UD_ACK_EVERY || zrndv_verbs_owes_much(&link->base));
}

static void received(struct zrndv_ud *ud, const struct ibv_wc *wc)
{
	const struct zrndv_ud_header *header =
		(const void *)(zrndv_verbs_slot_of(wc)->bytes + ZRNDV_UD_GRH);
	struct zrndv_verbs_link *base;
	struct zrndv_ud_link *link;

	if (wc->byte_len < ZRNDV_UD_GRH + sizeof(*header))
		return;
	base = zrndv_verbs_link_at(ud->port, ZRNDV_UD, header->index);
	if (!base || base->nonce != header->nonce)
		return;
	link = zrndv_ud_link_of(&base->link);
	if (!link->ah || wc->src_qp != link->peer_qpn)
		return;

	if ((int32_t)(header->stamp - link->echo) > 0)
		link->echo = header->stamp;
	/* First, so that whatever the host sends in reply finds the window open. */
	zrndv_ud_acknowledged(link, header);
	if (header->type != ZRNDV_UD_ACK)
		zrndv_ud_accept(link, header, wc->byte_len - ZRNDV_UD_GRH - sizeof(*header));
}

bool zrndv_ud_poll(struct zrndv_ud *ud)
{
	unsigned int count = 0;

	zrndv_ud_post(ud);
	for (; count < POLL_MAX && zrndv_verbs_cq_peek(&ud->rx_cq); count++) {
		const struct ibv_wc *wc = &ud->rx_cq.wc[ud->rx_cq.next++];

		if (wc->status)
			zrndv_ud_break_down(ud, ibv_wc_status_str(wc->status));
		else
			received(ud, wc);
		zrndv_slot_put(&ud->rx, zrndv_verbs_slot_of(wc));
	}
	zrndv_ud_reap(ud);
	if (ud->state == ZRNDV_UD_BROKEN)
		zrndv_ud_restart(ud);
	if (ud->state == ZRNDV_UD_UP)
		zrndv_verbs_refill(&ud->rx, NULL, ud->qp);
	zrndv_ud_serve_pulls(ud);
	return (ud->busy_lanes && zrndv_ud_poll_lanes(ud)) || count;
}

bool zrndv_ud_drain(struct zrndv_link *base)
{
	struct zrndv_ud_link *link = zrndv_ud_link_of(base);
	struct zrndv_ud *ud = zrndv_ud_of(link);

	for (int left = ud->rx_cq.cq->cqe; left > 0 && zrndv_ud_poll(ud); left -= POLL_MAX)
		;
	return zrndv_verbs_drain_held(&link->base);
}
