/* SPDX-License-Identifier: BSD-2-Clause */
/* Registrations of the user's memory with one protection domain, kept for the next transfer. */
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
	unsigned int users;
	bool cached;	    /* otherwise it ends with its last user */
	const void *region; /* of the region that it has served, which may point back at it */
	TAILQ_ENTRY(zrndv_mr_entry) idle;
};

struct zrndv_mr_cache {
	struct ibv_pd *pd;
	uint64_t *event;
	size_t count_max, bytes_max;
	size_t memlock_limit; /* RLIMIT_MEMLOCK, if it binds this process */

	enum { ZRNDV_MR_CACHE_UNUSED, ZRNDV_MR_CACHE_ON, ZRNDV_MR_CACHE_OFF } state;
	uint64_t cursor; /* in the log of changes */

	struct zrndv_mr_entry **sorted; /* by start; ranges may overlap */
	size_t count, capacity, bytes, longest;
	TAILQ_HEAD(, zrndv_mr_entry) idle; /* the least recently used first */
	/* The entry that each region used last, hashed by region. Each is NULL or in `sorted`. */
	struct zrndv_mr_entry *hints[1 << ZRNDV_MR_CACHE_HINT_BITS];
};

void zrndv_mr_cache_init(struct zrndv_mr_cache *cache, struct ibv_pd *pd,
			 const struct zrndv_nic_env *env);
/* No registration is in use. */
void zrndv_mr_cache_destroy(struct zrndv_mr_cache *cache);

/* ibv_reg_mr, giving up idle registrations if the kernel or the device is out of room. */
struct ibv_mr *zrndv_mr_cache_reg_uncached(struct zrndv_mr_cache *cache, void *at, size_t len,
					   unsigned int access);

/* NULL if the buffer cannot be registered. `slot` is its region's hint, if it has one. */
struct zrndv_mr_entry *zrndv_mr_cache_get(struct zrndv_mr_cache *cache, struct iovec buffer,
					  unsigned int access, const void *region);
/* Unless it may be kept, the registration ends with its last user. */
void zrndv_mr_cache_put(struct zrndv_mr_entry *entry, bool may_keep);

/* Ends the registrations that served a region. */
void zrndv_mr_cache_forget(struct zrndv_mr_cache *cache, const void *region);
/* Ends those whose pages have been replaced. */
void zrndv_mr_cache_sweep(struct zrndv_mr_cache *cache);

#endif
