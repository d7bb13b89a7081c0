/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of the frames that the verbs NIC keeps, because their receives are about to be posted. */
#include "verbs/lab.h"

enum { BURST = 30 };

static uint64_t mallocs;

static void *count_malloc(size_t size)
{
	mallocs++;
	return malloc(size);
}

/* The whole burst is sent first, and its receives are then posted one at a time. */
static void receive_a_burst(struct ft_node *node, char *buf, size_t len)
{
	ft_barrier_idle();
	for (int i = 0; i < 2 * BURST; i++) {
		struct ft_op op = { 0 };

		if (i == BURST)
			ft_barrier_idle();
		if (i / BURST != ft_rank)
			continue;
		if (ft_is(0)) {
			ft_fill(buf, len, i);
			FT_POST(fi_send(node->ep, buf, len, NULL, node->peer[1], &op));
		} else {
			FT_POST(fi_recv(node->ep, buf, len, NULL, FI_ADDR_UNSPEC, &op));
		}
		ft_done(&op);
		ft_verify(buf, len, i % BURST);
	}
}

LAB_TEST(deferred, frames_need_no_malloc, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = lab_map(MEDIUM);
	uint64_t unexpected;

	DELIVERED(SEND(node, .len = SMALL, .flags = FI_DELIVERY_COMPLETE),
		  RECV(node, .len = SMALL));
	ft_barrier();
	unexpected = ft_event(node, "unexpected");
	lab_hook("malloc", count_malloc);
	receive_a_burst(node, buf, 1000);
	/* A message that does become unexpected has an allocation of its own. */
	unexpected = ft_event(node, "unexpected") - unexpected;
	FT_CHECK(mallocs <= unexpected + 2, "%d calls, with %d messages unexpected", (int)mallocs,
		 (int)unexpected);
	ft_expect_path(node, "eager");
}
