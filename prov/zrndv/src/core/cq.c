/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A completion queue's overflow list: the errors, and the successes that found the ring full.
 * Its members are the requests themselves, so completing an operation cannot fail. But a request
 * is many times the size of an entry, so a success in the list takes a block for those after it.
 */
#include "core/cq.h"

#include <stdlib.h>

#include "base/log.h"
#include "core/domain.h"

enum { BLOCK_ENTRIES = 255 };

struct zrndv_cq_block {
	uint32_t read, written;
	struct zrndv_cq_slot slot[BLOCK_ENTRIES];
};

/* The memory that a success takes on the overflow list, with its share of the overhead. */
#define BYTES_PER_ENTRY (sizeof(struct zrndv_cq_slot) + 8)
#define UNREAD_ENTRIES_MAX ((size_t)1 << 20)

void zrndv_cq_init(struct zrndv_cq *cq, size_t size)
{
	TAILQ_INIT(&cq->later);
	cq->overflow_limit =
		zrndv_min(zrndv_max(size, UNREAD_ENTRIES_MAX), UINT32_MAX) * BYTES_PER_ENTRY;
}

static void add_to_block(struct zrndv_cq_block *block, const struct zrndv_request *request)
{
	block->slot[block->written++] = (struct zrndv_cq_slot){ request->result, request->source };
}

/* The block, with room, at the end of the list. NULL if there is none, and none can be made. */
static struct zrndv_cq_block *last_block(struct zrndv_cq *cq)
{
	struct zrndv_request *last = TAILQ_LAST(&cq->later, zrndv_requests);

	if (!last || last->err)
		return NULL;
	if (last->block)
		return last->block->written < BLOCK_ENTRIES ? last->block : NULL;
	last->block = aligned_alloc(ZRNDV_LINE, sizeof(*last->block));
	if (last->block) {
		last->block->read = last->block->written = 0;
		add_to_block(last->block, last);
		cq->overflow_bytes += sizeof(*last->block);
	}
	return last->block;
}

void zrndv_cq_defer(struct zrndv_cq *cq, struct zrndv_request *request)
{
	struct zrndv_cq_block *block = request->err ? NULL : last_block(cq);

	if (block) {
		add_to_block(block, request);
		zrndv_request_put(&cq->wait.domain->requests, request);
	} else {
		request->block = NULL;
		TAILQ_INSERT_TAIL(&cq->later, request, entry);
		cq->overflow_bytes += sizeof(*request);
		cq->unread_errors += !!request->err;
	}
	if (zrndv_cq_is_full(cq) && !cq->warned) {
		cq->warned = true;
		zrndv_alert("a CQ holds %zu MiB of completions that the program has not read; "
			    "operations that would add to them wait until it reads some",
			    cq->overflow_bytes / ZRNDV_MIB);
	}
	zrndv_wait_kick(&cq->wait);
}

void zrndv_cq_pop(struct zrndv_cq *cq)
{
	struct zrndv_request *request = TAILQ_FIRST(&cq->later);

	TAILQ_REMOVE(&cq->later, request, entry);
	cq->overflow_bytes -= sizeof(*request) + (request->block ? sizeof(*request->block) : 0);
	cq->unread_errors -= !!request->err;
	free(request->block);
	zrndv_request_put(&cq->wait.domain->requests, request);
}

void zrndv_cq_refill(struct zrndv_cq *cq)
{
	struct zrndv_request *request;

	while ((request = TAILQ_FIRST(&cq->later)) && !request->err &&
	       cq->written - cq->read < ZRNDV_CQ_RING) {
		struct zrndv_cq_block *block = request->block;

		if (block) {
			zrndv_cq_write(cq, block->slot[block->read].entry,
				       block->slot[block->read].source);
			block->read++;
		} else {
			zrndv_cq_write(cq, request->result, request->source);
		}
		if (!block || block->read == block->written)
			zrndv_cq_pop(cq);
	}
}

void zrndv_cq_clear(struct zrndv_cq *cq)
{
	while (!TAILQ_EMPTY(&cq->later))
		zrndv_cq_pop(cq);
}
