/* SPDX-License-Identifier: BSD-2-Clause */
/* How a pool of objects grows and shrinks. */
#include "base/pool.h"

#include <stdlib.h>
#include <string.h>

/* So many slabs are never given back, since they serve every load but a burst. */
enum { SLABS_KEPT = 32 };

void zrndv_pool_init(struct zrndv_pool *pool, size_t item_size)
{
	size_t lines = (item_size + ZRNDV_LINE - 1) / ZRNDV_LINE;

	*pool = (struct zrndv_pool){ .item_size = lines * ZRNDV_LINE };
}

/* Moves `first_gap` to the lowest empty entry of the table, which it makes longer if need be. */
static bool find_gap(struct zrndv_pool *pool)
{
	char **table;

	while (pool->first_gap < pool->table_size && pool->slab[pool->first_gap])
		pool->first_gap++;
	if (pool->first_gap < pool->table_size)
		return true;
	table = reallocarray(pool->slab, 2 * pool->table_size + 1, sizeof(*table));
	if (!table)
		return false;
	memset(table + pool->table_size, 0, (pool->table_size + 1) * sizeof(*table));
	pool->slab = table;
	pool->table_size = 2 * pool->table_size + 1;
	return true;
}

static bool add_slab(struct zrndv_pool *pool)
{
	size_t size = ZRNDV_SLAB_ITEMS * pool->item_size;
	char *slab = find_gap(pool) ? aligned_alloc(ZRNDV_LINE, size) : NULL;

	if (!slab)
		return false;
	memset(slab, 0, size);
	for (size_t i = ZRNDV_SLAB_ITEMS; i--;) {
		struct zrndv_pool_item *item = (void *)(slab + i * pool->item_size);

		item->index = (uint32_t)(pool->first_gap * ZRNDV_SLAB_ITEMS + i);
		zrndv_pool_put(pool, item);
	}
	pool->slab[pool->first_gap] = slab;
	pool->slabs++;
	return true;
}

bool zrndv_pool_grow(struct zrndv_pool *pool)
{
	for (size_t i = 0; i < ZRNDV_SLAB_ITEMS && pool->idle; i++) {
		struct zrndv_pool_item *item = pool->idle;

		pool->idle = item->next_free;
		zrndv_pool_put(pool, item);
	}
	return pool->free || add_slab(pool);
}

static size_t slab_of(const struct zrndv_pool_item *item)
{
	return item->index / ZRNDV_SLAB_ITEMS;
}

/*
 * Each call ends by moving all free objects to the `idle` list, from which zrndv_pool_grow takes
 * only what is needed. So what is still there at the next call has not been used in between, and
 * the hot path has no counter to keep.
 */
void zrndv_pool_shrink(struct zrndv_pool *pool)
{
	struct zrndv_pool_item *item, *next;
	uint8_t *idle_in_slab;

	if (pool->slabs <= SLABS_KEPT)
		return;
	idle_in_slab = calloc(pool->table_size, 1);
	if (!idle_in_slab)
		return;
	for (item = pool->idle; item; item = item->next_free)
		idle_in_slab[slab_of(item)] += slab_of(item) >= SLABS_KEPT;
	for (item = pool->idle; item; item = next) {
		next = item->next_free;
		if (idle_in_slab[slab_of(item)] < ZRNDV_SLAB_ITEMS)
			zrndv_pool_put(pool, item);
	}
	for (size_t i = pool->table_size; i--;) {
		if (idle_in_slab[i] == ZRNDV_SLAB_ITEMS) {
			free(pool->slab[i]);
			pool->slab[i] = NULL;
			pool->slabs--;
			pool->first_gap = zrndv_min(pool->first_gap, i);
		}
	}
	free(idle_in_slab);
	pool->idle = pool->free;
	pool->free = NULL;
}

void zrndv_pool_destroy(struct zrndv_pool *pool)
{
	assert(!zrndv_pool_in_use(pool));
	for (size_t i = 0; i < pool->table_size; i++)
		free(pool->slab[i]);
	free(pool->slab);
}

void *zrndv_pool_at(const struct zrndv_pool *pool, uint32_t index)
{
	size_t slab = index / ZRNDV_SLAB_ITEMS;

	if (slab >= pool->table_size || !pool->slab[slab])
		return NULL;
	return pool->slab[slab] + index % ZRNDV_SLAB_ITEMS * pool->item_size;
}

size_t zrndv_pool_in_use(const struct zrndv_pool *pool)
{
	size_t count = pool->slabs * ZRNDV_SLAB_ITEMS;

	for (const struct zrndv_pool_item *item = pool->free; item; item = item->next_free)
		count--;
	for (const struct zrndv_pool_item *item = pool->idle; item; item = item->next_free)
		count--;
	return count;
}
