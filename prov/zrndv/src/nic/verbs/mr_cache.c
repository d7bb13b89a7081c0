/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The registration cache's look-up, eviction and invalidation. Entries are in an array sorted by
 * address. An entry is in the `idle` list exactly when it is cached and has no user.
 */
#include "nic/verbs/mr_cache.h"

#include <linux/capability.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "nic/verbs/verbs.h"

static size_t memlock_limit(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct rlimit limit;

	syscall(SYS_capget, &header, caps);
	if (caps[0].effective & 1U << CAP_IPC_LOCK || getrlimit(RLIMIT_MEMLOCK, &limit))
		return SIZE_MAX;
	return limit.rlim_cur;
}

void zrndv_mr_cache_init(struct zrndv_mr_cache *cache, struct ibv_pd *pd,
			 const struct zrndv_nic_env *env)
{
	*cache = (struct zrndv_mr_cache){ .pd = pd,
					  .event = zrndv_verbs_events(env),
					  .count_max = env->params->mr_cache_count,
					  .memlock_limit = memlock_limit() };
	/* The other half of the limit is for the NIC's own buffers, and for the program. */
	cache->bytes_max = zrndv_min(env->params->mr_cache_size, cache->memlock_limit / 2);
	if (!cache->count_max || !cache->bytes_max)
		cache->state = ZRNDV_MR_CACHE_OFF;
	TAILQ_INIT(&cache->idle);
}

/* Returns NULL, or why nothing can be cached. */
static const char *open_monitor(uint64_t *cursor)
{
	if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
		return "this kernel does not copy pinned pages at fork";
	return zrndv_monitor_open(cursor) ? "userfaultfd is not available" : NULL;
}

const char *zrndv_verbs_cache_obstacle(void)
{
	const char *obstacle = open_monitor(&(uint64_t){ 0 });

	if (!obstacle)
		zrndv_monitor_close();
	return obstacle;
}

static size_t size_of(struct zrndv_range range)
{
	return range.end - range.start;
}

/* How many entries start at or before `address`. */
static size_t rank_of(const struct zrndv_mr_cache *cache, uintptr_t address)
{
	size_t low = 0, high = cache->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (cache->sorted[middle]->range.start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The region's element of cache->hints. Regions may share one, which only costs a search. */
static struct zrndv_mr_entry **hint_of(struct zrndv_mr_cache *cache, const void *region)
{
	const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);

	return &cache->hints[(uintptr_t)region * golden_ratio >> (64 - ZRNDV_MR_CACHE_HINT_BITS)];
}

static void destroy_entry(struct zrndv_mr_entry *entry)
{
	assert(!entry->users && !entry->cached);
	ibv_dereg_mr(entry->mr);
	free(entry);
}

/* Takes an entry out of `sorted` and `hints`, so that no look-up finds it again. */
static void remove_entry(struct zrndv_mr_cache *cache, struct zrndv_mr_entry *entry)
{
	size_t at = rank_of(cache, entry->range.start) - 1;

	assert(entry->cached && entry->cache == cache);
	while (cache->sorted[at] != entry)
		at--;
	memmove(cache->sorted + at, cache->sorted + at + 1, (--cache->count - at) * sizeof(entry));
	cache->bytes -= size_of(entry->range);
	if (*hint_of(cache, entry->region) == entry)
		*hint_of(cache, entry->region) = NULL;
	entry->region = NULL;
	entry->cached = false;
}

static void drop(struct zrndv_mr_cache *cache, struct zrndv_mr_entry *entry)
{
	remove_entry(cache, entry);
	if (!entry->users) {
		TAILQ_REMOVE(&cache->idle, entry, idle);
		destroy_entry(entry);
	}
}

static bool evict(struct zrndv_mr_cache *cache)
{
	if (TAILQ_EMPTY(&cache->idle))
		return false;
	drop(cache, TAILQ_FIRST(&cache->idle));
	cache->event[ZRNDV_VERBS_EV_REG_EVICTED]++;
	return true;
}

/* A registration that finds no room is simply not cached. */
static void insert(struct zrndv_mr_cache *cache, struct zrndv_mr_entry *entry)
{
	size_t size = size_of(entry->range), at;

	while (cache->count >= cache->count_max || cache->bytes + size > cache->bytes_max)
		if (!evict(cache))
			return;
	if (cache->count == cache->capacity) {
		void *grown = reallocarray(cache->sorted, 2 * cache->count + 16, sizeof(entry));

		if (!grown)
			return;
		cache->sorted = grown;
		cache->capacity = 2 * cache->count + 16;
	}
	at = rank_of(cache, entry->range.start);
	memmove(cache->sorted + at + 1, cache->sorted + at, (cache->count++ - at) * sizeof(entry));
	cache->sorted[at] = entry;
	cache->bytes += size;
	cache->longest = zrndv_max(cache->longest, size);
	entry->cached = true;
}

void zrndv_mr_cache_sweep(struct zrndv_mr_cache *cache)
{
	struct zrndv_range gone;

	while (cache->state == ZRNDV_MR_CACHE_ON && zrndv_monitor_next(&cache->cursor, &gone)) {
		for (size_t i = rank_of(cache, gone.end - 1); i--;) {
			if (cache->sorted[i]->range.end > gone.start) {
				drop(cache, cache->sorted[i]);
				cache->event[ZRNDV_VERBS_EV_REG_STALE]++;
			}
		}
	}
}

void zrndv_mr_cache_forget(struct zrndv_mr_cache *cache, const void *region)
{
	for (size_t i = cache->count; i--;)
		if (cache->sorted[i]->region == region)
			drop(cache, cache->sorted[i]);
}

void zrndv_mr_cache_destroy(struct zrndv_mr_cache *cache)
{
	while (cache->count) {
		assert(!cache->sorted[cache->count - 1]->users);
		drop(cache, cache->sorted[cache->count - 1]);
	}
	free(cache->sorted);
	if (cache->state == ZRNDV_MR_CACHE_ON)
		zrndv_monitor_close();
}

struct ibv_mr *zrndv_mr_cache_reg_uncached(struct zrndv_mr_cache *cache, void *at, size_t len,
					   unsigned int access)
{
	struct ibv_mr *mr;

	do
		mr = ibv_reg_mr(cache->pd, at, len, access);
	while (!mr && errno == ENOMEM && len <= cache->memlock_limit && evict(cache));
	return mr;
}

/*
 * An entry records only one region, so it may not serve a second: closing that one would not find
 * it, and its rkey would outlive the region.
 */
static bool serves(const struct zrndv_mr_entry *entry, struct zrndv_range range,
		   unsigned int access, const void *region)
{
	return entry->range.start <= range.start && range.end <= entry->range.end &&
	       !(access & ~entry->access) && (!region || !entry->region || entry->region == region);
}

static struct zrndv_mr_entry *find(struct zrndv_mr_cache *cache, struct zrndv_range range,
				   unsigned int access, const void *region)
{
	struct zrndv_mr_entry *entry = region ? *hint_of(cache, region) : NULL;

	if (entry && entry->region == region && serves(entry, range, access, region)) {
		cache->event[ZRNDV_VERBS_EV_REG_HINT]++;
		return entry;
	}
	for (size_t i = rank_of(cache, range.start); i--;) {
		entry = cache->sorted[i];
		if (serves(entry, range, access, region))
			return entry;
		if (range.end - entry->range.start > cache->longest)
			break;
	}
	return NULL;
}

/*
 * Applies the monitor's log. False if the cache is off, or if a change has not reached the log yet;
 * the caller must then neither use nor add an entry.
 */
static bool bring_up_to_date(struct zrndv_mr_cache *cache)
{
	if (cache->state == ZRNDV_MR_CACHE_UNUSED) {
		const char *obstacle = open_monitor(&cache->cursor);

		if (obstacle)
			zrndv_warn("memory is registered anew for each transfer: %s", obstacle);
		cache->state = obstacle ? ZRNDV_MR_CACHE_OFF : ZRNDV_MR_CACHE_ON;
	}
	if (cache->state == ZRNDV_MR_CACHE_OFF || !zrndv_monitor_is_current())
		return false;
	zrndv_mr_cache_sweep(cache);
	return true;
}

/* Ranges are not rounded to pages, so an rkey opens no byte that was never part of a transfer. */
struct zrndv_mr_entry *zrndv_mr_cache_get(struct zrndv_mr_cache *cache, struct iovec buffer,
					  unsigned int access, const void *region)
{
	struct zrndv_range range = { (uintptr_t)buffer.iov_base,
				     (uintptr_t)buffer.iov_base + buffer.iov_len };
	bool keep = buffer.iov_len <= cache->bytes_max && bring_up_to_date(cache);
	struct zrndv_mr_entry *entry = keep ? find(cache, range, access, region) : NULL;

	if (entry) {
		if (!entry->users++)
			TAILQ_REMOVE(&cache->idle, entry, idle);
		cache->event[ZRNDV_VERBS_EV_REG_HIT]++;
	} else {
		/* Subscribe before pinning, or a change between the two would go unnoticed. */
		keep = keep && zrndv_monitor_subscribe(range);
		entry = malloc(sizeof(*entry));
		if (!entry)
			return NULL;
		*entry = (struct zrndv_mr_entry){
			.cache = cache, .range = range, .access = access, .users = 1
		};
		entry->mr =
			zrndv_mr_cache_reg_uncached(cache, buffer.iov_base, buffer.iov_len, access);
		if (!entry->mr) {
			free(entry);
			return NULL;
		}
		if (keep)
			insert(cache, entry);
		cache->event[ZRNDV_VERBS_EV_REG_MISS]++;
	}
	if (region && entry->cached) {
		assert(!entry->region || entry->region == region);
		entry->region = region;
		*hint_of(cache, region) = entry;
	}
	return entry;
}

void zrndv_mr_cache_put(struct zrndv_mr_entry *entry, bool may_keep)
{
	assert(entry->users);
	if (entry->cached && !may_keep)
		remove_entry(entry->cache, entry);
	if (--entry->users)
		return;
	if (entry->cached)
		TAILQ_INSERT_TAIL(&entry->cache->idle, entry, idle);
	else
		destroy_entry(entry);
}
