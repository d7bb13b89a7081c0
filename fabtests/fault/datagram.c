/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_DGRAM under floods and deaths: it drops, within a bound on memory, and goes on. */
#include <stdlib.h>

#include "fault/traffic.h"
#include "harness/usage.h"

enum { LEN = 4000, FLOOD = 20000 }; /* 76 MiB */
#define MEMORY_MAX (ft_opt.slow ? 64 * FT_MIB : 24 * FT_MIB)
#define LAST_TAG (UINT64_C(1) << 40)

#define DGRAM(...) (&(struct ft_setup){ .type = FI_EP_DGRAM, __VA_ARGS__ })

/* No call is refused, and every send completes, whatever the receiver does. */
static void flood(struct ft_node *node, fi_addr_t peer, uint64_t count)
{
	char *buf = ft_alloc(LEN);

	for (uint64_t n = 0; n < count; n++) {
		struct ft_op op = { 0 };

		ft_fill(buf, LEN, n + 1);
		FT_OK(fi_tsend(node->ep, buf, LEN, NULL, peer, n, &op));
		ft_poll(node);
		FT_TRUE(op.done && !op.entry.err);
	}
}

/* Takes what has been kept, which is a small part, whole and in order. */
static void drain(struct ft_node *node, uint64_t kept)
{
	uint64_t next = 0;
	char *buf = ft_alloc(LEN);

	for (uint64_t i = 0; i < kept; i++) {
		struct ft_op op = { 0 };

		FT_POST(fi_trecv(node->ep, buf, LEN, NULL, FI_ADDR_UNSPEC, 0, LAST_TAG - 1, &op));
		ft_done(&op);
		FT_TRUE(op.entry.tag >= next);
		ft_verify(buf, LEN, op.entry.tag + 1);
		next = op.entry.tag + 1;
	}
	FT_TRUE(kept && kept < FLOOD / 10);
}

static void flood_and_count(bool receiver_polls)
{
	struct ft_node *node = ft_start(DGRAM());
	uint64_t *dropped_by_sender = (void *)fault_board->rest, kept;
	size_t before;

	fault_connect(node, node->peer[!ft_rank]);
	kept = ft_event(node, "unexpected");
	before = ft_usage().memory;
	ft_barrier();
	if (ft_is(1)) {
		flood(node, node->peer[0], FLOOD);
		*dropped_by_sender = ft_event(node, "datagram_dropped");
		FT_TRUE(receiver_polls || *dropped_by_sender);
	}
	FT_AT(ft_barrier_wait(receiver_polls));
	if (ft_is(0))
		FT_UNTIL(*dropped_by_sender + ft_event(node, "datagram_dropped") +
				 ft_event(node, "unexpected") - kept ==
			 FLOOD);
	FT_CHECK(ft_usage().memory < before + MEMORY_MAX, "the flood cost %zu MiB",
		 (ft_usage().memory - before) / FT_MIB);
	if (ft_is(0))
		drain(node, ft_event(node, "unexpected") - kept);
	ft_barrier();
	fault_connect(node, node->peer[!ft_rank]);
	ft_expect_path(node, "eager");
}

FT_TEST(datagram, flood_with_no_receives)
{
	flood_and_count(true);
}

FT_TEST(datagram, flood_of_a_peer_that_computes)
{
	flood_and_count(false);
}

/* The receiver has a fixed port. It dies with datagrams unread, and another takes its place. */
FT_TEST(datagram, peer_killed_and_replaced, .ranks = 3)
{
	const char *service = ft_service();
	struct ft_setup *listening = DGRAM(.host = ft_host(0), .service = service);
	struct ft_node *node = ft_is(2) ? NULL : ft_open(ft_is(0) ? listening : DGRAM());
	fi_addr_t peer = ft_is(1) ? ft_insert_service(node, ft_host(0), service) : FI_ADDR_UNSPEC;

	ft_barrier_idle();
	if (ft_is(0))
		fault_receive(node, peer, 8, LAST_TAG);
	if (ft_is(1))
		fault_send(node, peer, 8, LAST_TAG);
	FT_AT(ft_barrier_wait(ft_is(1)));
	if (ft_is(1)) {
		flood(node, peer, 2000);
		ft_kill(0);
		FT_UNTIL(ft_event(node, "peer_lost"));
		flood(node, peer, 100);
		ft_progress_for(0.05);
		FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
		fault_step(1);
		while (fault_board->step < 2)
			fault_send(node, peer, 8, LAST_TAG);
		return;
	}
	fault_await_idle(1);
	node = ft_open(listening);
	fault_receive(node, peer, 8, LAST_TAG);
	ft_expect_path(node, "eager");
	fault_step(2);
}
