/* SPDX-License-Identifier: BSD-2-Clause */
/* Turning a region's key into a raw key, and a peer's raw key back into a key. */
#include "api/raw_key.h"

#include <string.h>

#include "base/log.h"

int zrndv_raw_key_get(const struct zrndv_region *region, struct fi_mr_raw_attr *attr)
{
	size_t room;

	if (!attr || !attr->key_size)
		return zrndv_refuse(-FI_EINVAL, "fi_mr_raw_attr: key_size is NULL");
	if (attr->flags)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_mr_raw_attr: it takes no flags");
	room = attr->raw_key ? *attr->key_size : 0;
	*attr->key_size = sizeof(region->fid.key);
	if (room < sizeof(region->fid.key))
		return -FI_ETOOSMALL;
	memcpy(attr->raw_key, &region->fid.key, sizeof(region->fid.key));
	if (attr->base_addr)
		*attr->base_addr = region->first;
	return 0;
}

int zrndv_raw_key_control(struct fid *domain, int command, void *arg)
{
	struct fi_mr_map_raw *map = arg;

	if (command == FI_UNMAP_KEY)
		return 0;
	if (command != FI_MAP_RAW_MR)
		return zrndv_refuse(-FI_ENOSYS, "fi_control: a domain has no command %d", command);
	if (!map || !map->raw_key || !map->key || map->key_size != sizeof(*map->key))
		return zrndv_refuse(-FI_EINVAL, "fi_mr_map_raw: a raw key has %zu bytes",
				    sizeof(*map->key));
	if (map->flags)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_mr_map_raw: it takes no flags");
	memcpy(map->key, map->raw_key, sizeof(*map->key));
	return 0;
}
