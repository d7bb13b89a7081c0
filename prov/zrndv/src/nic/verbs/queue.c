/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Wrappers for the verbs objects that both RC and UD use: completion queues, queue pairs (QPs), and
 * posted receive buffers.
 */
#include "nic/verbs/port.h"

enum { INLINE_MAX = 256, INLINE_MIN = 32 };

bool zrndv_verbs_cq_open(struct zrndv_verbs_port *port, struct zrndv_verbs_cq *cq, size_t size,
			 bool wakes)
{
	cq->port = port;
	cq->cq = ibv_create_cq(port->context, (int)size, NULL, wakes ? port->channel : NULL, 0);
	return cq->cq;
}

void zrndv_verbs_cq_close(struct zrndv_verbs_cq *cq)
{
	if (cq->cq)
		ibv_destroy_cq(cq->cq);
	cq->cq = NULL;
}

bool zrndv_verbs_cq_peek(struct zrndv_verbs_cq *cq)
{
	if (cq->next >= cq->count) {
		cq->next = 0;
		cq->count = ibv_poll_cq(cq->cq, ZRNDV_VERBS_BATCH, cq->wc);
		if (cq->count < 0)
			cq->port->fatal = "a completion queue cannot be polled";
	}
	return cq->next < cq->count;
}

void zrndv_verbs_cq_clear(struct zrndv_verbs_cq *cq)
{
	while (zrndv_verbs_cq_peek(cq))
		cq->next++;
}

/* A completion that came before ibv_req_notify_cq makes no event, so poll once more after it. */
bool zrndv_verbs_cq_arm(struct zrndv_verbs_cq *cq)
{
	return !ibv_req_notify_cq(cq->cq, 0) && !zrndv_verbs_cq_peek(cq);
}

/* No query gives the device's limit on inline data, so try ever smaller sizes. */
struct ibv_qp *zrndv_verbs_qp_open(struct zrndv_verbs_port *port, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_cap cap = attr->cap;

	for (uint32_t size = INLINE_MAX;; size = size > INLINE_MIN ? size / 2 : 0) {
		struct ibv_qp *qp;

		attr->cap = cap;
		attr->cap.max_inline_data = size;
		qp = ibv_create_qp(port->pd, attr);
		if (qp || !size)
			return qp;
	}
}

void zrndv_verbs_qp_close(struct ibv_qp **qp)
{
	if (*qp)
		ibv_destroy_qp(*qp);
	*qp = NULL;
}

int zrndv_verbs_qp_set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	return -ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE);
}

bool zrndv_verbs_pools_open(struct zrndv_verbs_port *port, struct zrndv_verbs_pool *tx,
			    struct zrndv_verbs_pool *rx)
{
	size_t share = port->cache.memlock_limit / 4 / rx->buf_size;

	tx->cache = rx->cache = &port->cache;
	rx->access = IBV_ACCESS_LOCAL_WRITE;
	rx->bufs_left = zrndv_max(zrndv_min(rx->bufs_left, share), ZRNDV_VERBS_SLAB_BUFS);
	if (!zrndv_verbs_pool_grow(tx) || !zrndv_verbs_pool_grow(rx))
		return false;
	while (zrndv_verbs_pool_grow(rx))
		;
	return true;
}

size_t zrndv_verbs_post_receives(struct zrndv_verbs_pool *rx, struct ibv_srq *srq,
				 struct ibv_qp *qp, size_t most)
{
	size_t posted = 0;

	while (rx->free && posted < most) {
		struct ibv_recv_wr wr[ZRNDV_VERBS_BATCH], *bad = NULL;
		struct ibv_sge sge[ZRNDV_VERBS_BATCH];
		size_t count = 0;

		for (; rx->free && count < ZRNDV_VERBS_BATCH && posted < most; count++, posted++) {
			struct zrndv_verbs_buf *buf = zrndv_verbs_buf_get(rx);

			sge[count] = zrndv_verbs_buf_sge(buf, rx->buf_size);
			wr[count] = (struct ibv_recv_wr){ (uintptr_t)buf, &wr[count + 1],
							  &sge[count], 1 };
		}
		wr[count - 1].next = NULL;
		if (srq ? ibv_post_srq_recv(srq, wr, &bad) : ibv_post_recv(qp, wr, &bad)) {
			for (; bad; bad = bad->next, posted--)
				zrndv_verbs_buf_put(
					rx, (struct zrndv_verbs_buf *)(uintptr_t)bad->wr_id);
			break;
		}
	}
	return posted;
}
