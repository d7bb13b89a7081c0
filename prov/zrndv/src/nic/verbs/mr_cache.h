/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The registration cache: it keeps registrations (ibv_mr) of the program's buffers for later
 * transfers, and drops them when the memory monitor reports that their pages were replaced.
 *
 * Each port of each worker has its own cache. A `region` here is the address of the slot of a
 * region from fi_mr_reg (see `forget` in nic/nic.h), or NULL for a buffer in none. The workers of a
 * domain share that slot and may run at the same time, so the cache only compares the address, and
 * never reads or writes through it.
 */
#ifndef ZRNDV_NIC_VERBS_MR_CACHE_H
#define ZRNDV_NIC_VERBS_MR_CACHE_H

#include <infiniband/verbs.h>

#include "nic/verbs/event.h"
#include "nic/verbs/monitor.h"

enum { ZRNDV_MR_CACHE_HINT_BITS = 10 };

struct zrndv_mr_entry {
	struct zrndv_mr_cache *cache;
	struct ibv_mr *mr;
	struct zrndv_range range;
	unsigned int access; /* IBV_ACCESS_* */
	unsigned int users;  /* calls of zrndv_mr_cache_get not yet matched by a put */
	bool cached;	     /* it is in `sorted`; if not, its last user deregisters it */
	const void *region;  /* the one that it has served, or NULL */
	TAILQ_ENTRY(zrndv_mr_entry) idle;
};

struct zrndv_mr_cache {
	struct ibv_pd *pd;
	uint64_t *event;
	size_t count_max, bytes_max;
	size_t memlock_limit; /* RLIMIT_MEMLOCK, or SIZE_MAX if the process is exempt */

	/* The monitor is opened at the first look-up. If that fails, the cache is off. */
	enum { ZRNDV_MR_CACHE_UNUSED, ZRNDV_MR_CACHE_ON, ZRNDV_MR_CACHE_OFF } state;
	uint64_t cursor; /* in the monitor's log */

	struct zrndv_mr_entry **sorted; /* by start; ranges may overlap */
	size_t count, capacity, bytes;
	size_t longest;			   /* of any entry so far; it bounds a search */
	TAILQ_HEAD(, zrndv_mr_entry) idle; /* with no user, least recently used first */
	/* The entry that each region used last, hashed by region. Each is NULL or in `sorted`. */
	struct zrndv_mr_entry *hints[1 << ZRNDV_MR_CACHE_HINT_BITS];
};

void zrndv_mr_cache_init(struct zrndv_mr_cache *cache, struct ibv_pd *pd,
			 const struct zrndv_nic_env *env);
/* No entry may be in use. */
void zrndv_mr_cache_destroy(struct zrndv_mr_cache *cache);

/*
 * Registers memory of the NIC's own, which the caller deregisters. If the kernel or the device is
 * out of room, it evicts idle entries and tries again.
 */
struct ibv_mr *zrndv_mr_cache_reg_uncached(struct zrndv_mr_cache *cache, void *at, size_t len,
					   unsigned int access);

/* Finds or makes a registration that covers the buffer. NULL if it cannot be registered. */
struct zrndv_mr_entry *zrndv_mr_cache_get(struct zrndv_mr_cache *cache, struct iovec buffer,
					  unsigned int access, const void *region);
/* Without `may_keep` the entry leaves the cache, so that its rkey ends with its last user. */
void zrndv_mr_cache_put(struct zrndv_mr_entry *entry, bool may_keep);

/* Drops the entries that have served the region. One in use lasts until its last put. */
void zrndv_mr_cache_forget(struct zrndv_mr_cache *cache, const void *region);
/* Drops the entries whose pages have been replaced. */
void zrndv_mr_cache_sweep(struct zrndv_mr_cache *cache);

#endif
