/* SPDX-License-Identifier: BSD-2-Clause */
#include "core/request.h"

#include <stdlib.h>

bool zrndv_request_pool_grow(struct zrndv_request_pool *pool)
{
	size_t size = ZRNDV_SLAB_REQUESTS * sizeof(struct zrndv_request);
	struct zrndv_request *slab;

	/* The table doubles whenever its size is a power of two. */
	if (!(pool->slabs & (pool->slabs - 1))) {
		struct zrndv_request **table = reallocarray(pool->slab, 2 * pool->slabs + 1,
							    sizeof(struct zrndv_request *));

		if (!table)
			return false;
		pool->slab = table;
	}
	slab = aligned_alloc(ZRNDV_LINE, size);
	if (!slab)
		return false;
	memset(slab, 0, size);
	for (size_t i = ZRNDV_SLAB_REQUESTS; i--;) {
		slab[i].id = pool->slabs * ZRNDV_SLAB_REQUESTS + i + 1;
		zrndv_request_put(pool, &slab[i]);
	}
	pool->slab[pool->slabs++] = slab;
	return true;
}

void zrndv_request_pool_free(struct zrndv_request_pool *pool)
{
	for (size_t i = 0; i < pool->slabs; i++)
		free(pool->slab[i]);
	free(pool->slab);
}
