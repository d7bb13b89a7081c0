/* SPDX-License-Identifier: BSD-2-Clause */
/* Sets of ranges, against a bitmap. */
#include <criterion/criterion.h>

#include "base/ranges.h"
#include "rig/rig.h"

enum { NUMBERS = 40 };

static uint64_t bits_between(uint64_t from, uint64_t to)
{
	return (UINT64_C(1) << to) - (UINT64_C(1) << from);
}

/* Checks too that the ranges are sorted, and neither empty nor touching. */
static uint64_t bits_of(const struct zrndv_ranges *set)
{
	uint64_t bits = 0;

	for (size_t i = 0; i < set->count; i++) {
		cr_assert_lt(set->range[i].from, set->range[i].to);
		cr_assert(!i || set->range[i - 1].to < set->range[i].from);
		bits |= bits_between(set->range[i].from, set->range[i].to);
	}
	return bits;
}

static int runs_in(uint64_t bits)
{
	return __builtin_popcountll(bits & ~(bits << 1));
}

Test(ranges, agree_with_a_bitmap)
{
	struct zrndv_ranges set = { 0 };
	uint64_t bits = 0, state = 1, refusals = 0;

	for (int i = 0; i < 100000; i++) {
		uint64_t from = rig_random(&state) % NUMBERS, to = from + rig_random(&state) % 4;
		uint64_t asked = bits_between(from, to), within = bits & asked;
		struct zrndv_range first = zrndv_ranges_first_within(&set, from, to);
		bool adds = rig_random(&state) & 256;
		uint64_t next = adds ? bits | asked : bits & ~asked;
		bool fits = runs_in(next) <= ZRNDV_RANGES_MAX;

		/* Adding its lowest bit to a number clears the lowest run of ones. */
		cr_assert_eq(bits_between(first.from, first.to),
			     within & ~(within + (within & -within)));
		cr_assert_eq(zrndv_ranges_has_all(&set, from, to), within == asked);
		cr_assert_eq((adds ? zrndv_ranges_add : zrndv_ranges_remove)(&set, from, to), fits);
		bits = fits ? next : bits;
		refusals += !fits;
		cr_assert_eq(bits_of(&set), bits);
	}
	cr_assert_gt(refusals, 0);
}
