/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of the registration of whole regions. A mover is named, so that each operation goes by
 * message and asks the target's cache.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "verbs/lab.h"

enum { WINDOW = 2 * FT_MIB, PART = 33 * FT_KIB, STEP = 12345 };

static struct ft_node *start(void)
{
	lab_set("RNDV", "get");
	lab_set("RNDV_THRESHOLD", "32k");
	return ft_start(NULL);
}

static char *map_file(FILE *file, int flags)
{
	char *at;

	FT_TRUE(file);
	FT_SYS(ftruncate(fileno(file), WINDOW));
	at = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, flags, fileno(file), 0);
	FT_TRUE(at != MAP_FAILED);
	fclose(file);
	return at;
}

/* Writes and reads back parts of rank 1's region, each at an offset of its own. */
static void use_parts(struct ft_node *node, char *window, uint64_t key, uint64_t base, int count)
{
	uint64_t before = lab_bytes(node, "get");

	ft_barrier();
	for (int i = 0; i < count; i++) {
		uint64_t offset = base + (uint64_t)i * STEP;

		DONE(WRITE(node, .len = PART, .key = key, .offset = offset, .seed = i + 1,
			   .flags = FI_DELIVERY_COMPLETE));
		READ_AS(READ(node, .len = PART, .key = key, .offset = offset), i + 1);
	}
	FT_UNTIL(lab_bytes(node, "get") == before + 2 * (uint64_t)count * PART);
	ft_barrier();
	if (ft_is(1))
		ft_verify(window + (size_t)(count - 1) * STEP, PART, count);
}

LAB_TEST(region, is_registered_once, .on = LAB_VERBS)
{
	char *windows[] = { lab_map(WINDOW),
			    mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
				 -1, 0),
			    map_file(fdopen(memfd_create("window", 0), "r+"), MAP_SHARED),
			    map_file(tmpfile(), MAP_PRIVATE) };
	struct ft_node *node = start();

	for (size_t i = 0; i < FT_COUNT(windows); i++) {
		ft_case("window %zu", i);
		ft_expose(node, windows[i], WINDOW, REMOTE_ACCESS, KEY + i);
		use_parts(node, windows[i], KEY + i, 0, i ? 10 : 100);
		if (ft_is(1)) {
			FT_EQ(ft_event(node, "reg_region"), i + 1);
			FT_EQ(ft_event(node, "reg_miss"), i + 1);
		}
	}
}

/* As MPICH makes for a dynamic window. */
LAB_TEST(region, of_all_addresses_goes_by_ranges, .on = LAB_VERBS)
{
	struct ft_node *node = start();
	char *window = lab_map(WINDOW), *all[FT_RANKS_MAX];

	ft_expose(node, NULL, SIZE_MAX, REMOTE_ACCESS, KEY);
	ft_allgather(&window, sizeof(window), all);
	use_parts(node, window, KEY, (uintptr_t)all[1], 3);
	FT_EQ(ft_event(node, "reg_region"), 0);
}

LAB_TEST(region, with_a_hole_goes_by_ranges, .on = LAB_VERBS)
{
	struct ft_node *node = start();
	char *window = lab_map(WINDOW);

	FT_SYS(mprotect(window + WINDOW / 2, WINDOW / 4, PROT_NONE));
	ft_expose(node, window, WINDOW, REMOTE_ACCESS, KEY);
	use_parts(node, window, KEY, 0, 3);
	FT_EQ(ft_event(node, "reg_region"), 0);
}

LAB_TEST(region, above_the_limit_goes_by_ranges, .on = LAB_VERBS)
{
	struct ft_node *node;
	char *window = lab_map(WINDOW);

	lab_set("MR_CACHE_SIZE", "1M");
	node = start();
	ft_expose(node, window, WINDOW, REMOTE_ACCESS, KEY);
	use_parts(node, window, KEY, 0, 3);
	FT_EQ(ft_event(node, "reg_region"), 0);
}

/* The new pages are used at once, and registered whole in the end. */
LAB_TEST(region, follows_its_pages, .on = LAB_VERBS)
{
	struct ft_node *node = start();
	char *window = lab_map(WINDOW);

	ft_expose(node, window, WINDOW, REMOTE_ACCESS, KEY);
	use_parts(node, window, KEY, 0, 1);
	FT_SYS(madvise(window, WINDOW, MADV_DONTNEED));
	do
		use_parts(node, window, KEY, 0, 2);
	while (lab_total(node, "reg_region") < 2);
	FT_EQ(ft_event(node, "reg_stale"), ft_is(1));
}

/* Shared memory is cached for a send or a receive that has a descriptor. */
LAB_TEST(region, vouches_for_shared_memory, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	void *desc = fi_mr_desc(ft_expose(node, buf, WINDOW, FI_SEND | FI_RECV, KEY));

	for (int seed = 0; seed < 3; seed++)
		lab_move_with_descriptor(node, buf, desc, seed);
	FT_EQ(ft_event(node, "reg_miss"), 1);
	FT_EQ(lab_bytes(node, "get"), 3 * LAB_LONG);
}

/* Collective: makes `buf` a region, and replaces all but its first page between two messages. */
static void replace_pages_of_region(struct ft_node *node, char *buf, bool cached)
{
	void *desc = fi_mr_desc(ft_expose(node, buf, WINDOW, FI_SEND | FI_RECV, KEY));

	lab_move_with_descriptor(node, buf, desc, 1);
	FT_SYS(madvise(buf + getpagesize(), WINDOW - getpagesize(), MADV_DONTNEED));
	lab_move_with_descriptor(node, buf, desc, 2);
	FT_EQ(ft_event(node, "reg_stale"), cached);
}

/* As a static array may. The file's page cannot be watched, so nothing is cached. */
LAB_TEST(region, that_begins_in_a_file_follows_its_private_pages, .on = LAB_VERBS)
{
	char *buf = lab_map(WINDOW);
	int fd = open("/proc/self/exe", O_RDONLY);

	FT_TRUE(mmap(buf, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, fd, 0) ==
		buf);
	close(fd);
	replace_pages_of_region(start(), buf, false);
}

/* No event tells that a file on disk is unmapped. */
LAB_TEST(region, where_a_file_was_follows_its_pages, .on = LAB_VERBS)
{
	struct ft_node *node = start();
	int fd = open("/proc/self/exe", O_RDONLY), flags = MAP_PRIVATE | MAP_FIXED;
	size_t page = getpagesize();
	char *buf = lab_map(WINDOW);
	void *desc;

	FT_TRUE(mmap(buf, page, PROT_READ | PROT_WRITE, flags, fd, 0) == buf);
	close(fd);
	desc = fi_mr_desc(ft_expose(node, buf, WINDOW, FI_SEND | FI_RECV, KEY));
	lab_move_with_descriptor(node, buf, desc, 1);
	FT_TRUE(mmap(buf, page, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0) == buf);
	lab_move_with_descriptor(node, buf, desc, 2);
	FT_EQ(lab_bytes(node, "get"), 2 * LAB_LONG);
}

/* The monitor still takes the addresses for shared memory when the send's range is registered. */
LAB_TEST(region, where_shared_memory_was_follows_its_pages, .on = FT_RC)
{
	struct ft_node *node = start();
	int flags = MAP_ANONYMOUS | MAP_FIXED;
	char *buf = lab_map(WINDOW);

	FT_TRUE(mmap(buf, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED | flags, -1, 0) == buf);
	MOVE(node, 0, buf, LAB_LONG);
	FT_TRUE(mmap(buf, WINDOW, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, -1, 0) == buf);
	replace_pages_of_region(node, buf, true);
}
