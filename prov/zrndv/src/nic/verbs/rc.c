/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Creates and closes RC links, and the completion queue and buffers that the links of a port share.
 */
#include "nic/verbs/rc.h"

#include <stdlib.h>

/*
 * When a QP fails, all its work requests complete, signalled or not, so the completion queue needs
 * room for them all. CLOSED_SPARE is room for links that are closed and not yet freed.
 */
enum { CQ_PER_LINK = ZRNDV_RC_DEPTH + ZRNDV_RC_RDMA_DEPTH, CLOSED_SPARE = 16 };
/* With the segment that is always allowed, four RDMA reads or writes of a transfer overlap. */
enum { EXTRA_IN_FLIGHT = 3 };
/* A bulk rail's segments are short enough for a slab of staging buffers. */
#define RAIL_SEGMENT (256 * ZRNDV_KIB)

/*
 * A closed link's QP stays in the error state for this long before it is destroyed. Receives that
 * it holds complete meanwhile; their buffers would otherwise be lost.
 */
#define CLOSE_DELAY (500 * ZRNDV_MS)

#define NO_BUFFERS "cannot register buffers (see ulimit -l)"

static void free_link(struct zrndv_rc *rc, struct zrndv_rc_link *link)
{
	assert(link->closed_at && !link->rdma_qp);
	TAILQ_REMOVE(&rc->closed, link, entry);
	zrndv_verbs_qp_close(&link->qp);
	zrndv_rc_retire(rc, link, link->queued);
	zrndv_rc_window_close(rc, link);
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

	ZRNDV_FOREACH_SAFE(link, &rc->closed, entry)
		free_link(rc, link);
	if (rc->srq)
		ibv_destroy_srq(rc->srq);
	zrndv_verbs_cq_close(&rc->cq);
	zrndv_verbs_pool_destroy(&rc->tx);
	zrndv_verbs_pool_destroy(&rc->rx);
	zrndv_verbs_pool_destroy(&rc->flush_source);
	zrndv_verbs_pool_destroy(&rc->staging);
	free(rc);
}

static bool open_pools(struct zrndv_rc *rc)
{
	struct zrndv_mr_cache *cache = &rc->port->cache;

	/* The send pool has no limit, or peers that do not poll could hold all its buffers. */
	rc->tx = (struct zrndv_verbs_pool){ .cache = cache,
					    .buf_size = ZRNDV_RC_BUF_SIZE,
					    .bufs_left = SIZE_MAX,
					    .access = IBV_ACCESS_LOCAL_WRITE };
	rc->staging = (struct zrndv_verbs_pool){ .cache = cache,
						 .buf_size = RAIL_SEGMENT,
						 .bufs_left = ZRNDV_VERBS_SLAB_BUFS,
						 .access = IBV_ACCESS_LOCAL_WRITE };
	rc->flush_source = (struct zrndv_verbs_pool){ .cache = cache,
						      .buf_size = ZRNDV_LINE,
						      .bufs_left = ZRNDV_VERBS_SLAB_BUFS,
						      .access = IBV_ACCESS_REMOTE_READ };
	rc->flush_sink = zrndv_verbs_buf_get(&rc->tx);
	return rc->flush_sink && zrndv_verbs_pool_grow(&rc->flush_source);
}

/* Returns NULL, or the step that failed. */
static const char *open_queues(struct zrndv_rc *rc)
{
	struct zrndv_verbs_port *port = rc->port;
	const struct ibv_device_attr *limits = &port->limits;
	size_t receives = zrndv_rc_receives_budget(port);
	/* An adapter's completion queue is locked memory, of a cache line for each entry. */
	size_t affordable = zrndv_max(port->cache.memlock_limit / 8 / ZRNDV_LINE / CQ_PER_LINK, 64);
	size_t links = zrndv_min(zrndv_min(port->params->rc_limit, affordable), ZRNDV_RC_INDEX_MAX);

	errno = EOPNOTSUPP;
	if (limits->max_qp_wr < ZRNDV_RC_DEPTH || limits->max_cqe < 2 * CQ_PER_LINK)
		return "the device's queues are too small for RC";
	rc->links_left =
		zrndv_min(links + CLOSED_SPARE, (limits->max_cqe - receives) / CQ_PER_LINK);
	if (!zrndv_verbs_cq_open(port, &rc->cq, receives + rc->links_left * CQ_PER_LINK, true))
		return "cannot make a completion queue";
	zrndv_rc_receives_open(rc, receives);
	return open_pools(rc) ? NULL : NO_BUFFERS;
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

	assert(!link->closed_at);
	zrndv_rc_post(rc);
	zrndv_verbs_link_shutdown(&link->base);
	zrndv_verbs_qp_close(&link->rdma_qp);
	if (link->qp)
		zrndv_verbs_qp_set_state(link->qp, IBV_QPS_ERR);
	if (link->scheduled)
		TAILQ_REMOVE(&rc->scheduled, link, entry);
	if (!rc->port->source.rail) {
		zrndv_verbs_nic_of(base->nic)->rc_peers--;
		LIST_REMOVE(&link->base, rc_entry);
	}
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
	.direct = zrndv_rc_direct,
	.grant = zrndv_rc_grant,
};

int zrndv_rc_create_link(struct zrndv_verbs_port *port, struct zrndv_link **made,
			 struct zrndv_verbs_link_address *address, const char **why)
{
	struct zrndv_verbs_nic *verbs = zrndv_verbs_nic_of(port->nic);
	struct zrndv_rc_link *link;
	bool has_buffers;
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
	if (!port->source.rail) {
		verbs->rc_peers++;
		LIST_INSERT_HEAD(&verbs->rc_links, &link->base, rc_entry);
	}
	*made = &link->base.link;
	(*made)->ops = &rc_link_ops;
	(*made)->transport = ZRNDV_RC;
	(*made)->threshold = zrndv_verbs_threshold(port, 32 * ZRNDV_KIB);
	(*made)->stages_watched = port->source.rail;
	(*made)->segment =
		zrndv_min(port->attr.max_msg_sz, port->source.rail ? RAIL_SEGMENT : ZRNDV_MIB);
	(*made)->extra_in_flight = EXTRA_IN_FLIGHT;
	(*made)->direct_max = zrndv_min(port->attr.max_msg_sz, 1024 * ZRNDV_MIB);

	errno = ENOSPC;
	has_buffers = zrndv_rc_window_open(port->rc, link);
	if (!has_buffers)
		*why = NO_BUFFERS;
	if (!has_buffers || link->base.index > ZRNDV_RC_INDEX_MAX ||
	    !zrndv_rc_open_qps(port->rc, link)) {
		err = zrndv_verbs_errno();
		rc_close(*made);
		return err;
	}
	address->qpn = link->qp->qp_num;
	address->rdma_qpn = link->rdma_qp->qp_num;
	address->max_reads = zrndv_min(port->limits.max_qp_rd_atom, ZRNDV_RC_RDMA_DEPTH);
	return 0;
}
