/* SPDX-License-Identifier: BSD-2-Clause */
/* The UD send queue. Its requests complete whatever the peers do. */
#include <sched.h>

#include "base/log.h"
#include "nic/verbs/ud.h"

/* Only a broken device takes this long over a datagram. */
#define AWAIT_MAX (10 * ZRNDV_SEC)

static void retire(struct zrndv_ud *ud, uint32_t count)
{
	for (; (int32_t)(count - ud->completed) > 0; ud->completed++)
		zrndv_slot_put(&ud->tx, ud->sent[ud->completed % ZRNDV_UD_DEPTH]);
}

/* All links share the queue pair, so one bad path must cost the others no more than packets. */
void zrndv_ud_break_down(struct zrndv_ud *ud, const char *why)
{
	if (ud->state == ZRNDV_UD_UP) {
		zrndv_info("the UD queue pair has to start again: %s", why);
		zrndv_verbs_qp_enter(ud->qp, IBV_QPS_RESET);
		ud->state = ZRNDV_UD_BROKEN;
	}
	ud->batched = 0;
	retire(ud, ud->queued);
}

void zrndv_ud_reap(struct zrndv_ud *ud)
{
	while (ud->completed != ud->queued && zrndv_verbs_cq_peek(&ud->tx_cq)) {
		const struct ibv_wc *wc = &ud->tx_cq.wc[ud->tx_cq.next++];

		if (wc->status)
			zrndv_ud_break_down(ud, ibv_wc_status_str(wc->status));
		retire(ud, (uint32_t)wc->wr_id);
	}
}

bool zrndv_ud_has_room(struct zrndv_ud *ud, size_t requests)
{
	if (ud->queued - ud->completed + requests > ud->depth || !ud->tx.free) {
		zrndv_ud_post(ud);
		zrndv_ud_reap(ud);
	}
	return ud->state == ZRNDV_UD_UP && ud->queued - ud->completed + requests <= ud->depth;
}

struct ibv_send_wr *zrndv_ud_request(struct zrndv_ud_link *link, struct zrndv_slot *slot)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);
	struct ibv_send_wr *wr;

	if (ud->batched == ZRNDV_VERBS_BATCH)
		zrndv_ud_post(ud);
	ud->sent[ud->queued++ % ZRNDV_UD_DEPTH] = slot;
	wr = &ud->wr[ud->batched];
	*wr = (struct ibv_send_wr){ .wr_id = ud->queued,
				    .next = wr + 1,
				    .sg_list = ud->sge[ud->batched++],
				    .opcode = IBV_WR_SEND,
				    .wr.ud = { link->ah, link->peer_qpn, link->peer_qkey } };
	return wr;
}

/* The last of each batch is signalled, so that there is always a completion to wait for. */
void zrndv_ud_post(struct zrndv_ud *ud)
{
	struct ibv_send_wr *last, *bad;

	if (!ud->batched)
		return;
	last = &ud->wr[ud->batched - 1];
	last->next = NULL;
	last->send_flags |= IBV_SEND_SIGNALED;
	ud->batched = 0;
	if (ud->state != ZRNDV_UD_UP || ibv_post_send(ud->qp, ud->wr, &bad))
		zrndv_ud_break_down(ud, "the device refused a send");
}

void zrndv_ud_await(struct zrndv_ud *ud, uint32_t count)
{
	uint64_t deadline = zrndv_now() + AWAIT_MAX;

	zrndv_ud_post(ud);
	/* A count from long ago has left the range of those under way, even if it has wrapped. */
	for (zrndv_ud_reap(ud); count - ud->completed - 1 < ud->queued - ud->completed;
	     zrndv_ud_reap(ud)) {
		if (zrndv_now() > deadline)
			zrndv_ud_break_down(ud, "the device completes no send");
		sched_yield();
	}
}
