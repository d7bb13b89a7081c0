/* SPDX-License-Identifier: BSD-2-Clause */
/* Maps, registers and frees the slabs of a pool of registered buffers. */
#include "nic/verbs/pool.h"

#include <stdlib.h>
#include <sys/mman.h>

struct zrndv_verbs_slab {
	struct zrndv_verbs_slab *next;
	struct ibv_mr *mr;
	struct zrndv_verbs_buf buf[ZRNDV_VERBS_SLAB_BUFS];
};

bool zrndv_verbs_pool_grow(struct zrndv_verbs_pool *pool)
{
	size_t size = ZRNDV_VERBS_SLAB_BUFS * pool->buf_size;
	struct zrndv_verbs_slab *slab =
		pool->bufs_left >= ZRNDV_VERBS_SLAB_BUFS ? malloc(sizeof(*slab)) : NULL;
	char *bytes;

	if (!slab) {
		errno = ENOMEM;
		return false;
	}
	bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (bytes == MAP_FAILED)
		goto free_slab;
	/*
	 * Keep the pages out of a forked child. Before Linux 5.12 a write after fork would give us
	 * a copy, and leave the device with the page that the child keeps.
	 */
	madvise(bytes, size, MADV_DONTFORK);
	slab->mr = zrndv_mr_cache_reg_uncached(pool->cache, bytes, size, pool->access);
	if (!slab->mr)
		goto unmap;

	for (size_t i = 0; i < ZRNDV_VERBS_SLAB_BUFS; i++) {
		slab->buf[i] = (struct zrndv_verbs_buf){ NULL, bytes + i * pool->buf_size,
							 slab->mr->lkey, slab->mr->rkey };
		zrndv_verbs_buf_put(pool, &slab->buf[i]);
	}
	slab->next = pool->slabs;
	pool->slabs = slab;
	pool->bufs_left -= ZRNDV_VERBS_SLAB_BUFS;
	return true;

unmap:
	munmap(bytes, size);
free_slab:
	free(slab);
	return false;
}

void zrndv_verbs_pool_reclaim(struct zrndv_verbs_pool *pool, const struct zrndv_verbs_buf *kept)
{
	pool->free = NULL;
	for (struct zrndv_verbs_slab *slab = pool->slabs; slab; slab = slab->next)
		for (size_t i = 0; i < ZRNDV_VERBS_SLAB_BUFS; i++)
			if (&slab->buf[i] != kept)
				zrndv_verbs_buf_put(pool, &slab->buf[i]);
}

void zrndv_verbs_pool_destroy(struct zrndv_verbs_pool *pool)
{
	while (pool->slabs) {
		struct zrndv_verbs_slab *slab = pool->slabs;

		pool->slabs = slab->next;
		ibv_dereg_mr(slab->mr);
		munmap(slab->buf[0].bytes, ZRNDV_VERBS_SLAB_BUFS * pool->buf_size);
		free(slab);
	}
}
