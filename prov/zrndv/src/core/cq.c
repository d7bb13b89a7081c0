/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A completion queue's overflow list: the errors, and the successes that found the ring full.
 * Its members are the requests themselves, so completing an operation cannot fail. But a request
 * is many times the size of an entry, so a success in the list takes a block for those after it.
 */
#include "core/cq.h"

#include <stdlib.h>

#include "base/log.h"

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
	TAILQ_INIT(&cq->overflow);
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
	struct zrndv_request *last = TAILQ_LAST(&cq->overflow, zrndv_requests);
	struct zrndv_cq_block *block;

	if (!last || last->err)
		return NULL;
	block = last->unread.block;
	if (block)
		return block->written < BLOCK_ENTRIES ? block : NULL;
	block = last->unread.block = aligned_alloc(ZRNDV_LINE, sizeof(*block));
	if (block) {
		block->read = block->written = 0;
		add_to_block(block, last);
		cq->overflow_bytes += sizeof(*block);
	}
	return block;
}

void zrndv_cq_defer(struct zrndv_cq *cq, struct zrndv_request *request)
{
	struct zrndv_cq_block *block = request->err ? NULL : last_block(cq);

	assert(zrndv_lock_is_held(&cq->wait.lock) && request->kind == ZRNDV_REQUEST_UNREAD);
	if (block) {
		add_to_block(block, request);
		zrndv_request_put(request->unread.pool, request);
	} else {
		TAILQ_INSERT_TAIL(&cq->overflow, request, entry);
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

static void drop(struct zrndv_cq *cq, struct zrndv_request *request)
{
	struct zrndv_cq_block *block = request->unread.block;

	TAILQ_REMOVE(&cq->overflow, request, entry);
	cq->overflow_bytes -= sizeof(*request) + (block ? sizeof(*block) : 0);
	cq->unread_errors -= !!request->err;
	free(block);
	if (request->unread.pool)
		zrndv_request_put(request->unread.pool, request);
	else
		free(request);
}

void zrndv_cq_pop(struct zrndv_cq *cq)
{
	drop(cq, TAILQ_FIRST(&cq->overflow));
}

void zrndv_cq_refill(struct zrndv_cq *cq)
{
	struct zrndv_request *request = TAILQ_FIRST(&cq->overflow);

	while (request && !request->err && cq->written - cq->read < ZRNDV_CQ_RING) {
		struct zrndv_request *next = TAILQ_NEXT(request, entry);
		struct zrndv_cq_block *block = request->unread.block;

		if (block) {
			zrndv_cq_write(cq, block->slot[block->read].entry,
				       block->slot[block->read].source);
			block->read++;
		} else {
			zrndv_cq_write(cq, request->result, request->source);
		}
		if (!block || block->read == block->written) {
			drop(cq, request);
			request = next;
		}
	}
}

void zrndv_cq_release_pool(struct zrndv_cq *cq, const struct zrndv_pool *pool)
{
	struct zrndv_request *request, *copy;

	ZRNDV_FOREACH_SAFE(request, &cq->overflow, entry) {
		if (request->unread.pool != pool)
			continue;
		copy = malloc(sizeof(*copy));
		/* fi_endpoint(3) lets a close discard completions. */
		if (!copy) {
			drop(cq, request);
			continue;
		}
		*copy = *request;
		copy->unread.pool = NULL;
		TAILQ_INSERT_BEFORE(request, copy, entry);
		TAILQ_REMOVE(&cq->overflow, request, entry);
		zrndv_request_put(request->unread.pool, request);
	}
}

void zrndv_cq_clear(struct zrndv_cq *cq)
{
	struct zrndv_request *request;

	ZRNDV_FOREACH_SAFE(request, &cq->overflow, entry)
		drop(cq, request);
}
