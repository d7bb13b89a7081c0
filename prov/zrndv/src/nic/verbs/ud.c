/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of UD links, and of the queue pair that they share. */
#include "nic/verbs/ud.h"

#include <stdlib.h>
#include <sys/random.h>

/* Enough for a window of the smallest packets, and the messages around it. */
enum { DEPTH_LEAST = 2 * ZRNDV_UD_WINDOW };

void zrndv_ud_destroy(struct zrndv_ud *ud)
{
	for (size_t i = 0; ud->lane && i < ud->lanes; i++)
		zrndv_ud_lane_close(&ud->lane[i]);
	free(ud->lane);
	zrndv_verbs_qp_close(&ud->qp);
	zrndv_verbs_cq_close(&ud->tx_cq);
	zrndv_verbs_cq_close(&ud->rx_cq);
	zrndv_slabs_destroy(&ud->tx);
	zrndv_slabs_destroy(&ud->rx);
	free(ud);
}

int zrndv_ud_listen(struct zrndv_ud *ud, struct ibv_qp *qp, uint32_t qkey)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = ud->port->gid.port_num,
				    .qkey = qkey };
	int err = ibv_modify_qp(qp, &attr,
				IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

	return err ? -err : zrndv_verbs_qp_enter(qp, IBV_QPS_RTR);
}

static int start_pair(struct zrndv_ud *ud)
{
	struct ibv_qp_attr ready = { .qp_state = IBV_QPS_RTS };
	int err = zrndv_ud_listen(ud, ud->qp, ud->qkey);

	return err ? err : -ibv_modify_qp(ud->qp, &ready, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

void zrndv_ud_restart(struct zrndv_ud *ud)
{
	zrndv_ud_post(ud);
	zrndv_verbs_cq_clear(&ud->tx_cq);
	zrndv_verbs_cq_clear(&ud->rx_cq);
	zrndv_slabs_reclaim(&ud->rx, ud->grh);
	ud->state = start_pair(ud) ? ZRNDV_UD_DEAD : ZRNDV_UD_UP;
	if (ud->state == ZRNDV_UD_DEAD)
		zrndv_verbs_fail_all(ud->port, 1U << ZRNDV_UD, "the UD queue pair has failed");
}

/* Returns NULL, or the step that failed. */
static const char *open_pair(struct zrndv_ud *ud, size_t receives)
{
	struct ibv_qp_init_attr init = { .send_cq = ud->tx_cq.cq,
					 .recv_cq = ud->rx_cq.cq,
					 .qp_type = IBV_QPT_UD,
					 .cap = { .max_send_wr = ud->depth,
						  .max_recv_wr = receives,
						  .max_send_sge =
							  zrndv_min(ud->sge_max, ZRNDV_IOV_MAX),
						  .max_recv_sge = 1 } };

	ud->qp = zrndv_verbs_qp_open(ud->port, &init);
	if (!ud->qp || getrandom(&ud->qkey, sizeof(ud->qkey), 0) < 0)
		return "cannot make a queue pair";
	ud->inline_max = init.cap.max_inline_data;
	ud->lane_qkey = ud->qkey &= ZRNDV_UD_QKEY_MASK;
	errno = -start_pair(ud);
	return errno ? "cannot start a queue pair" : NULL;
}

static const char *open_queues(struct zrndv_ud *ud)
{
	struct zrndv_verbs_port *port = ud->port;
	size_t longest = zrndv_min(port->limits.max_qp_wr, port->limits.max_cqe);
	/* They are half the size of RC's, and one that is missing costs a packet. */
	size_t receives = 2 * zrndv_min(port->params->verbs_buffers, longest / 2);
	const char *why;

	errno = EOPNOTSUPP;
	if (longest < DEPTH_LEAST)
		return "the device's queues are too small for UD";
	receives = zrndv_max(receives, ZRNDV_SLAB_SLOTS);
	ud->depth = zrndv_min(longest, ZRNDV_UD_DEPTH);
	ud->sge_max = zrndv_min(port->limits.max_sge, ZRNDV_IOV_MAX + 1);
	ud->lane_packets = zrndv_min(longest, ZRNDV_UD_LANE_PACKETS);
	ud->lanes = zrndv_min(port->params->ud_zcopy_qps, ZRNDV_UD_LANES_MAX);
	ud->lane = calloc(ud->lanes + 1, sizeof(*ud->lane));
	if (!ud->lane || !zrndv_verbs_cq_open(port, &ud->tx_cq, ud->depth, false) ||
	    !zrndv_verbs_cq_open(port, &ud->rx_cq, receives, true))
		return "cannot make a completion queue";
	why = open_pair(ud, receives);
	if (why)
		return why;

	ud->tx.room = 2 * ZRNDV_UD_WINDOW;
	ud->tx.slot_size = zrndv_verbs_mtu_bytes(port->attr.active_mtu);
	ud->rx.room = receives;
	ud->rx.slot_size = ud->tx.slot_size + ZRNDV_LINE;
	if (!zrndv_verbs_pools_open(port, &ud->tx, &ud->rx))
		return "cannot register buffers (see ulimit -l)";
	ud->grh = zrndv_slot_get(&ud->rx);
	zrndv_verbs_refill(&ud->rx, NULL, ud->qp);
	return NULL;
}

static int open_ud(struct zrndv_verbs_port *port, const char **why)
{
	struct zrndv_ud *ud = calloc(1, sizeof(*ud));
	int err;

	if (!ud)
		return -FI_ENOMEM;
	ud->port = port;
	TAILQ_INIT(&ud->active);
	TAILQ_INIT(&ud->waiting);
	*why = open_queues(ud);
	err = *why ? zrndv_verbs_errno() : 0;
	if (err)
		zrndv_ud_destroy(ud);
	else
		port->ud = ud;
	return err;
}

static void ud_close(struct zrndv_link *base)
{
	struct zrndv_ud_link *link = zrndv_ud_link_of(base);
	struct zrndv_ud *ud = zrndv_ud_of(link);

	zrndv_verbs_link_end(&link->base);
	zrndv_ud_serve_pulls(ud);
	if (link->ah) {
		zrndv_ud_await(ud, ud->queued);
		ibv_destroy_ah(link->ah);
	}
	if (link->listed)
		TAILQ_REMOVE(&ud->active, link, entry);
	zrndv_ud_drop_all(&link->out);
	zrndv_ud_drop_all(&link->early);
	zrndv_verbs_link_unlist(&link->base);
	free(link->message);
	free(link->salvage);
	free(link);
}

static const struct zrndv_nic_ops ud_link_ops = {
	.send = zrndv_ud_send,
	.drain = zrndv_ud_drain,
	.finish = zrndv_ud_finish,
	.close = ud_close,
	.abort = zrndv_ud_abort,
	.mem_reg = zrndv_ud_prepare,
	.mem_dereg = zrndv_ud_release,
	.get = zrndv_ud_get,
};

int zrndv_ud_link(struct zrndv_verbs_port *port, struct zrndv_link **made,
		  struct zrndv_verbs_address *address, const char **why)
{
	struct zrndv_ud_link *link;
	int err = port->ud ? 0 : open_ud(port, why);

	if (err)
		return err;
	if (port->ud->state == ZRNDV_UD_DEAD)
		return -FI_EIO;
	link = calloc(1, sizeof(*link));
	if (!link)
		return -FI_ENOMEM;
	link->base.link = (struct zrndv_link){ .ops = &ud_link_ops,
					       .transport = ZRNDV_UD,
					       .threshold = 128 * ZRNDV_KIB,
					       .can_get = true,
					       .mover = ZRNDV_MOVER_GET };
	STAILQ_INIT(&link->out);
	STAILQ_INIT(&link->early);
	err = zrndv_verbs_link_init(&link->base, port, address);
	if (err) {
		free(link);
		return err;
	}
	address->qpn = port->ud->qp->qp_num;
	address->qkey = port->ud->qkey;
	address->window = port->ud->lane_packets;
	*made = &link->base.link;
	return 0;
}

int zrndv_ud_connect(struct zrndv_ud_link *link, const struct zrndv_verbs_address *peer)
{
	struct zrndv_verbs_port *port = link->base.port;
	struct ibv_ah_attr path = zrndv_verbs_path(port, peer);

	if (!peer->window)
		return -EPROTO;
	link->peer_qpn = peer->qpn;
	link->peer_qkey = peer->qkey & ZRNDV_UD_QKEY_MASK;
	link->peer_nonce = peer->nonce;
	link->mtu = zrndv_verbs_mtu_bytes(zrndv_min(port->attr.active_mtu, peer->mtu));
	link->base.link.segment =
		(size_t)zrndv_min(port->ud->lane_packets, peer->window) * link->mtu;
	link->ah = ibv_create_ah(port->pd, &path);
	return link->ah ? 0 : zrndv_verbs_errno();
}

bool zrndv_ud_arm(struct zrndv_ud *ud, uint64_t *wake_at)
{
	struct zrndv_ud_link *link;

	zrndv_ud_tick(ud, zrndv_now());
	/* What waits for the send queue will not wait long, and nothing would wake us for it. */
	if (ud->urgent || !TAILQ_EMPTY(&ud->waiting) || ud->state == ZRNDV_UD_BROKEN)
		return false;
	TAILQ_FOREACH(link, &ud->active, entry)
		*wake_at = zrndv_min(*wake_at, STAILQ_EMPTY(&link->out) ? zrndv_now() + ZRNDV_MS :
									  link->resend_at);
	/* A lane needs no event of its own: PULLED follows its packets. */
	for (size_t i = 0; i < ud->lanes; i++) {
		if (!ud->lane[i].link)
			continue;
		if (zrndv_verbs_cq_peek(&ud->lane[i].cq))
			return false;
		if (ud->lane[i].give_up_at != ZRNDV_NEVER)
			*wake_at = zrndv_min(*wake_at, zrndv_now() + ZRNDV_MS);
	}
	return zrndv_verbs_cq_arm(&ud->rx_cq);
}
