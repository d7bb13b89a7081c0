/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiving half of UD's reliability. It finds each datagram's link, drops duplicates, puts the
 * packets in order, joins them into messages, and passes each message on by its type.
 */
#include "nic/verbs/ud.h"

/*
 * A request adds its reply to link->unacked. This bounds that, in case the peer acknowledges none.
 */
static bool may_ask(const struct zrndv_ud_link *link)
{
	return link->next_seq - link->acked <= 16 * ZRNDV_UD_WINDOW;
}

static void dispatch(struct zrndv_ud_link *link, const struct zrndv_ud_header *header,
		     const void *message)
{
	bool has_get_body = header->total == sizeof(struct zrndv_ud_get_body);

	if (header->type == ZRNDV_UD_FRAME)
		zrndv_verbs_receive(&link->base, message, 8 * header->header_words, header->total);
	else if (header->type == ZRNDV_UD_GET_REQUEST && has_get_body && may_ask(link))
		zrndv_ud_handle_get_request(link, message);
	else if (header->type == ZRNDV_UD_GET_REPLY && has_get_body)
		zrndv_ud_handle_get_reply(link, message);
	else if (header->type == ZRNDV_UD_PROBE_QUERY && may_ask(link))
		zrndv_ud_handle_probe_query(link);
	else if (header->type == ZRNDV_UD_PROBE_REPLY && header->total == sizeof(uint32_t))
		zrndv_ud_handle_probe_reply(link, *(const uint32_t *)message);
	else if (header->type != ZRNDV_UD_CREDITS)
		zrndv_verbs_fail_malformed(&link->base);
}

/* Takes the packet that is next in order. */
static void consume(struct zrndv_ud_link *link, const struct zrndv_ud_header *header, size_t len)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);
	const char *body = (const char *)(header + 1);
	char *joined;

	link->expected++;
	link->sack >>= 1;
	zrndv_verbs_add_credits(&link->base, header->credits);
	if (header->total > ZRNDV_UD_MESSAGE_MAX || link->message_len + len > header->total)
		zrndv_verbs_fail_malformed(&link->base);
	if (link->base.rx_stopped)
		return;
	if (len == header->total) {
		dispatch(link, header, body);
		return;
	}

	if (!link->message)
		link->message = zrndv_ud_packet_get(ud, ZRNDV_UD_MESSAGE_MAX, false);
	if (!link->message) {
		zrndv_verbs_fail_rx(&link->base, -FI_ENOMEM, NULL);
		return;
	}
	joined = (char *)(link->message->header + 1);
	memcpy(joined + link->message_len, body, len);
	link->message_len += len;
	if (link->message_len == header->total) {
		dispatch(link, header, joined);
		zrndv_ud_packet_put(ud, link->message);
		link->message = NULL;
		link->message_len = 0;
	}
}

/* Keeps a packet until those before it have come. Without memory it is dropped, and so resent. */
static void keep_out_of_order(struct zrndv_ud_link *link, const struct zrndv_ud_header *header,
			      size_t len)
{
	struct zrndv_ud_packet *packet = zrndv_ud_packet_get(zrndv_ud_of(link), len, false);
	struct zrndv_ud_packet *before = NULL, *other;

	if (!packet)
		return;
	memcpy(packet->header, header, sizeof(*header) + len);
	for (other = STAILQ_FIRST(&link->out_of_order);
	     other && (int32_t)(other->header->seq - header->seq) < 0;
	     other = STAILQ_NEXT(other, entry))
		before = other;
	if (before)
		STAILQ_INSERT_AFTER(&link->out_of_order, before, packet, entry);
	else
		STAILQ_INSERT_HEAD(&link->out_of_order, packet, entry);
	link->sack |= UINT64_C(1) << (header->seq - link->expected);
}

void zrndv_ud_handle_packet(struct zrndv_ud_link *link, const struct zrndv_ud_header *header,
			    size_t len)
{
	uint32_t ahead = header->seq - link->expected;

	/* A gap or a repeat means that the sender needs to hear from us at once. */
	link->acks_owed += ahead || link->sack ? ZRNDV_UD_ACK_EVERY : 1;
	if (!ahead) {
		consume(link, header, len);
		while (link->sack & 1) {
			struct zrndv_ud_packet *packet = STAILQ_FIRST(&link->out_of_order);

			assert(packet && packet->header->seq == link->expected);
			link->acks_owed++;
			consume(link, packet->header, packet->len);
			zrndv_ud_drop_first(zrndv_ud_of(link), &link->out_of_order);
		}
	} else if (ahead < ZRNDV_UD_WINDOW && !(link->sack >> ahead & 1)) {
		keep_out_of_order(link, header, len);
	} else {
		link->base.port->event[ZRNDV_VERBS_EV_UD_DUPLICATE]++;
	}
	zrndv_ud_schedule(link, link->acks_owed >= ZRNDV_UD_ACK_EVERY ||
					zrndv_verbs_credits_due(&link->base));
}

void zrndv_ud_receive(struct zrndv_ud *ud, const struct ibv_wc *wc)
{
	const struct zrndv_ud_header *header =
		(const void *)(zrndv_verbs_buf_of(wc)->bytes + ZRNDV_UD_GRH);
	struct zrndv_verbs_link *base;
	struct zrndv_ud_link *link;

	if (wc->byte_len < ZRNDV_UD_GRH + sizeof(*header))
		return;
	base = zrndv_verbs_link_at(ud->port, ZRNDV_UD, header->index);
	/* The nonce keeps out late packets for an earlier link that had the same index. */
	if (!base || base->nonce != header->nonce)
		return;
	link = zrndv_ud_link_of(&base->link);
	if (!link->ah || wc->src_qp != link->peer_qpn)
		return;

	if ((int32_t)(header->serial - link->echo_serial) > 0)
		link->echo_serial = header->serial;
	/* Acknowledgements first, so that a reply to this packet finds room in the window. */
	zrndv_ud_handle_ack(link, header);
	if (header->type == ZRNDV_UD_PROBE)
		zrndv_ud_handle_probe(link, wc->byte_len - ZRNDV_UD_GRH);
	else if (header->type != ZRNDV_UD_ACK)
		zrndv_ud_handle_packet(link, header, wc->byte_len - ZRNDV_UD_GRH - sizeof(*header));
}
