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
	return link->segment_count && link->rdma_state != ZRNDV_RC_RDMA_UP;
}

void zrndv_rc_flush(struct zrndv_rc *rc)
{
	struct zrndv_rc_link *link;

	ZRNDV_FOREACH_SAFE(link, &rc->scheduled, entry) {
		bool settled = zrndv_rc_rebuild(link);

		if (link->window_is_tight && !link->base.link.err)
			zrndv_rc_window_grow(rc, link);
		link->window_is_tight = false;
		if (zrndv_rc_send_control(rc, link) && settled && !has_failed_segments(link)) {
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

static void handle_status(struct zrndv_rc *rc, struct zrndv_rc_link *link, const struct ibv_wc *wc)
{
	const struct zrndv_rc_status *status = &link->peer_status;

	if (wc->byte_len < sizeof(*status)) {
		zrndv_verbs_fail_malformed(&link->base);
		return;
	}
	memcpy(&link->peer_status, zrndv_verbs_buf_of(wc)->bytes, sizeof(*status));
	if (status->credits_back)
		zrndv_rc_window_shrink(rc, link, status->credits_back);
	if (status->wants_credits_back && !link->credits_back &&
	    link->base.credits > ZRNDV_RC_WINDOW_MIN) {
		link->credits_back = link->base.credits - ZRNDV_RC_WINDOW_MIN;
		link->base.credits = ZRNDV_RC_WINDOW_MIN;
		link->status_due = true;
		zrndv_rc_schedule(link);
	}
	zrndv_rc_follow_peer(link);
}

/*
 * Returns the link that the receive was for, or NULL. A failed receive can be ignored: it ends its
 * QP, so the peer's send fails and reports it.
 */
static struct zrndv_rc_link *handle_receive(struct zrndv_rc *rc, const struct ibv_wc *wc)
{
	struct zrndv_rc_immediate immediate;
	struct zrndv_rc_link *link;

	if (wc->status || !(wc->wc_flags & IBV_WC_WITH_IMM))
		return NULL;
	memcpy(&immediate, &wc->imm_data, sizeof(immediate));
	link = link_at(rc, immediate.index);
	/* The index comes from the peer. The QP number proves that the link is that peer's. */
	if (!link || link->closed_at || link->qp->qp_num != wc->qp_num)
		return NULL;

	zrndv_verbs_add_credits(&link->base, immediate.credits);
	if (zrndv_unlikely(immediate.header_words == ZRNDV_RC_STATUS))
		handle_status(rc, link, wc);
	else if (immediate.header_words != ZRNDV_RC_CREDITS)
		zrndv_verbs_receive(&link->base, zrndv_verbs_buf_of(wc)->bytes,
				    8 * immediate.header_words, wc->byte_len);
	if (link->base.credits_owed + link->base.deferred_count >= link->base.window / 2) {
		link->window_is_tight = true;
		zrndv_rc_schedule(link);
	}
	return link;
}

static void handle_sent(struct zrndv_rc *rc, struct zrndv_rc_link *link, uint32_t count)
{
	zrndv_rc_retire(rc, link, count);
	if (zrndv_likely(link->base.probe_passed))
		return;
	/* A link's first two sends are its probes. */
	link->base.path_exists = true;
	link->base.probe_passed = count > 1;
	if (link->base.probe_passed && link->base.attempt & ZRNDV_VERBS_SMALL_MTU)
		rc->port->event[ZRNDV_VERBS_EV_MTU_CUT]++;
}

static void handle_completion(struct zrndv_rc *rc, const struct ibv_wc *wc)
{
	enum zrndv_rc_wr_kind kind = wc->wr_id & ZRNDV_RC_WR_KIND_MASK;
	uint32_t count = wc->wr_id >> 32;
	struct zrndv_rc_link *link;

	if (kind == ZRNDV_RC_WR_RECEIVE) {
		link = handle_receive(rc, wc);
		zrndv_verbs_buf_put(&rc->rx, zrndv_verbs_buf_of(wc));
		if (!rc->srq && link) {
			link->receives--;
			zrndv_rc_post_receives(rc, link);
		}
		return;
	}
	link = link_at(rc, (uint32_t)wc->wr_id >> 2);
	if (!link || link->closed_at)
		return;

	if (kind == ZRNDV_RC_WR_RDMA)
		zrndv_rc_handle_rdma(link, wc->status, count);
	else if (wc->status)
		zrndv_verbs_fail(&link->base, -FI_ECONNRESET, ibv_wc_status_str(wc->status));
	else
		handle_sent(rc, link, count);
}

bool zrndv_rc_poll(struct zrndv_rc *rc)
{
	struct zrndv_rc_link *link;
	unsigned int count = 0;

	zrndv_rc_post(rc);
	for (; count < POLL_MAX && zrndv_verbs_cq_peek(&rc->cq); count++)
		handle_completion(rc, &rc->cq.wc[rc->cq.next++]);
	if (rc->srq)
		zrndv_verbs_refill(&rc->rx, rc->srq, NULL);
	TAILQ_FOREACH(link, &rc->scheduled, entry) {
		count += has_failed_segments(link);
		zrndv_rc_complete_segments(link);
	}
	return count;
}

bool zrndv_rc_arm(struct zrndv_rc *rc, uint64_t *wake_at)
{
	struct zrndv_rc_link *link;

	zrndv_rc_flush(rc);
	TAILQ_FOREACH(link, &rc->scheduled, entry) {
		if (has_failed_segments(link))
			return false;
		if (link->rdma_state == ZRNDV_RC_RDMA_STOPPED)
			*wake_at = zrndv_min(*wake_at, link->rebuild_at);
	}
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
