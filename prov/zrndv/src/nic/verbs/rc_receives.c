/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RC's receive buffers, and the credits that they back. A link's window is the most frames that its
 * peer may have on their way, and a receive is posted for each, so no sender meets "receiver not
 * ready". Receives go to the shared receive queue (SRQ), or to each link's QP if there is none.
 *
 * Every link has ZRNDV_RC_WINDOW_MIN, for which the budget keeps room. The rest of the budget
 * widens the windows of peers that use theirs up. Once it is all lent, the peer that has not done
 * so for longest is asked to hand its credits back.
 */
#include "nic/verbs/rc.h"

/* Receives for each link's control messages, which need no credit. */
enum { SPARE = 4, LINK_MIN = ZRNDV_RC_WINDOW_MIN + SPARE };
enum { USUAL_BUDGET = 4096 };
#define RECLAIM_EVERY ZRNDV_MS

size_t zrndv_rc_receives_budget(const struct zrndv_verbs_port *port)
{
	size_t most = zrndv_min(zrndv_verbs_buffers(port, USUAL_BUDGET), port->limits.max_cqe / 2);

	most = zrndv_min(most, port->cache.memlock_limit / 4 / ZRNDV_RC_BUF_SIZE);
	if (port->limits.max_srq)
		most = zrndv_min(most, port->limits.max_srq_wr);
	return zrndv_max(most, ZRNDV_VERBS_SLAB_BUFS);
}

void zrndv_rc_receives_open(struct zrndv_rc *rc, size_t budget)
{
	struct zrndv_verbs_port *port = rc->port;
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = budget, .max_sge = 1 } };
	size_t kept = zrndv_min(port->params->rc_limit, budget) * LINK_MIN;

	if (port->limits.max_srq)
		rc->srq = ibv_create_srq(port->pd, &srq);
	rc->rx = (struct zrndv_verbs_pool){ .cache = &port->cache,
					    .buf_size = ZRNDV_RC_BUF_SIZE,
					    .bufs_left = budget,
					    .access = IBV_ACCESS_LOCAL_WRITE };
	/* A bulk rail carries no frames but those of the copy mover. */
	if (!port->source.rail)
		rc->lendable = budget - zrndv_min(kept, budget / 4 * 3);
	TAILQ_INIT(&rc->wide);
}

uint32_t zrndv_rc_receive_depth(const struct zrndv_rc *rc)
{
	return rc->srq ? 0 : zrndv_min(ZRNDV_VERBS_CREDITS + SPARE, rc->port->limits.max_qp_wr);
}

/* Registers buffers until there are `more` beyond those promised. Returns how many of them exist.
 */
static size_t provide(struct zrndv_rc *rc, size_t more)
{
	while (rc->rx_bufs < rc->promised + more && zrndv_verbs_pool_grow(&rc->rx))
		rc->rx_bufs += ZRNDV_VERBS_SLAB_BUFS;
	return zrndv_min(more, rc->rx_bufs - zrndv_min(rc->rx_bufs, rc->promised));
}

void zrndv_rc_post_receives(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	if (rc->srq)
		zrndv_verbs_refill(&rc->rx, rc->srq, NULL);
	else
		link->receives += zrndv_verbs_post_receives(
			&rc->rx, NULL, link->qp, link->base.window + SPARE - link->receives);
}

/* Puts the link at the end of `wide`, or takes it off if its window is now the least. */
static void set_window(struct zrndv_rc *rc, struct zrndv_rc_link *link, unsigned int window)
{
	if (link->base.window > ZRNDV_RC_WINDOW_MIN)
		TAILQ_REMOVE(&rc->wide, link, wide_entry);
	rc->promised = rc->promised + window - link->base.window;
	rc->lent = rc->lent + window - link->base.window;
	link->base.window = window;
	if (window > ZRNDV_RC_WINDOW_MIN)
		TAILQ_INSERT_TAIL(&rc->wide, link, wide_entry);
}

/* Widens the window by up to `more`. False if the budget allows less. */
static bool widen(struct zrndv_rc *rc, struct zrndv_rc_link *link, size_t more)
{
	size_t most = rc->srq ? ZRNDV_VERBS_CREDITS : zrndv_rc_receive_depth(rc) - SPARE;
	size_t wanted = zrndv_min(more, most - link->base.window);
	size_t got = provide(rc, zrndv_min(wanted, rc->lendable - rc->lent));

	set_window(rc, link, link->base.window + got);
	link->base.credits_owed += got;
	return got == wanted;
}

bool zrndv_rc_window_open(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	bool backed = provide(rc, LINK_MIN) == LINK_MIN;

	link->base.credits = link->base.window = ZRNDV_RC_WINDOW_MIN;
	rc->promised += LINK_MIN;
	/* On an SRQ a shortage only costs retries, so a small budget may serve many links. */
	if (!backed && (!rc->srq || !rc->rx_bufs))
		return false;
	rc->port->event[ZRNDV_VERBS_EV_RC_OVERBOOKED] += !backed;
	/* The first peers get all that they could use, so a small job never waits for a window. */
	if (rc->lent + ZRNDV_VERBS_CREDITS <= rc->lendable / 2)
		widen(rc, link, ZRNDV_VERBS_CREDITS);
	return true;
}

void zrndv_rc_window_close(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	set_window(rc, link, ZRNDV_RC_WINDOW_MIN);
	rc->promised -= LINK_MIN;
}

/* Without an SRQ the receives would stay on the peer's QP, where no other link can use them. */
static void reclaim(struct zrndv_rc *rc, const struct zrndv_rc_link *needy)
{
	struct zrndv_rc_link *link = TAILQ_FIRST(&rc->wide);
	uint64_t now;

	if (!rc->srq || !link || link == needy)
		return;
	now = zrndv_now();
	if (now - rc->reclaimed_at < RECLAIM_EVERY)
		return;
	rc->reclaimed_at = now;
	/* It may not answer for long, so the next request goes to another. */
	set_window(rc, link, link->base.window);
	if (!link->base.sending)
		return;
	link->wants_credits_back = link->status_due = true;
	zrndv_rc_schedule(link);
}

void zrndv_rc_window_grow(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	if (!widen(rc, link, link->base.window))
		reclaim(rc, link);
	zrndv_rc_post_receives(rc, link);
}

void zrndv_rc_window_shrink(struct zrndv_rc *rc, struct zrndv_rc_link *link, unsigned int credits)
{
	if (!rc->srq || credits > link->base.window - ZRNDV_RC_WINDOW_MIN)
		zrndv_verbs_fail_malformed(&link->base);
	else
		set_window(rc, link, link->base.window - credits);
}
