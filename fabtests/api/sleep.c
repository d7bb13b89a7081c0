/* SPDX-License-Identifier: BSD-2-Clause */
/* A blocked process uses under 2% of a core, whatever it blocks in. --verbose shows the figures. */
#include <poll.h>
#include <stdio.h>

#include "harness/xfer.h"

enum { SPELL_MS = 100, SPELLS_MAX = 20 };

static void in_sread(struct ft_node *node)
{
	struct fi_cq_tagged_entry entry;

	/* It takes no entry, so those that come are left for the harness. */
	fi_cq_sread(node->cq, &entry, 0, NULL, SPELL_MS);
	ft_poll(node);
}

static void in_cntr_wait(struct ft_node *node)
{
	FT_RET(fi_cntr_wait(node->cntr[FT_READ], 1, SPELL_MS), -FI_ETIMEDOUT);
}

static void in_poll(struct ft_node *node)
{
	struct pollfd fd = { .events = POLLIN };

	FT_OK(fi_control(&node->cq->fid, FI_GETWAIT, &fd.fd));
	if (!fi_trywait(node->fabric, &(struct fid *){ &node->cq->fid }, 1))
		poll(&fd, 1, SPELL_MS);
	ft_poll(node);
}

static void in_eq_sread(struct ft_node *node)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_eq_entry entry;
	struct fid_eq *eq;
	uint32_t event;

	FT_OK(fi_eq_open(node->fabric, &attr, &eq, NULL));
	FT_RET(fi_eq_sread(eq, &event, &entry, sizeof(entry), SPELL_MS, 0), -FI_EAGAIN);
	FT_OK(fi_close(&eq->fid));
}

/* The first spells may hold real work. A wait that spins fails them all. */
static void expect_rest(struct ft_node *node, const char *name, void (*block)(struct ft_node *))
{
	double share = 1, limit = (double)ft_scale(2, 20) / 100;

	for (int spell = 0; spell < SPELLS_MAX && share >= limit; spell++) {
		double start = ft_now(), before = ft_cpu_time();

		while (ft_now() - start < SPELL_MS / 1e3)
			block(node);
		share = (ft_cpu_time() - before) / (ft_now() - start);
	}
	printf("%s used %.2f%% of a core\n", name, 100 * share);
	FT_CHECK(share < limit, "%s does not sleep", name);
}

/* Rank 1 makes no call meanwhile. */
static void block_in_each(struct ft_node *node)
{
	ft_barrier_idle();
	if (ft_is(0)) {
		expect_rest(node, "fi_cq_sread", in_sread);
		expect_rest(node, "fi_cntr_wait", in_cntr_wait);
		expect_rest(node, "poll", in_poll);
		expect_rest(node, "fi_eq_sread", in_eq_sread);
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
