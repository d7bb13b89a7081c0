/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues, queue pairs and receive buffers, as both RC and UD use them. */
#include "nic/verbs/port.h"

enum { INLINE_WANTED = 256, INLINE_LEAST = 32 };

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

/* Only a completion that comes after the request makes an event, so look once more. */
bool zrndv_verbs_cq_arm(struct zrndv_verbs_cq *cq)
{
	return !ibv_req_notify_cq(cq->cq, 0) && !zrndv_verbs_cq_peek(cq);
}

/* No query gives the limit on inline data. */
struct ibv_qp *zrndv_verbs_qp_open(struct zrndv_verbs_port *port, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_cap cap = attr->cap;

	for (uint32_t size = INLINE_WANTED;; size = size > INLINE_LEAST ? size / 2 : 0) {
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

int zrndv_verbs_qp_enter(struct ibv_qp *qp, enum ibv_qp_state state)
{
	return -ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE);
}

bool zrndv_verbs_pools_open(struct zrndv_verbs_port *port, struct zrndv_slabs *tx,
			    struct zrndv_slabs *rx)
{
	size_t share = port->cache.lockable / 4 / rx->slot_size;

	tx->cache = rx->cache = &port->cache;
	rx->access = IBV_ACCESS_LOCAL_WRITE;
	rx->room = zrndv_max(zrndv_min(rx->room, share), ZRNDV_SLAB_SLOTS);
	if (!zrndv_slabs_grow(tx) || !zrndv_slabs_grow(rx))
		return false;
	while (zrndv_slabs_grow(rx))
		;
	return true;
}

void zrndv_verbs_refill(struct zrndv_slabs *rx, struct ibv_srq *srq, struct ibv_qp *qp)
{
	while (rx->free) {
		struct ibv_recv_wr wr[ZRNDV_VERBS_BATCH], *bad = NULL;
		struct ibv_sge sge[ZRNDV_VERBS_BATCH];
		size_t count;

		for (count = 0; rx->free && count < ZRNDV_VERBS_BATCH; count++) {
			struct zrndv_slot *slot = zrndv_slot_get(rx);

			sge[count] = zrndv_slot_sge(slot, rx->slot_size);
			wr[count] = (struct ibv_recv_wr){ (uintptr_t)slot, &wr[count + 1],
							  &sge[count], 1 };
		}
		wr[count - 1].next = NULL;
		if (srq ? ibv_post_srq_recv(srq, wr, &bad) : ibv_post_recv(qp, wr, &bad)) {
			for (; bad; bad = bad->next)
				zrndv_slot_put(rx, (struct zrndv_slot *)(uintptr_t)bad->wr_id);
			return;
		}
	}
}
