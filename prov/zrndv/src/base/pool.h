/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A pool of objects of one size. Taking and returning one costs a few loads and stores. The pool
 * grows by slabs, and zrndv_pool_shrink frees the slabs that have lain unused.
 */
#ifndef ZRNDV_BASE_POOL_H
#define ZRNDV_BASE_POOL_H

#include "base/base.h"

/* The first member of every pooled object. The rest of a new object is zero. */
struct zrndv_pool_item {
	struct zrndv_pool_item *next_free;
	uint32_t index; /* its position in the pool, which never changes */
};

enum { ZRNDV_SLAB_ITEMS = 64 };

struct zrndv_pool {
	struct zrndv_pool_item *free;
	struct zrndv_pool_item *idle; /* free too, and not needed since the pool last shrank */
	size_t item_size;
	char **slab; /* NULL where a slab has been freed */
	size_t slabs, table_size;
	size_t first_gap; /* `slab` has no NULL below this index */
};

void zrndv_pool_init(struct zrndv_pool *pool, size_t item_size);
/* Refills the `free` list. False if there is no memory. */
bool zrndv_pool_grow(struct zrndv_pool *pool);
/* Frees the slabs of which no object has been needed since the last call. */
void zrndv_pool_shrink(struct zrndv_pool *pool);
/* Every object must have been returned. */
void zrndv_pool_destroy(struct zrndv_pool *pool);

/* The object, free or in use, at an index that may be a peer's invention. NULL if there is none. */
void *zrndv_pool_at(const struct zrndv_pool *pool, uint32_t index);
/* It walks the free lists, so it is for assertions and tests. */
size_t zrndv_pool_in_use(const struct zrndv_pool *pool);

static inline size_t zrndv_pool_bytes(const struct zrndv_pool *pool)
{
	return pool->slabs * ZRNDV_SLAB_ITEMS * pool->item_size;
}

/* NULL if there is no memory. The object holds whatever its last user left in it. */
ZRNDV_INLINE void *zrndv_pool_get(struct zrndv_pool *pool)
{
	struct zrndv_pool_item *item;

	if (zrndv_unlikely(!pool->free) && !zrndv_pool_grow(pool))
		return NULL;
	item = pool->free;
	pool->free = item->next_free;
	return item;
}

ZRNDV_INLINE void zrndv_pool_put(struct zrndv_pool *pool, struct zrndv_pool_item *item)
{
	item->next_free = pool->free;
	pool->free = item;
}

#endif
