/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A small set of numbers, kept as sorted ranges that neither overlap nor touch. A transfer uses
 * these for the bytes that it still has to send or receive, since those may move in any order.
 */
#ifndef ZRNDV_BASE_RANGES_H
#define ZRNDV_BASE_RANGES_H

#include "base/base.h"

/* From `from`, up to but not including `to`. */
struct zrndv_range {
	uint64_t from, to;
};

enum { ZRNDV_RANGES_MAX = 12 };

/* A `count` of 0 is the empty set. */
struct zrndv_ranges {
	size_t count;
	struct zrndv_range range[ZRNDV_RANGES_MAX];
};

/* Both return false, and change nothing, if the result would need too many ranges. */
bool zrndv_ranges_add(struct zrndv_ranges *set, uint64_t from, uint64_t to);
bool zrndv_ranges_remove(struct zrndv_ranges *set, uint64_t from, uint64_t to);

/* The lowest run of members between `from` and `to`. If there is none, both its ends are `to`. */
struct zrndv_range zrndv_ranges_first_within(const struct zrndv_ranges *set, uint64_t from,
					     uint64_t to);

static inline bool zrndv_ranges_has_all(const struct zrndv_ranges *set, uint64_t from, uint64_t to)
{
	struct zrndv_range run = zrndv_ranges_first_within(set, from, to);

	return run.from == from && run.to == to;
}

static inline bool zrndv_ranges_has_any_below(const struct zrndv_ranges *set, uint64_t limit)
{
	return set->count && set->range[0].from < limit;
}

/* The set must not be empty. */
static inline struct zrndv_range zrndv_ranges_last(const struct zrndv_ranges *set)
{
	assert(set->count);
	return set->range[set->count - 1];
}

#endif
