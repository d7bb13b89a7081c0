/* SPDX-License-Identifier: BSD-2-Clause */
/* Registered regions. Registering pins nothing: it only says what peers may reach. */
#ifndef ZRNDV_CORE_REGION_H
#define ZRNDV_CORE_REGION_H

#include <stdatomic.h>

#include <rdma/fi_domain.h>

#include "base/hash.h"
#include "base/iov.h"

struct zrndv_region {
	struct fid_mr fid;
	uintptr_t base;
	size_t len;
	uint64_t first; /* the address by which peers know `base` */
	uint64_t access;
	struct zrndv_counter *counter; /* of the writes to it */

	struct zrndv_domain *domain;
	atomic_size_t transfers; /* of peers' RMA that use it, on any worker */
	void *slot;		 /* see the NIC's forget */
	UT_hash_handle hh, desc_hh;
};

struct zrndv_regions {
	struct zrndv_region *by_key, *by_desc;
	uintptr_t serial;
};

/* Whether peers may reach it. */
static inline bool zrndv_region_is_remote(const struct zrndv_region *region)
{
	return region->access & (FI_REMOTE_READ | FI_REMOTE_WRITE);
}

/* Gives it a descriptor. -FI_ENOKEY if peers may reach it and its key is taken. */
int zrndv_regions_add(struct zrndv_regions *regions, struct zrndv_region *region);
void zrndv_regions_remove(struct zrndv_regions *regions, struct zrndv_region *region);
struct zrndv_region *zrndv_regions_find(struct zrndv_regions *regions, uint64_t key);

/* The slot of the region that `desc` names, if there is one and it holds the whole iovec. */
void **zrndv_regions_slot(struct zrndv_regions *regions, void *desc, const struct iovec *iov);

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

	if (addr < region->first || offset > region->len || len > region->len - offset ||
	    access & ~region->access)
		return false;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): a region may begin at address 0 */
	*iov = (struct iovec){ (void *)(region->base + offset), len };
	return true;
}

#endif
