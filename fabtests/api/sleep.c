/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests that a blocked process sleeps instead of polling, whichever call it blocks in. They count
 * context switches and the plug-in's reads of the clock; --verbose shows the counts.
 */
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

#include "harness/hook.h"
#include "harness/xfer.h"

enum { PERIOD_MS = 100, PERIODS_MAX = 20 };
/* For one period. A wait polls for 20 us after each wake-up; spinning takes a million reads. */
enum { WAKE_UPS_MAX = 40, CLOCK_READS_MAX = 10000 };

static void in_sread(struct ft_node *node)
{
	struct fi_cq_tagged_entry entry;

	/* It takes no entry, so those that come are left for the harness. */
	fi_cq_sread(node->cq, &entry, 0, NULL, PERIOD_MS);
	ft_poll(node);
}

static void in_cntr_wait(struct ft_node *node)
{
	FT_RET(fi_cntr_wait(node->cntr[FT_READ], 1, PERIOD_MS), -FI_ETIMEDOUT);
}

static void in_poll(struct ft_node *node)
{
	struct pollfd fd = { .events = POLLIN };

	FT_OK(fi_control(&node->cq->fid, FI_GETWAIT, &fd.fd));
	if (!fi_trywait(node->fabric, &(struct fid *){ &node->cq->fid }, 1))
		poll(&fd, 1, PERIOD_MS);
	ft_poll(node);
}

static void in_eq_sread(struct ft_node *node)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_eq_entry entry;
	struct fid_eq *eq;
	uint32_t event;

	FT_OK(fi_eq_open(node->fabric, &attr, &eq, NULL));
	FT_RET(fi_eq_sread(eq, &event, &entry, sizeof(entry), PERIOD_MS, 0), -FI_EAGAIN);
	FT_OK(fi_close(&eq->fid));
}

/* A thread that polls reads the clock at every turn, to know when to stop. */
static atomic_long clock_reads;

static int counted_clock_gettime(clockid_t clock, struct timespec *now)
{
	clock_reads++;
	return clock_gettime(clock, now);
}

/* Voluntary context switches: a thread makes one each time that it goes to sleep. */
static long sleeps_of(int who)
{
	struct rusage usage;

	FT_SYS(getrusage(who, &usage));
	return usage.ru_nvcsw;
}

/*
 * Calls `block` for a period, in which this thread must sleep, and the whole process must neither
 * wake nor poll often. The first periods may hold real work, so it tries several. A wait that
 * spins fails in all of them.
 */
static void expect_sleep(struct ft_node *node, const char *name, void (*block)(struct ft_node *))
{
	for (int period = 0; period < PERIODS_MAX; period++) {
		long own = -sleeps_of(RUSAGE_THREAD), all = -sleeps_of(RUSAGE_SELF);
		long calls = 0, reads;

		clock_reads = 0;
		for (double end = ft_now() + PERIOD_MS / 1e3; ft_now() < end; calls++)
			block(node);
		reads = clock_reads;
		own += sleeps_of(RUSAGE_THREAD);
		all += sleeps_of(RUSAGE_SELF);
		printf("%s: %ld calls, %ld sleeps (%ld in this thread), %ld clock reads\n", name,
		       calls, all, own, reads);
		if (own && all <= WAKE_UPS_MAX && calls <= WAKE_UPS_MAX && reads <= CLOCK_READS_MAX)
			return;
	}
	ft_fail("%s does not stay asleep", name);
}

/* Rank 1 makes no call meanwhile. */
static void block_in_each(struct ft_node *node)
{
	ft_barrier_idle();
	if (ft_is(0)) {
		FT_TRUE(ft_hook("clock_gettime", counted_clock_gettime));
		expect_sleep(node, "fi_cq_sread", in_sread);
		expect_sleep(node, "fi_cntr_wait", in_cntr_wait);
		expect_sleep(node, "poll", in_poll);
		expect_sleep(node, "fi_eq_sread", in_eq_sread);
	}
	ft_barrier_idle();
}

static struct ft_node *start_connected(enum fi_progress progress)
{
	struct ft_node *node = ft_start(&(struct ft_setup){
		.wait = FI_WAIT_FD, .counters = true, .progress = ft_is(0) ? progress : 0 });

	USABLE(node);
	ft_barrier();
	return node;
}

FT_TEST(sleep, when_idle)
{
	block_in_each(start_connected(FI_PROGRESS_MANUAL));
}

/* It waits for a rendezvous each way, for room on the link, and for a server to start. */
static void with_work_stalled(enum fi_progress progress)
{
	enum { COUNT = 2500 };
	struct ft_node *node = start_connected(progress);
	fi_addr_t absent = ft_insert_service(node, ft_host(0), ft_service());
	uint64_t unexpected = ft_event(node, "unexpected");
	struct xfer *in, *in_recv, *out, *queued[COUNT];

	ft_barrier();
	in = TSEND(node, .from = 1, .len = LARGE);
	UNEXPECTED(node, 0, unexpected + 1);
	ft_barrier_idle();
	in_recv = TRECV(node, .from = 1, .len = LARGE);
	out = TSEND(node, .len = LARGE);
	for (int i = 0; i < COUNT; i++)
		queued[i] = SEND(node, .len = INJECT_SIZE);
	SEND(node, .len = SMALL, .addr = &absent);
	block_in_each(node);
	DELIVERED(in, in_recv);
	DELIVERED(out, TRECV(node, .len = LARGE));
	for (int i = 0; i < COUNT; i++)
		DELIVERED(queued[i], RECV(node, .len = INJECT_SIZE));
	ft_expect_rendezvous(node);
}

FT_TEST(sleep, with_work_stalled)
{
	with_work_stalled(FI_PROGRESS_MANUAL);
}

FT_TEST(sleep, beside_a_progress_thread)
{
	with_work_stalled(FI_PROGRESS_AUTO);
}
