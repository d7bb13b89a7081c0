/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads and writes that need nothing from rank 1, their target: alone, beside frames, and revoked.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "harness/confine.h"
#include "harness/hook.h"
#include "harness/xfer.h"

#define RMA_ORDERS (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)

enum { DIRECT_ON = FT_SHM | FT_RC, OTHER_KEY = KEY + 1, WORD = sizeof(uint64_t) };
/* A write of this length begins with a share, and has several pieces. */
enum { SHARED_LEN = 32 << 20 };

struct marks {
	atomic_uint entered, closing, closed, done;
	_Atomic uint64_t frozen_ns; /* what the provider's clock shows; 0 while it runs */
};

#define board ((struct marks *)ft_shared())

/* The two ranks are connected, and nothing but the test makes progress. */
static struct ft_node *start(uint64_t order, struct ft_setup setup)
{
	struct ft_node *node;

	if (strcmp(ft_opt.mover, "auto") || !strcmp(ft_opt.single_copy, "none"))
		ft_skip("these settings rule direct operations out");
	unsetenv("FI_ZRNDV_AUTO_PROGRESS");
	setup.hints = ft_hints();
	setup.hints->tx_attr->msg_order |= order;
	node = ft_start(&setup);
	USABLE(node);
	ft_barrier();
	return node;
}

#define START(order) start(order, (struct ft_setup){ 0 })

static bool needs_grants(void)
{
	return ft_opt.transport != FT_SHM || !strcmp(ft_opt.single_copy, "knem");
}

static void need_cma(void)
{
	if (strcmp(ft_opt.single_copy, "auto") && strcmp(ft_opt.single_copy, "cma"))
		ft_skip("it intercepts the calls of CMA");
}

static void need_two_cpus(void)
{
	cpu_set_t cpus;

	FT_SYS(sched_getaffinity(0, sizeof(cpus), &cpus));
	if (CPU_COUNT(&cpus) < 2)
		ft_skip("the target can poll beside the initiator only on a second CPU");
}

/* Collective. Where a region must be used once while its target polls, does that. */
static void first_use(struct ft_node *node, uint64_t key)
{
	ft_barrier();
	if (needs_grants() && ft_is(0)) {
		struct ft_op op = { 0 };
		char byte;

		FT_POST(fi_read(node->ep, &byte, 1, NULL, node->peer[1], 0, key, &op));
		ft_done(&op);
	}
	ft_barrier();
}

static char *window(struct ft_node *node, size_t len)
{
	char *buf = xfer_window(node, len);

	first_use(node, KEY);
	return buf;
}

static bool is_stopped(pid_t pid)
{
	char path[64], state = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	file = fopen(path, "r");
	FT_TRUE(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
	fclose(file);
	return state == 'T';
}

/* Collective. The target is stopped from the first of these to the second. */
static void stop_target(void)
{
	ft_barrier_idle();
	if (!ft_is(0))
		return;
	FT_SYS(kill(ft_pid(1), SIGSTOP));
	while (!is_stopped(ft_pid(1)))
		ft_relax();
}

static void resume_target(void)
{
	if (ft_is(0))
		FT_SYS(kill(ft_pid(1), SIGCONT));
	ft_barrier_idle();
}

static uint64_t direct_ops(struct ft_node *node)
{
	return ft_path_ops(node, ft_opt.transport_name, "direct");
}

static uint64_t direct_bytes(struct ft_node *node)
{
	return ft_path_bytes(node, ft_opt.transport_name, "direct");
}

static void expect_direct(struct ft_node *node, uint64_t ops)
{
	if (ft_is(0))
		FT_EQ(direct_ops(node), ops);
}

/*
 * Collective. Makes rank 0 take the target for polling until its own next poll, so that its short
 * reads and writes go in frames: a write with CQ data always does.
 */
static void lure_into_frames(struct ft_node *node)
{
	struct ft_op seen;

	ft_barrier_idle();
	if (ft_is(0))
		FT_OK(fi_inject_writedata(node->ep, NULL, 0, 1, node->peer[1], 0, KEY));
	else
		ft_next(node, &seen);
	ft_barrier_idle();
}

static int frozen_clock(clockid_t clock, struct timespec *now)
{
	uint64_t ns = board->frozen_ns;

	if (!ns)
		return clock_gettime(clock, now);
	*now = (struct timespec){ (time_t)(ns / 1000000000), (long)(ns % 1000000000) };
	return 0;
}

/*
 * Collective. Makes rank 0 take the target for polling until thaw_clock, on a cold link too: the
 * target polls steadily by a clock that both share, which then stands still.
 */
static void freeze_clock(struct ft_node *node)
{
	enum { STEPS = 4, STEP_NS = 200000, POLLS = 256 };
	struct timespec now;

	FT_TRUE(ft_hook("clock_gettime", frozen_clock));
	ft_barrier_idle();
	FT_SYS(clock_gettime(CLOCK_MONOTONIC, &now));
	for (uint64_t step = 1; ft_is(1) && step <= STEPS; step++) {
		board->frozen_ns = now.tv_sec * 1000000000ULL + now.tv_nsec + step * STEP_NS;
		for (int i = 0; i < POLLS; i++)
			fi_cq_read(node->cq, NULL, 0);
	}
	/* The real clock gets ahead, so that time does not go back at the thaw. */
	ft_sleep(0.002);
	ft_barrier_idle();
}

static void thaw_clock(void)
{
	if (ft_is(0))
		board->frozen_ns = 0;
}

FT_TEST(direct, stopped_target, .on = DIRECT_ON)
{
	struct ft_node *node = START(FI_ORDER_RAW);
	char *buf = window(node, 3 * (size_t)LARGE);
	uint64_t ops = 0;

	stop_target();
	EACH_SIZE(len) {
		for (enum xfer_form form = 0; form <= INJECT && ft_is(0); form++) {
			if (form == WITH_DATA || (form == INJECT && len > INJECT_SIZE) ||
			    (!len && needs_grants()))
				continue;
			ft_case("%zu bytes by form %d", len, form);
			DONE(WRITE(node, .len = len, .form = form, .key = KEY, .offset = 5,
				   .seed = ++ops));
			READ_AS(READ(node, .len = len, .form = form % 3, .key = KEY, .offset = 5),
				ops);
		}
	}
	DONE(WRITE(node, .len = 3 * (size_t)LARGE, .form = VECTOR, .key = KEY, .seed = 9));
	resume_target();
	if (ft_is(1))
		ft_verify(buf, 3 * (size_t)LARGE, 9);
	expect_direct(node, 2 * ops + 1);
}

/* The initiator has never used these regions, and the target never polls once it has made them. */
FT_TEST(direct, many_regions, .on = FT_SHM)
{
	struct ft_node *node = START(0);
	size_t count = ft_scale(50000, 3000), step = count / 100;
	uint64_t *words = ft_zeroed(count * WORD);
	struct fid_mr **mr = ft_zeroed(count * sizeof(struct fid_mr *));

	if (needs_grants())
		ft_skip("KNEM needs the target for a region's first use");
	for (size_t i = 0; ft_is(1) && i < count; i++)
		FT_OK(fi_mr_reg(node->domain, &words[i], WORD, REMOTE_ACCESS, 0, i << 20, 0, &mr[i],
				NULL));
	for (size_t i = 0; ft_is(1) && i < count; i++)
		if (i % (2 * step))
			FT_OK(fi_close(&mr[i]->fid));
	stop_target();
	for (size_t i = 0; i < count; i += step)
		FAILED(WRITE(node, .len = WORD, .key = i << 20, .seed = i + 1),
		       i % (2 * step) ? FI_EKEYREJECTED : 0);
	resume_target();
	for (size_t i = 0; ft_is(1) && i < count; i += 2 * step) {
		ft_verify(&words[i], WORD, i + 1);
		FT_EQ(words[i + step], 0);
		FT_OK(fi_close(&mr[i]->fid));
	}
	expect_direct(node, 50);
}

FT_TEST(direct, refused_without_the_target, .on = FT_SHM)
{
	enum { READ_ONLY = 1, WRITE_ONLY, LOCAL, UNKNOWN };
	struct ft_node *node = START(0);
	char *buf = window(node, LARGE);

	if (needs_grants())
		ft_skip("under KNEM only the target refuses");
	ft_expose(node, buf, LARGE, FI_REMOTE_READ, READ_ONLY);
	ft_expose(node, buf, LARGE, FI_REMOTE_WRITE, WRITE_ONLY);
	ft_expose(node, buf, LARGE, FI_SEND, LOCAL);
	for (int recalled = 0; recalled < 2; recalled++) {
		EACH_CLASS(len) {
			struct xfer *xfer[6];

			if (recalled)
				lure_into_frames(node);
			stop_target();
			xfer[0] = WRITE(node, .len = len, .key = UNKNOWN);
			xfer[1] = WRITE(node, .len = len, .key = KEY, .offset = LARGE - len + 1);
			xfer[2] = READ(node, .len = len, .key = KEY, .offset = UINT64_MAX - 1);
			xfer[3] = WRITE(node, .len = len, .key = READ_ONLY);
			xfer[4] = READ(node, .len = len, .key = WRITE_ONLY);
			xfer[5] = WRITE(node, .len = len, .key = LOCAL);
			for (size_t i = 0; i < FT_COUNT(xfer); i++)
				FAILED(xfer[i], i ? FI_EACCES : FI_EKEYREJECTED);
			resume_target();
		}
	}
	USABLE(node);
	FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
	ft_verify_blank(buf, LARGE);
	expect_direct(node, 0);
}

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

FT_TEST(direct, sleeper_recalls, .on = FT_SHM)
{
	struct ft_node *node =
		start(0, (struct ft_setup){ .wait = FI_WAIT_FD, .waiting = FT_IN_SREAD });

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
		start(0, (struct ft_setup){ .progress = ft_is(0) ? FI_PROGRESS_AUTO :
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

/* The counter comes after the initiator has reached the region directly. */
static void counted_from_now_on(bool on_region)
{
	struct ft_node *node = start(0, (struct ft_setup){ .caps = FI_RMA_EVENT });
	struct fid_mr *mr = ft_expose(node, ft_pattern(LARGE, 1), LARGE, REMOTE_ACCESS, KEY);
	struct fid_cntr **cntr = &node->cntr[FT_REMOTE_WRITE];

	first_use(node, KEY);
	DONE(WRITE(node, .len = LARGE, .key = KEY));
	expect_direct(node, 1);
	ft_barrier();
	FT_OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ 0 }, cntr, NULL));
	FT_OK(on_region ? fi_mr_bind(mr, &(*cntr)->fid, FI_REMOTE_WRITE) :
			  fi_ep_bind(node->ep, &(*cntr)->fid, FI_REMOTE_WRITE));
	ft_barrier();
	EACH_CLASS(len)
		DONE(WRITE(node, .len = len, .key = KEY, .seed = 2));
	if (ft_is(1))
		FT_UNTIL(fi_cntr_read(*cntr) == 3);
	expect_direct(node, 1);
	first_use(node, KEY);
	stop_target();
	READ_AS(READ(node, .len = LARGE, .key = KEY), 2);
	resume_target();
}

FT_TEST(direct, ends_when_a_region_is_counted, .on = DIRECT_ON)
{
	counted_from_now_on(true);
}

FT_TEST(direct, ends_when_an_endpoint_is_counted, .on = DIRECT_ON)
{
	counted_from_now_on(false);
}

/* Such a target shows no count, so nothing would tell that it has taken the message in. */
FT_TEST(direct, no_wait_for_a_target_that_counts_all, .on = FT_SHM)
{
	struct ft_node *node = start(FI_ORDER_WAS, (struct ft_setup){ .caps = FI_RMA_EVENT });
	struct fid_cntr **writes = &node->cntr[FT_REMOTE_WRITE];

	need_two_cpus();
	window(node, MEDIUM);
	FT_OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ 0 }, writes, NULL));
	FT_OK(fi_ep_bind(node->ep, &(*writes)->fid, FI_REMOTE_READ | FI_REMOTE_WRITE));
	for (uint64_t round = 1; round <= 50; round++) {
		struct xfer *write = XFER(node, XFER_WRITE, .len = MEDIUM, .key = KEY);

		ft_barrier();
		DELIVERED(SEND(node, .len = 1, .form = INJECT), RECV(node, .len = 1));
		while (ft_is(1) && fi_cntr_read(*writes) < round)
			board->entered = round;
		if (ft_is(0)) {
			while (board->entered != round)
				ft_relax();
			ft_sleep(0.0005);
		}
		/* The write must go though its initiator does not poll. */
		xfer_post(write);
		ft_barrier_idle();
		DONE(write);
	}
	expect_direct(node, 0);
}

/* The initiator does not poll between the close and its next write, so it hears nothing of it. */
FT_TEST(direct, key_is_used_again, .on = DIRECT_ON)
{
	struct ft_node *node = START(0);
	char *buf[] = { ft_alloc(MEDIUM), ft_alloc(MEDIUM) };
	struct fid_mr *mr;

	for (uint64_t round = 0; round < 6; round++) {
		FT_OK(fi_mr_reg(node->domain, buf[round % 2], MEDIUM, REMOTE_ACCESS, 0, KEY, 0, &mr,
				NULL));
		ft_barrier_idle();
		for (int i = 0; i < 3; i++)
			DONE(WRITE(node, .len = MEDIUM, .key = KEY, .seed = round + 1));
		ft_barrier();
		ft_barrier_idle();
		FT_OK(fi_close(&mr->fid));
		if (ft_is(1)) {
			ft_verify(buf[round % 2], MEDIUM, round + 1);
			ft_verify_blank(buf[!(round % 2)], MEDIUM);
			memset(buf[round % 2], FT_BLANK, MEDIUM);
		}
	}
	ft_barrier_idle();
	FAILED(WRITE(node, .len = MEDIUM, .key = KEY), FI_EKEYREJECTED);
	FT_TRUE(ft_is(1) || direct_ops(node));
}

static bool die_in_move;

/* Holds up a move of MEDIUM bytes until the target has been closing for a while. */
static void linger(const struct iovec *local)
{
	if (local->iov_len != MEDIUM)
		return;
	board->entered = true;
	while (!board->closing)
		ft_relax();
	ft_sleep(0.02);
	FT_CHECK(!board->closed, "the close did not wait");
	if (die_in_move)
		ft_kill(0);
}

static ssize_t slow_write(pid_t pid, const struct iovec *local, unsigned long local_count,
			  const struct iovec *remote, unsigned long remote_count, unsigned long how)
{
	linger(local);
	return process_vm_writev(pid, local, local_count, remote, remote_count, how);
}

static ssize_t slow_read(pid_t pid, const struct iovec *local, unsigned long local_count,
			 const struct iovec *remote, unsigned long remote_count, unsigned long how)
{
	linger(local);
	return process_vm_readv(pid, local, local_count, remote, remote_count, how);
}

static void close_during(enum xfer_kind kind, bool endpoint)
{
	struct ft_node *node = (need_cma(), START(0));
	char *buf = ft_pattern(MEDIUM, 1);
	struct fid_mr *mr, *other;

	FT_OK(fi_mr_reg(node->domain, buf, MEDIUM, REMOTE_ACCESS, 0, KEY, 0, &mr, NULL));
	FT_OK(fi_mr_reg(node->domain, buf, MEDIUM, REMOTE_ACCESS, 0, OTHER_KEY, 0, &other, NULL));
	FT_TRUE(ft_hook("process_vm_writev", slow_write) && ft_hook("process_vm_readv", slow_read));
	ft_barrier_idle();
	if (ft_is(0) && kind == XFER_READ)
		READ_AS(READ(node, .len = MEDIUM, .key = KEY), 1);
	else if (ft_is(0))
		DONE(WRITE(node, .len = MEDIUM, .key = KEY, .seed = 2));
	expect_direct(node, 1);
	while (!board->entered)
		ft_relax();
	/* A claim on one key holds up no other. */
	FT_OK(fi_close(&other->fid));
	if (ft_is(1)) {
		board->closing = true;
		FT_OK(fi_close(endpoint ? &node->ep->fid : &mr->fid));
		board->closed = true;
		node->ep = endpoint ? NULL : node->ep;
		ft_verify(buf, MEDIUM, kind == XFER_READ || die_in_move ? 1 : 2);
		memset(buf, FT_BLANK, MEDIUM);
	}
	ft_barrier_idle();
	FAILED(WRITE(node, .len = MEDIUM - 1, .key = KEY),
	       endpoint ? FI_ESHUTDOWN : FI_EKEYREJECTED);
	ft_barrier_idle();
	if (ft_is(1))
		ft_verify_blank(buf, MEDIUM);
	if (ft_is(0) || endpoint)
		FT_OK(fi_close(&mr->fid));
}

FT_TEST(direct, close_waits_out_a_write, .on = FT_SHM)
{
	close_during(XFER_WRITE, false);
}

FT_TEST(direct, close_waits_out_a_read, .on = FT_SHM)
{
	close_during(XFER_READ, false);
}

FT_TEST(direct, endpoint_waits_out_a_write, .on = FT_SHM)
{
	close_during(XFER_WRITE, true);
}

FT_TEST(direct, killed_initiator_holds_up_no_close, .on = FT_SHM)
{
	die_in_move = true;
	close_during(XFER_WRITE, false);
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

enum { LANDED = 40 };

/* The first move stops early, and the target clears what came. The kernel refuses all others. */
static ssize_t write_part(pid_t pid, const struct iovec *local, unsigned long local_count,
			  const struct iovec *remote, unsigned long remote_count, unsigned long how)
{
	static char zeros[LANDED];

	if (!board->entered++)
		return process_vm_writev(pid, &(struct iovec){ zeros, LANDED }, 1, remote, 1, how);
	errno = EFAULT;
	return -1;
}

FT_TEST(direct, frames_skip_what_was_stored, .on = FT_SHM)
{
	struct ft_node *node = (need_cma(), START(0));
	char *buf = window(node, LARGE), zeros[LANDED] = { 0 };

	FT_TRUE(ft_hook("process_vm_writev", write_part));
	for (int lured = 0; lured < 2; lured++) {
		EACH_CLASS(len) {
			struct xfer *write;

			board->entered = 0;
			if (lured)
				lure_into_frames(node);
			stop_target();
			write = WRITE(node, .len = len, .key = KEY, .seed = len);
			if (ft_is(0))
				FT_UNTIL(board->entered);
			resume_target();
			DONE(write);
			ft_barrier();
			if (ft_is(1)) {
				FT_TRUE(!memcmp(buf, zeros, LANDED));
				FT_AT(ft_check_pattern(buf + LANDED, len - LANDED, len, LANDED));
				memset(buf, FT_BLANK, len);
			}
			ft_barrier();
		}
	}
	FT_TRUE(ft_is(1) || ft_event(node, "direct_failed"));
}

FT_TEST(direct, denied_later, .on = FT_SHM)
{
	struct ft_node *node = (need_cma(), START(0));

	window(node, LARGE);
	DONE(WRITE(node, .len = LARGE, .key = KEY));
	expect_direct(node, 1);
	ft_barrier();
	ft_deny(SYS_process_vm_readv, EPERM);
	ft_deny(SYS_process_vm_writev, EPERM);
	EACH_CLASS(len) {
		DONE(WRITE(node, .len = len, .key = KEY, .seed = len));
		READ_AS(READ(node, .len = len, .key = KEY), len);
	}
}

static int open_knem(const char *path, int how)
{
	return open(strcmp(path, "/dev/knem") ? path : "/dev/null", how);
}

/* KNEM's calls, on top of CMA. A cookie is an address, so nothing but zrndv stops a stale one. */
static int knem_by_cma(int fd, unsigned long request, void *arg)
{
	enum { QUERY = 0x10, PIN = 0x21, COPY = 0x33, ABI = 13 };
	struct {
		struct iovec *pieces;
		uint32_t count, flags, protection, unused;
		char *cookie;
	} *pin = arg;
	struct {
		struct iovec *pieces;
		uint32_t count, write;
		char *cookie;
		uint64_t offset;
		uint32_t flags, succeeded;
	} *copy = arg;

	if (_IOC_TYPE(request) != 'K')
		return ioctl(fd, request, arg);
	if (_IOC_NR(request) == QUERY) {
		*(uint32_t *)arg = ABI;
	} else if (_IOC_NR(request) == PIN) {
		pin->cookie = pin->pieces->iov_base;
		errno = EINVAL;
		return pin->count == 1 ? 0 : -1;
	} else if (_IOC_NR(request) == COPY) {
		struct iovec far = { copy->cookie + copy->offset, 0 };

		for (size_t i = 0; i < copy->count; i++)
			far.iov_len += copy->pieces[i].iov_len;
		FT_RET((copy->write ? process_vm_writev : process_vm_readv)(
			       ft_pid(!ft_rank), copy->pieces, copy->count, &far, 1, 0),
		       (ssize_t)far.iov_len);
		copy->succeeded = true;
	}
	return 0;
}

/* Few hosts have the module. */
static void with_mock_knem(void (*test)(void))
{
	need_cma();
	ft_opt.single_copy = "knem";
	setenv("FI_ZRNDV_SINGLE_COPY", ft_opt.single_copy, true);
	/* This loads the plug-in. */
	ft_close(ft_open(NULL));
	FT_TRUE(ft_hook("open", open_knem) && ft_hook("ioctl", knem_by_cma));
	test();
}

FT_TEST(direct, knem_stopped_target, .on = FT_SHM)
{
	with_mock_knem(direct_stopped_target);
}

FT_TEST(direct, knem_recalled_once, .on = FT_SHM)
{
	with_mock_knem(direct_recalled_once);
}

FT_TEST(direct, knem_key_is_used_again, .on = FT_SHM)
{
	with_mock_knem(direct_key_is_used_again);
}

FT_TEST(direct, knem_ordered_across_paths, .on = FT_SHM)
{
	with_mock_knem(direct_ordered_across_paths);
}

/*
 * The target sleeps between its polls, and each has to serve far more than one quota. The initiator
 * must get the processor during those polls, so the fewest of several rounds count.
 */
FT_TEST(direct, rare_polls_serve_what_has_come, .on = FT_SHM | FT_TCP)
{
	enum { LEN = 4 << 20, QUOTA = 64 << 10, ENOUGH = LEN / QUOTA / 8 };
	struct ft_node *node;

	setenv("FI_ZRNDV_SINGLE_COPY", "none", true);
	unsetenv("FI_ZRNDV_AUTO_PROGRESS");
	node = ft_start(NULL);
	ft_fill(xfer_window(node, LEN), LEN, 1);
	USABLE(node);
	for (int reads = 0; reads < 2; reads++) {
		unsigned int fewest = UINT32_MAX;

		for (int round = 0; round < 20 && fewest > ENOUGH; round++) {
			struct xfer *xfer = XFER(node, reads ? XFER_READ : XFER_WRITE, .len = LEN,
						 .key = KEY, .seed = 1);

			board->entered = board->done = 0;
			ft_barrier_idle();
			xfer_post(xfer);
			if (ft_is(0)) {
				ft_done(&xfer->op);
				board->done = true;
			}
			while (ft_is(1) && !board->done) {
				ft_sleep(0.005);
				fi_cq_read(node->cq, NULL, 0);
				board->entered++;
			}
			ft_barrier_idle();
			fewest = board->entered < fewest ? board->entered : fewest;
			if (reads)
				READ_AS(xfer, 1);
			else
				DONE(xfer);
			ft_barrier_idle();
		}
		FT_CHECK(fewest <= ENOUGH, "it took %u polls", fewest);
	}
	ft_expect_path(node, "copy");
}
