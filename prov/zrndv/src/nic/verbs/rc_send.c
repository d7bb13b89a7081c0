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
	/* Sends from within a poll return credits for buffers that it has yet to post again. */
	if (rc->srq)
		zrndv_verbs_refill(&rc->rx, rc->srq, NULL);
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
 * Adds a send to the batch, and returns the owed credits with it. A control message is not
 * marked inline, so its batch asks for a completion.
 */
static void enqueue(struct zrndv_rc *rc, struct zrndv_rc_link *link, struct zrndv_verbs_buf *buf,
		    size_t len, uint8_t header_words)
{
	struct zrndv_rc_immediate immediate = { link->base.peer_index, header_words,
						link->base.credits_owed };
	bool is_frame = header_words != ZRNDV_RC_CREDITS && header_words != ZRNDV_RC_STATUS;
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
	wr->send_flags = is_frame && len <= link->inline_max ? IBV_SEND_INLINE : 0;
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
	/* The frame may tell of a change to a region, whose old pages must then be out of reach. */
	zrndv_mr_cache_catch_up(&rc->port->cache);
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

/* Queues our status, padded with zeros to `len` bytes. False if there is no buffer. */
static bool send_status(struct zrndv_rc *rc, struct zrndv_rc_link *link, size_t len)
{
	struct zrndv_verbs_buf *buf = zrndv_verbs_buf_get(&rc->tx);
	struct zrndv_rc_status status = { .flush_address = (uintptr_t)rc->flush_source.free->bytes,
					  .flush_key = rc->flush_source.free->rkey,
					  .generation = link->generation,
					  .qpn = link->rdma_qp ? link->rdma_qp->qp_num : 0,
					  .psn = link->rdma_psn,
					  .rdma_state = link->rdma_state,
					  .wants_credits_back = link->wants_credits_back,
					  .credits_back = link->credits_back };

	if (!buf)
		return false;
	memset(mempcpy(buf->bytes, &status, sizeof(status)), 0, len - sizeof(status));
	enqueue(rc, link, buf, len, ZRNDV_RC_STATUS);
	link->status_due = link->wants_credits_back = false;
	link->credits_back = 0;
	return true;
}

/* If the short packet is acknowledged and the full one is not, the path has a smaller MTU. */
void zrndv_rc_probe(struct zrndv_rc_link *link)
{
	const size_t lengths[] = { sizeof(struct zrndv_rc_status),
				   zrndv_verbs_mtu_bytes(link->base.mtu) };
	struct zrndv_rc *rc = link->base.port->rc;

	for (size_t i = 0; i < ZRNDV_COUNT(lengths) && !link->base.link.err; i++) {
		if (!send_status(rc, link, lengths[i]))
			zrndv_verbs_fail(&link->base, -FI_ENOMEM, "there is no buffer for a probe");
		zrndv_rc_post(rc);
	}
	link->probed = true;
}

bool zrndv_rc_send_control(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	/* The probes come first, and carry whatever is due by then. */
	if (link->base.link.err || !link->probed ||
	    !(link->needs_signalled_send || link->status_due ||
	      zrndv_verbs_credits_due(&link->base)))
		return true;
	if (!has_room(link))
		return false;
	if (!link->status_due)
		enqueue(rc, link, NULL, 0, ZRNDV_RC_CREDITS);
	else if (!send_status(rc, link, sizeof(struct zrndv_rc_status)))
		return false;
	link->needs_signalled_send = false;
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
