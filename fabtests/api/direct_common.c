/* SPDX-License-Identifier: BSD-2-Clause */
/* Starting a test of direct RMA, and stopping its target or making it seem to poll. */
#include "api/direct_common.h"

#include <sched.h>
#include <signal.h>
#include <time.h>

#include "harness/hook.h"
#include "harness/stop.h"

struct ft_node *start_direct(uint64_t order, struct ft_setup setup)
{
	struct ft_node *node;

	if (strcmp(ft_opt.mover, "auto") || !strcmp(ft_opt.single_copy, "none"))
		ft_skip("these settings rule direct operations out");
	unsetenv("FI_ZRNDV_AUTO_PROGRESS");
	if (!setup.hints)
		setup.hints = ft_hints();
	setup.hints->tx_attr->msg_order |= order;
	node = ft_start(&setup);
	USABLE(node);
	ft_barrier();
	return node;
}

bool needs_grants(void)
{
	return ft_opt.transport != FT_SHM || !strcmp(ft_opt.single_copy, "knem");
}

void need_cma(void)
{
	if (strcmp(ft_opt.single_copy, "auto") && strcmp(ft_opt.single_copy, "cma"))
		ft_skip("it intercepts the calls of CMA");
}

void need_two_cpus(void)
{
	cpu_set_t cpus;

	FT_SYS(sched_getaffinity(0, sizeof(cpus), &cpus));
	if (CPU_COUNT(&cpus) < 2)
		ft_skip("the target can poll beside the initiator only on a second CPU");
}

void first_use(struct ft_node *node, uint64_t key)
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

char *window(struct ft_node *node, size_t len)
{
	char *buf = xfer_window(node, len);

	first_use(node, KEY);
	return buf;
}

void stop_target(void)
{
	ft_barrier_idle();
	if (ft_is(0))
		ft_stop(1);
}

void resume_target(void)
{
	if (ft_is(0))
		FT_SYS(kill(ft_pid(1), SIGCONT));
	ft_barrier_idle();
}

uint64_t direct_ops(struct ft_node *node)
{
	return ft_path_ops(node, ft_opt.transport_name, "direct");
}

uint64_t direct_bytes(struct ft_node *node)
{
	return ft_path_bytes(node, ft_opt.transport_name, "direct");
}

void expect_direct(struct ft_node *node, uint64_t ops)
{
	if (ft_is(0))
		FT_EQ(direct_ops(node), ops);
}

void lure_into_frames(struct ft_node *node)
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

void freeze_clock(struct ft_node *node)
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

void thaw_clock(void)
{
	if (ft_is(0))
		board->frozen_ns = 0;
}
