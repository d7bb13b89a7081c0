/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends and receives, tagged and not, in every form and size. */
#include <stdlib.h>

#include "harness/xfer.h"

FT_TEST(msg, hello, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send = SEND(node, .len = SMALL);

	DELIVERED(send, RECV(node, .len = SMALL));
	ft_expect_path(node, "eager");
}

FT_TEST(msg, rendezvous, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send = SEND(node, .len = LARGE);

	DELIVERED(send, RECV(node, .len = LARGE));
	ft_expect_rendezvous(node);
	FT_EQ(ft_path_ops(node, NULL, "eager"), 0);
}

/* One message, whose receive is posted before it is sent or after it has arrived. */
static void pass(struct ft_node *node, struct xfer out, struct xfer in, bool expected)
{
	uint64_t unexpected = ft_event(node, "unexpected");
	struct xfer *send, *recv = NULL;

	ft_case("%zu bytes by form %d into %zu by form %d, %s, %s", out.len, out.form, in.len,
		in.form, out.tagged ? "tagged" : "untagged", expected ? "expected" : "unexpected");
	in.kind = XFER_RECV;
	in.tagged = out.tagged;
	in.tag = out.tag = out.len * UINT64_C(0x0123456789abcdef);
	out.data = ~out.tag;
	if (expected)
		recv = FT_AT(xfer_post(xfer_new(node, &in)));
	ft_barrier();
	send = FT_AT(xfer_post(xfer_new(node, &out)));
	if (!expected) {
		UNEXPECTED(node, 1, unexpected + 1);
		recv = FT_AT(xfer_post(xfer_new(node, &in)));
	}
	DELIVERED(send, recv);
}

static void sweep(bool tagged, bool expected)
{
	struct ft_node *node = ft_start(NULL);
	unsigned int turn = 0;

	EACH_SIZE(len) {
		for (enum xfer_form form = 0; form < (len > INJECT_SIZE ? INJECT : FORMS); form++) {
			struct xfer out = { .len = len, .form = form, .tagged = tagged };
			struct xfer in = { .len = len + turn % 2 * 9, .form = turn % 5 % 3 };

			if (form == MESSAGE && turn % 4 < 2)
				out.flags = FI_REMOTE_CQ_DATA;
			turn++;
			if (!ft_opt.slow || len < MEDIUM || turn % 3 == 0)
				pass(node, out, in, expected);
		}
	}
	FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
	ft_expect_path(node, "eager");
	ft_expect_rendezvous(node);
}

FT_TEST(msg, expected, .on = FT_ANY)
{
	sweep(false, true);
}

FT_TEST(msg, unexpected, .on = FT_ANY)
{
	sweep(false, false);
}

FT_TEST(tagged, expected, .on = FT_ANY)
{
	sweep(true, true);
}

FT_TEST(tagged, unexpected, .on = FT_ANY)
{
	sweep(true, false);
}

FT_TEST(msg, truncated, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);

	EACH_CLASS(len) {
		const size_t rooms[] = { 0, 1, len / 2, len - 1 };

		for (unsigned int i = 0; i < 4 * FT_COUNT(rooms); i++)
			pass(node,
			     (struct xfer){ .len = len, .form = i % INJECT, .tagged = i / 4 % 2 },
			     (struct xfer){ .len = rooms[(i + i / 4) % 4], .form = i % 3 }, i / 8);
	}
	ft_expect_rendezvous(node);
	USABLE(node);
}

/* The threshold applies to the sum of the pieces, and is the first size to go by rendezvous. */
FT_TEST(msg, threshold, .on = FT_ANY)
{
	enum { THRESHOLD = 20000 };
	struct xfer in = { .len = THRESHOLD };
	uint64_t ends = ft_ranks == 1 ? 2 : 1;
	struct ft_node *node;

	setenv("FI_ZRNDV_RNDV_THRESHOLD", "20000", true);
	node = ft_start(NULL);
	pass(node, (struct xfer){ .len = THRESHOLD - 1, .form = VECTOR }, in, true);
	FT_EQ(ft_path_ops(node, NULL, NULL), ends);
	FT_EQ(ft_path_bytes(node, NULL, "eager"), ends * (THRESHOLD - 1));
	pass(node, (struct xfer){ .len = THRESHOLD, .form = VECTOR }, in, true);
	FT_EQ(ft_path_ops(node, NULL, "eager"), ends);
	FT_EQ(ft_path_bytes(node, NULL, NULL), ends * (2 * THRESHOLD - 1));
	ft_expect_rendezvous(node);
}

FT_TEST(msg, no_buffer, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct ft_op send[3] = { 0 }, recv[4] = { 0 };
	struct fi_msg_tagged out = { .addr = node->peer[1], .context = &send[2] };
	struct fi_msg_tagged in = { .addr = FI_ADDR_UNSPEC, .context = &recv[3] };

	if (ft_is(0)) {
		FT_POST(fi_send(node->ep, NULL, 0, NULL, node->peer[1], &send[0]));
		FT_POST(fi_sendv(node->ep, NULL, NULL, 0, node->peer[1], &send[1]));
		FT_POST(fi_tsendmsg(node->ep, &out, 0));
		FT_POST(fi_tinject(node->ep, NULL, 0, node->peer[1], 0));
	}
	if (ft_is(1)) {
		FT_POST(fi_recvv(node->ep, NULL, NULL, 0, FI_ADDR_UNSPEC, &recv[0]));
		FT_POST(fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &recv[1]));
		FT_POST(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, &recv[2]));
		FT_POST(fi_trecvmsg(node->ep, &in, 0));
	}
	for (size_t i = 0; ft_is(1) && i < FT_COUNT(recv); i++) {
		ft_done(&recv[i]);
		FT_EQ(recv[i].entry.len, 0);
	}
	for (size_t i = 0; ft_is(0) && i < FT_COUNT(send); i++)
		ft_done(&send[i]);
	ft_expect_path(node, "eager");
}

/* Messages match in the order sent, whichever protocol each takes. */
FT_TEST(msg, order, .on = FT_ANY)
{
	enum { COUNT = 24 };
	struct ft_node *node = ft_start(NULL);
	struct xfer *send[COUNT], *recv[COUNT];

	for (int round = 0; round < 4; round++) {
		bool tagged = round % 2, expected = round / 2;

		for (int i = 0; i < COUNT && expected; i++)
			recv[i] = RECV(node, .len = xfer_classes[2 - i % 3], .tagged = tagged);
		ft_barrier();
		for (int i = 0; i < COUNT; i++)
			send[i] = SEND(node, .len = xfer_classes[2 - i % 3], .tagged = tagged);
		for (int i = 0; i < COUNT && !expected; i++)
			recv[i] = RECV(node, .len = xfer_classes[2 - i % 3], .tagged = tagged);
		for (int i = COUNT - 1; i >= 0; i--)
			DELIVERED(send[i], recv[i]);
	}
	ft_expect_path(node, "eager");
	ft_expect_rendezvous(node);
}

/* The flag frees the buffer at once, even with no connection yet, and there is a completion. */
FT_TEST(msg, inject_flag, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);

	for (int i = 0; i < 8; i++) {
		struct xfer out = { .len = i % 4 < 2 ? INJECT_SIZE : SMALL,
				    .form = MESSAGE,
				    .tagged = i % 2,
				    .flags = FI_INJECT | (i < 4 ? 0 : FI_DELIVERY_COMPLETE) };

		pass(node, out, (struct xfer){ .len = INJECT_SIZE }, false);
	}
	ft_expect_path(node, "eager");
}

/* Both sides send first, and more than any ring or socket holds. */
FT_TEST(msg, head_to_head)
{
	enum { COUNT = 3000 };
	struct ft_node *node = ft_start(NULL);
	size_t count = ft_scale(COUNT, COUNT / 10);
	struct xfer *send[COUNT][2];

	for (size_t i = 0; i < 2 * count; i++)
		send[i / 2][i % 2] = SEND(node, .from = i % 2, .tagged = true, .tag = i / 2,
					  .len = i / 2 % 500 ? MEDIUM : LARGE);
	for (size_t i = count; i--;) {
		struct xfer *theirs = send[i][!ft_rank];

		RECEIVED(RECV(node, .from = !ft_rank, .tagged = true, .tag = i, .len = theirs->len),
			 theirs);
	}
	for (size_t i = 0; i < 2 * count; i++)
		DONE(send[i / 2][i % 2]);
	ft_expect_rendezvous(node);
}

/* A small message passes a large one that nobody has asked for, and one that is under way. */
FT_TEST(msg, overtaking, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	size_t huge = ft_scale(64, 16) * FT_MIB;
	struct xfer *big = SEND(node, .len = huge, .tagged = true, .tag = 1);
	struct xfer *small = SEND(node, .len = SMALL, .tagged = true, .tag = 2);
	struct xfer *big_recv, *small_recv;

	DELIVERED(small, RECV(node, .len = SMALL, .tagged = true, .tag = 2));
	PENDING(big);
	big_recv = RECV(node, .len = huge, .tagged = true, .tag = 1);
	small_recv = RECV(node, .len = SMALL);
	/* Each side takes single turns, so that the order does not depend on the scheduler. */
	for (int rank = 1; rank >= 0; rank--) {
		if (ft_is(rank))
			ft_poll(node);
		ft_barrier_idle();
	}
	small = SEND(node, .len = SMALL);
	ft_barrier_idle();
	RECEIVED(small_recv, small);
	FT_CHECK(!big_recv->op.done, "%zu bytes held up %d", huge, SMALL);
	DONE(small);
	DELIVERED(big, big_recv);
	ft_expect_rendezvous(node);
}

/* A batch leaves with its last member, or with a call that fails, and needs no later call. */
FT_TEST(msg, more)
{
	enum { COUNT = 5 };
	struct ft_node *node = ft_start(NULL);
	struct xfer *send[COUNT];
	char byte = 0;

	USABLE(node);
	for (int fails = 0; fails < 2; fails++) {
		ft_barrier();
		for (int i = 0; i < COUNT; i++)
			send[i] = SEND(node, .len = SMALL,
				       .flags = fails || i < COUNT - 1 ? FI_MORE : 0);
		if (ft_is(0) && fails)
			FT_RET(fi_inject(node->ep, &byte, 1, FI_ADDR_NOTAVAIL), -FI_EINVAL);
		for (int i = 0; i < COUNT; i++)
			RECEIVED(RECV(node, .len = SMALL), send[i]);
		ft_barrier_idle();
		for (int i = 0; i < COUNT; i++)
			DONE(send[i]);
	}
}

/* On a connection with room, a message that owes no completion is gone when the call returns. */
FT_TEST(msg, inject_needs_no_later_call)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send;

	USABLE(node);
	for (int i = 0; i < 10; i++) {
		send = SEND(node, .len = i % 2 ? INJECT_SIZE : SMALL, .form = INJECT,
			    .tagged = i % 3);
		DELIVERED(send, RECV(node, .len = INJECT_SIZE, .tagged = i % 3));
		ft_barrier_idle();
	}
}

FT_TEST(msg, own_endpoint)
{
	struct ft_node *node = ft_start(NULL);
	fi_addr_t *me = &node->peer[ft_rank];

	node->peer[!ft_rank] = *me;
	EACH_CLASS(len) {
		struct xfer *send = SEND(node, .from = ft_rank, .len = len, .form = VECTOR);

		DELIVERED(send, RECV(node, .from = !ft_rank, .len = len, .form = VECTOR));
	}
	FT_TRUE(ft_path_ops(node, "self", "eager"));
	FT_EQ(ft_path_ops(node, ft_opt.transport_name, NULL), 0);
}
