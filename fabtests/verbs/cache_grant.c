/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of how long a region's registration lasts once an RC peer writes to it directly. */
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include "verbs/lab.h"

enum { WINDOW = 256 * FT_KIB, LEN = 20000 };

/* Collective: rank 1's program must see a write to `window`. Says if the write went directly. */
static bool write_and_check(struct ft_node *node, const char *window)
{
	static uint64_t seed;
	uint64_t before = ft_path_ops(node, "rc", "direct");
	bool mine, all[FT_RANKS_MAX];

	ft_barrier();
	DONE(WRITE(node, .len = LEN, .key = KEY, .seed = ++seed, .flags = FI_DELIVERY_COMPLETE));
	ft_barrier();
	if (ft_is(1))
		ft_verify(window, LEN, seed);
	mine = ft_path_ops(node, "rc", "direct") > before;
	ft_allgather(&mine, sizeof(mine), all);
	return all[0];
}

static void write_until_direct(struct ft_node *node, const char *window)
{
	while (!write_and_check(node, window))
		ft_relax();
}

LAB_TEST(grant, follows_private_pages, .on = FT_RC)
{
	struct ft_node *node = ft_start(NULL);
	char *window = lab_map(WINDOW);

	ft_expose(node, window, WINDOW, REMOTE_ACCESS, KEY);
	write_until_direct(node, window);
	FT_SYS(madvise(window, WINDOW, MADV_DONTNEED));
	ft_progress();
	write_until_direct(node, window);
	FT_EQ(ft_event(node, "reg_region"), ft_is(1) ? 2 : 0);
}

/* No event tells of a hole that is punched through the file. */
LAB_TEST(grant, follows_a_refresh, .on = FT_RC)
{
	struct ft_node *node = ft_start(NULL);
	int fd = memfd_create("window", 0);
	struct fid_mr *mr;
	char *window;

	FT_SYS(fallocate(fd, 0, 0, WINDOW));
	window = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	FT_TRUE(window != MAP_FAILED);
	mr = ft_expose(node, window, WINDOW, REMOTE_ACCESS, KEY);
	write_until_direct(node, window);
	FT_SYS(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, WINDOW));
	FT_OK(fi_mr_refresh(mr, &(struct iovec){ window, WINDOW }, 1, 0));
	write_until_direct(node, window);
	FT_EQ(ft_event(node, "reg_region"), ft_is(1) ? 2 : 0);
}

/* A transfer would keep the granted rkey alive after the region's pages were replaced. */
LAB_TEST(grant, serves_no_transfer, .on = FT_RC)
{
	struct ft_node *node = ft_start(NULL);
	char *window = lab_map(WINDOW);

	ft_expose(node, window, WINDOW, REMOTE_ACCESS, KEY);
	ft_barrier();
	DONE(WRITE(node, .len = WINDOW, .key = KEY, .flags = FI_DELIVERY_COMPLETE));
	write_until_direct(node, window);
	FT_EQ(lab_gets(node), ft_is(1));
	FT_EQ(ft_event(node, "reg_region"), ft_is(1) ? 2 : 0);
}

LAB_TEST(grant, is_not_evicted, .on = FT_RC)
{
	char *window = lab_map(WINDOW);
	struct ft_node *node;

	lab_set("MR_CACHE_COUNT", "2");
	node = ft_start(NULL);
	ft_expose(node, window, WINDOW, REMOTE_ACCESS, KEY);
	write_until_direct(node, window);
	for (int i = 0; i < 3; i++)
		MOVE(node, 0, lab_map(LAB_LONG), LAB_LONG);
	FT_TRUE(ft_event(node, "reg_evicted"));
	FT_TRUE(write_and_check(node, window));
	FT_EQ(ft_event(node, "reg_region"), ft_is(1));
}

static enum ibv_fork_status fork_is_unsafe(void)
{
	return IBV_FORK_DISABLED;
}

LAB_TEST(grant, needs_a_kernel_whose_fork_keeps_pages, .on = FT_RC)
{
	char *window = lab_map(WINDOW);
	struct ft_node *node;

	lab_hook("ibv_is_fork_initialized", fork_is_unsafe);
	node = ft_start(NULL);
	ft_expose(node, window, WINDOW, REMOTE_ACCESS, KEY);
	for (int i = 0; i < 10; i++)
		FT_TRUE(!write_and_check(node, window));
}
