/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads /proc/self/maps. */
#include "nic/verbs/monitor_maps.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"

static bool parse(const char *line, struct zrndv_mappings *mapping)
{
	char sharing, name[16] = "";
	uint64_t inode;

	if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*3c%c %*s %*s %" SCNu64 " %15s",
		   &mapping->range.from, &mapping->range.to, &sharing, &inode, name) < 4)
		return false;
	if (sharing != 'p' || inode)
		mapping->kind = ZRNDV_MAPPING_SHARED;
	else if (!strcmp(name, "[heap]") || !strcmp(name, "[stack]"))
		mapping->kind = ZRNDV_MAPPING_RESERVED;
	else
		mapping->kind = ZRNDV_MAPPING_PRIVATE;
	return true;
}

bool zrndv_mappings_of(struct zrndv_range range, struct zrndv_mappings *found)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	struct zrndv_mappings next;
	char *line = NULL;
	size_t size = 0;

	if (!maps && errno == EMFILE && zrndv_fd_raise_limit())
		maps = fopen("/proc/self/maps", "re");
	if (!maps)
		return false;
	*found = (struct zrndv_mappings){ { range.from, range.from }, ZRNDV_MAPPING_RESERVED };
	while (found->range.to < range.to && getline(&line, &size, maps) > 0 &&
	       parse(line, &next) && next.range.from <= found->range.to) {
		if (next.range.to <= found->range.to)
			continue;
		found->range.from = zrndv_min(found->range.from, next.range.from);
		found->range.to = next.range.to;
		found->kind = zrndv_min(found->kind, next.kind);
	}
	free(line);
	fclose(maps);
	return found->range.to >= range.to;
}
