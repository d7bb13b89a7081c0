/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Memory regions, and a domain's table of them. Registering pins nothing: it only says what peers
 * may reach by RMA and atomics. Any lock of the domain allows a look-up; a change needs them all.
 */
#ifndef ZRNDV_CORE_REGION_H
#define ZRNDV_CORE_REGION_H

#include <stdatomic.h>

#include <rdma/fi_domain.h>

#include "base/hash.h"
#include "base/region_table.h"
#include "nic/nic.h"

struct zrndv_region {
	struct fid_mr fid;
	uintptr_t base;
	size_t len;
	uint64_t first; /* how peers address `base`: `base` under FI_MR_VIRT_ADDR, or else 0 */
	uint64_t access;
	struct zrndv_counter *counter; /* counts peers' writes to it; or NULL */

	struct zrndv_domain *domain;
	atomic_bool asked_for; /* a peer has wanted a grant for it */
	struct zrndv_nic_region for_nics;
	UT_hash_handle hh, desc_hh;
};

struct zrndv_regions {
	struct zrndv_region *by_key, *by_desc;
	uintptr_t serial;		 /* the last descriptor that was given out */
	struct zrndv_region_table table; /* the regions of `by_key`, for local peers */
};

/* A region is "remote" if peers may reach it, and otherwise "local". */
static inline bool zrndv_region_is_remote(const struct zrndv_region *region)
{
	return region->access & (FI_REMOTE_READ | FI_REMOTE_WRITE);
}

/* Adds a region and gives it a descriptor. -FI_ENOKEY if it and another remote one share a key. */
int zrndv_regions_add(struct zrndv_regions *regions, struct zrndv_region *region);
void zrndv_regions_remove(struct zrndv_regions *regions, struct zrndv_region *region);
/* Brings the table up to date with a counter that has been bound to the region. */
void zrndv_regions_update(struct zrndv_regions *regions, const struct zrndv_region *region);
struct zrndv_region *zrndv_regions_find(struct zrndv_regions *regions, uint64_t key);

/* The region that `desc` names, if there is one and it holds the whole iovec. */
struct zrndv_region *zrndv_regions_holding(struct zrndv_regions *regions, void *desc,
					   const struct iovec *iov);

/* zrndv_regions_find, with a cache of one. Whoever removes a region must clear every *last. */
ZRNDV_INLINE struct zrndv_region *
zrndv_regions_find_cached(struct zrndv_regions *regions, struct zrndv_region **last, uint64_t key)
{
	struct zrndv_region *region = *last;

	if (zrndv_likely(region && region->fid.key == key))
		return region;
	region = zrndv_regions_find(regions, key);
	/* A local region can lose its key to a new one, so only the others are cached. */
	if (region && zrndv_region_is_remote(region))
		*last = region;
	return region;
}

/* Checks a peer's range and its right of access. If they pass, *iov is where the range lies. */
ZRNDV_INLINE bool zrndv_region_allows(const struct zrndv_region *region, uint64_t addr,
				      uint64_t len, uint64_t access, struct iovec *iov)
{
	uint64_t offset = addr - region->first;

	if (!zrndv_range_is_within(addr, len, region->first, region->len) ||
	    access & ~region->access)
		return false;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): a region may begin at address 0 */
	*iov = (struct iovec){ (void *)(region->base + offset), len };
	return true;
}

#endif
