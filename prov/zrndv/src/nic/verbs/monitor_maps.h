/* SPDX-License-Identifier: BSD-2-Clause */
/* What /proc/self/maps says about the mappings that hold a buffer. */
#ifndef ZRNDV_NIC_VERBS_MONITOR_MAPS_H
#define ZRNDV_NIC_VERBS_MONITOR_MAPS_H

#include "base/ranges.h"

/* A run of mappings has the lowest kind of any of them. */
enum zrndv_mapping_kind {
	/* Shared or file-backed: another process can replace its pages, with no event here. */
	ZRNDV_MAPPING_SHARED,
	ZRNDV_MAPPING_PRIVATE, /* private and anonymous */
	/*
	 * The heap of brk, or the first thread's stack. If a part is unmapped, the kernel does not
	 * give its addresses to another thread's mmap.
	 */
	ZRNDV_MAPPING_RESERVED,
};

struct zrndv_mappings {
	struct zrndv_range range;
	enum zrndv_mapping_kind kind;
};

static inline bool zrndv_range_holds(struct zrndv_range outer, struct zrndv_range inner)
{
	return outer.from <= inner.from && inner.to <= outer.to;
}

static inline bool zrndv_range_overlaps(struct zrndv_range a, struct zrndv_range b)
{
	return a.from < b.to && b.from < a.to;
}

/* Finds the whole mappings that hold `range`. False if a part of it is not mapped, or on error. */
bool zrndv_mappings_of(struct zrndv_range range, struct zrndv_mappings *found);

#endif
