/* SPDX-License-Identifier: BSD-2-Clause */
/* Frames over RC: each is one send, whose immediate data is all that the NIC adds. */
#include "nic/verbs/rc.h"

enum { SIGNAL_EVERY = 16, POLL_MAX = 64 };

struct immediate {
	uint16_t index;	      /* of the receiver's link */
	uint8_t header_words; /* or one of the notices below */
	uint8_t credits;
};

enum { NOTICE_CREDITS = 0, NOTICE_BULK_ENDED = 255 };

_Static_assert(sizeof(struct immediate) == sizeof(uint32_t), "part of the wire format");

void zrndv_rc_post(struct zrndv_rc *rc)
{
	struct zrndv_rc_link *link = rc->batch_link;
	struct ibv_send_wr *last, *bad;
	bool holds_slots = false;
	int err;

	if (!rc->batched)
		return;
	for (unsigned int i = 0; i < rc->batched; i++)
		holds_slots |= !(rc->wr[i].send_flags & IBV_SEND_INLINE);
	/* One completion stands for all before it. Slots should not wait for later traffic. */
	last = &rc->wr[rc->batched - 1];
	last->next = NULL;
	if (holds_slots || link->queued - link->signalled >= SIGNAL_EVERY) {
		last->send_flags |= IBV_SEND_SIGNALED;
		link->signalled = link->queued;
	}
	err = ibv_post_send(link->qp, rc->wr, &bad);
	if (err)
		zrndv_verbs_fail(&link->base, -err, "the device refused a send");

	for (unsigned int i = 0; i < rc->batched; i++) {
		struct zrndv_slot **slot =
			&link->sent[(link->queued - rc->batched + i) % ZRNDV_RC_DEPTH];

		if (rc->wr[i].send_flags & IBV_SEND_INLINE) {
			zrndv_slot_put(&rc->tx, *slot);
			*slot = NULL;
		}
	}
	rc->batched = 0;
}

static bool has_room(const struct zrndv_rc_link *link)
{
	return !link->base.link.err && link->queued - link->completed < ZRNDV_RC_DEPTH;
}

/* Adds a send to the batch. A notice has no slot, and is always signalled. */
static void enqueue(struct zrndv_rc *rc, struct zrndv_rc_link *link, struct zrndv_slot *slot,
		    size_t len, uint8_t header_words)
{
	struct immediate immediate = { link->base.peer_index, header_words, link->base.owed };
	struct ibv_send_wr *wr;

	if (rc->batch_link != link || rc->batched == ZRNDV_VERBS_BATCH)
		zrndv_rc_post(rc);
	rc->batch_link = link;
	link->base.owed = 0;
	link->sent[link->queued++ % ZRNDV_RC_DEPTH] = slot;

	wr = &rc->wr[rc->batched];
	wr->wr_id = zrndv_rc_id(link, ZRNDV_RC_FRAME, link->queued);
	wr->next = wr + 1;
	wr->sg_list = &rc->sge[rc->batched++];
	wr->num_sge = slot != NULL;
	wr->opcode = IBV_WR_SEND_WITH_IMM;
	wr->send_flags = slot && len <= link->inline_max ? IBV_SEND_INLINE : 0;
	memcpy(&wr->imm_data, &immediate, sizeof(immediate));
	if (slot)
		*wr->sg_list = zrndv_slot_sge(slot, len);
}

ssize_t zrndv_rc_send(struct zrndv_link *base, const void *header, size_t header_len,
		      const struct zrndv_span *payload, unsigned int flags,
		      struct zrndv_nic_work *work)
{
	struct zrndv_rc_link *link = zrndv_rc_link_of(base);
	struct zrndv_rc *rc = link->base.port->rc;
	struct zrndv_span part = *payload;
	struct zrndv_slot *slot;

	slot = link->base.credits && has_room(link) ? zrndv_slot_get(&rc->tx) : NULL;
	if (!slot)
		return -FI_EAGAIN;
	part.len = zrndv_min(part.len, ZRNDV_RC_PAYLOAD_MAX);
	zrndv_copy(slot->bytes, header, header_len);
	zrndv_span_gather(slot->bytes + header_len, part);
	link->base.credits--;
	enqueue(rc, link, slot, header_len + part.len, header_len / 8);

	/* The first frame never waits for its completion: it may be the only one. */
	if (!(flags & ZRNDV_SEND_MORE) && !(flags & ZRNDV_SEND_POLL_FOLLOWS && rc->sent_this_turn))
		zrndv_rc_post(rc);
	rc->sent_this_turn = true;
	return (ssize_t)part.len;
}

void zrndv_rc_attend(struct zrndv_rc_link *link)
{
	if (!link->listed && !link->closed_at) {
		TAILQ_INSERT_TAIL(&link->base.port->rc->attend, link, entry);
		link->listed = true;
	}
}

/* False if a notice is due and has to wait for room. */
static bool notify(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	if (link->base.link.err ||
	    !(link->wants_receipt || link->bulk_news || zrndv_verbs_owes_much(&link->base)))
		return true;
	if (!has_room(link))
		return false;
	enqueue(rc, link, NULL, 0, link->bulk_news ? NOTICE_BULK_ENDED : NOTICE_CREDITS);
	link->wants_receipt = link->bulk_news = false;
	return true;
}

static bool has_dead_moves(const struct zrndv_rc_link *link)
{
	return link->moves && !link->bulk;
}

void zrndv_rc_flush(struct zrndv_rc *rc)
{
	struct zrndv_rc_link *link;

	ZRNDV_FOREACH_SAFE(link, &rc->attend, entry) {
		if (notify(rc, link) && !has_dead_moves(link)) {
			TAILQ_REMOVE(&rc->attend, link, entry);
			link->listed = false;
		}
	}
	zrndv_rc_post(rc);
	rc->sent_this_turn = false;
}

static struct zrndv_rc_link *link_at(struct zrndv_rc *rc, size_t index)
{
	struct zrndv_verbs_link *link = zrndv_verbs_link_at(rc->port, ZRNDV_RC, index);

	return link ? zrndv_rc_link_of(&link->link) : NULL;
}

/* A receive that fails takes its queue pair with it, which the peer's send then reports. */
static void received(struct zrndv_rc *rc, const struct ibv_wc *wc)
{
	struct immediate immediate;
	struct zrndv_rc_link *link;

	if (wc->status || !(wc->wc_flags & IBV_WC_WITH_IMM))
		return;
	memcpy(&immediate, &wc->imm_data, sizeof(immediate));
	link = link_at(rc, immediate.index);
	if (!link || link->closed_at || link->qp->qp_num != wc->qp_num)
		return;

	zrndv_verbs_credit(&link->base, immediate.credits);
	if (immediate.header_words == NOTICE_BULK_ENDED)
		zrndv_rc_end_bulk(link, "the peer has ended it");
	else if (immediate.header_words != NOTICE_CREDITS)
		zrndv_verbs_receive(&link->base, zrndv_verbs_slot_of(wc)->bytes,
				    8 * immediate.header_words, wc->byte_len);
	if (zrndv_verbs_owes_much(&link->base))
		zrndv_rc_attend(link);
}

static void complete(struct zrndv_rc *rc, const struct ibv_wc *wc)
{
	enum zrndv_rc_tag tag = wc->wr_id & ZRNDV_RC_TAG_MASK;
	uint32_t count = wc->wr_id >> 32;
	struct zrndv_rc_link *link;

	if (tag == ZRNDV_RC_RECEIVE) {
		received(rc, wc);
		zrndv_slot_put(&rc->rx, zrndv_verbs_slot_of(wc));
		return;
	}
	link = link_at(rc, (uint32_t)wc->wr_id >> 2);
	if (!link || link->closed_at)
		return;

	if (tag == ZRNDV_RC_BULK) {
		if (wc->status)
			zrndv_rc_end_bulk(link, ibv_wc_status_str(wc->status));
		else if (link->bulk)
			link->bulk_completed = count;
		zrndv_rc_settle_moves(link);
	} else if (wc->status) {
		zrndv_verbs_fail(&link->base, -FI_ECONNRESET, ibv_wc_status_str(wc->status));
	} else {
		zrndv_rc_retire(rc, link, count);
		link->base.proven = true;
	}
}

bool zrndv_rc_poll(struct zrndv_rc *rc)
{
	struct zrndv_rc_link *link;
	unsigned int count = 0;

	zrndv_rc_post(rc);
	for (; count < POLL_MAX && zrndv_verbs_cq_peek(&rc->cq); count++)
		complete(rc, &rc->cq.wc[rc->cq.next++]);
	zrndv_verbs_refill(&rc->rx, rc->srq, NULL);
	TAILQ_FOREACH(link, &rc->attend, entry) {
		count += has_dead_moves(link);
		zrndv_rc_settle_moves(link);
	}
	return count;
}

bool zrndv_rc_arm(struct zrndv_rc *rc)
{
	struct zrndv_rc_link *link;

	zrndv_rc_flush(rc);
	TAILQ_FOREACH(link, &rc->attend, entry)
		if (has_dead_moves(link))
			return false;
	return zrndv_verbs_cq_arm(&rc->cq);
}

bool zrndv_rc_drain(struct zrndv_link *base)
{
	struct zrndv_verbs_link *link = zrndv_verbs_link_of(base);
	struct zrndv_rc *rc = link->port->rc;

	/* Bounded, as other peers may keep the queue from ever being empty. */
	for (int left = rc->cq.cq->cqe; left > 0 && zrndv_rc_poll(rc); left -= POLL_MAX)
		;
	return zrndv_verbs_drain_held(link);
}

bool zrndv_rc_finish(struct zrndv_link *base)
{
	struct zrndv_rc_link *link = zrndv_rc_link_of(base);
	struct zrndv_rc *rc = link->base.port->rc;

	zrndv_rc_post(rc);
	link->wants_receipt = link->signalled != link->queued;
	notify(rc, link);
	zrndv_rc_post(rc);
	return base->err || link->completed == link->queued;
}
