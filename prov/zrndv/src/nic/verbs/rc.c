/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Creates, connects and closes RC links, and the completion queue, shared receive queue and buffers
 * that the links of a port share.
 */
#include "nic/verbs/rc.h"

#include <stdlib.h>

/*
 * When a QP fails, all its work requests complete, signalled or not, so the completion queue needs
 * room for them all. CLOSED_SPARE is room for links that are closed and not yet freed.
 */
enum { CQ_PER_LINK = ZRNDV_RC_DEPTH + ZRNDV_RC_RDMA_DEPTH, CLOSED_SPARE = 16 };
/* Values of QP attributes, in InfiniBand's encodings. */
enum {
	RETRIES = 6, /* Soft-RoCE takes 7 to mean for ever */
	RNR_FOR_EVER = 7,
	RNR_640_US = 12,
	TIMEOUT_67_MS = 14,
	TIMEOUT_1_S = 18,
	PSN_MASK = 0xffffff,
};

/*
 * A closed link's QP stays in the error state for this long before it is destroyed. Receives that
 * it had taken from the shared queue complete meanwhile; their buffers would otherwise be lost.
 */
#define CLOSE_DELAY (500 * ZRNDV_MS)

static void free_link(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	assert(link->closed_at && !link->rdma_qp);
	TAILQ_REMOVE(&rc->closed, link, entry);
	zrndv_verbs_qp_close(&link->qp);
	zrndv_rc_retire(rc, link, link->queued);
	zrndv_verbs_link_remove(&link->base);
	rc->links_left++;
	free(link);
}

void zrndv_rc_tick(struct zrndv_rc *rc, uint64_t now)
{
	struct zrndv_rc_link *link = TAILQ_FIRST(&rc->closed);

	if (link && now > link->closed_at + CLOSE_DELAY && !zrndv_verbs_cq_peek(&rc->cq))
		free_link(rc, link);
}

void zrndv_rc_destroy(struct zrndv_rc *rc)
{
	struct zrndv_rc_link *link;

	assert(!rc->open_links);
	ZRNDV_FOREACH_SAFE(link, &rc->closed, entry)
		free_link(rc, link);
	if (rc->srq)
		ibv_destroy_srq(rc->srq);
	zrndv_verbs_cq_close(&rc->cq);
	zrndv_verbs_pool_destroy(&rc->tx);
	zrndv_verbs_pool_destroy(&rc->rx);
	free(rc);
}

/* Returns NULL, or the step that failed. */
static const char *open_queues(struct zrndv_rc *rc)
{
	struct zrndv_verbs_port *port = rc->port;
	const struct ibv_device_attr *limits = &port->limits;
	size_t receives = zrndv_min(port->params->verbs_buffers, limits->max_srq_wr);
	struct ibv_srq_init_attr srq = { .attr.max_sge = 1 };

	receives = zrndv_max(zrndv_min(receives, limits->max_cqe / 2), ZRNDV_VERBS_SLAB_BUFS);
	errno = EOPNOTSUPP;
	if (!limits->max_srq || limits->max_qp_wr < ZRNDV_RC_DEPTH ||
	    limits->max_cqe < 2 * CQ_PER_LINK)
		return "the device's queues are too small for RC";
	rc->links_left =
		zrndv_min(zrndv_min(port->params->rc_limit, ZRNDV_RC_INDEX_MAX) + CLOSED_SPARE,
			  (limits->max_cqe - receives) / CQ_PER_LINK);
	if (!zrndv_verbs_cq_open(port, &rc->cq, receives + rc->links_left * CQ_PER_LINK, true))
		return "cannot make a completion queue";
	srq.attr.max_wr = receives;
	rc->srq = ibv_create_srq(port->pd, &srq);
	if (!rc->srq)
		return "cannot make a shared receive queue";

	/* The send pool has no limit, or peers that do not poll could hold all its buffers. */
	rc->tx.bufs_left = SIZE_MAX;
	rc->rx.bufs_left = receives;
	rc->tx.buf_size = rc->rx.buf_size = ZRNDV_HEADER_MAX + ZRNDV_RC_PAYLOAD_MAX;
	if (!zrndv_verbs_pools_open(port, &rc->tx, &rc->rx))
		return "cannot register buffers (see ulimit -l)";
	zrndv_verbs_refill(&rc->rx, rc->srq, NULL);
	return NULL;
}

static int open_rc(struct zrndv_verbs_port *port, const char **why)
{
	struct zrndv_rc *rc = calloc(1, sizeof(*rc));
	int err;

	if (!rc)
		return -FI_ENOMEM;
	rc->port = port;
	TAILQ_INIT(&rc->scheduled);
	TAILQ_INIT(&rc->closed);
	*why = open_queues(rc);
	if (!*why) {
		port->rc = rc;
		return 0;
	}
	err = zrndv_verbs_errno();
	zrndv_rc_destroy(rc);
	return err;
}

static void rc_close(struct zrndv_link *base)
{
	struct zrndv_rc_link *link = zrndv_rc_link_of(base);
	struct zrndv_rc *rc = link->base.port->rc;

	assert(!link->closed_at && rc->open_links);
	zrndv_rc_post(rc);
	zrndv_verbs_link_shutdown(&link->base);
	zrndv_verbs_qp_close(&link->rdma_qp);
	if (link->qp)
		zrndv_verbs_qp_set_state(link->qp, IBV_QPS_ERR);
	if (link->scheduled)
		TAILQ_REMOVE(&rc->scheduled, link, entry);
	rc->open_links--;
	link->segment_count = 0;
	link->closed_at = zrndv_now();
	TAILQ_INSERT_TAIL(&rc->closed, link, entry);
}

static const struct zrndv_nic_ops rc_link_ops = {
	.send = zrndv_rc_send,
	.drain = zrndv_rc_drain,
	.finish = zrndv_rc_finish,
	.close = rc_close,
	.abort = zrndv_rc_abort,
	.mem_reg = zrndv_rc_mem_reg,
	.mem_dereg = zrndv_rc_mem_dereg,
	.get = zrndv_rc_get,
	.put = zrndv_rc_put,
};

static bool open_qps(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	struct ibv_qp_init_attr frames = { .send_cq = rc->cq.cq,
					   .recv_cq = rc->cq.cq,
					   .qp_type = IBV_QPT_RC },
				rdma_qp = frames;

	frames.srq = rc->srq;
	frames.cap = (struct ibv_qp_cap){ .max_send_wr = ZRNDV_RC_DEPTH, .max_send_sge = 1 };
	link->qp = zrndv_verbs_qp_open(rc->port, &frames);
	link->inline_max = frames.cap.max_inline_data;

	rdma_qp.cap = (struct ibv_qp_cap){ .max_send_wr = ZRNDV_RC_RDMA_DEPTH,
					   .max_send_sge = zrndv_min(rc->port->limits.max_sge,
								     ZRNDV_IOV_MAX),
					   .max_recv_wr = 1,
					   .max_recv_sge = 1 };
	link->rdma_qp = link->qp ? ibv_create_qp(rc->port->pd, &rdma_qp) : NULL;
	return link->rdma_qp;
}

int zrndv_rc_create_link(struct zrndv_verbs_port *port, struct zrndv_link **made,
			 struct zrndv_verbs_link_address *address, const char **why)
{
	struct zrndv_rc_link *link;
	int err = port->rc ? 0 : open_rc(port, why);

	if (err)
		return err;
	*why = "cannot make a queue pair";
	if (!port->rc->links_left)
		return -FI_ENOSPC;
	link = calloc(1, sizeof(*link));
	err = link ? zrndv_verbs_link_init(&link->base, port, address) : -FI_ENOMEM;
	if (err) {
		free(link);
		return err;
	}
	port->rc->links_left--;
	port->rc->open_links++;
	*made = &link->base.link;
	(*made)->ops = &rc_link_ops;
	(*made)->transport = ZRNDV_RC;
	(*made)->threshold = zrndv_verbs_threshold(port, 32 * ZRNDV_KIB);
	(*made)->segment = zrndv_min(port->attr.max_msg_sz, ZRNDV_MIB);

	errno = ENOSPC;
	if (link->base.index > ZRNDV_RC_INDEX_MAX || !open_qps(port->rc, link)) {
		err = zrndv_verbs_errno();
		rc_close(*made);
		return err;
	}
	address->qpn = link->qp->qp_num;
	address->rdma_qpn = link->rdma_qp->qp_num;
	address->max_reads = zrndv_min(port->limits.max_qp_rd_atom, ZRNDV_RC_RDMA_DEPTH);
	return 0;
}

/*
 * Chooses the QP's timeout attribute: the longest, from 67 ms to 1 s, with which all tries fit into
 * FI_ZRNDV_PEER_TIMEOUT. The device waits 4096 ns << timeout for each try.
 */
static uint8_t ack_timeout(const struct zrndv_params *params)
{
	uint8_t timeout = TIMEOUT_1_S;

	while (timeout > TIMEOUT_67_MS &&
	       (RETRIES + 1) * (UINT64_C(4096) << timeout) > params->peer_timeout)
		timeout--;
	return timeout;
}

static int connect_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} steps[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
		{ IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC },
	};
	int err = 0;

	for (size_t i = 0; i < ZRNDV_COUNT(steps) && !err; i++) {
		attr->qp_state = steps[i].state;
		err = -ibv_modify_qp(qp, attr, IBV_QP_STATE | steps[i].mask);
	}
	return err;
}

int zrndv_rc_connect(struct zrndv_rc_link *link, const struct zrndv_verbs_link_address *peer)
{
	const struct zrndv_verbs_port *port = link->base.port;
	struct zrndv_link *base = &link->base.link;
	struct ibv_qp_attr attr = {
		.port_num = port->gid.port_num,
		.ah_attr = zrndv_verbs_ah_attr(port, peer),
		.path_mtu = zrndv_min(port->attr.active_mtu, peer->mtu),
		.dest_qp_num = peer->qpn,
		.rq_psn = peer->nonce & PSN_MASK,
		.sq_psn = link->base.nonce & PSN_MASK,
		.max_dest_rd_atomic = zrndv_min(port->limits.max_qp_rd_atom, ZRNDV_RC_RDMA_DEPTH),
		.max_rd_atomic =
			zrndv_min(zrndv_min(port->limits.max_qp_init_rd_atom, peer->max_reads),
				  ZRNDV_RC_RDMA_DEPTH),
		.timeout = ack_timeout(port->params),
		.retry_cnt = RETRIES,
		/* A peer with no receive left may just be computing. */
		.rnr_retry = RNR_FOR_EVER,
		.min_rnr_timer = RNR_640_US,
	};
	int err = peer->index > ZRNDV_RC_INDEX_MAX ? -EPROTO : connect_qp(link->qp, &attr);

	if (err)
		return err;
	attr.dest_qp_num = peer->rdma_qpn;
	attr.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
	/* Even a put needs RDMA reads, since it ends with one; see post_segment. */
	base->can_get = base->can_put = attr.max_rd_atomic;
	base->mover = base->can_get ? ZRNDV_MOVER_GET : ZRNDV_MOVER_COPY;
	return connect_qp(link->rdma_qp, &attr);
}
