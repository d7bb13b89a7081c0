/* SPDX-License-Identifier: BSD-2-Clause */
/* A completion queue's overflow list: the errors, and the successes that found the ring full. */
#include "core/cq.h"

#include "core/domain.h"

/* The memory that a success may take on the overflow list, with its share of the overhead. */
#define BYTES_PER_ENTRY (sizeof(struct zrndv_cq_slot) + 8)
#define UNREAD_ENTRIES_MAX ((size_t)1 << 20)

void zrndv_cq_init(struct zrndv_cq *cq, size_t size)
{
	TAILQ_INIT(&cq->later);
	cq->overflow_limit =
		zrndv_min(zrndv_max(size, UNREAD_ENTRIES_MAX), UINT32_MAX) * BYTES_PER_ENTRY;
}

void zrndv_cq_pop(struct zrndv_cq *cq)
{
	struct zrndv_request *request = TAILQ_FIRST(&cq->later);

	TAILQ_REMOVE(&cq->later, request, entry);
	zrndv_request_put(&cq->wait.domain->requests, request);
}

void zrndv_cq_refill(struct zrndv_cq *cq)
{
	struct zrndv_request *request;

	while ((request = TAILQ_FIRST(&cq->later)) && !request->err &&
	       cq->written - cq->read < ZRNDV_CQ_RING) {
		zrndv_cq_write(cq, request->result, request->source);
		zrndv_cq_pop(cq);
	}
}

void zrndv_cq_clear(struct zrndv_cq *cq)
{
	while (!TAILQ_EMPTY(&cq->later))
		zrndv_cq_pop(cq);
}
