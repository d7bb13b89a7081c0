/* SPDX-License-Identifier: BSD-2-Clause */
/* Automatic progress: work that finishes while a rank makes no call. */
#include <stdlib.h>
#include <string.h>

#include "harness/rma.h"
#include "harness/usage.h"
#include "harness/xfer.h"

static const struct ft_setup automatic = { .progress = FI_PROGRESS_AUTO };

/* Rank 1 does not even accept the connection itself. */
static void passive_target(const struct ft_setup *setup)
{
	struct ft_node *node = (ft_rma_by_frames(), ft_start(ft_is(1) ? setup : NULL));
	uint64_t one = 1, before, *word = ft_zeroed(sizeof(*word));
	char *buf = xfer_window(node, LARGE);

	ft_expose(node, word, sizeof(*word), REMOTE_ACCESS, KEY + 1);
	ft_barrier_idle();
	EACH_CLASS(len) {
		DONE(WRITE(node, .len = len, .key = KEY, .seed = len,
			   .flags = FI_DELIVERY_COMPLETE));
		READ_AS(READ(node, .len = len, .key = KEY), len);
	}
	for (uint64_t i = 0; i < 100 && ft_is(0); i++) {
		struct ft_op op = { 0 };

		FT_POST(fi_fetch_atomic(node->ep, &one, 1, NULL, &before, NULL, node->peer[1], 0,
					KEY + 1, FI_UINT64, FI_SUM, &op));
		ft_done(&op);
		FT_EQ(before, i);
	}
	ft_barrier_idle();
	ft_expect_path(node, "atomic");
	ft_expect_rendezvous(node);
	if (ft_is(1)) {
		ft_verify(buf, LARGE, LARGE);
		FT_EQ(*word, 100);
	}
}

FT_TEST(progress, passive_target)
{
	passive_target(&automatic);
}

FT_TEST(progress, forced_by_the_variable)
{
	setenv("FI_ZRNDV_AUTO_PROGRESS", ft_is(1) ? "1" : "0", true);
	passive_target(NULL);
}

/* The rank that is away has posted its half, the first time with no connection yet. */
static void rendezvous(int away)
{
	struct ft_node *node = ft_start(ft_is(away) ? &automatic : NULL);

	for (int i = 0; i < 4; i++) {
		size_t len = i % 2 ? MEDIUM : 8 * FT_MIB;
		struct xfer *send = SEND(node, .len = len, .flags = FI_MATCH_COMPLETE);
		struct xfer *recv = RECV(node, .len = len);

		if (!ft_is(away))
			ft_done(away ? &send->op : &recv->op);
		ft_barrier_idle();
		DELIVERED(send, recv);
		ft_sleep(0.005);
	}
	ft_expect_rendezvous(node);
}

FT_TEST(progress, sender_away)
{
	rendezvous(0);
}

FT_TEST(progress, receiver_away)
{
	rendezvous(1);
}

/* The receive is posted for a message that is there already, and then the receiver leaves. */
FT_TEST(progress, late_receive)
{
	struct ft_node *node = ft_start(&automatic);
	struct xfer *send = SEND(node, .len = LARGE), *recv;

	UNEXPECTED(node, 1, 1);
	ft_sleep(0.01);
	recv = RECV(node, .len = LARGE);
	if (send->mine)
		ft_done(&send->op);
	ft_barrier_idle();
	DELIVERED(send, recv);
	ft_expect_rendezvous(node);
}

FT_TEST(progress, send_queue_drains_by_itself)
{
	enum { COUNT = 3000 };
	struct ft_node *node = ft_start(ft_is(0) ? &automatic : NULL);
	struct xfer *send[COUNT];

	ft_barrier_idle();
	for (int i = 0; i < COUNT; i++)
		send[i] = SEND(node, .len = INJECT_SIZE, .form = i % 2 ? INJECT : PLAIN);
	ft_barrier_idle();
	for (int i = 0; i < COUNT; i++)
		RECEIVED(RECV(node, .len = INJECT_SIZE), send[i]);
	ft_barrier_idle();
	for (int i = 0; i < COUNT; i++)
		DONE(send[i]);
	ft_expect_path(node, "eager");
}

/* A send whose completion is still owed may wait for the next call, but here none comes. */
FT_TEST(progress, short_burst_leaves_by_itself)
{
	enum { COUNT = 5 };
	struct ft_node *node = ft_start(&automatic);
	struct xfer *send[COUNT];

	USABLE(node);
	ft_sleep(0.01);
	for (int i = 0; i < COUNT; i++)
		send[i] = SEND(node, .len = SMALL);
	for (int i = 0; i < COUNT; i++)
		RECEIVED(RECV(node, .len = SMALL), send[i]);
	ft_barrier_idle();
	for (int i = 0; i < COUNT; i++)
		DONE(send[i]);
}

/* Endpoints come and go in a domain whose thread is asleep. */
FT_TEST(progress, later_endpoints)
{
	struct ft_node *first = (ft_rma_by_frames(), ft_start(&automatic));

	ft_fill(xfer_window(first, LARGE), LARGE, 1);
	for (int i = 0; i < 6; i++) {
		struct ft_setup setup = automatic;
		struct ft_node *node;

		ft_sleep(0.005);
		setup.sibling = first;
		node = ft_start(&setup);
		ft_barrier_idle();
		READ_AS(READ(node, .len = xfer_classes[i % 3], .key = KEY), 1);
		ft_barrier_idle();
		ft_expect_path(node, NULL);
		ft_close(node);
	}
}

FT_TEST(progress, thread_only_when_asked, .on = FT_SHM | FT_TCP)
{
	size_t before = ft_status("Threads:"), with;
	struct ft_node *node =
		ft_start(&(struct ft_setup){ .wait = FI_WAIT_FD, .threading = FI_THREAD_SAFE });

	USABLE(node);
	FT_EQ(ft_status("Threads:"), before);
	node = ft_start(&automatic);
	USABLE(node);
	with = ft_status("Threads:");
	FT_TRUE(with > before);
	ft_barrier();
	ft_close(node);
	FT_UNTIL(ft_status("Threads:") == with - 1);
}
