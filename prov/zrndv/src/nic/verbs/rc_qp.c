/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes and connects an RC link's two QPs, and replaces its rdma_qp after a stop.
 *
 * Each rdma_qp has a generation, which both ends raise by one at a stop. The end that stops first
 * says so in a status, and the other follows. Each then makes a QP and reports its number, connects
 * it and reports that, and uses it once the other has connected too. An rkey names the generation
 * that it was made in, so one that a stop has revoked stays revoked.
 */
#include <sys/random.h>

#include "base/log.h"
#include "nic/verbs/rc.h"

/* Values of QP attributes, in InfiniBand's encodings. */
enum {
	RETRIES = 6, /* Soft-RoCE takes 7 to mean for ever */
	RNR_FOR_EVER = 7,
	RNR_640_US = 12,
	TIMEOUT_67_MS = 14,
	TIMEOUT_1_S = 18,
	PSN_MASK = 0xffffff,
};

/* The pause before a rebuild doubles with each failure in a row, up to about a minute. */
#define FIRST_PAUSE (250 * ZRNDV_MS)
enum { DOUBLINGS_MAX = 8 };

static bool open_rdma_qp(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	struct ibv_qp_init_attr init = { .send_cq = rc->cq.cq,
					 .recv_cq = rc->cq.cq,
					 .qp_type = IBV_QPT_RC,
					 .cap = { .max_send_wr = ZRNDV_RC_RDMA_DEPTH,
						  .max_send_sge = zrndv_min(
							  rc->port->limits.max_sge, ZRNDV_IOV_MAX),
						  .max_recv_wr = 1,
						  .max_recv_sge = 1 } };

	/* A new QP may get the old one's number, and must not accept its late packets. */
	if (getrandom(&link->rdma_psn, sizeof(link->rdma_psn), 0) < 0)
		return false;
	link->rdma_qp = zrndv_verbs_qp_open(rc->port, &init);
	link->rdma_inline_max = init.cap.max_inline_data;
	return link->rdma_qp;
}

bool zrndv_rc_open_qps(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	struct ibv_qp_init_attr init = { .send_cq = rc->cq.cq,
					 .recv_cq = rc->cq.cq,
					 .srq = rc->srq,
					 .qp_type = IBV_QPT_RC,
					 .cap = { .max_send_wr = ZRNDV_RC_DEPTH,
						  .max_send_sge = 1,
						  .max_recv_wr = zrndv_rc_receive_depth(rc),
						  .max_recv_sge = !rc->srq } };

	link->qp = zrndv_verbs_qp_open(rc->port, &init);
	link->inline_max = init.cap.max_inline_data;
	return link->qp && open_rdma_qp(rc, link);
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

static unsigned int reads_in_flight(const struct zrndv_rc_link *link)
{
	return zrndv_min(
		zrndv_min(link->base.port->limits.max_qp_init_rd_atom, link->peer.max_reads),
		ZRNDV_RC_RDMA_DEPTH);
}

static int connect_qp(const struct zrndv_rc_link *link, struct ibv_qp *qp, uint32_t psn,
		      uint32_t peer_qpn, uint32_t peer_psn)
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
	const struct zrndv_verbs_port *port = link->base.port;
	struct ibv_qp_attr attr = {
		.port_num = port->gid.port_num,
		.pkey_index = port->pkey_index,
		.qp_access_flags =
			qp == link->rdma_qp ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE : 0,
		.ah_attr = zrndv_verbs_ah_attr(port, &link->peer),
		.path_mtu = link->base.mtu,
		.dest_qp_num = peer_qpn,
		.rq_psn = peer_psn & PSN_MASK,
		.sq_psn = psn & PSN_MASK,
		.max_dest_rd_atomic = zrndv_min(port->limits.max_qp_rd_atom, ZRNDV_RC_RDMA_DEPTH),
		.max_rd_atomic = reads_in_flight(link),
		.timeout = ack_timeout(port->params),
		.retry_cnt = RETRIES,
		/* A peer with no receive left may just be computing. */
		.rnr_retry = RNR_FOR_EVER,
		.min_rnr_timer = RNR_640_US,
	};
	int err = 0;

	for (size_t i = 0; i < ZRNDV_COUNT(steps) && !err; i++) {
		attr.qp_state = steps[i].state;
		err = -ibv_modify_qp(qp, &attr, IBV_QP_STATE | steps[i].mask);
	}
	return err;
}

static void start_rdma(struct zrndv_rc_link *link)
{
	link->rdma_state = ZRNDV_RC_RDMA_UP;
	/* Even a put needs RDMA reads, since it ends with one; see rc_rdma.c. */
	link->base.link.can_get = link->base.link.can_put =
		reads_in_flight(link) && !link->base.leaving;
}

int zrndv_rc_connect(struct zrndv_rc_link *link, const struct zrndv_verbs_link_address *peer)
{
	struct zrndv_link *base = &link->base.link;
	int err;

	if (peer->index > ZRNDV_RC_INDEX_MAX)
		return -EPROTO;
	link->peer = *peer;
	link->rdma_psn = link->base.nonce;
	err = connect_qp(link, link->qp, link->base.nonce, peer->qpn, peer->nonce);
	if (!err)
		err = connect_qp(link, link->rdma_qp, link->rdma_psn, peer->rdma_qpn, peer->nonce);
	if (err)
		return err;
	zrndv_rc_post_receives(link->base.port->rc, link);
	start_rdma(link);
	base->mover = base->can_get ? ZRNDV_MOVER_GET : ZRNDV_MOVER_COPY;
	base->direct = base->can_get ? ZRNDV_DIRECT_BY_GRANT : ZRNDV_DIRECT_NEVER;
	return 0;
}

static void begin_generation(struct zrndv_rc_link *link, uint32_t generation, const char *why)
{
	zrndv_info("RDMA to a peer has stopped, and transfers go by copy meanwhile: %s", why);
	zrndv_verbs_qp_close(&link->rdma_qp);
	link->base.link.can_get = link->base.link.can_put = false;
	link->rdma_state = ZRNDV_RC_RDMA_STOPPED;
	link->generation = generation;
	link->status_due = true;
	zrndv_rc_schedule(link);
}

/*
 * The peer's direct writes are lost until it hears of the stop. So the status goes now, ahead of
 * any later frame, and not in the next poll, which may be long in coming.
 */
static void stop_first(struct zrndv_rc_link *link, const char *why)
{
	struct zrndv_rc *rc = link->base.port->rc;

	begin_generation(link, link->generation + 1, why);
	zrndv_rc_send_control(rc, link);
	zrndv_rc_post(rc);
}

void zrndv_rc_stop_rdma(struct zrndv_rc_link *link, const char *why)
{
	if (link->rdma_state == ZRNDV_RC_RDMA_UP)
		stop_first(link, why);
}

/* One failure may be chance. If they go on, each transfer would first wait for the next. */
static void back_off(struct zrndv_rc_link *link)
{
	if (link->failures)
		link->rebuild_at = zrndv_now() + (FIRST_PAUSE << (link->failures - 1));
	link->failures = zrndv_min(link->failures + 1, DOUBLINGS_MAX + 1);
}

void zrndv_rc_rdma_failed(struct zrndv_rc_link *link, const char *why)
{
	back_off(link);
	stop_first(link, why);
}

void zrndv_rc_follow_peer(struct zrndv_rc_link *link)
{
	if ((int32_t)(link->peer_status.generation - link->generation) > 0)
		begin_generation(link, link->peer_status.generation, "the peer has stopped it");
	if (link->rdma_state == ZRNDV_RC_RDMA_UP)
		return;
	/* The peer's next frame may bring an rkey of the new generation. */
	zrndv_rc_rebuild(link);
	zrndv_rc_schedule(link);
}

bool zrndv_rc_rebuild(struct zrndv_rc_link *link)
{
	const struct zrndv_rc_status *peer = &link->peer_status;

	if (link->base.link.err)
		return true;
	if (link->rdma_state == ZRNDV_RC_RDMA_STOPPED) {
		if (link->segment_count || zrndv_now() < link->rebuild_at)
			return false;
		if (!open_rdma_qp(link->base.port->rc, link)) {
			back_off(link);
			return false;
		}
		link->rdma_completed = link->rdma_posted;
		link->rdma_state = ZRNDV_RC_RDMA_MADE;
		link->status_due = true;
	}
	if (peer->generation != link->generation)
		return true;
	if (link->rdma_state == ZRNDV_RC_RDMA_MADE && peer->rdma_state >= ZRNDV_RC_RDMA_MADE) {
		if (connect_qp(link, link->rdma_qp, link->rdma_psn, peer->qpn, peer->psn)) {
			zrndv_rc_rdma_failed(link, "a new queue pair cannot be connected");
			return false;
		}
		link->rdma_state = ZRNDV_RC_RDMA_CONNECTED;
		link->status_due = true;
	}
	if (link->rdma_state == ZRNDV_RC_RDMA_CONNECTED &&
	    peer->rdma_state >= ZRNDV_RC_RDMA_CONNECTED) {
		start_rdma(link);
		link->base.port->event[ZRNDV_VERBS_EV_RC_REBUILT]++;
	}
	return true;
}
