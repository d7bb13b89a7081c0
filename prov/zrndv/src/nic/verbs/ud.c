/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Creates, connects and closes UD links, and the QP, completion queues and buffers that the links
 * of a port share.
 */
#include "nic/verbs/ud.h"

#include <stdlib.h>
#include <sys/random.h>

/* The shortest send queue that we accept: a window of packets, and as much again for a get. */
enum { DEPTH_MIN = 2 * ZRNDV_UD_WINDOW };
enum {
	RECEIVES_MAX = 4096,  /* unless FI_ZRNDV_VERBS_BUFFERS is set */
	RECEIVES_SPARE = 192, /* for acknowledgements, probes and repeats, which no window counts */
};

void zrndv_ud_destroy(struct zrndv_ud *ud)
{
	assert(!ud->zcopy_busy && !ud->exposed && TAILQ_EMPTY(&ud->scheduled));
	for (size_t i = 0; ud->zcopy && i < ud->zcopy_count; i++)
		zrndv_ud_zcopy_qp_close(&ud->zcopy[i]);
	free(ud->zcopy);
	zrndv_ud_qp_close(ud);
	zrndv_ud_packets_close(ud);
	zrndv_pool_destroy(&ud->queued_gets);
	zrndv_verbs_cq_close(&ud->tx_cq);
	zrndv_verbs_cq_close(&ud->rx_cq);
	zrndv_verbs_pool_destroy(&ud->tx);
	zrndv_verbs_pool_destroy(&ud->rx);
	free(ud);
}

/* Returns NULL, or the step that failed. */
static const char *open_queues(struct zrndv_ud *ud)
{
	struct zrndv_verbs_port *port = ud->port;
	size_t longest = zrndv_min(port->limits.max_qp_wr, port->limits.max_cqe);
	/* FI_ZRNDV_VERBS_BUFFERS counts RC's buffers, which are twice the size. */
	size_t receives = 2 * zrndv_min(zrndv_verbs_buffers(port, RECEIVES_MAX / 2), longest / 2);
	const char *why;

	errno = EOPNOTSUPP;
	if (longest < DEPTH_MIN)
		return "the device's queues are too small for UD";
	receives = zrndv_max(receives, ZRNDV_VERBS_SLAB_BUFS);
	ud->depth = zrndv_min(longest, ZRNDV_UD_DEPTH);
	ud->sge_max = zrndv_min(port->limits.max_sge, ZRNDV_IOV_MAX + 1);
	ud->segment_packets = zrndv_min(longest, ZRNDV_UD_SEGMENT_PACKETS);
	ud->zcopy_count = zrndv_min(port->params->ud_zcopy_qps, ZRNDV_UD_ZCOPY_QPS_MAX);
	ud->zcopy = calloc(ud->zcopy_count + 1, sizeof(*ud->zcopy));
	if (!ud->zcopy || !zrndv_verbs_cq_open(port, &ud->tx_cq, ud->depth, false) ||
	    !zrndv_verbs_cq_open(port, &ud->rx_cq, receives, true))
		return "cannot make a completion queue";
	if (getrandom(&ud->qkey, sizeof(ud->qkey), 0) < 0)
		return "cannot choose a Q_Key";
	ud->last_zcopy_qkey = ud->qkey &= ZRNDV_UD_QKEY_MASK;
	ud->receives = receives;
	why = zrndv_ud_qp_open(ud);
	if (why)
		return why;

	ud->tx.bufs_left = 2 * ZRNDV_UD_WINDOW;
	ud->tx.buf_size = zrndv_verbs_mtu_bytes(port->attr.active_mtu);
	ud->rx.bufs_left = ud->rx_bufs = ZRNDV_VERBS_SLAB_BUFS;
	/* The extra cache line is room for ZRNDV_UD_GRH. */
	ud->rx.buf_size = ud->tx.buf_size + ZRNDV_LINE;
	if (!zrndv_verbs_pools_open(port, &ud->tx, &ud->rx))
		return "cannot register buffers (see ulimit -l)";
	ud->grh = zrndv_verbs_buf_get(&ud->rx);
	return NULL;
}

/*
 * The device drops a packet that finds no receive. So each link adds enough for a full window, as
 * far as the queue and a quarter of the limit on locked memory allow.
 */
static void add_receives(struct zrndv_ud *ud)
{
	size_t most = zrndv_min(ud->receives, ud->port->cache.memlock_limit / 4 / ud->rx.buf_size);
	size_t wanted = zrndv_min(RECEIVES_SPARE + ud->links * ZRNDV_UD_WINDOW, most);

	ud->rx.bufs_left = wanted - zrndv_min(wanted, ud->rx_bufs);
	while (zrndv_verbs_pool_grow(&ud->rx))
		ud->rx_bufs += ZRNDV_VERBS_SLAB_BUFS;
	ud->rx.bufs_left = 0;
	if (ud->state == ZRNDV_UD_UP)
		zrndv_verbs_refill(&ud->rx, NULL, ud->qp);
}

static int open_ud(struct zrndv_verbs_port *port, const char **why)
{
	struct zrndv_ud *ud = calloc(1, sizeof(*ud));
	int err;

	if (!ud)
		return -FI_ENOMEM;
	ud->port = port;
	TAILQ_INIT(&ud->scheduled);
	TAILQ_INIT(&ud->get_queue);
	zrndv_pool_init(&ud->queued_gets, sizeof(struct zrndv_ud_queued_get));
	zrndv_ud_packets_open(ud);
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

	zrndv_verbs_link_shutdown(&link->base);
	/* The link counts as failed now, so this drops its queued requests. */
	zrndv_ud_serve_gets(ud);
	assert(!link->queued_gets);
	if (link->ah) {
		/* Posted sends may still refer to the address handle. */
		zrndv_ud_wait_sends(ud, ud->queued);
		ibv_destroy_ah(link->ah);
	}
	if (link->scheduled)
		TAILQ_REMOVE(&ud->scheduled, link, entry);
	zrndv_ud_drop_all(ud, &link->unacked);
	zrndv_ud_drop_all(ud, &link->out_of_order);
	zrndv_verbs_link_remove(&link->base);
	ud->links--;
	zrndv_ud_packet_put(ud, link->message);
	free(link->oob_packet);
	free(link);
}

static const struct zrndv_nic_ops ud_link_ops = {
	.send = zrndv_ud_send,
	.drain = zrndv_ud_drain,
	.finish = zrndv_ud_finish,
	.close = ud_close,
	.abort = zrndv_ud_abort,
	.mem_reg = zrndv_ud_mem_reg,
	.mem_dereg = zrndv_ud_mem_dereg,
	.get = zrndv_ud_get,
};

int zrndv_ud_create_link(struct zrndv_verbs_port *port, struct zrndv_link **made,
			 struct zrndv_verbs_link_address *address, const char **why)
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
	link->base.link =
		(struct zrndv_link){ .ops = &ud_link_ops,
				     .transport = ZRNDV_UD,
				     .threshold = zrndv_verbs_threshold(port, 128 * ZRNDV_KIB),
				     .can_get = true,
				     .mover = ZRNDV_MOVER_GET };
	link->window = ZRNDV_UD_WINDOW;
	STAILQ_INIT(&link->unacked);
	STAILQ_INIT(&link->out_of_order);
	err = zrndv_verbs_link_init(&link->base, port, address);
	if (err) {
		free(link);
		return err;
	}
	port->ud->links++;
	add_receives(port->ud);
	address->qpn = link->known_qpn = port->ud->qp->qp_num;
	address->qkey = port->ud->qkey;
	address->segment_packets = port->ud->segment_packets;
	*made = &link->base.link;
	return 0;
}

int zrndv_ud_connect(struct zrndv_ud_link *link, const struct zrndv_verbs_link_address *peer)
{
	struct zrndv_verbs_port *port = link->base.port;
	struct ibv_ah_attr path = zrndv_verbs_ah_attr(port, peer);

	if (!peer->segment_packets)
		return -EPROTO;
	link->peer_qpn = peer->qpn;
	link->peer_qkey = peer->qkey & ZRNDV_UD_QKEY_MASK;
	link->peer_nonce = peer->nonce;
	link->mtu_max = zrndv_verbs_mtu_bytes(zrndv_min(port->attr.active_mtu, peer->mtu));
	link->mtu = link->mtu_max;
	link->segment_packets = zrndv_min(port->ud->segment_packets, peer->segment_packets);
	/* It grows with the peer's probes. */
	link->base.link.segment = (size_t)link->segment_packets * ZRNDV_UD_MTU_MIN;
	link->ah = ibv_create_ah(port->pd, &path);
	return link->ah ? 0 : zrndv_verbs_errno();
}
