/* SPDX-License-Identifier: BSD-2-Clause */
/* A pool of registered buffers of one size, which grows a slab at a time. */
#ifndef ZRNDV_NIC_VERBS_SLAB_H
#define ZRNDV_NIC_VERBS_SLAB_H

#include "nic/verbs/cache.h"

enum { ZRNDV_SLAB_SLOTS = 16 };

struct zrndv_slot {
	struct zrndv_slot *next;
	char *bytes;
	uint32_t lkey, rkey;
};

struct zrndv_slabs {
	struct zrndv_cache *cache;
	size_t slot_size;
	size_t room; /* how many more slots it may make */
	unsigned int access;
	struct zrndv_slot *free;
	struct zrndv_slab *slabs;
};

/* Sets errno if it fails. */
bool zrndv_slabs_grow(struct zrndv_slabs *pool);
/* Makes every slot free but this one. */
void zrndv_slabs_reclaim(struct zrndv_slabs *pool, const struct zrndv_slot *kept);
void zrndv_slabs_destroy(struct zrndv_slabs *pool);

static inline struct zrndv_slot *zrndv_slot_get(struct zrndv_slabs *pool)
{
	struct zrndv_slot *slot;

	if (zrndv_unlikely(!pool->free) && !zrndv_slabs_grow(pool))
		return NULL;
	slot = pool->free;
	pool->free = slot->next;
	return slot;
}

/* Takes NULL too. */
static inline void zrndv_slot_put(struct zrndv_slabs *pool, struct zrndv_slot *slot)
{
	if (slot) {
		slot->next = pool->free;
		pool->free = slot;
	}
}

static inline struct ibv_sge zrndv_slot_sge(const struct zrndv_slot *slot, size_t len)
{
	return (struct ibv_sge){ (uintptr_t)slot->bytes, (uint32_t)len, slot->lkey };
}

#endif
