/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of the registration cache: its hits, its limits, and what closing a region deregisters. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "harness/confine.h"
#include "harness/usage.h"
#include "verbs/lab.h"

/* What the kernel says that this process has pinned. */
static size_t pinned(void)
{
	return ft_status("VmPin:") * FT_KIB;
}

LAB_TEST(cache, hits, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = lab_map(LARGE);

	MOVE(node, 0, buf, LARGE);
	MOVE(node, 0, buf, LARGE);
	MOVE(node, 0, buf + 5000, LAB_LONG);
	FT_EQ(ft_event(node, "reg_miss"), 1);
	FT_EQ(ft_event(node, "reg_hit"), 2);

	/* A buffer that was only sent from is not registered for writing, so this one misses. */
	MOVE(node, 1, buf, LAB_LONG);
	if (ft_is(0))
		FT_EQ(ft_event(node, "reg_miss"), 2);
	FT_EQ(lab_bytes(node, "get"), 2 * LARGE + 2 * LAB_LONG);
}

static void evict_with(const char *limit, const char *room_for_two)
{
	static const int order[] = { 0, 1, 0, 2, 0, 1 };
	char *buf[] = { lab_map(LAB_LONG), lab_map(LAB_LONG), lab_map(LAB_LONG) };
	struct ft_node *node;

	lab_set(limit, room_for_two);
	node = ft_start(NULL);
	for (size_t i = 0; i < FT_COUNT(order); i++)
		MOVE(node, 0, buf[order[i]], LAB_LONG);
	/* buf[0] is the oldest but never the least recently used, so it stays and hits twice. */
	FT_EQ(ft_event(node, "reg_hit"), 2);
	FT_EQ(ft_event(node, "reg_evicted"), 2);
}

LAB_TEST(cache, count_limit, .on = FT_RC)
{
	evict_with("MR_CACHE_COUNT", "2");
}

LAB_TEST(cache, size_limit, .on = FT_RC)
{
	evict_with("MR_CACHE_SIZE", "600k");
}

static void expect_no_caching(void)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = lab_map(LARGE);
	size_t before;

	MOVE(node, 0, buf, SMALL);
	before = pinned();
	MOVE(node, 0, buf, LARGE);
	MOVE(node, 0, buf, LARGE);
	FT_EQ(ft_event(node, "reg_miss"), 2);
	FT_EQ(lab_bytes(node, "get"), 2 * LARGE);
	FT_TRUE(pinned() < before + LARGE / 2);
}

LAB_TEST(cache, switched_off, .on = FT_RC)
{
	lab_set("MR_CACHE_COUNT", "0");
	expect_no_caching();
}

LAB_TEST(cache, without_userfaultfd, .on = LAB_VERBS)
{
	ft_deny(SYS_userfaultfd, EPERM);
	expect_no_caching();
	ft_barrier();
	FT_EQ(ft_output_count("userfaultfd is not available"), 2);
}

/* Two endpoints take turns with one region. Each keeps its own hint, as they share no lock. */
LAB_TEST(cache, descriptor, .on = LAB_VERBS)
{
	struct ft_node *first = ft_start(NULL);
	struct ft_node *second = ft_start(&(struct ft_setup){ .sibling = first });
	char *buf = lab_map(LAB_LONG);
	void *desc = fi_mr_desc(ft_expose(first, buf, LAB_LONG, FI_SEND | FI_RECV, KEY));

	for (uint64_t seed = 0; seed < 6; seed++)
		lab_move_with_descriptor(seed % 2 ? second : first, buf, desc, seed);
	FT_EQ(ft_event(first, "reg_hint"), 2);
	FT_EQ(ft_event(second, "reg_hint"), 2);
}

/* Closing a region must unpin it, so that no rkey that the peer has learnt opens anything. */
LAB_TEST(cache, closed_region, .on = LAB_VERBS)
{
	struct ft_node *node = lab_start_by_frames(NULL);
	char *window = lab_map(LARGE);
	struct fid_mr *mr;
	size_t before;

	MOVE(node, 0, window, SMALL);
	before = pinned();
	FT_OK(fi_mr_reg(node->domain, window, LARGE, REMOTE_ACCESS, 0, KEY, 0, &mr, NULL));
	FT_EQ(pinned(), before);
	ft_barrier();
	DONE(WRITE(node, .len = LARGE, .key = KEY, .seed = 1, .flags = FI_DELIVERY_COMPLETE));
	READ_AS(READ(node, .len = LARGE, .key = KEY), 1);
	ft_barrier();
	if (ft_is(1))
		FT_UNTIL(ft_path_ops(node, NULL, NULL) == 3);
	FT_TRUE(ft_is(0) || pinned() >= before + LARGE);
	FT_OK(fi_close(&mr->fid));
	FT_TRUE(ft_is(0) || pinned() < before + LARGE / 2);
	ft_barrier();
	FAILED(WRITE(node, .len = LARGE, .key = KEY), FI_EKEYREJECTED);
	ft_barrier();
	if (ft_is(1))
		ft_verify(window, LARGE, 1);
}

/* Rank 0 reads part of a region, so that rank 1 registers it. Returns once rank 1 is done too. */
static void read_part(struct ft_node *node, uint64_t key, size_t offset, size_t len)
{
	uint64_t before = lab_bytes(node, "get");

	ft_barrier();
	READ_AS(READ(node, .len = len, .key = key, .offset = offset), 1);
	FT_UNTIL(lab_bytes(node, "get") == before + len);
	ft_barrier();
}

static struct fid_mr *open_region(struct ft_node *node, char *at, size_t len, uint64_t key)
{
	struct fid_mr *mr;

	FT_OK(fi_mr_reg(node->domain, at, len, REMOTE_ACCESS, 0, key, 0, &mr, NULL));
	return mr;
}

/* The close must unpin as much as `count` registrations of LARGE bytes. */
static void close_region(struct fid_mr *mr, size_t count)
{
	size_t before = pinned();

	FT_OK(fi_close(&mr->fid));
	FT_CHECK(ft_is(0) || before - pinned() >= count * LARGE, "only %zu bytes were unpinned",
		 before - pinned());
}

LAB_TEST(cache, closed_region_of_two_endpoints, .on = LAB_VERBS)
{
	struct ft_node *first = lab_start_by_frames(NULL);
	struct ft_node *second = ft_start(&(struct ft_setup){ .sibling = first });
	char *window = lab_map(LARGE);
	struct fid_mr *mr = open_region(first, window, LARGE, KEY);

	ft_fill(window, LARGE, 1);
	read_part(second, KEY, 0, LARGE);
	read_part(first, KEY, 0, LARGE);
	close_region(mr, 2);
}

/* The region is too large to be registered whole. */
LAB_TEST(cache, closed_region_with_a_stale_registration, .on = LAB_VERBS)
{
	char *window = lab_map(4 * FT_MIB), *upper = window + 2 * FT_MIB;
	struct ft_node *node;
	struct fid_mr *mr;

	lab_set("MR_CACHE_SIZE", "3M");
	node = lab_start_by_frames(NULL);
	mr = open_region(node, window, 4 * FT_MIB, KEY);
	ft_fill(window, LARGE, 1);
	ft_fill(upper, LARGE, 1);
	read_part(node, KEY, 0, LARGE);
	read_part(node, KEY, 2 * FT_MIB, LARGE);
	FT_SYS(madvise(upper, 2 * FT_MIB, MADV_DONTNEED));
	MOVE(node, 0, lab_map(LAB_LONG), LAB_LONG);
	FT_TRUE(ft_is(0) || ft_event(node, "reg_stale"));
	close_region(mr, 1);
}

/* If the outer region's registration served the inner one too, it could outlive its own region. */
LAB_TEST(cache, closed_region_around_another, .on = LAB_VERBS)
{
	struct ft_node *node = lab_start_by_frames(NULL);
	char *window = lab_map(LARGE);
	struct fid_mr *mr = open_region(node, window, LARGE, KEY);

	ft_expose(node, window, LAB_LONG, REMOTE_ACCESS, KEY + 1);
	ft_fill(window, LARGE, 1);
	read_part(node, KEY, 0, LARGE);
	read_part(node, KEY + 1, 0, LAB_LONG);
	close_region(mr, 1);
}

LAB_TEST(cache, close_leaves_nothing, .on = LAB_VERBS)
{
	size_t descriptors = ft_descriptors(NULL);
	struct ft_node *node = ft_start(NULL);

	STREAM(node, 20);
	FT_TRUE(pinned());
	ft_barrier();
	ft_close(node);
	FT_EQ(pinned(), 0);
	FT_EQ(ft_descriptors(NULL), descriptors);
}
