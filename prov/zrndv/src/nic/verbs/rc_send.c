/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends frames and control messages over RC. Each is one send with immediate data. Sends to one
 * link are collected in a batch, so that one ibv_post_send takes several.
 */
#include "nic/verbs/rc.h"

enum { SIGNAL_EVERY = 16 };

void zrndv_rc_post(struct zrndv_rc *rc)
{
	struct zrndv_rc_link *link = rc->batch_link;
	struct ibv_send_wr *last, *bad;
	bool holds_bufs = false;
	int err;

	if (!rc->batched)
		return;
	for (unsigned int i = 0; i < rc->batched; i++)
		holds_bufs |= !(rc->wr[i].send_flags & IBV_SEND_INLINE);
	/*
	 * A completion also covers the sends before it, so only a batch's last send asks for one.
	 * It does so if buffers are waiting to be freed, and otherwise often enough to keep the
	 * send queue from filling.
	 */
	last = &rc->wr[rc->batched - 1];
	last->next = NULL;
	if (holds_bufs || link->queued - link->signalled >= SIGNAL_EVERY) {
		last->send_flags |= IBV_SEND_SIGNALED;
		link->signalled = link->queued;
	}
	err = ibv_post_send(link->qp, rc->wr, &bad);
	if (err)
		zrndv_verbs_fail(&link->base, -err, "the device refused a send");

	/* The device has copied inline data already, so those buffers are free. */
	for (unsigned int i = 0; i < rc->batched; i++) {
		struct zrndv_verbs_buf **buf =
			&link->sent[(link->queued - rc->batched + i) % ZRNDV_RC_DEPTH];

		if (rc->wr[i].send_flags & IBV_SEND_INLINE) {
			zrndv_verbs_buf_put(&rc->tx, *buf);
			*buf = NULL;
		}
	}
	rc->batched = 0;
}

static bool has_room(const struct zrndv_rc_link *link)
{
	return !link->base.link.err && link->queued - link->completed < ZRNDV_RC_DEPTH;
}

/*
 * Adds a send to the batch, and returns the owed credits with it. A control message has no `buf`;
 * it is not marked inline, so its batch asks for a completion.
 */
static void enqueue(struct zrndv_rc *rc, struct zrndv_rc_link *link, struct zrndv_verbs_buf *buf,
		    size_t len, uint8_t header_words)
{
	struct zrndv_rc_immediate immediate = { link->base.peer_index, header_words,
						link->base.credits_owed };
	struct ibv_send_wr *wr;

	assert(link->queued - link->completed < ZRNDV_RC_DEPTH);
	if (rc->batch_link != link || rc->batched == ZRNDV_VERBS_BATCH)
		zrndv_rc_post(rc);
	rc->batch_link = link;
	link->base.credits_owed = 0;
	link->sent[link->queued++ % ZRNDV_RC_DEPTH] = buf;

	wr = &rc->wr[rc->batched];
	wr->wr_id = zrndv_rc_wr_id(link, ZRNDV_RC_WR_SEND, link->queued);
	wr->next = wr + 1;
	wr->sg_list = &rc->sge[rc->batched++];
	wr->num_sge = buf != NULL;
	wr->opcode = IBV_WR_SEND_WITH_IMM;
	wr->send_flags = buf && len <= link->inline_max ? IBV_SEND_INLINE : 0;
	memcpy(&wr->imm_data, &immediate, sizeof(immediate));
	if (buf)
		*wr->sg_list = zrndv_verbs_buf_sge(buf, len);
}

ssize_t zrndv_rc_send(struct zrndv_link *base, const void *header, size_t header_len,
		      const struct zrndv_span *payload, unsigned int flags,
		      struct zrndv_nic_work *work)
{
	struct zrndv_rc_link *link = zrndv_rc_link_of(base);
	struct zrndv_rc *rc = link->base.port->rc;
	struct zrndv_span part = *payload;
	struct zrndv_verbs_buf *buf;

	assert(zrndv_header_len_is_valid(header_len) && !link->closed_at);
	buf = link->base.credits && has_room(link) ? zrndv_verbs_buf_get(&rc->tx) : NULL;
	if (!buf)
		return -FI_EAGAIN;
	part.len = zrndv_min(part.len, ZRNDV_RC_PAYLOAD_MAX);
	zrndv_copy(buf->bytes, header, header_len);
	zrndv_span_gather(buf->bytes + header_len, part);
	link->base.credits--;
	enqueue(rc, link, buf, header_len + part.len, header_len / 8);

	/*
	 * With ZRNDV_SEND_POLL_FOLLOWS a frame may stay in the batch until the program polls. The
	 * first since the last flush goes at once, because it may be the only one.
	 */
	if (!(flags & ZRNDV_SEND_MORE) && !(flags & ZRNDV_SEND_POLL_FOLLOWS && rc->sent_this_turn))
		zrndv_rc_post(rc);
	rc->sent_this_turn = true;
	return (ssize_t)part.len;
}

void zrndv_rc_schedule(struct zrndv_rc_link *link)
{
	if (!link->scheduled && !link->closed_at) {
		TAILQ_INSERT_TAIL(&link->base.port->rc->scheduled, link, entry);
		link->scheduled = true;
	}
}

bool zrndv_rc_send_control(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	if (link->base.link.err || !(link->needs_signalled_send || link->must_report_rdma_stop ||
				     zrndv_verbs_credits_due(&link->base)))
		return true;
	if (!has_room(link))
		return false;
	enqueue(rc, link, NULL, 0,
		link->must_report_rdma_stop ? ZRNDV_RC_RDMA_STOPPED : ZRNDV_RC_CREDITS);
	link->needs_signalled_send = link->must_report_rdma_stop = false;
	return true;
}

/* Only a completion shows that the frames have arrived, so ask for one if none is coming. */
bool zrndv_rc_finish(struct zrndv_link *base)
{
	struct zrndv_rc_link *link = zrndv_rc_link_of(base);
	struct zrndv_rc *rc = link->base.port->rc;

	zrndv_rc_post(rc);
	link->needs_signalled_send = link->signalled != link->queued;
	zrndv_rc_send_control(rc, link);
	zrndv_rc_post(rc);
	return base->err || link->completed == link->queued;
}
