/* SPDX-License-Identifier: BSD-2-Clause */
/* What a direct read or write must follow, and what it may pass. */
#include "api/direct_common.h"
#include "api/mock_knem.h"

/* What needs the target goes first. A write then waits for it only if it has to follow it. */
static void behind(uint64_t order, uint64_t fence, bool atomic, bool waits)
{
	struct ft_node *node = START(order);
	char *buf = window(node, LARGE);
	uint64_t zero = 0;

	EACH_CLASS(len) {
		uint64_t before = direct_ops(node);
		struct ft_op recv = { 0 };
		struct xfer *write;

		if (ft_is(1) && !atomic)
			FT_POST(fi_recv(node->ep, buf, WORD, NULL, FI_ADDR_UNSPEC, &recv));
		stop_target();
		if (ft_is(0) && atomic)
			FT_POST(fi_inject_atomic(node->ep, &zero, 1, node->peer[1], 0, KEY,
						 FI_UINT64, FI_ATOMIC_WRITE));
		else if (ft_is(0))
			FT_POST(fi_inject(node->ep, &zero, WORD, node->peer[1]));
		write = WRITE(node, .len = len, .key = KEY, .flags = fence, .seed = len);
		if (ft_is(0) && waits) {
			ft_progress_for(0.01);
			FT_TRUE(!write->op.done);
			FT_EQ(direct_ops(node), before);
		} else if (ft_is(0)) {
			ft_done(&write->op);
			FT_EQ(direct_ops(node), before + 1);
		}
		resume_target();
		DONE(write);
		DELIVERED(TSEND(node, .len = 1), TRECV(node, .len = 1));
		if (ft_is(1) && !atomic)
			ft_done(&recv);
		if (ft_is(1) && waits)
			ft_verify(buf, len, len);
		ft_barrier();
	}
}

FT_TEST(direct, passes_a_message, .on = DIRECT_ON)
{
	behind(RMA_ORDERS, 0, false, false);
}

FT_TEST(direct, passes_an_atomic, .on = DIRECT_ON)
{
	behind(FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_WAW, 0, true, false);
}

FT_TEST(direct, follows_a_message_in_order, .on = DIRECT_ON)
{
	behind(FI_ORDER_WAS, 0, false, true);
}

FT_TEST(direct, follows_an_atomic_in_order, .on = DIRECT_ON)
{
	behind(FI_ORDER_WAW, 0, true, true);
}

FT_TEST(direct, follows_an_atomic_behind_a_fence, .on = DIRECT_ON)
{
	behind(0, FI_FENCE, true, true);
}

/* The atomic has been taken in, but its frame still lies beyond the tail that the target shows. */
FT_TEST(direct, old_fence_holds_up_no_recall, .on = FT_SHM)
{
	struct ft_node *node = START(0);
	volatile uint64_t *word = (uint64_t *)window(node, SMALL + WORD);

	if (needs_grants())
		ft_skip("KNEM cannot read the target's count");
	for (uint64_t round = 1; round <= 3; round++) {
		lure_into_frames(node);
		if (ft_is(0))
			FT_POST(fi_inject_atomic(node->ep, &round, 1, node->peer[1], 0, KEY,
						 FI_UINT64, FI_ATOMIC_WRITE));
		else
			FT_UNTIL(*word == round);
		stop_target();
		ft_sleep(0.002);
		DONE(WRITE(node, .len = SMALL, .key = KEY, .offset = WORD, .flags = FI_FENCE));
		DONE(WRITE(node, .len = WORD, .key = KEY, .offset = WORD));
		resume_target();
	}
	expect_direct(node, 6);
}

/* The write comes back to the send queue after each share, and a later send is pending by then. */
FT_TEST(direct, fence_waits_for_nothing_later, .on = FT_SHM)
{
	enum { LEN = 4 << 20 };
	struct ft_node *node = START(0);
	char *buf = window(node, LEN);

	if (needs_grants())
		ft_skip("KNEM has no shares");
	need_two_cpus();
	for (uint64_t round = 1; round <= 8; round++) {
		struct xfer *write = XFER(node, XFER_WRITE, .len = LEN, .key = KEY,
					  .flags = FI_FENCE, .seed = round);
		struct xfer *send;

		ft_barrier_idle();
		while (ft_is(1) && board->entered != round)
			fi_cq_read(node->cq, NULL, 0);
		if (ft_is(0)) {
			ft_sleep(0.0005);
			board->entered = round;
		}
		xfer_post(write);
		send = SEND(node, .len = 1, .flags = FI_DELIVERY_COMPLETE, .seed = 1);
		DONE(write);
		ft_barrier_idle();
		if (ft_is(1))
			ft_verify(buf, LEN, round);
		DELIVERED(send, RECV(node, .len = 1));
	}
	expect_direct(node, 8);
}

/* Nothing has told the initiator that the message and the atomic were taken in. */
FT_TEST(direct, need_not_follow_what_was_taken_in, .on = FT_SHM)
{
	struct ft_node *node = START(RMA_ORDERS | FI_ORDER_WAS | FI_ORDER_RAS);
	uint64_t zero = 0;

	if (needs_grants())
		ft_skip("KNEM cannot read the target's count");
	window(node, LARGE);
	if (ft_is(0))
		FT_POST(fi_inject_atomic(node->ep, &zero, 1, node->peer[1], 0, KEY, FI_UINT64,
					 FI_ATOMIC_WRITE));
	DELIVERED(SEND(node, .len = 1, .form = INJECT), RECV(node, .len = 1));
	stop_target();
	EACH_CLASS(len)
		DONE(WRITE(node, .len = len, .key = KEY));
	resume_target();
	expect_direct(node, 3);
}

/* With no order asked for. The first write of each pair cannot be recalled. */
FT_TEST(direct, follows_a_write_in_a_frame, .on = DIRECT_ON)
{
	struct ft_node *node = START(0);
	struct ft_op seen;

	window(node, LARGE);
	EACH_CLASS(len) {
		struct xfer *write, *read;

		stop_target();
		write = WRITE(node, .len = SMALL, .key = KEY, .form = INJECT_DATA, .seed = len);
		read = READ(node, .len = len, .key = KEY);
		if (ft_is(0)) {
			ft_progress_for(0.01);
			FT_TRUE(!read->op.done);
		}
		resume_target();
		if (ft_is(0)) {
			ft_done(&read->op);
			ft_verify(read->vec.iov[0].iov_base, SMALL, len);
		} else {
			ft_next(node, &seen);
		}
		DONE(write);
		xfer_free(read);
		ft_barrier();
	}
	ft_expect_path(node, "eager");
}

/* The target takes in a write's first eager bytes, and a recall then finds the link empty. */
FT_TEST(direct, follows_a_write_that_goes_in_parts, .on = FT_SHM)
{
	struct ft_node *node = (setenv("FI_ZRNDV_RNDV_THRESHOLD", "4M", true), START(FI_ORDER_RAW));
	struct ft_op seen;

	window(node, LARGE);
	/* Only one poll in four looks at the clock, and so may recall before it sends. */
	for (uint64_t round = 1; round <= 20; round++) {
		struct xfer *write, *read;

		lure_into_frames(node);
		write = WRITE(node, .len = LARGE, .key = KEY, .form = WITH_DATA, .seed = round);
		ft_barrier_idle();
		for (int i = 0; ft_is(1) && i < 100; i++)
			ft_drive();
		ft_barrier_idle();
		ft_sleep(0.005);
		read = XFER(node, XFER_READ, .len = LARGE, .key = KEY);
		for (int i = 0; ft_is(0) && i < 100; i++)
			ft_drive();
		xfer_post(read);
		ft_barrier_idle();
		READ_AS(read, round);
		DONE(write);
		if (ft_is(1))
			ft_next(node, &seen);
		ft_barrier();
	}
	ft_expect_path(node, "eager");
}

/* Each write is the last word on its bytes, whichever path it and the one before it took. */
FT_TEST(direct, ordered_across_paths, .on = DIRECT_ON)
{
	struct ft_node *node = START(RMA_ORDERS | FI_ORDER_SAW);
	char *buf = window(node, LARGE);
	uint64_t random = ft_opt.seed, seed = 0;

	for (size_t round = 0; round < ft_scale(60, 12); round++) {
		struct xfer *write[4], *read[4];
		size_t len = 0, with_data = 0;
		struct ft_op seen;

		for (size_t i = 0; i < FT_COUNT(write); i++) {
			bool data = ft_below(&random, 3) == 0;

			len = xfer_classes[ft_below(&random, 3)];
			with_data += data;
			write[i] = WRITE(node, .len = len, .key = KEY, .seed = ++seed,
					 .form = data ? WITH_DATA : PLAIN);
			read[i] = READ(node, .len = len, .key = KEY);
		}
		if (ft_is(1) && round % 2)
			ft_sleep(0.001);
		DELIVERED(SEND(node, .len = 1, .seed = 1), RECV(node, .len = 1));
		if (ft_is(1))
			ft_verify(buf, len, seed);
		for (size_t i = 0; i < FT_COUNT(write); i++) {
			READ_AS(read[i], seed - 3 + i);
			DONE(write[i]);
		}
		while (ft_is(1) && with_data--)
			ft_next(node, &seen);
		ft_barrier();
	}
	FT_TRUE(ft_is(1) || direct_ops(node));
	ft_expect_path(node, "eager");
}

FT_TEST(direct, knem_ordered_across_paths, .on = FT_SHM)
{
	with_mock_knem(direct_ordered_across_paths);
}
