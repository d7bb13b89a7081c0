/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a UD link says by another way. Only a peer that polls acknowledges anything, so
 * silence proves no fault, and a close should not have to wait for the silence to end.
 */
#include <stdlib.h>

#include "nic/verbs/ud.h"

enum kind {
	ASK, /* are you polling? */
	ANSWER,
	CHUNK, /* of a packet */
	LAST_CHUNK,
};

struct aside {
	uint32_t kind, len;
	char bytes[ZRNDV_VERBS_ASIDE_MAX - 8];
};

#define ASK_AFTER (500 * ZRNDV_MS)

static bool say(struct zrndv_ud_link *link, enum kind kind, const void *bytes, size_t len)
{
	struct aside aside = { .kind = kind, .len = len };

	zrndv_copy(aside.bytes, bytes, len);
	return !link->base.port->aside(&link->base.link, &aside,
				       offsetof(struct aside, bytes) + (len + 7) / 8 * 8);
}

void zrndv_ud_check_path(struct zrndv_ud_link *link, uint64_t now)
{
	if (link->must_answer)
		link->must_answer = !say(link, ANSWER, NULL, 0);
	if (!STAILQ_EMPTY(&link->out) && !link->asked &&
	    now > zrndv_max(link->stuck_since, link->answered_at) + ASK_AFTER)
		link->asked = say(link, ASK, NULL, 0);
}

/* The peer's time counts against the path only while its answers come promptly. */
static void answered(struct zrndv_ud_link *link)
{
	uint64_t now = zrndv_now(), since = now - link->answered_at;

	link->asked = false;
	if (!STAILQ_EMPTY(&link->out) && link->answered_at > link->stuck_since)
		link->unheard_for += zrndv_min(since, 2 * ASK_AFTER);
	link->answered_at = now;
	if (link->unheard_for > zrndv_max(link->base.port->params->peer_timeout, 4 * ASK_AFTER))
		zrndv_verbs_fail(&link->base, -FI_ECONNRESET,
				 "it is running, but gets no datagram");
}

static int take_chunk(struct zrndv_ud_link *link, const struct aside *aside)
{
	const struct zrndv_ud_header *header;

	if (link->salvage_len + aside->len > link->mtu)
		return -EPROTO;
	if (!link->salvage)
		link->salvage = malloc(link->mtu);
	if (!link->salvage)
		return -FI_ENOMEM;
	memcpy(link->salvage + link->salvage_len, aside->bytes, aside->len);
	link->salvage_len += aside->len;
	if (aside->kind == CHUNK)
		return 0;
	if (link->salvage_len < sizeof(*header))
		return -EPROTO;

	/* The packets before this one were all acknowledged, or have come this way. */
	header = (const void *)link->salvage;
	if (header->seq == link->expected)
		zrndv_ud_accept(link, header, link->salvage_len - sizeof(*header));
	link->salvage_len = 0;
	return 0;
}

int zrndv_ud_take_aside(struct zrndv_ud_link *link, const void *bytes, size_t len)
{
	const struct aside *aside = bytes;

	if (!link->ah || len < offsetof(struct aside, bytes) ||
	    aside->len > len - offsetof(struct aside, bytes))
		return -EPROTO;
	switch (aside->kind) {
	case ASK:
		link->must_answer = true;
		zrndv_ud_attend(link, false);
		return 0;
	case ANSWER:
		answered(link);
		return 0;
	case CHUNK:
	case LAST_CHUNK:
		return take_chunk(link, aside);
	default:
		return -EPROTO;
	}
}

bool zrndv_ud_finish(struct zrndv_link *base)
{
	struct zrndv_ud_link *link = zrndv_ud_link_of(base);
	struct zrndv_ud_packet *packet;

	link->closing = true;
	while (!base->err && (packet = STAILQ_FIRST(&link->out))) {
		size_t left = sizeof(packet->header) + packet->len - link->salvaged;
		size_t len = zrndv_min(left, sizeof((struct aside){ 0 }.bytes));

		if (!say(link, len < left ? CHUNK : LAST_CHUNK,
			 (char *)packet + offsetof(struct zrndv_ud_packet, header) + link->salvaged,
			 len))
			return false;
		link->salvaged = len < left ? link->salvaged + len : 0;
		if (link->salvaged)
			continue;
		if (link->unsent == packet)
			link->unsent = STAILQ_NEXT(packet, entry);
		zrndv_ud_drop_first(&link->out);
		link->acked++;
	}
	return true;
}
