/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The QP that all UD links of a port share: its send queue, and its restart after an error. A
 * datagram's send completes once it has left, so waiting for one never depends on a peer.
 */
#include <sched.h>

#include "base/log.h"
#include "nic/verbs/ud.h"

/* Only a broken device takes this long over a datagram. */
#define SEND_WAIT_MAX (10 * ZRNDV_SEC)

static void retire(struct zrndv_ud *ud, uint32_t count)
{
	for (; (int32_t)(count - ud->completed) > 0; ud->completed++) {
		const struct zrndv_ud_held *held = &ud->held[ud->completed % ZRNDV_UD_DEPTH];

		zrndv_verbs_buf_put(&ud->tx, held->buf);
		zrndv_ud_packet_put(ud, held->packet);
	}
}

/*
 * All links share the QP, so an error on the path to one peer must not fail the others. They lose
 * only packets, which they send again after the restart.
 */
void zrndv_ud_qp_reset(struct zrndv_ud *ud, const char *why)
{
	if (ud->state == ZRNDV_UD_UP) {
		zrndv_info("the UD queue pair has to start again: %s", why);
		zrndv_verbs_qp_set_state(ud->qp, IBV_QPS_RESET);
		ud->state = ZRNDV_UD_BROKEN;
	}
	ud->batched = 0;
	retire(ud, ud->queued);
}

void zrndv_ud_poll_sends(struct zrndv_ud *ud)
{
	while (ud->completed != ud->queued && zrndv_verbs_cq_peek(&ud->tx_cq)) {
		const struct ibv_wc *wc = &ud->tx_cq.wc[ud->tx_cq.next++];

		if (wc->status)
			zrndv_ud_qp_reset(ud, ibv_wc_status_str(wc->status));
		retire(ud, (uint32_t)wc->wr_id);
	}
}

bool zrndv_ud_has_room(struct zrndv_ud *ud, size_t requests)
{
	if (ud->queued - ud->completed + requests > ud->depth || !ud->tx.free) {
		zrndv_ud_post(ud);
		zrndv_ud_poll_sends(ud);
	}
	return ud->state == ZRNDV_UD_UP && ud->queued - ud->completed + requests <= ud->depth;
}

struct ibv_send_wr *zrndv_ud_add_wr(struct zrndv_ud_link *link, struct zrndv_ud_held held)
{
	struct zrndv_ud *ud = zrndv_ud_of(link);
	struct ibv_send_wr *wr;

	assert(ud->queued - ud->completed < ud->depth);
	if (ud->batched == ZRNDV_VERBS_BATCH)
		zrndv_ud_post(ud);
	ud->held[ud->queued++ % ZRNDV_UD_DEPTH] = held;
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
		zrndv_ud_qp_reset(ud, "the device refused a send");
}

void zrndv_ud_wait_sends(struct zrndv_ud *ud, uint32_t count)
{
	uint64_t deadline = zrndv_now() + SEND_WAIT_MAX;

	zrndv_ud_post(ud);
	/*
	 * Wait while completed < count <= queued. The test is on differences, so that a `count`
	 * from long ago ends the wait even if the counters have wrapped since.
	 */
	for (zrndv_ud_poll_sends(ud); count - ud->completed - 1 < ud->queued - ud->completed;
	     zrndv_ud_poll_sends(ud)) {
		if (zrndv_now() > deadline)
			zrndv_ud_qp_reset(ud, "the device completes no send");
		sched_yield();
	}
}

int zrndv_ud_qp_start(struct zrndv_ud *ud, struct ibv_qp *qp, uint32_t qkey)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .pkey_index = ud->port->pkey_index,
				    .port_num = ud->port->gid.port_num,
				    .qkey = qkey };
	int err = -ibv_modify_qp(qp, &attr,
				 IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

	if (!err)
		err = zrndv_verbs_qp_set_state(qp, IBV_QPS_RTR);
	attr.qp_state = IBV_QPS_RTS;
	return err ? err : -ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

const char *zrndv_ud_qp_open(struct zrndv_ud *ud)
{
	struct ibv_qp_init_attr init = { .send_cq = ud->tx_cq.cq,
					 .recv_cq = ud->rx_cq.cq,
					 .qp_type = IBV_QPT_UD,
					 .cap = { .max_send_wr = ud->depth,
						  .max_recv_wr = ud->receives,
						  .max_send_sge =
							  zrndv_min(ud->sge_max, ZRNDV_IOV_MAX),
						  .max_recv_sge = 1 } };

	ud->qp = zrndv_verbs_qp_open(ud->port, &init);
	if (!ud->qp)
		return "cannot make a queue pair";
	ud->inline_max = init.cap.max_inline_data;
	errno = -zrndv_ud_qp_start(ud, ud->qp, ud->qkey);
	return errno ? "cannot start a queue pair" : NULL;
}

void zrndv_ud_qp_close(struct zrndv_ud *ud)
{
	zrndv_verbs_qp_close(&ud->qp);
	retire(ud, ud->queued);
}

/*
 * Not every device can reset a QP. The Intel E810's driver moves it to ERROR instead, reports
 * success, and then refuses INIT.
 */
bool zrndv_ud_qp_restart(struct zrndv_ud *ud)
{
	bool replace;

	assert(ud->state == ZRNDV_UD_BROKEN);
	zrndv_ud_post(ud);
	replace = zrndv_ud_qp_start(ud, ud->qp, ud->qkey);
	if (replace)
		zrndv_ud_qp_close(ud);
	zrndv_verbs_cq_clear(&ud->tx_cq);
	zrndv_verbs_cq_clear(&ud->rx_cq);
	zrndv_verbs_pool_reclaim(&ud->rx, ud->grh);
	if (replace && zrndv_ud_qp_open(ud)) {
		ud->state = ZRNDV_UD_DEAD;
		zrndv_verbs_fail_all(ud->port, 1U << ZRNDV_UD, "the UD queue pair has failed");
		return false;
	}
	ud->state = ZRNDV_UD_UP;
	ud->port->event[ZRNDV_VERBS_EV_UD_NEW_QP] += replace;
	return replace;
}
