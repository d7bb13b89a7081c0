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

static void need_shuttles(void)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	void *probe = mmap(NULL, page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (madvise(probe, page, MADV_POPULATE_WRITE))
		ft_skip("shuttles need MADV_POPULATE_WRITE, from Linux 5.14");
	munmap(probe, page);
	if (ft_opt.threshold || strcmp(ft_opt.mover, "auto"))
		ft_skip("it needs the default threshold and mover");
}

/* Their trial follows those of the three other methods, some 1,200 chunks into a link's life. */
FT_TEST(tuning, shuttles_carry_an_exchange, .on = FT_SHM)
{
	struct ft_node *node;

	need_shuttles();
	node = ft_start(NULL);
	for (size_t step = 0; step < 400; step++)
		exchange(node, 200000 - step * 97);
	/* These are about the longest that can be medium. */
	for (size_t step = 0; step < 200; step++)
		exchange(node, 64 * FT_KIB + 1 - step % 3);
	FT_TRUE(ft_event(node, "shuttle") > 0);
	ft_expect_path(node, "eager");
}

/* Each turn takes a message of `len` bytes through another way of sending or receiving it. */
static void send_in_some_way(struct ft_node *node, size_t len, unsigned int turn)
{
	int from = (int)turn % 2, way = (int)turn / 2 % 5;
	struct xfer plan = { .from = from, .to = !from, .len = len, .tagged = turn % 3 };
	struct xfer *send, *recv;

	ft_case("%zu bytes, way %d", len, way);
	plan.kind = XFER_SEND;
	plan.form = way == 1 ? VECTOR : way == 2 ? WITH_DATA : PLAIN;
	plan.data = way == 2 ? turn : 0;
	/* Its completion shows that the message has come before its receive. */
	plan.flags = way == 3 ? FI_DELIVERY_COMPLETE | FI_COMPLETION : 0;
	send = xfer_post(xfer_new(node, &plan));
	FT_UNTIL(way != 3 || !send->mine || send->op.done);
	ft_barrier();
	recv = RECV(node, .from = from, .to = !from, .len = way == 4 ? len - 1 : len,
		    .tagged = plan.tagged, .form = way == 1 ? VECTOR : PLAIN);
	DELIVERED(send, recv);
}

/* Up to half a chunk, a message is medium whatever the tuner has chosen. */
FT_TEST(tuning, medium_messages_in_chunks, .on = FT_SHM)
{
	enum { TURNS = 30 };
	struct ft_node *node;

	need_shuttles();
	node = ft_start(NULL);
	USABLE(node);
	for (unsigned int turn = 0; turn < TURNS; turn++)
		send_in_some_way(node, turn % 3 ? INJECT_SIZE + 1 + turn : 8 * FT_KIB, turn);
	FT_TRUE(ft_event(node, "medium") >= TURNS / 2);
	ft_expect_path(node, "eager");
}

/* A longer one needs a shuttle, and their trial gives it one. */
FT_TEST(tuning, medium_messages_in_shuttles, .on = FT_SHM)
{
	struct ft_node *node;

	need_shuttles();
	node = ft_start(NULL);
	for (unsigned int turn = 0; turn < 4000; turn++)
		send_in_some_way(node, 32 * FT_KIB + 1 - turn % 7, turn);
	FT_TRUE(ft_event(node, "medium") > 0);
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
