/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A pool of registered buffers of one size. It grows by a slab at a time, which is one mapping and
 * one registration, and shrinks only when it is destroyed.
 */
#ifndef ZRNDV_NIC_VERBS_POOL_H
#define ZRNDV_NIC_VERBS_POOL_H

#include "nic/verbs/mr_cache.h"

enum { ZRNDV_VERBS_SLAB_BUFS = 16 };

struct zrndv_verbs_buf {
	struct zrndv_verbs_buf *next;
	char *bytes;
	uint32_t lkey, rkey;
};

struct zrndv_verbs_pool {
	struct zrndv_mr_cache *cache;
	size_t buf_size;
	size_t bufs_left;    /* how many more buffers it may make */
	unsigned int access; /* IBV_ACCESS_* */
	struct zrndv_verbs_buf *free;
	struct zrndv_verbs_slab *slabs;
};

/* Adds a slab. Sets errno if it fails. */
bool zrndv_verbs_pool_grow(struct zrndv_verbs_pool *pool);
/* Makes every buffer but `kept` free, after a reset of a QP has dropped its receives. */
void zrndv_verbs_pool_reclaim(struct zrndv_verbs_pool *pool, const struct zrndv_verbs_buf *kept);
void zrndv_verbs_pool_destroy(struct zrndv_verbs_pool *pool);

static inline struct zrndv_verbs_buf *zrndv_verbs_buf_get(struct zrndv_verbs_pool *pool)
{
	struct zrndv_verbs_buf *buf;

	if (zrndv_unlikely(!pool->free) && !zrndv_verbs_pool_grow(pool))
		return NULL;
	buf = pool->free;
	pool->free = buf->next;
	return buf;
}

/* `buf` may be NULL. */
static inline void zrndv_verbs_buf_put(struct zrndv_verbs_pool *pool, struct zrndv_verbs_buf *buf)
{
	if (buf) {
		buf->next = pool->free;
		pool->free = buf;
	}
}

static inline struct ibv_sge zrndv_verbs_buf_sge(const struct zrndv_verbs_buf *buf, size_t len)
{
	return (struct ibv_sge){ (uintptr_t)buf->bytes, (uint32_t)len, buf->lkey };
}

#endif
