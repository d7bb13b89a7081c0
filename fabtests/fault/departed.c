/* SPDX-License-Identifier: BSD-2-Clause */
/* A client that has only ever sent to us dies before we first direct a receive at it. */
#include "fault/traffic.h"
#include "harness/scalable.h"
#include "harness/shared.h"
#include "harness/xfer.h"

enum { VICTIM, SURVIVOR };

/* Returns in the survivor alone, once `at` has lost the victim. */
static void outlive(struct ft_node *at)
{
	ft_barrier();
	if (ft_rank == VICTIM)
		ft_kill(VICTIM);
	FT_UNTIL(ft_event(at, "peer_lost"));
	ft_expect_path(at, "eager");
}

static void expect_dead(struct ft_node *node, fi_addr_t addr)
{
	for (int i = 0; i < 2; i++) {
		struct ft_op op = { 0 };

		FT_POST(fi_trecv(node->ep, NULL, 0, NULL, addr, 0, 0, &op));
		ft_failed(&op, FI_ECONNRESET);
	}
}

/* A sockaddr has no token. */
FT_TEST(departed, with_its_address_in_the_av, .seconds = 20)
{
	struct ft_setup setup = { .hints = ft_hints() };
	struct ft_node *node;
	struct xfer *send;

	setup.hints->addr_format = FI_SOCKADDR_IN;
	node = ft_start(&setup);
	send = SEND(node, .len = SMALL);
	DELIVERED(send, RECV(node, .len = SMALL));
	outlive(node);
	expect_dead(node, node->peer[VICTIM]);
}

FT_TEST(departed, before_its_address_is_inserted, .seconds = 20)
{
	struct ft_node *node = ft_start_with_empty_av(NULL);

	if (ft_rank == VICTIM)
		fault_send(node, ft_insert(node, &node->name[SURVIVOR]), SMALL, 1);
	else
		fault_receive(node, FI_ADDR_UNSPEC, SMALL, 1);
	outlive(node);
	expect_dead(node, ft_insert(node, &node->name[VICTIM]));
}

FT_TEST(departed, is_named_by_a_context_that_never_sent, .seconds = 20)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, 3);
	struct xfer *send = SEND(sep->tx[1], .len = SMALL);

	DELIVERED(send, RECV(sep->rx[1], .len = SMALL));
	outlive(sep->rx[1]);
	expect_dead(sep->rx[1], ft_rx_addr(sep, VICTIM, 2));
	ft_scalable_close(sep, false);
}

FT_TEST(departed, is_named_by_a_shared_receive, .seconds = 20)
{
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct ft_node *first = sharing->member[0];
	struct ft_op op = { 0 };

	if (ft_rank == VICTIM) {
		fault_send(first, first->peer[SURVIVOR], 0, 1);
	} else {
		fault_forget(first, first->peer[VICTIM]);
		FT_POST(fi_trecv(sharing->srx.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, &op));
		ft_done(&op);
	}
	outlive(first);
	expect_dead(&sharing->srx, ft_insert(first, &first->name[VICTIM]));
	ft_sharing_close(sharing);
}
