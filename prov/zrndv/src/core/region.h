/* SPDX-License-Identifier: BSD-2-Clause */
/* Registered regions. Registering pins nothing: it only says what peers may reach. */
#ifndef ZRNDV_CORE_REGION_H
#define ZRNDV_CORE_REGION_H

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
	size_t transfers;
	void *slot; /* see the NIC's forget */
	UT_hash_handle hh, desc_hh;
};

struct zrndv_regions {
	struct zrndv_region *last, *by_key, *by_desc;
	uintptr_t serial;
};

/* Gives it a descriptor. -FI_ENOKEY if peers may reach it and its key is taken. */
int zrndv_regions_add(struct zrndv_regions *regions, struct zrndv_region *region);
void zrndv_regions_remove(struct zrndv_regions *regions, struct zrndv_region *region);
struct zrndv_region *zrndv_regions_find(struct zrndv_regions *regions, uint64_t key);

/* The slot of the region that `desc` names, if there is one and it holds the whole iovec. */
void **zrndv_regions_hint(struct zrndv_regions *regions, void *desc, const struct iovec *iov);

/* Checks a peer's key, range and right of access, and says where the range lies. */
ZRNDV_INLINE int zrndv_regions_check(struct zrndv_regions *regions, uint64_t key, uint64_t addr,
				     uint64_t len, uint64_t access, struct zrndv_region **found,
				     struct iovec *iov)
{
	struct zrndv_region *region = regions->last;
	uint64_t offset;

	if (zrndv_unlikely(!region || region->fid.key != key))
		region = zrndv_regions_find(regions, key);
	if (zrndv_unlikely(!region))
		return -FI_EKEYREJECTED;
	offset = addr - region->first;
	if (zrndv_unlikely(addr < region->first || offset > region->len ||
			   len > region->len - offset || access & ~region->access))
		return -FI_EACCES;
	*found = region;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): a region may begin at address 0 */
	*iov = (struct iovec){ (void *)(region->base + offset), len };
	return 0;
}

#endif
