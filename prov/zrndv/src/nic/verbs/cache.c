/* SPDX-License-Identifier: BSD-2-Clause */
#include "nic/verbs/cache.h"

#include <linux/capability.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "nic/verbs/verbs.h"

static size_t lockable(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct rlimit limit;

	syscall(SYS_capget, &header, caps);
	if (caps[0].effective & 1U << CAP_IPC_LOCK || getrlimit(RLIMIT_MEMLOCK, &limit))
		return SIZE_MAX;
	return limit.rlim_cur;
}

void zrndv_cache_init(struct zrndv_cache *cache, struct ibv_pd *pd, const struct zrndv_nic_env *env)
{
	*cache = (struct zrndv_cache){ .pd = pd,
				       .event = env->stats->event,
				       .count_max = env->params->mr_cache_count,
				       .lockable = lockable() };
	/* The rest is for our own buffers, and for the program. */
	cache->bytes_max = zrndv_min(env->params->mr_cache_size, cache->lockable / 2);
	if (!cache->count_max || !cache->bytes_max)
		cache->state = ZRNDV_CACHE_OFF;
	TAILQ_INIT(&cache->idle);
}

/* Returns NULL, or why nothing can be cached. */
static const char *join(uint64_t *cursor)
{
	if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
		return "this kernel does not copy pinned pages at fork";
	return zrndv_monitor_join(cursor) ? "userfaultfd is not available" : NULL;
}

const char *zrndv_verbs_cache_obstacle(void)
{
	const char *obstacle = join(&(uint64_t){ 0 });

	if (!obstacle)
		zrndv_monitor_leave();
	return obstacle;
}

static size_t size_of(struct zrndv_range range)
{
	return range.end - range.start;
}

/* How many entries start at or before `address`. */
static size_t rank_of(const struct zrndv_cache *cache, uintptr_t address)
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

static void set_slot(struct zrndv_reg *reg, void **slot)
{
	if (reg->slot && *reg->slot == reg)
		*reg->slot = NULL;
	reg->slot = slot;
	if (slot)
		*slot = reg;
}

static void end(struct zrndv_reg *reg)
{
	ibv_dereg_mr(reg->mr);
	free(reg);
}

static void unlist(struct zrndv_cache *cache, struct zrndv_reg *reg)
{
	size_t at = rank_of(cache, reg->range.start) - 1;

	while (cache->sorted[at] != reg)
		at--;
	memmove(cache->sorted + at, cache->sorted + at + 1, (--cache->count - at) * sizeof(reg));
	cache->bytes -= size_of(reg->range);
	set_slot(reg, NULL);
	reg->cached = false;
}

static void drop(struct zrndv_cache *cache, struct zrndv_reg *reg)
{
	unlist(cache, reg);
	if (!reg->users) {
		TAILQ_REMOVE(&cache->idle, reg, idle);
		end(reg);
	}
}

static bool evict(struct zrndv_cache *cache)
{
	if (TAILQ_EMPTY(&cache->idle))
		return false;
	drop(cache, TAILQ_FIRST(&cache->idle));
	cache->event[ZRNDV_EV_REG_EVICTED]++;
	return true;
}

/* A registration that finds no room is simply not cached. */
static void insert(struct zrndv_cache *cache, struct zrndv_reg *reg)
{
	size_t size = size_of(reg->range), at;

	while (cache->count >= cache->count_max || cache->bytes + size > cache->bytes_max)
		if (!evict(cache))
			return;
	if (cache->count == cache->capacity) {
		void *grown = reallocarray(cache->sorted, 2 * cache->count + 16, sizeof(reg));

		if (!grown)
			return;
		cache->sorted = grown;
		cache->capacity = 2 * cache->count + 16;
	}
	at = rank_of(cache, reg->range.start);
	memmove(cache->sorted + at + 1, cache->sorted + at, (cache->count++ - at) * sizeof(reg));
	cache->sorted[at] = reg;
	cache->bytes += size;
	cache->longest = zrndv_max(cache->longest, size);
	reg->cached = true;
}

void zrndv_cache_sweep(struct zrndv_cache *cache)
{
	struct zrndv_range gone;

	while (cache->state == ZRNDV_CACHE_ON && zrndv_monitor_next(&cache->cursor, &gone)) {
		for (size_t i = rank_of(cache, gone.end - 1); i--;) {
			if (cache->sorted[i]->range.end > gone.start) {
				drop(cache, cache->sorted[i]);
				cache->event[ZRNDV_EV_REG_STALE]++;
			}
		}
	}
}

void zrndv_cache_forget(struct zrndv_cache *cache, void **slot)
{
	for (size_t i = cache->count; i--;)
		if (cache->sorted[i]->slot == slot)
			drop(cache, cache->sorted[i]);
}

void zrndv_cache_destroy(struct zrndv_cache *cache)
{
	while (cache->count)
		drop(cache, cache->sorted[cache->count - 1]);
	free(cache->sorted);
	if (cache->state == ZRNDV_CACHE_ON)
		zrndv_monitor_leave();
}

struct ibv_mr *zrndv_cache_pin(struct zrndv_cache *cache, void *at, size_t len, unsigned int access)
{
	struct ibv_mr *mr;

	do
		mr = ibv_reg_mr(cache->pd, at, len, access);
	while (!mr && errno == ENOMEM && len <= cache->lockable && evict(cache));
	return mr;
}

/* A registration serves one region at most, so that closing that region is sure to find it. */
static bool serves(const struct zrndv_reg *reg, struct zrndv_range range, unsigned int access,
		   void **slot)
{
	return reg->range.start <= range.start && range.end <= reg->range.end &&
	       !(access & ~reg->access) && (!slot || !reg->slot || reg->slot == slot);
}

static struct zrndv_reg *find(struct zrndv_cache *cache, struct zrndv_range range,
			      unsigned int access, void **slot)
{
	struct zrndv_reg *reg = slot ? *slot : NULL;

	if (reg && reg->cache == cache && serves(reg, range, access, slot)) {
		cache->event[ZRNDV_EV_REG_HINT]++;
		return reg;
	}
	for (size_t i = rank_of(cache, range.start); i--;) {
		reg = cache->sorted[i];
		if (serves(reg, range, access, slot))
			return reg;
		if (range.end - reg->range.start > cache->longest)
			break;
	}
	return NULL;
}

/* Whether the entries may be trusted just now. */
static bool usable(struct zrndv_cache *cache)
{
	if (cache->state == ZRNDV_CACHE_UNUSED) {
		const char *obstacle = join(&cache->cursor);

		if (obstacle)
			zrndv_warn("memory is registered anew for each transfer: %s", obstacle);
		cache->state = obstacle ? ZRNDV_CACHE_OFF : ZRNDV_CACHE_ON;
	}
	if (cache->state == ZRNDV_CACHE_OFF || !zrndv_monitor_settled())
		return false;
	zrndv_cache_sweep(cache);
	return true;
}

/* Ranges are not rounded to pages, so a key opens no byte that was never part of a transfer. */
struct zrndv_reg *zrndv_cache_get(struct zrndv_cache *cache, struct iovec buffer,
				  unsigned int access, void **slot)
{
	struct zrndv_range range = { (uintptr_t)buffer.iov_base,
				     (uintptr_t)buffer.iov_base + buffer.iov_len };
	bool keep = buffer.iov_len <= cache->bytes_max && usable(cache);
	struct zrndv_reg *reg = keep ? find(cache, range, access, slot) : NULL;

	if (reg) {
		if (!reg->users++)
			TAILQ_REMOVE(&cache->idle, reg, idle);
		cache->event[ZRNDV_EV_REG_HIT]++;
	} else {
		/* Watched before it is pinned, so that no change falls between the two. */
		keep = keep && zrndv_monitor_add(range);
		reg = malloc(sizeof(*reg));
		if (!reg)
			return NULL;
		*reg = (struct zrndv_reg){
			.cache = cache, .range = range, .access = access, .users = 1
		};
		reg->mr = zrndv_cache_pin(cache, buffer.iov_base, buffer.iov_len, access);
		if (!reg->mr) {
			free(reg);
			return NULL;
		}
		if (keep)
			insert(cache, reg);
		cache->event[ZRNDV_EV_REG_MISS]++;
	}
	if (slot && reg->cached)
		set_slot(reg, slot);
	return reg;
}

void zrndv_cache_put(struct zrndv_reg *reg, bool may_keep)
{
	if (reg->cached && !may_keep)
		unlist(reg->cache, reg);
	if (--reg->users)
		return;
	if (reg->cached)
		TAILQ_INSERT_TAIL(&reg->cache->idle, reg, idle);
	else
		end(reg);
}
