/* SPDX-License-Identifier: BSD-2-Clause */
/* Long reads and writes, of which a target that polls is offered shares. */
#include <sys/syscall.h>
#include <unistd.h>

#include "api/direct_common.h"
#include "harness/hook.h"

/* A write of this length begins with a share, and has several pieces. */
enum { SHARED_LEN = 32 << 20 };

/* Streams of long writes and reads, of which a target that polls now and then gets shares. */
static void shared(size_t len)
{
	enum { COUNT = 6 };
	struct ft_node *node = START(0);
	char *buf = window(node, COUNT * len);
	struct xfer *xfer[COUNT];
	uint64_t round;

	if (needs_grants())
		ft_skip("KNEM has no shares");
	need_two_cpus();
	for (round = 1; !board->done; round++) {
		ft_barrier_idle();
		/* In odd rounds the target goes away as soon as the initiator has begun. */
		while (ft_is(1) && board->entered != 2 * round &&
		       (round % 2 == 0 || board->entered != 2 * round - 1))
			fi_cq_read(node->cq, NULL, 0);
		if (ft_is(0)) {
			ft_sleep(0.0005);
			board->entered = 2 * round - 1;
			for (size_t i = 0; i < COUNT; i++)
				xfer[i] = XFER(node, XFER_WRITE, .len = len, .form = VECTOR,
					       .key = KEY, .offset = i * len, .seed = round + i);
			for (size_t i = 0; i < COUNT; i++)
				xfer_post(xfer[i]);
			for (size_t i = 0; i < COUNT; i++)
				DONE(xfer[i]);
			for (size_t i = 0; i < COUNT; i++)
				xfer[i] = READ(node, .len = len, .form = VECTOR, .key = KEY,
					       .offset = i * len);
			for (size_t i = 0; i < COUNT; i++)
				READ_AS(xfer[i], round + i);
			board->entered = 2 * round;
		}
		ft_barrier_idle();
		for (size_t i = 0; ft_is(1) && i < COUNT; i++)
			ft_verify(buf + i * len, len, round + i);
		/* A share that was recalled must not be served as well. */
		memset(buf, FT_BLANK, COUNT * len);
		DELIVERED(SEND(node, .len = 1, .seed = 1), RECV(node, .len = 1));
		ft_verify_blank(buf, COUNT * len);
		if (ft_is(0) && round >= 8 && ft_event(node, "shared") >= 2)
			board->done = true;
		ft_barrier_idle();
	}
	expect_direct(node, 2 * (round - 1) * COUNT);
	if (ft_is(0))
		FT_EQ(ft_path_bytes(node, "shm", "direct"), 2 * (round - 1) * COUNT * len);
}

FT_TEST(direct, shared_while_later_ones_wait, .on = FT_SHM)
{
	shared(140001);
}

FT_TEST(direct, shared_in_a_stream, .on = FT_SHM)
{
	shared(300001);
}

/* What is left after a whole piece is short, but a frame with it could not be recalled. */
FT_TEST(direct, short_remainder, .on = FT_SHM)
{
	shared(LARGE);
}

/* The first write is with the target while a search passes, and comes back ahead of the second. */
FT_TEST(direct, cancelled_after_a_share, .on = FT_SHM)
{
	struct ft_node *node = START(0);
	struct xfer *first, *second;

	if (needs_grants())
		ft_skip("KNEM has no shares");
	window(node, SHARED_LEN);
	freeze_clock(node);
	stop_target();
	first = WRITE(node, .len = SHARED_LEN, .key = KEY, .seed = 1);
	second = WRITE(node, .len = SHARED_LEN, .key = KEY, .seed = 1);
	if (ft_is(0)) {
		ft_progress_for(0.01);
		FT_EQ(direct_ops(node), 1);
		FT_TRUE(!first->op.done);
		fi_cancel(&node->ep->fid, node);
		thaw_clock();
		for (uint64_t bytes = direct_bytes(node); direct_bytes(node) == bytes;)
			fi_cq_read(node->cq, NULL, 0);
		fi_cancel(&node->ep->fid, &first->op);
	}
	FAILED(first, FI_ECANCELED);
	DONE(second);
	resume_target();
	USABLE(node);
}

static char *stalled_area;

/* Stalls the first move into stalled_area until the test is done, and tells where it begins. */
static ssize_t stalling_readv(pid_t pid, const struct iovec *local, unsigned long locals,
			      const struct iovec *remote, unsigned long remotes,
			      unsigned long flags)
{
	size_t offset = (uintptr_t)local->iov_base - (uintptr_t)stalled_area;

	if (offset && offset < SHARED_LEN && !board->entered) {
		board->entered = (unsigned int)offset;
		while (!board->done)
			ft_relax();
	}
	return syscall(SYS_process_vm_readv, pid, local, locals, remote, remotes, flags);
}

/* The target goes on with a share whose write is cancelled, so a later write has to wait for it. */
FT_TEST(direct, write_follows_a_cancelled_share, .on = FT_SHM)
{
	enum { LEN = 20000 };
	struct ft_node *node = START(RMA_ORDERS);
	struct xfer *ahead, *cancelled, *later;
	char *buf;

	need_cma();
	buf = window(node, 2 * (size_t)SHARED_LEN);
	stalled_area = buf;
	FT_TRUE(ft_is(0) || ft_hook("process_vm_readv", stalling_readv));
	freeze_clock(node);
	ahead = WRITE(node, .len = SHARED_LEN, .key = KEY, .offset = SHARED_LEN, .seed = 1);
	cancelled = WRITE(node, .len = SHARED_LEN, .key = KEY, .seed = 2);
	/* Only a write that a search has seen in the send queue is found while it is in flight. */
	fi_cancel(&node->ep->fid, node);
	ft_barrier_idle();
	FT_UNTIL(board->entered);
	if (ft_is(0))
		fi_cancel(&node->ep->fid, &cancelled->op);
	later = WRITE(node, .len = LEN, .key = KEY, .offset = board->entered, .seed = 3);
	if (ft_is(0))
		ft_progress_for(0.01);
	board->done = true;
	thaw_clock();
	DONE(ahead);
	FAILED(cancelled, FI_ECANCELED);
	DONE(later);
	USABLE(node);
	if (ft_is(1))
		ft_verify(buf + board->entered, LEN, 3);
}

/* With no order asked for. The writes go on until one leaves a share with the stopped target. */
FT_TEST(direct, nothing_passes_a_share_below_a_raised_threshold, .on = FT_SHM)
{
	struct ft_node *node = (setenv("FI_ZRNDV_RNDV_THRESHOLD", "4M", true), START(0));
	struct xfer *write = NULL, *flag;

	if (needs_grants())
		ft_skip("KNEM has no shares");
	window(node, LARGE);
	freeze_clock(node);
	stop_target();
	if (ft_is(0)) {
		do {
			if (write)
				DONE(write);
			write = WRITE(node, .len = 300001, .key = KEY);
			ft_poll(node);
		} while (write->op.done);
		flag = WRITE(node, .len = MEDIUM, .key = KEY, .offset = LARGE - MEDIUM);
		ft_progress_for(0.01);
		FT_TRUE(!write->op.done && !flag->op.done);
		thaw_clock();
		DONE(flag);
		DONE(write);
		FT_TRUE(direct_ops(node) >= 2);
	}
	resume_target();
}
