/* SPDX-License-Identifier: BSD-2-Clause */
/* Short reads and writes that have gone in frames, and are recalled when the target stops. */
#include <time.h>

#include "api/direct_common.h"
#include "api/mock_knem.h"
#include "harness/hook.h"

/* More than the link holds, so that some are recalled and the rest have never been frames. */
FT_TEST(direct, recalled_once, .on = FT_SHM)
{
	enum { COUNT = 600, SLOT = 300 };
	struct ft_node *node = START(RMA_ORDERS);
	char *buf = window(node, (size_t)COUNT * SLOT);
	struct xfer *write[COUNT], *read[COUNT];

	lure_into_frames(node);
	freeze_clock(node);
	stop_target();
	for (size_t i = 0; i < COUNT; i++) {
		write[i] = WRITE(node, .len = 1 + i % SLOT, .key = KEY, .offset = i * SLOT,
				 .form = i % 2 ? INJECT : VECTOR, .seed = i + 1);
		read[i] = READ(node, .len = 1 + i % SLOT, .key = KEY, .offset = i * SLOT);
	}
	thaw_clock();
	for (size_t i = 0; i < COUNT; i++) {
		READ_AS(read[i], i + 1);
		DONE(write[i]);
	}
	resume_target();
	if (ft_is(1))
		memset(buf, FT_BLANK, (size_t)COUNT * SLOT);
	USABLE(node);
	ft_verify_blank(buf, (size_t)COUNT * SLOT);
	FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
	FT_TRUE(ft_is(1) || ft_event(node, "recalled"));
	expect_direct(node, 2 * (uint64_t)COUNT);
}

FT_TEST(direct, recalled_once_from_a_lane, .on = FT_SHM)
{
	setenv("FI_ZRNDV_SHM_RINGS", "0", true);
	direct_recalled_once();
}

FT_TEST(direct, knem_recalled_once, .on = FT_SHM)
{
	with_mock_knem(direct_recalled_once);
}

FT_TEST(direct, sleeper_recalls, .on = FT_SHM)
{
	struct ft_node *node =
		start_direct(0, (struct ft_setup){ .wait = FI_WAIT_FD, .waiting = FT_IN_SREAD });

	window(node, SMALL);
	lure_into_frames(node);
	stop_target();
	DONE(WRITE(node, .len = SMALL, .key = KEY));
	resume_target();
	FT_EQ(ft_event(node, "recalled"), ft_is(0));
}

/* Closing cancels the read, whose frame must not then keep the write from being recalled. */
FT_TEST(direct, close_recalls_behind_a_read, .on = FT_SHM)
{
	struct ft_node *node = START(0);
	char *buf = window(node, WORD), bytes[WORD], got[WORD];
	struct ft_op read = { 0 };

	lure_into_frames(node);
	if (ft_is(0)) {
		ft_fill(bytes, WORD, 1);
		FT_POST(fi_read(node->ep, got, WORD, NULL, node->peer[1], 0, KEY, &read));
		FT_POST(fi_inject_write(node->ep, bytes, WORD, node->peer[1], 0, KEY));
		FT_OK(fi_close(&node->ep->fid));
		node->ep = NULL;
	}
	ft_barrier_idle();
	if (ft_is(1))
		ft_verify(buf, WORD, 1);
}

/* The target clears each word that it sees, so one that is written twice stays set. */
FT_TEST(direct, once_while_the_target_comes_and_goes, .on = FT_SHM)
{
	enum { BATCH = 40 };
	struct ft_node *node = START(0);
	volatile uint64_t *word = (uint64_t *)window(node, (size_t)BATCH * WORD);
	uint64_t random = ft_opt.seed + ft_rank, round;

	memset((void *)word, 0, (size_t)BATCH * WORD);
	for (round = 1; !board->done; round++) {
		lure_into_frames(node);
		for (size_t i = 0; ft_is(0) && i < BATCH; i++)
			FT_POST(fi_inject_write(node->ep, &round, WORD, node->peer[1], i * WORD,
						KEY));
		if (ft_is(0))
			FT_UNTIL(board->entered == round);
		for (size_t seen = 0; ft_is(1) && seen < BATCH;) {
			if (round % 4 && ft_below(&random, 2))
				ft_drive();
			for (double end = ft_now() + (double)ft_below(&random, 40) / 1e6;
			     ft_now() < end;)
				;
			for (size_t i = 0; i < BATCH; i++)
				if (word[i] == round)
					seen++, word[i] = 0;
			ft_relax();
		}
		if (ft_is(1))
			board->entered = round;
		DELIVERED(SEND(node, .len = 1), RECV(node, .len = 1));
		for (size_t i = 0; i < BATCH; i++)
			FT_EQ(word[i], 0);
		if (ft_is(0) && round >= ft_scale(100, 20) && direct_ops(node) < round * BATCH)
			board->done = true;
		ft_barrier_idle();
	}
	FT_TRUE(ft_is(1) || ft_event(node, "recalled"));
}

/* Nothing but the progress thread is left to notice that the target has stopped polling. */
FT_TEST(direct, progress_thread_recalls, .on = FT_SHM)
{
	struct ft_node *node =
		start_direct(0, (struct ft_setup){ .progress = ft_is(0) ? FI_PROGRESS_AUTO :
									  FI_PROGRESS_MANUAL });
	volatile uint64_t *word = (uint64_t *)window(node, WORD);

	need_two_cpus();
	for (uint64_t round = 1; !board->done; round++) {
		if (ft_is(1)) {
			for (double end = ft_now() + 0.0005; ft_now() < end;)
				fi_cq_read(node->cq, NULL, 0);
			board->entered = round;
		}
		while (board->entered != round)
			;
		if (ft_is(0))
			FT_OK(fi_inject_write(node->ep, &round, WORD, node->peer[1], 0, KEY));
		while (ft_is(1) && *word != round)
			ft_relax();
		ft_barrier_idle();
		if (ft_is(0) && ft_event(node, "recalled") >= 2)
			board->done = true;
		else if (ft_is(1))
			ft_drive();
		ft_barrier_idle();
	}
}

static int stopped_clock(clockid_t clock, struct timespec *now)
{
	static struct timespec first;

	if (!first.tv_sec)
		clock_gettime(CLOCK_MONOTONIC, &first);
	*now = first;
	return 0;
}

/* With its clock stopped, the initiator closes before it can notice that the target has stopped. */
FT_TEST(direct, close_recalls, .on = FT_SHM)
{
	struct ft_node *node = START(0);
	uint64_t *word = (uint64_t *)window(node, WORD), value = 1;

	if (ft_is(0))
		FT_TRUE(ft_hook("clock_gettime", stopped_clock));
	for (int i = 0; i < 100; i++)
		ft_drive();
	lure_into_frames(node);
	if (ft_is(0)) {
		FT_OK(fi_inject_write(node->ep, &value, WORD, node->peer[1], 0, KEY));
		FT_OK(fi_close(&node->ep->fid));
		node->ep = NULL;
	}
	ft_barrier_idle();
	if (ft_is(1))
		FT_EQ(*word, value);
}

static ssize_t write_and_die(pid_t pid, const struct iovec *local, unsigned long local_count,
			     const struct iovec *remote, unsigned long remote_count,
			     unsigned long how)
{
	process_vm_writev(pid, local, local_count, remote, remote_count, how);
	ft_kill(0);
	return -1;
}

/* It dies between storing the bytes and marking the frame. */
FT_TEST(direct, killed_in_a_recall, .on = FT_SHM)
{
	struct ft_node *node = (need_cma(), START(0));
	char *buf = window(node, SMALL);
	struct xfer *recv = RECV(node, .len = 1, .directed = true);

	lure_into_frames(node);
	FT_TRUE(ft_hook("process_vm_writev", write_and_die));
	DONE(WRITE(node, .len = SMALL, .key = KEY, .seed = 1));
	ft_await_gone(0);
	ft_verify(buf, SMALL, 1);
	memset(buf, FT_BLANK, SMALL);
	FAILED(recv, FI_ECONNRESET);
	ft_verify_blank(buf, SMALL);
}
