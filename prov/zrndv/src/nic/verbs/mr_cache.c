/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opens and closes the registration cache, and finds or makes the entry for a buffer. Ranges are
 * not rounded to pages, so their rkeys open no byte that was never part of a transfer.
 */
#include "nic/verbs/mr_cache.h"

#include <linux/capability.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "nic/verbs/verbs.h"

/* A merged entry is at most so many times its buffer, so that a miss costs what the buffer does. */
enum { MERGED_MAX = 4 };

static const char no_monitor[] = "userfaultfd is not available";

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
	TAILQ_INIT(&cache->idle);
	/* The other half of the limit is for the NIC's own buffers, and for the program. */
	if (cache->count_max)
		cache->bytes_max = zrndv_min(env->params->mr_cache_size, cache->memlock_limit / 2);
	if (!cache->bytes_max)
		return;
	zrndv_monitor_open(&cache->monitor);
	if (!cache->monitor.on)
		zrndv_warn("buffers outside regions are registered anew for each transfer: %s",
			   no_monitor);
}

void zrndv_mr_cache_destroy(struct zrndv_mr_cache *cache)
{
	while (cache->count) {
		assert(!cache->sorted[cache->count - 1]->users);
		zrndv_mr_entry_drop(cache->sorted[cache->count - 1]);
	}
	zrndv_mr_cache_free_regions(cache);
	free(cache->sorted);
	zrndv_monitor_close(&cache->monitor);
}

const char *zrndv_verbs_cache_obstacle(void)
{
	struct zrndv_monitor_reader reader;

	zrndv_monitor_open(&reader);
	zrndv_monitor_close(&reader);
	return reader.on ? NULL : no_monitor;
}

/*
 * An entry records only one region, so it may not serve a second: closing that one would not find
 * it, and its rkey would outlive the region.
 */
static bool serves(const struct zrndv_mr_entry *entry, const struct zrndv_mr_request *request)
{
	if (entry->whole || !zrndv_range_holds(entry->range, request->range) ||
	    request->access & ~entry->access)
		return false;
	return entry->region == request->region ||
	       (entry->kind != ZRNDV_MAPPING_SHARED && (!request->region || !entry->region));
}

static struct zrndv_mr_entry *find(struct zrndv_mr_cache *cache,
				   const struct zrndv_mr_request *request)
{
	struct zrndv_mr_entry *entry = *zrndv_mr_cache_hint(cache, request->region);

	if (entry && entry->region == request->region && serves(entry, request))
		return entry;
	for (size_t i = zrndv_mr_cache_rank(cache, request->range.from); i--;) {
		entry = cache->sorted[i];
		if (serves(entry, request))
			return entry;
		if (request->range.to - entry->range.from > cache->longest)
			break;
	}
	return NULL;
}

/*
 * Drops the idle entries that overlap the buffer and are like the one that it needs, and returns a
 * range that covers them all. Buffers that shift within one array then soon hit.
 */
static struct zrndv_range merge(struct zrndv_mr_cache *cache,
				const struct zrndv_mr_request *request,
				enum zrndv_mapping_kind kind)
{
	struct zrndv_range merged = request->range;
	size_t most = MERGED_MAX * (merged.to - merged.from);

	for (size_t i = zrndv_mr_cache_rank(cache, merged.to - 1); i--;) {
		struct zrndv_mr_entry *entry = cache->sorted[i];
		struct zrndv_range both = { zrndv_min(merged.from, entry->range.from),
					    zrndv_max(merged.to, entry->range.to) };

		if (merged.to - both.from > most)
			break;
		if (both.to - both.from > zrndv_min(most, cache->bytes_max / 2) || entry->users ||
		    entry->whole || entry->kind != kind || entry->access != request->access ||
		    entry->region != request->region ||
		    !zrndv_range_overlaps(entry->range, request->range))
			continue;
		merged = both;
		zrndv_mr_entry_drop(entry);
	}
	return merged;
}

static struct zrndv_mr_entry *make_to_keep(struct zrndv_mr_cache *cache,
					   const struct zrndv_mr_request *request,
					   enum zrndv_mapping_kind kind)
{
	struct zrndv_range merged = merge(cache, request, kind);
	struct zrndv_mr_entry *entry = zrndv_mr_entry_make(cache, merged, request->access);

	/* The program may have protected a part that is not the buffer's. */
	if (!entry && !zrndv_range_holds(request->range, merged))
		entry = zrndv_mr_entry_make(cache, request->range, request->access);
	if (entry && zrndv_mr_cache_make_room(cache, entry->range.to - entry->range.from)) {
		entry->kind = kind;
		zrndv_mr_cache_insert(entry);
	}
	return entry;
}

/*
 * A region stands for its memory until it is closed, unless it is so large that it must be a range
 * of addresses within which the program maps and unmaps, as MPICH's for dynamic windows is.
 */
static bool region_vouches(const struct zrndv_mr_cache *cache,
			   const struct zrndv_mr_request *request)
{
	return request->region && request->region->len <= cache->bytes_max;
}

static struct zrndv_mr_entry *counting_failure(struct zrndv_mr_cache *cache,
					       struct zrndv_mr_entry *entry)
{
	cache->event[ZRNDV_VERBS_EV_REG_FAILED] += !entry;
	return entry;
}

static struct zrndv_mr_entry *miss(struct zrndv_mr_cache *cache,
				   const struct zrndv_mr_request *request, bool current)
{
	bool may_keep = request->range.to - request->range.from <= cache->bytes_max &&
			(cache->monitor.on || region_vouches(cache, request));

	if (may_keep && current) {
		/* Subscribe before pinning, or a change between the two would go unnoticed. */
		enum zrndv_mapping_kind kind =
			zrndv_monitor_subscribe(&cache->monitor, request->range);

		if (kind != ZRNDV_MAPPING_SHARED ||
		    (region_vouches(cache, request) &&
		     zrndv_monitor_subscribe_any(&cache->monitor, request->range, false)))
			return counting_failure(cache, make_to_keep(cache, request, kind));
		may_keep = false;
	}
	if (may_keep || !request->only_to_keep)
		return counting_failure(
			cache, zrndv_mr_entry_make(cache, request->range, request->access));
	cache->event[ZRNDV_VERBS_EV_REG_DECLINED]++;
	return NULL;
}

/*
 * One thread may be inside munmap, with its event not yet logged, while another has already been
 * given the same addresses. Only a system call rules that out, so a hit needs one unless the kernel
 * would not give out those addresses.
 */
static struct zrndv_mr_entry *get_range(struct zrndv_mr_cache *cache,
					const struct zrndv_mr_request *request)
{
	struct zrndv_mr_entry *entry;

	zrndv_mr_cache_catch_up(cache);
	entry = find(cache, request);
	if (!entry || entry->kind == ZRNDV_MAPPING_PRIVATE) {
		bool current = zrndv_mr_cache_sweep_surely(cache);

		entry = current && entry ? find(cache, request) : NULL;
		if (!entry)
			return miss(cache, request, current);
	}
	zrndv_mr_entry_hold(entry);
	cache->event[ZRNDV_VERBS_EV_REG_HIT]++;
	cache->event[ZRNDV_VERBS_EV_REG_HINT] +=
		request->region && *zrndv_mr_cache_hint(cache, request->region) == entry;
	return entry;
}

struct zrndv_mr_entry *zrndv_mr_cache_get(struct zrndv_mr_cache *cache,
					  const struct zrndv_mr_request *request)
{
	struct zrndv_mr_entry *entry =
		request->region ? zrndv_mr_cache_get_whole(cache, request) : NULL;

	if (entry)
		return entry;
	entry = get_range(cache, request);
	if (entry && request->region && entry->cached) {
		assert(!entry->region || entry->region == request->region);
		entry->region = request->region;
		*zrndv_mr_cache_hint(cache, request->region) = entry;
	}
	return entry;
}
