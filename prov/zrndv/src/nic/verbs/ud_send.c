/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sending half of UD's reliability. It cuts messages into numbered packets, keeps a
 * window of them in flight, and resends those that are lost. A loss shows either when later packets
 * arrive, or by a timeout. It also sends the acknowledgements for ud_receive.c.
 */
#include "nic/verbs/ud.h"

#define RTO_MIN (4 * ZRNDV_MS)
#define RTO_MAX (250 * ZRNDV_MS)

enum {
	REORDER_MAX = 3, /* a packet is lost once one sent this many later has arrived */
	WINDOW_MIN = 8,	 /* enough for later packets to show a loss */
	PART_MIN = 1024, /* the least of a long payload that one frame takes */
};

void zrndv_ud_schedule(struct zrndv_ud_link *link, bool urgent)
{
	if (!link->scheduled)
		TAILQ_INSERT_TAIL(&zrndv_ud_of(link)->scheduled, link, entry);
	link->scheduled = true;
	zrndv_ud_of(link)->urgent |= urgent;
}

/*
 * Takes a place in the send queue for the datagram of `len` bytes in `buf`, and fills in the
 * current acknowledgements.
 */
static void queue_datagram(struct zrndv_ud_link *link, const struct zrndv_verbs_buf *buf,
			   size_t len, struct zrndv_ud_held held)
{
	struct zrndv_ud_header *header = (void *)buf->bytes;
	struct ibv_send_wr *wr = zrndv_ud_add_wr(link, held);

	header->index = link->base.peer_index;
	header->nonce = link->peer_nonce;
	header->ack = link->expected;
	header->sack = link->sack;
	header->serial = ++link->serial;
	header->echo_serial = link->echo_serial;
	link->acks_owed = 0;
	*wr->sg_list = zrndv_verbs_buf_sge(buf, len);
	wr->num_sge = 1;
	wr->send_flags = len <= zrndv_ud_of(link)->inline_max ? IBV_SEND_INLINE : 0;
}

/* A buffer for one datagram, if the send queue has room too. If not, the next flush tries again. */
static struct zrndv_verbs_buf *get_buf(struct zrndv_ud *ud)
{
	struct zrndv_verbs_buf *buf =
		zrndv_ud_has_room(ud, 1) ? zrndv_verbs_buf_get(&ud->tx) : NULL;

	ud->urgent |= !buf;
	return buf;
}

void zrndv_ud_send_padded(struct zrndv_ud_link *link, enum zrndv_ud_type type, size_t len)
{
	struct zrndv_verbs_buf *buf = get_buf(zrndv_ud_of(link));

	if (!buf)
		return;
	memset(buf->bytes, 0, len);
	((struct zrndv_ud_header *)buf->bytes)->type = type;
	queue_datagram(link, buf, len, (struct zrndv_ud_held){ .buf = buf });
}

/*
 * False if there is no room. A packet that is still on the send queue is copied, like one in
 * unregistered memory, because its header must not change while the device reads it.
 */
static bool transmit(struct zrndv_ud_link *link, struct zrndv_ud_packet *packet)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);
	size_t len = sizeof(*packet->header) + packet->len;

	if (packet->buf && packet->users == 1 && zrndv_ud_has_room(ud, 1)) {
		packet->users++;
		queue_datagram(link, packet->buf, len, (struct zrndv_ud_held){ .packet = packet });
	} else {
		struct zrndv_verbs_buf *buf = get_buf(ud);

		if (!buf)
			return false;
		memcpy(buf->bytes, packet->header, len);
		queue_datagram(link, buf, len, (struct zrndv_ud_held){ .buf = buf });
	}
	packet->serial = link->serial;
	return true;
}

static void resend(struct zrndv_ud_link *link, struct zrndv_ud_packet *packet)
{
	link->base.port->event[ZRNDV_VERBS_EV_UD_RESENT] += transmit(link, packet);
}

/* Sends the packets that have never left, as far as the window allows. */
static void send_window(struct zrndv_ud_link *link)
{
	struct zrndv_ud_packet *packet;

	while ((packet = link->unsent) && packet->header->seq - link->acked < link->window &&
	       transmit(link, packet))
		link->unsent = STAILQ_NEXT(packet, entry);
}

static void restart_timer(struct zrndv_ud_link *link)
{
	link->stalled_since = zrndv_now();
	link->stalled_while_polling = 0;
	link->rto = RTO_MIN;
	link->resend_at = link->stalled_since + RTO_MIN;
}

/*
 * Cuts a message, which is `prefix` and then `rest`, into packets, and starts to send them. False,
 * with nothing queued, if there is no memory for them all.
 */
static bool enqueue(struct zrndv_ud_link *link, struct zrndv_ud_header header, const char *prefix,
		    size_t prefix_len, struct zrndv_span rest)
{
	struct zrndv_ud_packets made = STAILQ_HEAD_INITIALIZER(made);

	header.total = prefix_len + rest.len;
	header.seq = link->next_seq;
	header.credits = link->base.credits_owed;
	do {
		size_t len = zrndv_min(prefix_len + rest.len, link->mtu - sizeof(header));
		size_t from_prefix = zrndv_min(prefix_len, len);
		struct zrndv_span part = { rest.iov, rest.count, rest.offset, len - from_prefix };
		struct zrndv_ud_packet *packet = zrndv_ud_packet_get(zrndv_ud_of(link), len, true);
		char *body;

		if (!packet) {
			zrndv_ud_drop_all(zrndv_ud_of(link), &made);
			return false;
		}
		body = mempcpy(packet->header, &header, sizeof(header));
		zrndv_copy(body, prefix, from_prefix);
		zrndv_span_gather(body + from_prefix, part);
		STAILQ_INSERT_TAIL(&made, packet, entry);
		prefix += from_prefix;
		prefix_len -= from_prefix;
		rest.offset += part.len;
		rest.len -= part.len;
		header.seq++;
		header.credits = 0;
	} while (prefix_len + rest.len);

	if (STAILQ_EMPTY(&link->unacked))
		restart_timer(link);
	if (!link->unsent)
		link->unsent = STAILQ_FIRST(&made);
	STAILQ_CONCAT(&link->unacked, &made);
	link->next_seq = header.seq;
	link->base.credits_owed = 0;
	zrndv_ud_schedule(link, false);
	send_window(link);
	return true;
}

ssize_t zrndv_ud_send(struct zrndv_link *base, const void *header, size_t header_len,
		      const struct zrndv_span *payload, unsigned int flags,
		      struct zrndv_nic_work *work)
{
	struct zrndv_ud_link *link = zrndv_ud_link_of(base);
	struct zrndv_ud *ud = zrndv_ud_of(link);
	struct zrndv_ud_header frame = { .type = ZRNDV_UD_FRAME, .header_words = header_len / 8 };
	size_t room = link->mtu - sizeof(frame);
	struct zrndv_span part = *payload;

	/* Cut a long payload to fit one packet, which the peer can deliver without copying it. */
	if (part.len > ZRNDV_SHORT_MAX)
		part.len = zrndv_max(room, header_len + PART_MIN) - header_len;
	assert(zrndv_header_len_is_valid(header_len) && link->ah);
	if (base->err || !link->base.credits ||
	    link->next_seq - link->acked + (header_len + part.len - 1) / room >= ZRNDV_UD_WINDOW)
		return -FI_EAGAIN;
	if (!enqueue(link, frame, header, header_len, part)) {
		/*
		 * Out of memory. An acknowledgement would free some, so a retry makes sense only if
		 * one is due.
		 */
		if (STAILQ_EMPTY(&link->unacked))
			zrndv_verbs_fail(&link->base, -FI_ENOMEM, NULL);
		return -FI_EAGAIN;
	}
	link->base.credits--;
	/* The first frame since the last flush goes at once, because it may be the only one. */
	if (!(flags & ZRNDV_SEND_MORE) && !(flags & ZRNDV_SEND_POLL_FOLLOWS && ud->sent_this_turn))
		zrndv_ud_post(ud);
	ud->sent_this_turn = true;
	return (ssize_t)part.len;
}

void zrndv_ud_send_control(struct zrndv_ud_link *link, enum zrndv_ud_type type, const void *body,
			   size_t len)
{
	if (!enqueue(link, (struct zrndv_ud_header){ .type = type }, body ? body : "", len,
		     (struct zrndv_span){ 0 }))
		zrndv_verbs_fail(&link->base, -FI_ENOMEM, NULL);
	zrndv_ud_post(zrndv_ud_of(link));
}

/*
 * Many senders can overrun a switch, or the receives that they share. So the window is halved for
 * each flight of packets that has a loss, and grows by one for each window that is acknowledged. A
 * timeout alone does not halve it, since the peer may be computing.
 */
static void narrow_window(struct zrndv_ud_link *link, const struct zrndv_ud_packet *lost)
{
	if ((int32_t)(lost->serial - link->cut_serial) <= 0 && link->window < ZRNDV_UD_WINDOW)
		return;
	link->window = zrndv_max(link->window / 2, WINDOW_MIN);
	link->window_acked = 0;
	link->cut_serial = link->serial;
}

static void widen_window(struct zrndv_ud_link *link, uint32_t acked)
{
	link->window_acked += acked;
	if (link->window_acked < link->window)
		return;
	link->window_acked = 0;
	link->window += link->window < ZRNDV_UD_WINDOW;
}

void zrndv_ud_handle_ack(struct zrndv_ud_link *link, const struct zrndv_ud_header *header)
{
	uint32_t sent = link->unsent ? link->unsent->header->seq : link->next_seq;
	struct zrndv_ud_packet *packet;

	/*
	 * Ignore an acknowledgement that a later one has overtaken, or that covers packets we never
	 * sent. During a close, zrndv_ud_finish owns the queue.
	 */
	if (link->closing || header->ack - link->acked > sent - link->acked)
		return;
	if (header->ack != link->acked) {
		widen_window(link, header->ack - link->acked);
		for (; link->acked != header->ack; link->acked++)
			zrndv_ud_drop_first(zrndv_ud_of(link), &link->unacked);
		restart_timer(link);
	}
	for (packet = STAILQ_FIRST(&link->unacked); packet != link->unsent;
	     packet = STAILQ_NEXT(packet, entry)) {
		packet->sacked |= header->sack >> (packet->header->seq - link->acked) & 1;
		if (!packet->sacked &&
		    (int32_t)(header->echo_serial - packet->serial) >= REORDER_MAX) {
			narrow_window(link, packet);
			if (packet->header->seq - link->acked < link->window)
				resend(link, packet);
		}
	}
	send_window(link);
}

void zrndv_ud_send_due(struct zrndv_ud_link *link, unsigned int acks_owed_max)
{
	send_window(link);
	if (zrndv_verbs_credits_due(&link->base))
		zrndv_ud_send_control(link, ZRNDV_UD_CREDITS, NULL, 0);
	if (link->acks_owed > acks_owed_max)
		zrndv_ud_send_padded(link, ZRNDV_UD_ACK, sizeof(struct zrndv_ud_header));
}

/*
 * Resends only the oldest packet, because the peer may just be computing. The serial number jumps
 * by REORDER_MAX, so that the peer's echo of it marks every other missing packet as lost.
 */
void zrndv_ud_handle_timeout(struct zrndv_ud_link *link, uint64_t now)
{
	assert(!STAILQ_EMPTY(&link->unacked));
	if (STAILQ_FIRST(&link->unacked) != link->unsent) {
		link->serial += REORDER_MAX;
		resend(link, STAILQ_FIRST(&link->unacked));
	}
	link->rto = zrndv_min(2 * link->rto, RTO_MAX);
	link->resend_at = now + link->rto;
}
