/* SPDX-License-Identifier: BSD-2-Clause */
/* The checks on a peer's key and range, at the edges of 64 bits, and the table of keys. */
#include <criterion/criterion.h>

#include "core/region.h"
#include "rig/rig.h"

#define BOTH (FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct zrndv_regions regions;

static struct zrndv_region make(uint64_t key, uint64_t access)
{
	return (struct zrndv_region){ .fid.key = key, .base = 4096, .len = 100, .access = access };
}

static int check(uint64_t key, uint64_t addr, uint64_t len, struct zrndv_region **found)
{
	struct iovec iov;
	int err = -FI_EKEYREJECTED;

	*found = zrndv_regions_find(&regions, key);
	if (*found)
		err = zrndv_region_allows(*found, addr, len, FI_REMOTE_READ, &iov) ? 0 : -FI_EACCES;
	CHECK(err || ((uintptr_t)iov.iov_base - (*found)->base == addr - (*found)->first &&
		      iov.iov_len == len),
	      "the range is at the wrong address");
	return err;
}

Test(region, ranges_agree_with_wider_arithmetic)
{
	static const uint64_t edges[] = { 0,
					  1,
					  99,
					  100,
					  101,
					  4095,
					  4096,
					  4196,
					  4197,
					  INT64_MAX,
					  UINT64_MAX - 100,
					  UINT64_MAX - 99,
					  UINT64_MAX - 4095,
					  UINT64_MAX - 1,
					  UINT64_MAX };
	const size_t n = ZRNDV_COUNT(edges);
	struct zrndv_region region = make(7, BOTH), *found;

	cr_assert_eq(zrndv_regions_add(&regions, &region), 0);
	for (size_t i = 0; i < n * n * n * n; i++) {
		unsigned __int128 first = edges[i % n], size = edges[i / n % n];
		unsigned __int128 addr = edges[i / n / n % n], len = edges[i / n / n / n];
		bool inside = addr >= first && addr + len <= first + size;

		region.first = first;
		region.len = size;
		CHECK(check(7, addr, len, &found) == (inside ? 0 : -FI_EACCES), "case %zu", i);
	}
	zrndv_regions_remove(&regions, &region);
}

Test(region, remote_region_takes_its_key_from_a_local_one)
{
	struct zrndv_region local = make(0, FI_SEND), second = local, remote = make(0, BOTH);
	struct zrndv_region rival = remote, *found;

	cr_assert_eq(zrndv_regions_add(&regions, &local), 0);
	cr_assert_eq(check(0, 0, 1, &found), -FI_EACCES);
	cr_assert_eq(zrndv_regions_add(&regions, &remote), 0);
	cr_assert_eq(zrndv_regions_add(&regions, &second), 0);
	cr_assert_eq(zrndv_regions_add(&regions, &rival), -FI_ENOKEY);
	zrndv_regions_remove(&regions, &local);
	zrndv_regions_remove(&regions, &second);
	cr_assert(!check(0, 0, 1, &found) && found == &remote);
	zrndv_regions_remove(&regions, &remote);
	cr_assert_eq(check(0, 0, 1, &found), -FI_EKEYREJECTED);
}

Test(region, failed_addition_leaves_no_trace)
{
	for (unsigned int step = 0;; step++) {
		struct zrndv_region region = make(1, BOTH), *found;
		int err;

		fault_plan(FAULT_MEMORY, step, 1);
		err = zrndv_regions_add(&regions, &region);
		if (!err) {
			cr_assert(step && !check(1, 0, 1, &found));
			zrndv_regions_remove(&regions, &region);
			return;
		}
		cr_assert_eq(err, -FI_ENOMEM);
		cr_assert(!regions.by_key && !regions.by_desc);
		cr_assert_eq(check(1, 0, 1, &found), -FI_EKEYREJECTED);
	}
}

/* A wrong hint would send the bytes of another registration. */
Test(region, descriptor_counts_only_for_memory_within_it)
{
	char memory[102];
	struct zrndv_region region = make(1, FI_SEND), next = region;
	void *desc;

	region.base = next.base = (uintptr_t)(memory + 1);
	cr_assert_eq(zrndv_regions_add(&regions, &region), 0);
	desc = region.fid.mem_desc;
	cr_assert_eq(zrndv_regions_holding(&regions, desc, &(struct iovec){ memory + 1, 100 }),
		     &region);
	cr_assert_null(zrndv_regions_holding(&regions, desc, &(struct iovec){ memory, 2 }));
	cr_assert_null(zrndv_regions_holding(&regions, desc, &(struct iovec){ memory + 2, 100 }));
	cr_assert_null(zrndv_regions_holding(&regions, memory, &(struct iovec){ memory + 1, 1 }));
	zrndv_regions_remove(&regions, &region);
	cr_assert_eq(zrndv_regions_add(&regions, &next), 0);
	cr_assert_null(zrndv_regions_holding(&regions, desc, &(struct iovec){ memory + 1, 1 }));
	zrndv_regions_remove(&regions, &next);
}
