/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RC's progress: polls the port's completion queue and passes each completion to its link, and at
 * the end of a turn sends the control messages that have become due.
 */
#include "nic/verbs/rc.h"

enum { POLL_MAX = 64 };

/* Segments on a QP that has been destroyed get no completion, so a poll has to fail them. */
static bool has_failed_segments(const struct zrndv_rc_link *link)
{
	return link->segment_count && !link->rdma_qp;
}

void zrndv_rc_flush(struct zrndv_rc *rc)
{
	struct zrndv_rc_link *link;

	ZRNDV_FOREACH_SAFE(link, &rc->scheduled, entry) {
		if (zrndv_rc_send_control(rc, link) && !has_failed_segments(link)) {
			TAILQ_REMOVE(&rc->scheduled, link, entry);
			link->scheduled = false;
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

/* A failed receive can be ignored: it ends its QP, so the peer's send fails and reports it. */
static void handle_receive(struct zrndv_rc *rc, const struct ibv_wc *wc)
{
	struct zrndv_rc_immediate immediate;
	struct zrndv_rc_link *link;

	if (wc->status || !(wc->wc_flags & IBV_WC_WITH_IMM))
		return;
	memcpy(&immediate, &wc->imm_data, sizeof(immediate));
	link = link_at(rc, immediate.index);
	/* The index comes from the peer. The QP number proves that the link is that peer's. */
	if (!link || link->closed_at || link->qp->qp_num != wc->qp_num)
		return;

	zrndv_verbs_add_credits(&link->base, immediate.credits);
	if (immediate.header_words == ZRNDV_RC_RDMA_STOPPED)
		zrndv_rc_stop_rdma(link, "the peer has ended it");
	else if (immediate.header_words != ZRNDV_RC_CREDITS)
		zrndv_verbs_receive(&link->base, zrndv_verbs_buf_of(wc)->bytes,
				    8 * immediate.header_words, wc->byte_len);
	if (zrndv_verbs_credits_due(&link->base))
		zrndv_rc_schedule(link);
}

static void handle_completion(struct zrndv_rc *rc, const struct ibv_wc *wc)
{
	enum zrndv_rc_wr_kind kind = wc->wr_id & ZRNDV_RC_WR_KIND_MASK;
	uint32_t count = wc->wr_id >> 32;
	struct zrndv_rc_link *link;

	if (kind == ZRNDV_RC_WR_RECEIVE) {
		handle_receive(rc, wc);
		zrndv_verbs_buf_put(&rc->rx, zrndv_verbs_buf_of(wc));
		return;
	}
	link = link_at(rc, (uint32_t)wc->wr_id >> 2);
	if (!link || link->closed_at)
		return;

	if (kind == ZRNDV_RC_WR_RDMA) {
		if (wc->status)
			zrndv_rc_stop_rdma(link, ibv_wc_status_str(wc->status));
		else if (link->rdma_qp)
			link->rdma_completed = count;
		zrndv_rc_complete_segments(link);
	} else if (wc->status) {
		zrndv_verbs_fail(&link->base, -FI_ECONNRESET, ibv_wc_status_str(wc->status));
	} else {
		zrndv_rc_retire(rc, link, count);
		link->base.probe_passed = true;
	}
}

bool zrndv_rc_poll(struct zrndv_rc *rc)
{
	struct zrndv_rc_link *link;
	unsigned int count = 0;

	zrndv_rc_post(rc);
	for (; count < POLL_MAX && zrndv_verbs_cq_peek(&rc->cq); count++)
		handle_completion(rc, &rc->cq.wc[rc->cq.next++]);
	zrndv_verbs_refill(&rc->rx, rc->srq, NULL);
	TAILQ_FOREACH(link, &rc->scheduled, entry) {
		count += has_failed_segments(link);
		zrndv_rc_complete_segments(link);
	}
	return count;
}

bool zrndv_rc_arm(struct zrndv_rc *rc)
{
	struct zrndv_rc_link *link;

	zrndv_rc_flush(rc);
	TAILQ_FOREACH(link, &rc->scheduled, entry)
		if (has_failed_segments(link))
			return false;
	return zrndv_verbs_cq_arm(&rc->cq);
}

bool zrndv_rc_drain(struct zrndv_link *base)
{
	struct zrndv_verbs_link *link = zrndv_verbs_link_of(base);
	struct zrndv_rc *rc = link->port->rc;

	/* One queue's worth holds all that this peer sent. Others may keep it from emptying. */
	for (int left = rc->cq.cq->cqe; left > 0 && zrndv_rc_poll(rc); left -= POLL_MAX)
		;
	return zrndv_verbs_drain_deferred(link);
}
