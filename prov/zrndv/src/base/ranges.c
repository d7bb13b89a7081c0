/* SPDX-License-Identifier: BSD-2-Clause */
/* Adding to and removing from a set of ranges. */
#include "base/ranges.h"

#include <string.h>

/* Puts `count` new ranges instead of those from index `first` up to `end`. */
static bool replace(struct zrndv_ranges *set, size_t first, size_t end,
		    const struct zrndv_range *with, size_t count)
{
	if (set->count - (end - first) + count > ZRNDV_RANGES_MAX)
		return false;
	if (end < set->count && count != end - first)
		memmove(&set->range[first + count], &set->range[end],
			(set->count - end) * sizeof(*with));
	for (size_t i = 0; i < count; i++)
		set->range[first + i] = with[i];
	set->count += count - (end - first);
	return true;
}

bool zrndv_ranges_add(struct zrndv_ranges *set, uint64_t from, uint64_t to)
{
	struct zrndv_range merged = { from, to };
	size_t first = 0, end;

	if (from >= to)
		return true;
	while (first < set->count && set->range[first].to < from)
		first++;
	for (end = first; end < set->count && set->range[end].from <= to; end++) {
		merged.from = zrndv_min(merged.from, set->range[end].from);
		merged.to = zrndv_max(merged.to, set->range[end].to);
	}
	return replace(set, first, end, &merged, 1);
}

bool zrndv_ranges_remove(struct zrndv_ranges *set, uint64_t from, uint64_t to)
{
	struct zrndv_range rest[2];
	size_t first = 0, end, count = 0;

	while (first < set->count && set->range[first].to <= from)
		first++;
	for (end = first; end < set->count && set->range[end].from < to;)
		end++;
	if (from >= to || end == first)
		return true;
	if (set->range[first].from < from)
		rest[count++] = (struct zrndv_range){ set->range[first].from, from };
	if (set->range[end - 1].to > to)
		rest[count++] = (struct zrndv_range){ to, set->range[end - 1].to };
	return replace(set, first, end, rest, count);
}

struct zrndv_range zrndv_ranges_first_within(const struct zrndv_ranges *set, uint64_t from,
					     uint64_t to)
{
	for (size_t i = 0; i < set->count && set->range[i].from < to; i++)
		if (set->range[i].to > from)
			return (struct zrndv_range){ zrndv_max(set->range[i].from, from),
						     zrndv_min(set->range[i].to, to) };
	return (struct zrndv_range){ to, to };
}
