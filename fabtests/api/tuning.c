/* SPDX-License-Identifier: BSD-2-Clause */
/* Traffic that lasts long enough for shared memory to try each of its methods and movers. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <newer_linux.h>

#include "harness/xfer.h"

static void exchange(struct ft_node *node, size_t len)
{
	struct xfer *in_at_1 = RECV(node, .len = len);
	struct xfer *in_at_0 = RECV(node, .from = 1, .to = 0, .len = len);
	struct xfer *out_of_0 = SEND(node, .len = len);
	struct xfer *out_of_1 = SEND(node, .from = 1, .to = 0, .len = len);

	DELIVERED(out_of_0, in_at_1);
	DELIVERED(out_of_1, in_at_0);
}

/* Their trial follows those of the three other methods, some 1,200 chunks into a link's life. */
FT_TEST(tuning, shuttles_carry_an_exchange, .on = FT_SHM)
{
	struct ft_node *node = ft_start(NULL);
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	void *probe = mmap(NULL, page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (madvise(probe, page, MADV_POPULATE_WRITE))
		ft_skip("shuttles need MADV_POPULATE_WRITE, from Linux 5.14");
	munmap(probe, page);
	if (ft_opt.threshold || strcmp(ft_opt.mover, "auto"))
		ft_skip("it needs the default threshold and mover");
	for (size_t step = 0; step < 400; step++)
		exchange(node, 200000 - step * 97);
	FT_TRUE(ft_event(node, "shuttle") > 0);
	ft_expect_path(node, "eager");
}

/* Which mover wins depends on the machine, but each of them has to have had its trial. */
FT_TEST(tuning, auto_tries_each_mover, .on = FT_SHM)
{
	struct ft_node *node = ft_start(NULL);

	if (ft_opt.threshold || strcmp(ft_opt.mover, "auto") || !strcmp(ft_opt.single_copy, "none"))
		ft_skip("it needs the default threshold and mover, and single copy");
	for (int step = 0; step < 24; step++)
		DELIVERED(SEND(node, .len = LARGE), RECV(node, .len = LARGE));
	if (ft_is(1)) {
		FT_TRUE(ft_event(node, "mover_tried") > 0 && ft_event(node, "cma_move") > 0);
		ft_expect_path(node, "copy");
		ft_expect_path(node, "get");
		ft_expect_path(node, "coop");
	}
	for (int step = 0; step < 24; step++)
		exchange(node, LARGE);
	FT_EQ(ft_event(node, "mover_failed"), 0);
}
