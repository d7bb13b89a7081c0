/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of blocking waits and automatic progress over verbs. A wait for a completion has no
 * timeout, so a lost wake-up hangs the test rather than slowing it.
 */
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

#include "verbs/lab.h"

static void wait_on_the_descriptor(struct ft_node *node, struct ft_op *op)
{
	struct pollfd wait = { .events = POLLIN };

	FT_OK(fi_control(&node->cq->fid, FI_GETWAIT, &wait.fd));
	for (ft_poll(node); !op->done; ft_poll(node))
		if (!fi_trywait(node->fabric, (struct fid *[]){ &node->cq->fid }, 1))
			FT_SYS(poll(&wait, 1, -1));
	ft_done(op);
}

/* Every message is waited for asleep, so the upgrade to verbs must work between sleepers too. */
static void ping_pong(void (*sleep_for)(struct ft_node *, struct ft_op *), uint64_t rounds)
{
	static const size_t sizes[] = { 8, SMALL, MEDIUM, LAB_LONG, 100000 };
	struct ft_node *node = ft_start(&(struct ft_setup){ .wait = FI_WAIT_FD });
	char *buf = lab_map(LAB_LONG);

	ft_barrier_idle();
	for (uint64_t round = 0; round < rounds; round++) {
		size_t len = sizes[round % FT_COUNT(sizes)];
		struct ft_op op = { 0 };

		ft_case("round %d", (int)round);
		if (ft_is(round % 2)) {
			ft_fill(buf, len, round);
			FT_OK(fi_send(node->ep, buf, len, NULL, node->peer[!ft_rank], &op));
		} else {
			FT_OK(fi_recv(node->ep, buf, len, NULL, FI_ADDR_UNSPEC, &op));
		}
		sleep_for(node, &op);
		ft_verify(buf, len, round);
	}
	ft_expect_path(node, "eager");
}

LAB_TEST(sleep, in_sread, .on = LAB_VERBS)
{
	ping_pong(ft_sleep_until, 100);
}

LAB_TEST(sleep, on_the_descriptor, .on = LAB_VERBS)
{
	ping_pong(wait_on_the_descriptor, 100);
}

/* Only a timer can wake a UD sender whose packet was lost. */
LAB_TEST(sleep, under_loss, .on = FT_UD)
{
	lab_netem("loss 10%");
	ping_pong(ft_sleep_until, 40);
	lab_restore();
}

/* A wait that polls reads the clock at every turn, to know when to stop. */
static atomic_long clock_reads;

static int counted_clock_gettime(clockid_t clock, struct timespec *now)
{
	clock_reads++;
	return clock_gettime(clock, now);
}

/* Voluntary context switches: a thread makes one each time that it goes to sleep. */
static long sleeps(void)
{
	struct rusage usage;

	FT_SYS(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw;
}

/*
 * An idle wait must sleep, and must neither wake nor poll often. The first periods may still hold
 * work, such as UD's acknowledgements, so it tries several. A wait that spins fails in all of them.
 */
LAB_TEST(sleep, is_idle, .on = LAB_VERBS)
{
	enum { PERIOD_MS = 1000, PERIODS_MAX = 5, SLEEPS_MAX = 10, CLOCK_READS_MAX = 1000 };
	struct ft_node *node = ft_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	struct fi_cq_tagged_entry entry;
	bool idle = false;

	USABLE(node);
	lab_hook("clock_gettime", counted_clock_gettime);
	ft_barrier();
	FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, 300), -FI_EAGAIN);
	for (int period = 0; period < PERIODS_MAX && !idle; period++) {
		long slept = -sleeps(), reads = -clock_reads;

		FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, PERIOD_MS), -FI_EAGAIN);
		slept += sleeps();
		reads += clock_reads;
		printf("%ld sleeps, %ld clock reads\n", slept, reads);
		idle = slept && slept <= SLEEPS_MAX && reads && reads <= CLOCK_READS_MAX;
	}
	FT_TRUE(idle);
}

static void write_and_read_back(struct ft_node *node)
{
	EACH_CLASS(len) {
		DONE(WRITE(node, .len = len, .key = KEY, .seed = len,
			   .flags = FI_DELIVERY_COMPLETE));
		READ_AS(READ(node, .len = len, .key = KEY), len);
	}
}

LAB_TEST(sleep, serves_rma, .on = LAB_VERBS)
{
	struct ft_node *node = lab_start_by_frames(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	struct xfer *end;

	xfer_window(node, LARGE);
	end = RECV(node);
	write_and_read_back(node);
	DONE(SEND(node));
	if (ft_is(1))
		ft_sleep_until(node, &end->op);
	FT_TRUE(lab_bytes(node, "get") + lab_bytes(node, "put"));
}

LAB_TEST(sleep, automatic_progress, .on = LAB_VERBS)
{
	struct ft_node *node =
		lab_start_by_frames(&(struct ft_setup){ .progress = FI_PROGRESS_AUTO });

	xfer_window(node, LARGE);
	write_and_read_back(node);
	ft_barrier_idle();
	FT_TRUE(lab_bytes(node, "get") + lab_bytes(node, "put"));
}
