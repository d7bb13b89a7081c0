/* SPDX-License-Identifier: BSD-2-Clause */
/* Registrations of the user's memory with one protection domain, kept for the next transfer. */
#ifndef ZRNDV_NIC_VERBS_CACHE_H
#define ZRNDV_NIC_VERBS_CACHE_H

#include <infiniband/verbs.h>

#include "nic/nic.h"
#include "nic/verbs/monitor.h"

struct zrndv_reg {
	struct zrndv_cache *cache;
	struct ibv_mr *mr;
	struct zrndv_range range;
	unsigned int access; /* IBV_ACCESS_* */
	unsigned int users;
	bool cached; /* otherwise it ends with its last user */
	void **slot; /* of the region that it has served, which may point back at it */
	TAILQ_ENTRY(zrndv_reg) idle;
};

struct zrndv_cache {
	struct ibv_pd *pd;
	uint64_t *event;
	size_t count_max, bytes_max;
	size_t lockable; /* RLIMIT_MEMLOCK, if it binds this process */

	enum { ZRNDV_CACHE_UNUSED, ZRNDV_CACHE_ON, ZRNDV_CACHE_OFF } state;
	uint64_t cursor; /* in the log of changes */

	struct zrndv_reg **sorted; /* by start; ranges may overlap */
	size_t count, capacity, bytes, longest;
	TAILQ_HEAD(, zrndv_reg) idle; /* the least recently used first */
};

void zrndv_cache_init(struct zrndv_cache *cache, struct ibv_pd *pd,
		      const struct zrndv_nic_env *env);
/* No registration is in use. */
void zrndv_cache_destroy(struct zrndv_cache *cache);

/* ibv_reg_mr, giving up idle registrations if the kernel or the device is out of room. */
struct ibv_mr *zrndv_cache_pin(struct zrndv_cache *cache, void *at, size_t len,
			       unsigned int access);

/* NULL if the buffer cannot be registered. `slot` is its region's hint, if it has one. */
struct zrndv_reg *zrndv_cache_get(struct zrndv_cache *cache, struct iovec buffer,
				  unsigned int access, void **slot);
/* Unless it may be kept, the registration ends with its last user. */
void zrndv_cache_put(struct zrndv_reg *reg, bool may_keep);

/* Ends the registrations that served a region. */
void zrndv_cache_forget(struct zrndv_cache *cache, void **slot);
/* Ends those whose pages have been replaced. */
void zrndv_cache_sweep(struct zrndv_cache *cache);

#endif
