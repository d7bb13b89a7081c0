/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * UD's progress. A poll takes what has arrived; a flush, at the end of each turn, sends what is
 * urgent; a tick runs the timers. An acknowledgement that is not urgent waits for the next tick, in
 * case a frame can carry it before then.
 */
#include "nic/verbs/ud.h"

enum { POLL_MAX = 64 };

#define SHRINK_EVERY ZRNDV_SEC

/* The next tick then tells each peer the number of our new QP. */
static void schedule_all(struct zrndv_verbs_port *port)
{
	for (size_t i = 0; i < port->link_capacity; i++) {
		struct zrndv_verbs_link *base = zrndv_verbs_link_at(port, ZRNDV_UD, i);

		if (base)
			zrndv_ud_schedule(zrndv_ud_link_of(&base->link), false);
	}
}

bool zrndv_ud_poll(struct zrndv_ud *ud)
{
	unsigned int count = 0;

	zrndv_ud_post(ud);
	for (; count < POLL_MAX && zrndv_verbs_cq_peek(&ud->rx_cq); count++) {
		const struct ibv_wc *wc = &ud->rx_cq.wc[ud->rx_cq.next++];

		if (wc->status)
			zrndv_ud_qp_reset(ud, ibv_wc_status_str(wc->status));
		else
			zrndv_ud_receive(ud, wc);
		zrndv_verbs_buf_put(&ud->rx, zrndv_verbs_buf_of(wc));
	}
	zrndv_ud_poll_sends(ud);
	if (ud->state == ZRNDV_UD_BROKEN && zrndv_ud_qp_restart(ud))
		schedule_all(ud->port);
	if (ud->state == ZRNDV_UD_UP)
		zrndv_verbs_refill(&ud->rx, NULL, ud->qp);
	zrndv_ud_serve_gets(ud);
	return (ud->zcopy_busy && zrndv_ud_zcopy_poll(ud)) || count;
}

bool zrndv_ud_drain(struct zrndv_link *base)
{
	struct zrndv_ud_link *link = zrndv_ud_link_of(base);
	struct zrndv_ud *ud = zrndv_ud_of(link);

	/* One queue's worth holds all that this peer sent. Others may keep it from emptying. */
	for (int left = ud->rx_cq.cq->cqe; left > 0 && zrndv_ud_poll(ud); left -= POLL_MAX)
		;
	return zrndv_verbs_drain_deferred(&link->base);
}

void zrndv_ud_flush(struct zrndv_ud *ud)
{
	struct zrndv_ud_link *link;

	if (ud->urgent) {
		ud->urgent = false;
		TAILQ_FOREACH(link, &ud->scheduled, entry)
			if (!link->base.link.err)
				zrndv_ud_send_due(link, ZRNDV_UD_ACK_EVERY - 1);
	}
	zrndv_ud_post(ud);
	ud->sent_this_turn = false;
}

void zrndv_ud_tick(struct zrndv_ud *ud, uint64_t now)
{
	struct zrndv_ud_link *link;

	ud->urgent = false;
	ZRNDV_FOREACH_SAFE(link, &ud->scheduled, entry) {
		bool oob_sent = true;

		if (!link->base.link.err) {
			zrndv_ud_send_due(link, 0);
			if (!STAILQ_EMPTY(&link->unacked) && now >= link->resend_at)
				zrndv_ud_handle_timeout(link, now);
			oob_sent = zrndv_ud_send_oob(link, now);
		}
		if (link->base.link.err ||
		    (STAILQ_EMPTY(&link->unacked) && !link->acks_owed && oob_sent)) {
			TAILQ_REMOVE(&ud->scheduled, link, entry);
			link->scheduled = false;
		}
	}
	zrndv_ud_post(ud);
	if (now >= ud->shrink_at) {
		ud->shrink_at = now + SHRINK_EVERY;
		zrndv_ud_packets_shrink(ud);
	}
}

bool zrndv_ud_arm(struct zrndv_ud *ud, uint64_t *wake_at)
{
	struct zrndv_ud_link *link;

	zrndv_ud_tick(ud, zrndv_now());
	/* These wait for the send queue, which empties soon and wakes no sleeper. */
	if (ud->urgent || !TAILQ_EMPTY(&ud->get_queue) || ud->state == ZRNDV_UD_BROKEN)
		return false;
	TAILQ_FOREACH(link, &ud->scheduled, entry)
		*wake_at =
			zrndv_min(*wake_at, STAILQ_EMPTY(&link->unacked) ? zrndv_now() + ZRNDV_MS :
									   link->resend_at);
	/*
	 * A zero-copy QP needs no event of its own, since GET_REPLY follows the data on the shared
	 * QP. Once that has come, wake every millisecond to look for late packets.
	 */
	for (size_t i = 0; i < ud->zcopy_count; i++) {
		if (!ud->zcopy[i].link)
			continue;
		if (zrndv_verbs_cq_peek(&ud->zcopy[i].cq))
			return false;
		if (ud->zcopy[i].deadline != ZRNDV_NEVER)
			*wake_at = zrndv_min(*wake_at, zrndv_now() + ZRNDV_MS);
	}
	return zrndv_verbs_cq_arm(&ud->rx_cq);
}
