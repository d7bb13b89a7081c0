/* SPDX-License-Identifier: BSD-2-Clause */
#include "nic/verbs/slab.h"

#include <stdlib.h>
#include <sys/mman.h>

struct zrndv_slab {
	struct zrndv_slab *next;
	struct ibv_mr *mr;
	struct zrndv_slot slot[ZRNDV_SLAB_SLOTS];
};

bool zrndv_slabs_grow(struct zrndv_slabs *pool)
{
	size_t size = ZRNDV_SLAB_SLOTS * pool->slot_size;
	struct zrndv_slab *slab = pool->room >= ZRNDV_SLAB_SLOTS ? malloc(sizeof(*slab)) : NULL;
	char *bytes;

	if (!slab) {
		errno = ENOMEM;
		return false;
	}
	bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (bytes == MAP_FAILED)
		goto free_slab;
	/* After a fork, an older kernel would leave the device with the child's pages. */
	madvise(bytes, size, MADV_DONTFORK);
	slab->mr = zrndv_cache_pin(pool->cache, bytes, size, pool->access);
	if (!slab->mr)
		goto unmap;

	for (size_t i = 0; i < ZRNDV_SLAB_SLOTS; i++) {
		slab->slot[i] = (struct zrndv_slot){ NULL, bytes + i * pool->slot_size,
						     slab->mr->lkey, slab->mr->rkey };
		zrndv_slot_put(pool, &slab->slot[i]);
	}
	slab->next = pool->slabs;
	pool->slabs = slab;
	pool->room -= ZRNDV_SLAB_SLOTS;
	return true;

unmap:
	munmap(bytes, size);
free_slab:
	free(slab);
	return false;
}

void zrndv_slabs_reclaim(struct zrndv_slabs *pool, const struct zrndv_slot *kept)
{
	pool->free = NULL;
	for (struct zrndv_slab *slab = pool->slabs; slab; slab = slab->next)
		for (size_t i = 0; i < ZRNDV_SLAB_SLOTS; i++)
			if (&slab->slot[i] != kept)
				zrndv_slot_put(pool, &slab->slot[i]);
}

void zrndv_slabs_destroy(struct zrndv_slabs *pool)
{
	while (pool->slabs) {
		struct zrndv_slab *slab = pool->slabs;

		pool->slabs = slab->next;
		ibv_dereg_mr(slab->mr);
		munmap(slab->slot[0].bytes, ZRNDV_SLAB_SLOTS * pool->slot_size);
		free(slab);
	}
}
