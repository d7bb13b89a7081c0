/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The registration cache's entries: their making, eviction and invalidation. They are in an array
 * sorted by address. An entry is in the `idle` list exactly when it is cached, has no user and is
 * not granted.
 */
#include <stdlib.h>

#include "nic/verbs/mr_cache.h"

/*
 * Registering a large region takes long, and two that evict each other would do it for each
 * transfer. So each loss doubles the time for which a region goes by ranges. The first wait also
 * lets an MADV_DONTNEED finish, which removes the pages only after it has been reported.
 */
#define FIRST_WAIT (100 * ZRNDV_MS)
enum { DOUBLINGS_MAX = 10 };

static size_t size_of(const struct zrndv_mr_entry *entry)
{
	return entry->range.to - entry->range.from;
}

size_t zrndv_mr_cache_rank(const struct zrndv_mr_cache *cache, uint64_t address)
{
	size_t low = 0, high = cache->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (cache->sorted[middle]->range.from <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct zrndv_mr_entry **zrndv_mr_cache_hint(struct zrndv_mr_cache *cache, const void *region)
{
	const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);

	return &cache->hints[(uintptr_t)region * golden_ratio >> (64 - ZRNDV_MR_CACHE_HINT_BITS)];
}

void zrndv_mr_whole_back_off(struct zrndv_mr_whole *whole)
{
	whole->retry_at = zrndv_now() + (FIRST_WAIT << whole->losses);
	whole->losses += whole->losses < DOUBLINGS_MAX;
}

static void destroy(struct zrndv_mr_entry *entry)
{
	assert(!entry->users && !entry->cached);
	ibv_dereg_mr(entry->mr);
	free(entry);
}

void zrndv_mr_entry_drop(struct zrndv_mr_entry *entry)
{
	struct zrndv_mr_cache *cache = entry->cache;
	struct zrndv_mr_entry **hint = zrndv_mr_cache_hint(cache, entry->region);
	size_t at = zrndv_mr_cache_rank(cache, entry->range.from) - 1;

	assert(entry->cached);
	while (cache->sorted[at] != entry)
		at--;
	memmove(cache->sorted + at, cache->sorted + at + 1, (--cache->count - at) * sizeof(entry));
	cache->bytes -= size_of(entry);
	if (entry->granted) {
		cache->granted_count--;
		cache->granted_bytes -= size_of(entry);
	} else if (!entry->users) {
		TAILQ_REMOVE(&cache->idle, entry, idle);
	}
	if (*hint == entry)
		*hint = NULL;
	if (entry->whole) {
		entry->whole->entry = NULL;
		zrndv_mr_whole_back_off(entry->whole);
	}
	entry->region = NULL;
	entry->whole = NULL;
	entry->cached = entry->granted = false;
	if (!entry->users)
		destroy(entry);
}

static bool evict(struct zrndv_mr_cache *cache)
{
	if (TAILQ_EMPTY(&cache->idle))
		return false;
	zrndv_mr_entry_drop(TAILQ_FIRST(&cache->idle));
	cache->event[ZRNDV_VERBS_EV_REG_EVICTED]++;
	return true;
}

bool zrndv_mr_cache_make_room(struct zrndv_mr_cache *cache, size_t len)
{
	if (len > cache->bytes_max - cache->granted_bytes)
		return false;
	while (cache->count >= cache->count_max || cache->bytes + len > cache->bytes_max)
		if (!evict(cache))
			return false;
	if (cache->count == cache->capacity) {
		void *grown = reallocarray(cache->sorted, 2 * cache->count + 16, sizeof(void *));

		if (!grown)
			return false;
		cache->sorted = grown;
		cache->capacity = 2 * cache->count + 16;
	}
	return true;
}

void zrndv_mr_cache_insert(struct zrndv_mr_entry *entry)
{
	struct zrndv_mr_cache *cache = entry->cache;
	size_t at = zrndv_mr_cache_rank(cache, entry->range.from);

	assert(entry->users && cache->count < cache->capacity);
	memmove(cache->sorted + at + 1, cache->sorted + at, (cache->count++ - at) * sizeof(entry));
	cache->sorted[at] = entry;
	cache->bytes += size_of(entry);
	if (!entry->whole)
		cache->longest = zrndv_max(cache->longest, size_of(entry));
	entry->cached = true;
}

/*
 * With relaxed ordering the device's writes may reach memory in any order, but a completion still
 * comes after them all. A peer's RDMA write makes no completion here, so it keeps its order.
 */
struct ibv_mr *zrndv_mr_cache_reg_uncached(struct zrndv_mr_cache *cache, void *at, size_t len,
					   unsigned int access)
{
	struct ibv_mr *mr;

	if (!(access & IBV_ACCESS_REMOTE_WRITE))
		access |= IBV_ACCESS_RELAXED_ORDERING;
	do
		mr = ibv_reg_mr(cache->pd, at, len, access);
	while (!mr && errno == ENOMEM && len <= cache->memlock_limit && evict(cache));
	return mr;
}

struct zrndv_mr_entry *zrndv_mr_entry_make(struct zrndv_mr_cache *cache, struct zrndv_range range,
					   unsigned int access)
{
	struct zrndv_mr_entry *entry = malloc(sizeof(*entry));

	if (!entry)
		return NULL;
	*entry = (struct zrndv_mr_entry){
		.cache = cache, .range = range, .access = access, .users = 1
	};
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	entry->mr = zrndv_mr_cache_reg_uncached(cache, (void *)(uintptr_t)range.from,
						size_of(entry), access);
	if (!entry->mr) {
		free(entry);
		return NULL;
	}
	cache->event[ZRNDV_VERBS_EV_REG_MISS]++;
	return entry;
}

void zrndv_mr_entry_hold(struct zrndv_mr_entry *entry)
{
	assert(entry->cached && !entry->granted);
	if (!entry->users++)
		TAILQ_REMOVE(&entry->cache->idle, entry, idle);
}

void zrndv_mr_cache_put(struct zrndv_mr_entry *entry, bool may_keep)
{
	assert(entry->users);
	if (entry->cached && !may_keep)
		zrndv_mr_entry_drop(entry);
	if (--entry->users || entry->granted)
		return;
	if (entry->cached)
		TAILQ_INSERT_TAIL(&entry->cache->idle, entry, idle);
	else
		destroy(entry);
}

void zrndv_mr_cache_sweep(struct zrndv_mr_cache *cache)
{
	struct zrndv_range gone;

	while (zrndv_monitor_next(&cache->monitor, &gone)) {
		for (size_t i = zrndv_mr_cache_rank(cache, gone.to - 1); i--;) {
			if (cache->sorted[i]->range.to > gone.from) {
				zrndv_mr_entry_drop(cache->sorted[i]);
				cache->event[ZRNDV_VERBS_EV_REG_STALE]++;
			}
		}
	}
}

bool zrndv_mr_cache_sweep_surely(struct zrndv_mr_cache *cache)
{
	bool current = zrndv_monitor_is_current(&cache->monitor);

	zrndv_mr_cache_catch_up(cache);
	return current;
}
