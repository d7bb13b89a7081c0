/* SPDX-License-Identifier: BSD-2-Clause */
/* The pool of requests: it grows by slabs, and frees the slabs that have lain unused. */
#include "core/request.h"

#include <stdlib.h>

/* So many slabs are never given back: they serve all but a burst. */
enum { SLABS_KEPT = 32 };

static size_t slab_of(const struct zrndv_request *request)
{
	return ((uint32_t)request->id - 1) / ZRNDV_SLAB_REQUESTS;
}

/* Finds the lowest empty entry in the table of slabs, which it makes longer if need be. */
static bool find_gap(struct zrndv_request_pool *pool)
{
	struct zrndv_request **table;

	while (pool->first_gap < pool->table_size && pool->slab[pool->first_gap])
		pool->first_gap++;
	if (pool->first_gap < pool->table_size)
		return true;
	table = reallocarray(pool->slab, 2 * pool->table_size + 1, sizeof(struct zrndv_request *));
	if (!table)
		return false;
	memset(table + pool->table_size, 0,
	       (pool->table_size + 1) * sizeof(struct zrndv_request *));
	pool->slab = table;
	pool->table_size = 2 * pool->table_size + 1;
	return true;
}

static bool add_slab(struct zrndv_request_pool *pool)
{
	size_t size = ZRNDV_SLAB_REQUESTS * sizeof(struct zrndv_request);
	struct zrndv_request *slab = find_gap(pool) ? aligned_alloc(ZRNDV_LINE, size) : NULL;

	if (!slab)
		return false;
	memset(slab, 0, size);
	for (size_t i = ZRNDV_SLAB_REQUESTS; i--;) {
		slab[i].id = pool->first_gap * ZRNDV_SLAB_REQUESTS + i + 1;
		zrndv_request_renew_id(pool, &slab[i]);
		zrndv_request_put(pool, &slab[i]);
	}
	pool->slab[pool->first_gap] = slab;
	pool->slabs++;
	return true;
}

bool zrndv_request_pool_grow(struct zrndv_request_pool *pool)
{
	for (size_t i = 0; i < ZRNDV_SLAB_REQUESTS && pool->idle; i++) {
		struct zrndv_request *request = pool->idle;

		pool->idle = TAILQ_NEXT(request, entry);
		zrndv_request_put(pool, request);
	}
	return pool->free || add_slab(pool);
}

void zrndv_request_pool_shrink(struct zrndv_request_pool *pool)
{
	struct zrndv_request *request, *next;
	uint8_t *idle_in;

	if (pool->slabs <= SLABS_KEPT)
		return;
	idle_in = calloc(pool->table_size, 1);
	if (!idle_in)
		return;
	for (request = pool->idle; request; request = TAILQ_NEXT(request, entry))
		idle_in[slab_of(request)] += slab_of(request) >= SLABS_KEPT;
	for (request = pool->idle; request; request = next) {
		next = TAILQ_NEXT(request, entry);
		if (idle_in[slab_of(request)] < ZRNDV_SLAB_REQUESTS)
			zrndv_request_put(pool, request);
	}
	for (size_t i = pool->table_size; i--;) {
		if (idle_in[i] == ZRNDV_SLAB_REQUESTS) {
			free(pool->slab[i]);
			pool->slab[i] = NULL;
			pool->slabs--;
			pool->first_gap = zrndv_min(pool->first_gap, i);
		}
	}
	free(idle_in);
	pool->idle = pool->free;
	pool->free = NULL;
}

void zrndv_request_pool_free(struct zrndv_request_pool *pool)
{
	for (size_t i = 0; i < pool->table_size; i++)
		free(pool->slab[i]);
	free(pool->slab);
}
