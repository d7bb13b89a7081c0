/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests that RC goes to the busiest peers. Rank 0 has room for one, which goes to the
 * rank that comes first.
 */
#include <infiniband/verbs.h>

#include "verbs/lab.h"

static struct ft_node *start_full(int first)
{
	struct ft_node *node;

	if (ft_is(0))
		lab_set("RC_LIMIT", "1");
	lab_set("TRANSPORTS", "rc,ud");
	node = ft_start(&(struct ft_setup){ .any_path = true });
	for (int i = 0, to = first; i < 2; i++, to = 3 - to) {
		DELIVERED(SEND(node, .to = to, .len = SMALL), RECV(node, .to = to, .len = SMALL));
		ft_barrier();
	}
	FT_EQ(ft_path_ops(node, "ud", NULL), !ft_is(first));
	return node;
}

/* Rank 0 registers a lap's worth of bytes, of which a short receive spares the lab all but a few.
 */
static void run_a_lap(struct ft_node *node, int peer)
{
	enum { LAP = 8 * FT_MIB };
	static char *buf;
	struct ft_op op = { 0 };

	buf = buf ? buf : lab_map(LAP);
	if (ft_is(0)) {
		FT_POST(fi_send(node->ep, buf, LAP, NULL, node->peer[peer], &op));
		ft_done(&op);
	} else if (ft_is(peer)) {
		FT_POST(fi_recv(node->ep, buf, SMALL, NULL, node->peer[0], &op));
		ft_failed(&op, FI_ETRUNC);
	}
}

/* Collective: messages go both ways between rank 0 and `peer`, and must arrive in order. */
static void chatter(struct ft_node *node, int peer)
{
	struct xfer *send[16], *recv[FT_COUNT(send)];

	run_a_lap(node, peer);
	for (size_t i = 0; i < FT_COUNT(send); i++) {
		int from = i % 2 ? peer : 0, to = peer - from;
		size_t len = i / 2 == 3 ? MEDIUM : 8 + i;

		recv[i] = RECV(node, .from = from, .to = to, .len = len, .directed = true);
		send[i] = SEND(node, .from = from, .to = to, .len = len);
		ft_drive();
	}
	for (size_t i = 0; i < FT_COUNT(send); i++)
		DELIVERED(send[i], recv[i]);
}

/* Collective: whether the condition holds at that rank. */
static bool holds_at(int rank, bool condition)
{
	bool all[FT_RANKS_MAX];

	ft_barrier();
	ft_allgather(&condition, sizeof(condition), all);
	return all[rank];
}

/* Collective: a rendezvous to `peer` must go by this transport alone. */
static void expect_on(struct ft_node *node, int peer, const char *transport)
{
	uint64_t before;

	chatter(node, peer);
	ft_barrier();
	before = ft_path_bytes(node, transport, "get");
	DELIVERED(SEND(node, .to = peer, .len = LAB_LONG), RECV(node, .to = peer, .len = LAB_LONG));
	FT_EQ(ft_path_bytes(node, transport, "get") - before,
	      ft_is(0) || ft_is(peer) ? LAB_LONG : 0);
}

static void chatter_until_promoted(struct ft_node *node, int peer)
{
	while (!holds_at(peer, ft_event(node, "rc_promoted")))
		chatter(node, peer);
}

LAB_TEST(busy, peers_trade_places_and_back, .on = FT_RC, .ranks = 3)
{
	struct ft_node *node = start_full(1);

	chatter_until_promoted(node, 2);
	expect_on(node, 2, "rc");
	expect_on(node, 1, "ud");
	chatter_until_promoted(node, 1);
	expect_on(node, 1, "rc");
	expect_on(node, 2, "ud");
	FT_EQ(ft_event(node, "rc_demoted"), ft_is(0) ? 2 : 1);
	FT_EQ(ft_event(node, "peer_lost"), 0);
}

/* The sender's registration holds it on the old link, while the receiver moves on. */
LAB_TEST(busy, rendezvous_waits_across_a_move, .on = FT_RC, .ranks = 3, .by_name = true)
{
	struct ft_node *node = start_full(1);
	struct xfer *waiting = TSEND(node, .from = 2, .len = LAB_LONG);

	while (!holds_at(0, ft_event(node, "rc_promoted")))
		chatter(node, 2);
	for (int i = 0; i < 3; i++)
		chatter(node, 2);
	FT_EQ(ft_event(node, "rc_promoted"), ft_is(0));
	DELIVERED(waiting, TRECV(node, .from = 2, .len = LAB_LONG));
	FT_UNTIL(ft_event(node, "rc_promoted") == !ft_is(1));
	expect_on(node, 2, "rc");
}

/* Half-way through a move, each side has two links to drain and close. */
LAB_TEST(busy, close_during_a_move_loses_nothing, .on = FT_RC, .ranks = 3)
{
	struct ft_node *node = start_full(1);
	struct xfer *send[5];

	TSEND(node, .from = 2, .len = LAB_LONG);
	while (!holds_at(0, ft_event(node, "rc_promoted")))
		chatter(node, 2);
	ft_barrier_idle();
	for (size_t i = 0; i < FT_COUNT(send); i++)
		send[i] = SEND(node, .to = 2, .len = SMALL + i, .form = INJECT);
	if (ft_is(0))
		ft_close(node);
	ft_barrier_idle();
	for (size_t i = 0; ft_is(2) && i < FT_COUNT(send); i++)
		RECEIVED(RECV(node, .to = 2, .len = SMALL + i), send[i]);
}

static unsigned int refusals;

static struct ibv_qp *refuse_rc_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	refusals += !attr->cap.max_inline_data;
	errno = ENOMEM;
	return attr->qp_type == IBV_QPT_RC ? NULL : ibv_create_qp(pd, attr);
}

LAB_TEST(busy, refused_move_is_tried_again, .on = FT_RC, .ranks = 3, .by_name = true)
{
	struct ft_node *node = start_full(1);

	if (ft_is(2))
		lab_hook("ibv_create_qp", refuse_rc_qp);
	while (!holds_at(0, ft_event(node, "rc_demoted")))
		chatter(node, 2);
	refusals = 0;
	while (!holds_at(2, refusals >= 2))
		chatter(node, 2);
	FT_EQ(ft_event(node, "rc_promoted"), 0);
	lab_hook("ibv_create_qp", ibv_create_qp);
	chatter_until_promoted(node, 2);
	expect_on(node, 2, "rc");
}

/* It takes a whole lap of short messages, which is costly under emulation. */
LAB_TEST(busy, frames_count_too, .on = FT_RC, .ranks = 3, .by_name = true, .seconds = 200)
{
	struct ft_node *node = start_full(1);

	while (!holds_at(2, ft_event(node, "rc_promoted"))) {
		struct xfer *send[100];

		for (size_t i = 0; i < FT_COUNT(send); i++)
			send[i] = SEND(node, .from = 2, .len = 8);
		for (size_t i = 0; i < FT_COUNT(send); i++)
			DELIVERED(send[i], RECV(node, .from = 2, .len = 8));
	}
	expect_on(node, 2, "rc");
}

/* Only rank 1 is across the veth link, and RC has never probed that path. */
LAB_TEST(busy, promotion_finds_a_smaller_mtu, .on = FT_RC, .ranks = 3, .by_name = true)
{
	struct ft_node *node;

	lab_drop_from(2048);
	lab_set("PEER_TIMEOUT", "3s");
	node = start_full(2);
	chatter_until_promoted(node, 1);
	expect_on(node, 1, "rc");
}
