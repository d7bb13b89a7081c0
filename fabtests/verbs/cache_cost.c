/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of what the registration cache costs, and of the choices that are made without one. */
#include <malloc.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "harness/confine.h"
#include "verbs/lab.h"

enum { LEN = 160 * FT_KIB, USERFAULTFD_IOCTLS = 0xaa };

static uint64_t checks, maps_read;

static int count_checks(int fd, unsigned long request, void *arg)
{
	checks += _IOC_TYPE(request) == USERFAULTFD_IOCTLS;
	return ioctl(fd, request, arg);
}

static FILE *count_maps(const char *path, const char *mode)
{
	maps_read += !strcmp(path, "/proc/self/maps");
	return fopen(path, mode);
}

/* Collective: the system calls that the monitor makes for three hits. */
static uint64_t checks_for_hits(struct ft_node *node, char *buf, void *desc)
{
	uint64_t hits = ft_event(node, "reg_hit");

	for (int i = 0; i < 4; i++) {
		struct ft_op op = { 0 };

		if (i == 1)
			checks = 0;
		if (ft_is(0)) {
			ft_fill(buf, LEN, i);
			FT_POST(fi_send(node->ep, buf, LEN, desc, node->peer[1], &op));
		} else {
			FT_POST(fi_recv(node->ep, buf, LEN, desc, FI_ADDR_UNSPEC, &op));
		}
		ft_done(&op);
		ft_verify(buf, LEN, i);
	}
	FT_EQ(ft_event(node, "reg_hit") - hits, 3);
	return checks;
}

LAB_TEST(cache, hit_in_a_region_or_stack_makes_no_call, .on = FT_UD)
{
	struct ft_node *node = ft_start(NULL);
	char *in_region = lab_map(LEN), on_stack[LEN];
	void *desc = fi_mr_desc(ft_expose(node, in_region, LEN, FI_SEND | FI_RECV, KEY));

	lab_hook("ioctl", count_checks);
	FT_EQ(checks_for_hits(node, in_region, desc), 0);
	FT_EQ(checks_for_hits(node, on_stack, NULL), 0);
	/* Another thread could be unmapping these addresses; see remap.racing_thread. */
	FT_EQ(checks_for_hits(node, lab_map(LEN), NULL), 3);
}

LAB_TEST(cache, hit_in_the_heap_makes_no_call, .on = FT_RC)
{
	struct ft_node *node = ft_start(NULL);
	char *buf;

	if (!mallopt(M_MMAP_MAX, 0))
		ft_skip("malloc is not glibc's");
	buf = malloc(LEN);
	lab_hook("ioctl", count_checks);
	FT_EQ(checks_for_hits(node, buf, NULL), 0);
	free(buf);
}

LAB_TEST(cache, miss_in_a_known_mapping_reads_no_maps, .on = FT_RC)
{
	char *own = lab_map(5 * LEN);
	char *shared = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ft_node *node;

	lab_set("RNDV", "get");
	node = ft_start(NULL);
	MOVE(node, 0, own, LEN);
	lab_hook("fopen", count_maps);
	for (size_t i = 1; i < 5; i++) {
		MOVE(node, 0, own + i * LEN, LEN);
		MOVE(node, 0, shared, LEN);
	}
	FT_EQ(ft_event(node, "reg_miss"), 9);
	FT_EQ(maps_read, 1);
}

LAB_TEST(cache, overlapping_ranges_merge, .on = FT_RC)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = lab_map(2 * LEN);

	MOVE(node, 0, buf, LEN);
	MOVE(node, 0, buf + LEN / 2, LEN);
	for (size_t shift = 1; shift < 5; shift++)
		MOVE(node, 0, buf + shift * 1000, LEN);
	FT_EQ(ft_event(node, "reg_miss"), 2);
	FT_EQ(ft_event(node, "reg_hit"), 4);
}

LAB_TEST(cache, without_one_only_long_buffers_are_registered, .on = LAB_VERBS)
{
	struct ft_node *node;
	char *buf = lab_map(LARGE);

	ft_deny(SYS_userfaultfd, EPERM);
	node = ft_start(NULL);
	MOVE(node, 0, buf, LEN);
	FT_EQ(lab_bytes(node, "eager"), LEN);
	MOVE(node, 0, buf, LARGE / 2);
	FT_EQ(lab_bytes(node, "copy"), LARGE / 2);
	FT_EQ(ft_event(node, "reg_declined"), ft_is(0));
	FT_EQ(ft_event(node, "reg_miss"), 0);
	MOVE(node, 0, buf, LARGE);
	FT_EQ(lab_bytes(node, "get"), LARGE);
}

LAB_TEST(cache, short_shared_buffer_goes_by_copy, .on = FT_RC)
{
	char *shared = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct ft_node *node = ft_start(NULL);

	MOVE(node, 0, ft_is(1) ? shared : lab_map(LEN), LEN);
	FT_EQ(ft_event(node, "reg_declined"), ft_is(1));
	FT_EQ(lab_bytes(node, "copy"), LEN);
}
