/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of the memory monitor. Each replaces the pages behind a buffer whose registration is
 * cached. If the cache kept it, the next transfer would use the old pages and carry the wrong
 * bytes.
 */
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <newer_linux.h>

#include "verbs/lab.h"

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4 /* since Linux 5.7 */
#endif

enum { LEN = 192 * FT_KIB, PAGE_IN_THE_MIDDLE = 64 * FT_KIB };

static void map_at(char *at, size_t len, int flags)
{
	FT_TRUE(mmap(at, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0) ==
		at);
}

static void by_munmap(char *buf)
{
	FT_SYS(munmap(buf, LEN));
	map_at(buf, LEN, MAP_FIXED_NOREPLACE);
}

static void by_mmap(char *buf)
{
	map_at(buf, LEN, MAP_FIXED);
}

static void by_mmap_of_one_page(char *buf)
{
	map_at(buf + PAGE_IN_THE_MIDDLE, getpagesize(), MAP_FIXED);
}

static void by_mremap_away(char *buf)
{
	FT_TRUE(mremap(buf, LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, lab_map(LEN)) != MAP_FAILED);
	map_at(buf, LEN, MAP_FIXED_NOREPLACE);
}

static void by_mremap_onto(char *buf)
{
	FT_TRUE(mremap(lab_map(LEN), LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, buf) == buf);
}

static void by_mremap_keeping(char *buf)
{
	FT_TRUE(mremap(buf, LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
		       lab_map(LEN)) != MAP_FAILED);
}

static void by_dontneed(char *buf)
{
	FT_SYS(madvise(buf, LEN, MADV_DONTNEED));
}

/* More changes follow than the log holds. */
static void by_overflow(char *buf)
{
	FT_SYS(madvise(buf, LEN, MADV_DONTNEED));
	for (int i = 0; i < 1100; i++)
		FT_SYS(madvise(buf + LEN, getpagesize(), MADV_DONTNEED));
}

static void change_pages(void)
{
	static const struct {
		const char *name;
		void (*change)(char *buf);
	} changes[] = {
		{ "munmap", by_munmap },
		{ "mmap over it", by_mmap },
		{ "mmap over one page", by_mmap_of_one_page },
		{ "mremap away", by_mremap_away },
		{ "mremap onto it", by_mremap_onto },
		{ "MREMAP_DONTUNMAP", by_mremap_keeping },
		{ "MADV_DONTNEED", by_dontneed },
		{ "many changes", by_overflow },
	};
	struct ft_node *node = ft_start(NULL);

	for (size_t i = 0; i < FT_COUNT(changes); i++) {
		uint64_t stale = ft_event(node, "reg_stale");
		char *buf = lab_map(2 * LEN);

		ft_case("%s", changes[i].name);
		MOVE(node, 0, buf, LEN);
		changes[i].change(buf);
		MOVE(node, 0, buf, LEN);
		MOVE(node, 0, buf, LEN);
		FT_TRUE(ft_event(node, "reg_stale") > stale);
		FT_EQ(ft_event(node, "reg_hit"), i + 1);
	}
	FT_EQ(lab_bytes(node, "copy"), 0);
}

LAB_TEST(remap, under_get, .on = LAB_VERBS)
{
	lab_drop_root(64 * FT_MIB);
	change_pages();
}

LAB_TEST(remap, under_put, .on = FT_RC)
{
	lab_set("RNDV", "put");
	change_pages();
}

/* The heap shrinks, and grows again. */
LAB_TEST(remap, heap, .on = FT_RC)
{
	struct ft_node *node = ft_start(NULL);

	if (!mallopt(M_MMAP_MAX, 0))
		ft_skip("malloc is not glibc's");
	for (int i = 0; i < 4; i++) {
		char *buf = malloc(LARGE);

		MOVE(node, 0, buf, LARGE);
		free(buf);
		malloc_trim(0);
	}
	FT_TRUE(ft_event(node, "reg_stale") >= 3);
}

/* While the child lives, the parent's writes would go to copies of the pinned pages. */
LAB_TEST(remap, fork, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = lab_map(LEN), *before = ft_alloc(LEN), end;
	int go[2], status;
	pid_t child;

	MOVE(node, 0, buf, LEN);
	memcpy(before, buf, LEN);
	FT_SYS(pipe(go));
	FT_SYS(child = fork());
	if (!child) {
		close(go[1]);
		_exit(read(go[0], &end, 1) || memcmp(buf, before, LEN) || munmap(buf, LEN));
	}
	MOVE(node, 0, buf, LEN);
	close(go[1]);
	FT_SYS(waitpid(child, &status, 0));
	FT_EQ(status, 0);
	MOVE(node, 0, buf, LEN);
	FT_EQ(ft_event(node, "reg_hit"), 2);
}

/* Memory that was never written is the kernel's page of zeros, until its first write. */
LAB_TEST(remap, zero_page, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = lab_map(LEN);
	struct ft_op op = { 0 };

	if (ft_is(0))
		FT_POST(fi_send(node->ep, buf, LEN, NULL, node->peer[1], &op));
	else
		FT_POST(fi_recv(node->ep, buf, LEN, NULL, FI_ADDR_UNSPEC, &op));
	ft_done(&op);
	MOVE(node, 0, buf, LEN);
	FT_EQ(ft_event(node, "reg_hit"), 1);
}

/* No event tells of a hole punched through the file, so such memory is not cached. */
LAB_TEST(remap, file, .on = FT_RC)
{
	int fd = memfd_create("buffer", 0);
	struct ft_node *node;
	char *buf;

	lab_set("RNDV", "get");
	node = ft_start(NULL);
	FT_SYS(ftruncate(fd, LEN));
	buf = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	FT_TRUE(buf != MAP_FAILED);
	MOVE(node, 0, buf, LEN);
	FT_SYS(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, LEN));
	MOVE(node, 0, buf, LEN);
	FT_EQ(ft_event(node, "reg_hit"), 0);
	FT_EQ(lab_bytes(node, "get"), 2 * LEN);
}

static void *unmap(void *buf)
{
	FT_SYS(munmap(buf, LEN));
	return NULL;
}

/* We take the address again while another thread may still be inside munmap. */
static void race_with_munmap(void)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = lab_map(LEN);

	MOVE(node, 0, buf, LEN);
	for (int i = 0; i < 20; i++) {
		pthread_t thread;

		FT_OK(pthread_create(&thread, NULL, unmap, buf));
		while (mmap(buf, LEN, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != buf)
			ft_relax();
		MOVE(node, 0, buf, LEN);
		FT_OK(pthread_join(thread, NULL));
		MOVE(node, 0, buf, LEN);
	}
	FT_TRUE(ft_event(node, "reg_stale") >= 19);
}

LAB_TEST(remap, racing_thread, .on = FT_RC)
{
	race_with_munmap();
}

static long syscall_of_4_18(long number, long a, long b, long c, long d, long e, long f)
{
	errno = EINVAL;
	if (number == SYS_userfaultfd && a & UFFD_USER_MODE_ONLY)
		return -1;
	return syscall(number, a, b, c, d, e, f);
}

static int ioctl_without_write_protection(int fd, unsigned long request, void *arg)
{
	errno = EINVAL;
	if (request == UFFDIO_WRITEPROTECT ||
	    (request == UFFDIO_REGISTER &&
	     ((struct uffdio_register *)arg)->mode & UFFDIO_REGISTER_MODE_WP))
		return -1;
	return ioctl(fd, request, arg);
}

static enum ibv_fork_status fork_is_unsafe(void)
{
	return IBV_FORK_DISABLED;
}

/* Linux 4.18 cannot wait for userfaultfd while it pins. Only the program's buffers are that long.
 */
static struct ibv_mr *reg_without_waiting(struct ibv_pd *pd, void *at, size_t len, uint64_t iova,
					  unsigned int access)
{
	unsigned char present[LEN / 4096];

	if (len == LEN) {
		FT_SYS(mincore(at, len, present));
		for (size_t i = 0; i < len / getpagesize(); i++)
			FT_CHECK(present[i] & 1, "page %zu is missing, so pinning would fail", i);
	}
	return ibv_reg_mr_iova2(pd, at, len, iova, access);
}

static void pretend_linux_4_18(void)
{
	lab_hook("syscall", syscall_of_4_18);
	lab_hook("ioctl", ioctl_without_write_protection);
	lab_hook("ibv_is_fork_initialized", fork_is_unsafe);
}

LAB_TEST(remap, on_linux_4_18, .on = FT_RC)
{
	pretend_linux_4_18();
	lab_hook("ibv_reg_mr_iova2", reg_without_waiting);
	change_pages();
}

/* Missing mode does not watch a mapping with so many holes. */
LAB_TEST(remap, region_in_a_sparse_mapping_on_linux_4_18, .on = FT_RC)
{
	char *buf = mmap(NULL, 5120 * (size_t)FT_MIB, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	struct ft_node *node;

	FT_TRUE(buf != MAP_FAILED);
	pretend_linux_4_18();
	lab_set("RNDV", "get");
	node = ft_start(NULL);
	ft_expose(node, buf, LEN, REMOTE_ACCESS, KEY);
	for (int seed = 1; seed <= 2; seed++) {
		FT_SYS(madvise(buf, LEN, MADV_DONTNEED));
		ft_barrier();
		DONE(WRITE(node, .len = LEN, .key = KEY, .seed = seed,
			   .flags = FI_DELIVERY_COMPLETE));
		ft_barrier();
		if (ft_is(1))
			ft_verify(buf, LEN, seed);
	}
	FT_EQ(lab_gets(node), ft_is(1) ? 2 : 0);
}

LAB_TEST(remap, racing_thread_on_linux_4_18, .on = FT_RC)
{
	pretend_linux_4_18();
	race_with_munmap();
}

/* The program and the kernel can still touch new pages of a mapping that is subscribed. */
LAB_TEST(remap, holes_on_linux_4_18, .on = FT_RC)
{
	char *buf = lab_map(2 * LEN), *rest = buf + LEN;
	struct ft_node *node;
	int ends[2];

	pretend_linux_4_18();
	node = ft_start(NULL);
	MOVE(node, 0, buf, LEN);
	FT_SYS(madvise(rest, LEN, MADV_DONTNEED));
	FT_EQ(rest[LEN - 1], 0);
	FT_SYS(pipe(ends));
	FT_EQ(write(ends[1], "x", 1), 1);
	FT_EQ(read(ends[0], rest, 1), 1);
	FT_EQ(rest[0], 'x');
	MOVE(node, 0, buf, LEN);
	FT_EQ(ft_event(node, "reg_hit"), 1);
}

/* There, the parent's next write would go to a copy of a pinned page. */
LAB_TEST(remap, fork_on_linux_4_18, .on = FT_RC)
{
	char *buf = lab_map(LEN);
	struct ft_node *node;
	pid_t child;

	pretend_linux_4_18();
	node = ft_start(NULL);
	MOVE(node, 0, buf, LEN);
	FT_SYS(child = fork());
	if (!child)
		_exit(0);
	FT_SYS(waitpid(child, NULL, 0));
	MOVE(node, 0, buf, LEN);
	MOVE(node, 0, buf, LEN);
	FT_EQ(ft_event(node, "reg_stale"), 1);
	FT_EQ(ft_event(node, "reg_hit"), 1);
}

/* As on arm64 before Linux 6.10. Missing mode would make the user's system calls fail. */
LAB_TEST(remap, unprivileged_without_write_protection, .on = FT_RC)
{
	char *buf = lab_map(LARGE);
	struct ft_node *node;

	lab_hook("ioctl", ioctl_without_write_protection);
	lab_drop_root(64 * FT_MIB);
	node = ft_start(NULL);
	MOVE(node, 0, buf, LARGE);
	MOVE(node, 0, buf, LARGE);
	FT_EQ(ft_event(node, "reg_miss"), 2);
}
