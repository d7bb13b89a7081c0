/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_DGRAM: its messages, its limit, and that no send waits for a peer. */
#include "harness/xfer.h"

#define DGRAM(...) (&(struct ft_setup){ .type = FI_EP_DGRAM, __VA_ARGS__ })

FT_TEST(datagram, every_form, .on = FT_ANY)
{
	static const size_t lengths[] = { 0, 1, SMALL, INJECT_SIZE };
	struct ft_node *node = ft_start(DGRAM());

	for (size_t i = 0; i < 2 * FORMS * FT_COUNT(lengths); i++) {
		size_t len = lengths[i / 2 / FORMS];
		struct xfer *send = SEND(node, .len = len, .form = i / 2 % FORMS, .tagged = i % 2,
					 .tag = i, .data = i);

		DELIVERED(send,
			  RECV(node, .len = len, .tagged = i % 2, .tag = i, .directed = true));
	}
	ft_expect_path(node, "eager");
	FT_EQ(ft_event(node, "datagram_dropped"), 0);
}

FT_TEST(datagram, limits, .on = FT_ANY)
{
	struct ft_node *node = ft_start(DGRAM());
	char *buf = ft_alloc(LARGE);
	struct xfer *send;

	FT_EQ(node->info->ep_attr->max_msg_size, INJECT_SIZE);
	for (int connected = 0; connected < 2; connected++) {
		FT_RET(fi_send(node->ep, buf, INJECT_SIZE + 1, NULL, node->peer[1], NULL),
		       -FI_EMSGSIZE);
		FT_RET(fi_tsend(node->ep, buf, LARGE, NULL, node->peer[1], 0, NULL), -FI_EMSGSIZE);
		FT_RET(fi_write(node->ep, buf, 1, NULL, node->peer[1], 0, KEY, NULL),
		       -FI_EOPNOTSUPP);
		FT_RET(fi_inject(node->ep, buf, 1, 999), -FI_EINVAL);
		send = SEND(node, .len = SMALL);
		DELIVERED(send, RECV(node, .len = SMALL - 1));
	}
}

FT_TEST(datagram, no_completion_level_waits_for_the_peer)
{
	static const uint64_t levels[] = { 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
					   FI_MATCH_COMPLETE };
	struct ft_setup *setup = DGRAM(.hints = ft_hints(), .counters = true);
	struct xfer *send[2 * FT_COUNT(levels)];
	struct ft_node *node;

	setup->hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	node = ft_start(setup);
	for (int connected = 0; connected < 2; connected++) {
		for (size_t i = 0; i < FT_COUNT(send); i++) {
			send[i] = SEND(node, .len = SMALL, .tagged = i % 2, .flags = levels[i / 2]);
			if (ft_is(0))
				ft_done(&send[i]->op);
		}
		ft_barrier_idle();
		for (size_t i = 0; i < FT_COUNT(send); i++)
			DELIVERED(send[i], RECV(node, .len = SMALL, .tagged = i % 2));
		ft_barrier();
	}
	FT_EQ(fi_cntr_read(node->cntr[ft_is(0) ? FT_SEND : FT_RECV]), 2 * FT_COUNT(send));
}

/* It would drop messages that their sender was promised would arrive. */
FT_TEST(datagram, refuses_a_reliable_peer)
{
	struct ft_node *node = ft_start(ft_is(0) ? NULL : DGRAM());
	struct xfer *send = SEND(node, .len = SMALL, .flags = FI_TRANSMIT_COMPLETE);

	if (ft_is(0)) {
		ft_failed(&send->op, FI_ECONNREFUSED);
		FT_CHECK(strstr(send->op.error, "FI_EP_DGRAM"), "the error is: %s", send->op.error);
	}
	ft_barrier();
	FT_EQ(ft_event(node, "unexpected"), 0);
}
