/* SPDX-License-Identifier: BSD-2-Clause */
/* The table of regions: one hash by key for peers, and one by descriptor for the program. */
#include "core/region.h"

struct zrndv_region *zrndv_regions_find(struct zrndv_regions *regions, uint64_t key)
{
	struct zrndv_region *region;

	HASH_FIND(hh, regions->by_key, &key, sizeof(key), region);
	return region;
}

static struct zrndv_nic_region describe(const struct zrndv_region *region)
{
	uint64_t access = region->access;

	return (struct zrndv_nic_region){
		region->base, region->len, region->fid.key,
		(access & FI_REMOTE_READ ? ZRNDV_PEER_GETS : 0) |
			(access & FI_REMOTE_WRITE ? ZRNDV_PEER_PUTS : 0) |
			(access & (FI_RECV | FI_READ | FI_REMOTE_WRITE) ? ZRNDV_LOCAL_GETS : 0)
	};
}

static int publish(struct zrndv_regions *regions, const struct zrndv_region *region)
{
	return zrndv_region_table_set(
		&regions->table, region->fid.key, region->base, region->len,
		(region->access & FI_REMOTE_READ ? ZRNDV_REGION_READABLE : 0) |
			(region->access & FI_REMOTE_WRITE ? ZRNDV_REGION_WRITABLE : 0) |
			(region->counter ? ZRNDV_REGION_COUNTED : 0) |
			(region->first ? ZRNDV_REGION_BY_ADDRESS : 0));
}

void zrndv_regions_update(struct zrndv_regions *regions, const struct zrndv_region *region)
{
	if (zrndv_hash_added(region))
		publish(regions, region);
}

int zrndv_regions_add(struct zrndv_regions *regions, struct zrndv_region *region)
{
	struct zrndv_region *holder = zrndv_regions_find(regions, region->fid.key);

	if (holder && zrndv_region_is_remote(holder) && zrndv_region_is_remote(region))
		return -FI_ENOKEY;
	region->for_nics = describe(region);
	/* A number to look up, not a pointer: without FI_MR_LOCAL, `desc` may be any garbage. */
	region->fid.mem_desc = (void *)++regions->serial; /* NOLINT(performance-no-int-to-ptr) */
	HASH_ADD(desc_hh, regions->by_desc, fid.mem_desc, sizeof(void *), region);
	if (!region->desc_hh.tbl)
		return -FI_ENOMEM;

	/* Local regions may repeat a key, and give theirs up when a remote region wants it. */
	if (holder && !zrndv_region_is_remote(region))
		return 0;
	HASH_ADD(hh, regions->by_key, fid.key, sizeof(uint64_t), region);
	if (zrndv_hash_added(region) && publish(regions, region)) {
		HASH_DELETE(hh, regions->by_key, region);
		region->hh.tbl = NULL;
	}
	if (!zrndv_hash_added(region)) {
		zrndv_regions_remove(regions, region);
		return -FI_ENOMEM;
	}
	if (holder) {
		HASH_DELETE(hh, regions->by_key, holder);
		holder->hh.tbl = NULL;
	}
	return 0;
}

void zrndv_regions_remove(struct zrndv_regions *regions, struct zrndv_region *region)
{
	HASH_DELETE(desc_hh, regions->by_desc, region);
	if (!zrndv_hash_added(region))
		return;
	HASH_DELETE(hh, regions->by_key, region);
	zrndv_region_table_remove(&regions->table, region->fid.key);
}

struct zrndv_region *zrndv_regions_holding(struct zrndv_regions *regions, void *desc,
					   const struct iovec *iov)
{
	struct zrndv_region *region;
	uintptr_t offset;

	HASH_FIND(desc_hh, regions->by_desc, &desc, sizeof(desc), region);
	if (!region)
		return NULL;
	offset = (uintptr_t)iov->iov_base - region->base;
	return offset <= region->len && iov->iov_len <= region->len - offset ? region : NULL;
}
