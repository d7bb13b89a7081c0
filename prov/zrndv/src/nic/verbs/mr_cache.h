/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The registration cache: it keeps registrations (ibv_mr) of the program's buffers for later
 * transfers, and drops them when the memory monitor reports that their pages were replaced.
 *
 *	mr_cache.c          finds or makes the registration for a buffer
 *	mr_cache_region.c   registers a region from fi_mr_reg whole, and grants it to peers
 *	mr_cache_table.c    holds the entries: their order, eviction and invalidation
 *
 * Each port of each worker has its own cache. The workers of a domain share a region and may run at
 * the same time, so the cache never writes to one.
 */
#ifndef ZRNDV_NIC_VERBS_MR_CACHE_H
#define ZRNDV_NIC_VERBS_MR_CACHE_H

#include <infiniband/verbs.h>

#include "nic/verbs/event.h"
#include "nic/verbs/monitor.h"

enum { ZRNDV_MR_CACHE_HINT_BITS = 10 };

/* What is kept of a registration that covers a whole region, even while there is none. */
struct zrndv_mr_whole {
	struct zrndv_mr_entry *entry;
	unsigned int losses; /* how often it was refused, evicted or stale */
	uint64_t retry_at;   /* until then, the region goes by ranges */
};

struct zrndv_mr_entry {
	struct zrndv_mr_cache *cache;
	struct ibv_mr *mr;
	struct zrndv_range range;
	unsigned int access; /* IBV_ACCESS_* */
	unsigned int users;  /* calls of zrndv_mr_cache_get not yet matched by a put */
	bool cached;	     /* it is in `sorted`; if not, its last user deregisters it */
	bool granted; /* peers use its rkey unannounced, so it has no user and is not evicted */
	/* ZRNDV_MAPPING_SHARED can change unseen, so such an entry serves only its own region. */
	enum zrndv_mapping_kind kind;
	const struct zrndv_nic_region *region; /* whose close drops it, or NULL */
	struct zrndv_mr_whole *whole;	       /* NULL unless it covers that region */
	TAILQ_ENTRY(zrndv_mr_entry) idle;
};

struct zrndv_mr_cache {
	struct ibv_pd *pd;
	uint64_t *event;
	size_t count_max, bytes_max;
	size_t memlock_limit; /* RLIMIT_MEMLOCK, or SIZE_MAX if the process is exempt */

	struct zrndv_monitor_reader monitor; /* not opened if those limits allow no entry */

	struct zrndv_mr_entry **sorted; /* by start; ranges may overlap */
	size_t count, capacity, bytes;
	size_t granted_count, granted_bytes;
	size_t longest; /* of any entry so far but those of whole regions; it bounds a search */
	TAILQ_HEAD(, zrndv_mr_entry) idle; /* not in use or granted, least recently used first */
	/* The range that each region used last, hashed by region. Each is NULL or in `sorted`. */
	struct zrndv_mr_entry *hints[1 << ZRNDV_MR_CACHE_HINT_BITS];
	struct zrndv_mr_region *regions; /* a hash table of those that have been used */
};

/* A buffer to be registered. */
struct zrndv_mr_request {
	struct zrndv_range range;
	unsigned int access;		       /* IBV_ACCESS_* */
	const struct zrndv_nic_region *region; /* that it lies in, or NULL */
	bool for_target;   /* for a peer's RMA, and not an operation of our own */
	bool for_peer;	   /* for an RC peer's RMA, which will have ended when the region closes */
	bool only_to_keep; /* it is not worth registering for one use */
};

/* Whether ending one transfer's use of the entry leaves its rkey valid, even without `may_keep`. */
static inline bool zrndv_mr_entry_is_shared(const struct zrndv_mr_entry *entry)
{
	return entry->users > 1;
}

/* Whether the cache can keep the registration of a private buffer that is in no region. */
static inline bool zrndv_mr_cache_works(const struct zrndv_mr_cache *cache)
{
	return cache->monitor.on;
}

/* Each of these files calls only those that are listed after it. */

/* mr_cache.c */
void zrndv_mr_cache_init(struct zrndv_mr_cache *cache, struct ibv_pd *pd,
			 const struct zrndv_nic_env *env);
/* No entry may be in use. */
void zrndv_mr_cache_destroy(struct zrndv_mr_cache *cache);
/* Finds or makes a registration that covers the buffer. NULL if it is refused or declined. */
struct zrndv_mr_entry *zrndv_mr_cache_get(struct zrndv_mr_cache *cache,
					  const struct zrndv_mr_request *request);

/* mr_cache_region.c */
/* The whole region's registration, with one more user, if it suits the request and can be had. */
struct zrndv_mr_entry *zrndv_mr_cache_get_whole(struct zrndv_mr_cache *cache,
						const struct zrndv_mr_request *request);
/*
 * A registration of the whole region, with just the remote rights that the region has, or NULL if
 * there can be none for now. Its rkey lasts until the region is forgotten or its pages are
 * replaced.
 */
const struct ibv_mr *zrndv_mr_cache_grant(struct zrndv_mr_cache *cache,
					  const struct zrndv_nic_region *region);
/* Drops the entries that have served the region. One in use lasts until its last put. */
void zrndv_mr_cache_forget(struct zrndv_mr_cache *cache, const struct zrndv_nic_region *region);
/* Frees cache->regions, once the cache has no entry. */
void zrndv_mr_cache_free_regions(struct zrndv_mr_cache *cache);

/* mr_cache_table.c */
/*
 * Registers memory of the NIC's own, which the caller deregisters. If the kernel or the device is
 * out of room, it evicts idle entries and tries again.
 */
struct ibv_mr *zrndv_mr_cache_reg_uncached(struct zrndv_mr_cache *cache, void *at, size_t len,
					   unsigned int access);
/* A new entry with one user, which is not cached yet. NULL if the range cannot be registered. */
struct zrndv_mr_entry *zrndv_mr_entry_make(struct zrndv_mr_cache *cache, struct zrndv_range range,
					   unsigned int access);
/* Evicts idle entries until one of `len` bytes can be inserted. False if that is not enough. */
bool zrndv_mr_cache_make_room(struct zrndv_mr_cache *cache, size_t len);
/* Caches a new entry, for which room has been made. */
void zrndv_mr_cache_insert(struct zrndv_mr_entry *entry);
/* How many entries start at or before `address`. */
size_t zrndv_mr_cache_rank(const struct zrndv_mr_cache *cache, uint64_t address);
/* The region's element of cache->hints. Regions may share one, which only costs a search. */
struct zrndv_mr_entry **zrndv_mr_cache_hint(struct zrndv_mr_cache *cache, const void *region);
/* Adds a user to a cached entry. */
void zrndv_mr_entry_hold(struct zrndv_mr_entry *entry);
/*
 * Removes a user. Without `may_keep` the entry leaves the cache, so that its rkey ends with its
 * last user.
 */
void zrndv_mr_cache_put(struct zrndv_mr_entry *entry, bool may_keep);
/* Takes an entry out of the cache, and deregisters it if it has no user. */
void zrndv_mr_entry_drop(struct zrndv_mr_entry *entry);
/* Puts off the next attempt to register the region whole. */
void zrndv_mr_whole_back_off(struct zrndv_mr_whole *whole);
/* Drops the entries whose pages have been replaced. */
void zrndv_mr_cache_sweep(struct zrndv_mr_cache *cache);
/*
 * Sweeps, with a system call that also rules out a change that is under way. If there is one it
 * says false, and the caller must add no entry.
 */
bool zrndv_mr_cache_sweep_surely(struct zrndv_mr_cache *cache);

/* Sweeps if there may be anything to do. It is cheap enough for each poll and each send. */
static inline void zrndv_mr_cache_catch_up(struct zrndv_mr_cache *cache)
{
	if (zrndv_unlikely(zrndv_monitor_has_news(&cache->monitor)))
		zrndv_mr_cache_sweep(cache);
}

#endif
