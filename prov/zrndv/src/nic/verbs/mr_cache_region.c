/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Registrations of whole regions. A region is registered on first use. For peers' RMA its memory
 * may be of any kind: the program has named it, and says when it is done with it.
 *
 * A region can have three. The local one serves our own operations, which may outlast the region,
 * so it opens nothing to a peer. The remote one serves the transfers of peers' RMA. The granted one
 * serves no transfer, because its rkey must end as soon as it is dropped.
 */
#include <stdlib.h>

#include "base/hash.h"
#include "nic/verbs/mr_cache.h"

struct zrndv_mr_region {
	const struct zrndv_nic_region *region;
	struct zrndv_mr_whole local, remote, granted;
	UT_hash_handle hh;
};

static struct zrndv_mr_region *find(struct zrndv_mr_cache *cache, const void *region)
{
	struct zrndv_mr_region *record;

	HASH_FIND_PTR(cache->regions, &region, record);
	return record;
}

/* NULL if the region is too large for the cache, or there is no memory. */
static struct zrndv_mr_region *find_or_add(struct zrndv_mr_cache *cache,
					   const struct zrndv_nic_region *region)
{
	struct zrndv_mr_region *record;

	if (!region->len || region->len > cache->bytes_max)
		return NULL;
	record = find(cache, region);
	if (record)
		return record;
	record = calloc(1, sizeof(*record));
	if (!record)
		return NULL;
	record->region = region;
	HASH_ADD_PTR(cache->regions, region, record);
	if (zrndv_hash_added(record))
		return record;
	free(record);
	return NULL;
}

static unsigned int access_of(const struct zrndv_nic_region *region, bool remote)
{
	unsigned int access = 0;

	if (region->access & (ZRNDV_LOCAL_GETS | ZRNDV_PEER_PUTS))
		access |= IBV_ACCESS_LOCAL_WRITE;
	if (remote && region->access & ZRNDV_PEER_GETS)
		access |= IBV_ACCESS_REMOTE_READ;
	if (remote && region->access & ZRNDV_PEER_PUTS)
		access |= IBV_ACCESS_REMOTE_WRITE;
	return access;
}

static struct zrndv_mr_entry *register_whole(struct zrndv_mr_cache *cache,
					     const struct zrndv_nic_region *region,
					     struct zrndv_mr_whole *whole, unsigned int access,
					     bool for_target)
{
	struct zrndv_range range = { region->base, region->base + region->len };
	struct zrndv_mr_entry *entry = NULL;

	if (zrndv_now() < whole->retry_at || !zrndv_mr_cache_sweep_surely(cache))
		return NULL;
	/* Subscribe before pinning, or a change between the two would go unnoticed. */
	if (zrndv_monitor_subscribe_any(&cache->monitor, range, for_target) &&
	    zrndv_mr_cache_make_room(cache, region->len))
		entry = zrndv_mr_entry_make(cache, range, access);
	if (!entry) {
		zrndv_mr_whole_back_off(whole);
		return NULL;
	}
	entry->region = region;
	entry->whole = whole;
	whole->entry = entry;
	zrndv_mr_cache_insert(entry);
	cache->event[ZRNDV_VERBS_EV_REG_REGION]++;
	return entry;
}

/*
 * A hit needs no system call. The region's addresses are the program's, so no thread comes by them
 * while another is still inside munmap.
 */
struct zrndv_mr_entry *zrndv_mr_cache_get_whole(struct zrndv_mr_cache *cache,
						const struct zrndv_mr_request *request)
{
	unsigned int access = access_of(request->region, request->for_peer);
	struct zrndv_mr_region *record =
		request->access & ~access ? NULL : find_or_add(cache, request->region);
	struct zrndv_mr_whole *whole;

	if (!record)
		return NULL;
	whole = request->for_target ? &record->remote : &record->local;
	zrndv_mr_cache_catch_up(cache);
	if (!whole->entry)
		return register_whole(cache, request->region, whole, access, request->for_target);
	zrndv_mr_entry_hold(whole->entry);
	cache->event[ZRNDV_VERBS_EV_REG_HIT]++;
	cache->event[ZRNDV_VERBS_EV_REG_HINT]++;
	return whole->entry;
}

/*
 * After a fork on an old kernel, peers would go on writing to pages that the program no longer
 * has. Grants take at most half of the entries, which leaves the rest for messages.
 */
const struct ibv_mr *zrndv_mr_cache_grant(struct zrndv_mr_cache *cache,
					  const struct zrndv_nic_region *region)
{
	struct zrndv_mr_region *record = find_or_add(cache, region);
	struct zrndv_mr_entry *entry;

	if (!record)
		return NULL;
	zrndv_mr_cache_catch_up(cache);
	if (record->granted.entry)
		return record->granted.entry->mr;
	if (cache->monitor.fears_forks || 2 * cache->granted_count >= cache->count_max)
		return NULL;
	entry = register_whole(cache, region, &record->granted, access_of(region, true), true);
	if (!entry)
		return NULL;
	entry->granted = true;
	cache->granted_count++;
	cache->granted_bytes += region->len;
	zrndv_mr_cache_put(entry, true);
	return entry->mr;
}

void zrndv_mr_cache_forget(struct zrndv_mr_cache *cache, const struct zrndv_nic_region *region)
{
	struct zrndv_mr_region *record = find(cache, region);

	for (size_t i = cache->count; i--;)
		if (cache->sorted[i]->region == region)
			zrndv_mr_entry_drop(cache->sorted[i]);
	if (record)
		HASH_DELETE(hh, cache->regions, record);
	free(record);
}

void zrndv_mr_cache_free_regions(struct zrndv_mr_cache *cache)
{
	assert(!cache->count);
	while (cache->regions)
		zrndv_mr_cache_forget(cache, cache->regions->region);
}
