/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of the upgrade from TCP to verbs, and of the fallback when a resource is missing: to UD, to
 * TCP, or from get to copy.
 */
#include <infiniband/verbs.h>

#include "verbs/lab.h"

static struct ft_node *start_with(const char *transports)
{
	lab_set("TRANSPORTS", transports);
	return ft_start(&(struct ft_setup){ .any_path = true });
}

/* The transport under test, and TCP. */
static const char *or_tcp(void)
{
	return ft_opt.transport == FT_RC ? "rc,tcp" : "ud,tcp";
}

/* Collective: streams messages until both ranks have had some by this transport. */
static void stream_until(struct ft_node *node, const char *transport)
{
	bool mine, all[FT_RANKS_MAX];

	do {
		STREAM(node, 10);
		mine = ft_path_ops(node, transport, NULL);
		ft_allgather(&mine, sizeof(mine), all);
	} while (!all[0] || !all[1]);
}

static void exchange(struct ft_node *node)
{
	for (int from = 0; from < 2; from++)
		DELIVERED(SEND(node, .from = from, .len = LAB_LONG),
			  RECV(node, .from = from, .len = LAB_LONG));
}

static void expect_tcp(struct ft_node *node)
{
	exchange(node);
	FT_UNTIL(ft_event(node, "tcp_fallback"));
	exchange(node);
	FT_EQ(ft_event(node, "tcp_fallback"), 1);
	FT_EQ(ft_path_ops(node, "tcp", NULL), ft_path_ops(node, NULL, NULL));
}

LAB_TEST(upgrade, keeps_order, .on = LAB_VERBS)
{
	for (int round = 0; round < 3; round++) {
		struct ft_node *node = start_with(or_tcp());

		/* A slower probe makes the upgrade come later in the stream. */
		if (round == 2)
			lab_netem("delay 10ms");
		stream_until(node, ft_opt.transport_name);
		STREAM(node, 10);
		FT_TRUE(ft_path_ops(node, "tcp", NULL));
		FT_TRUE(lab_total(node, ft_opt.transport == FT_RC ? "rdma_read" : "ud_zcopy"));
		ft_close(node);
	}
}

/* An RTS in each direction goes by TCP, and finds its receive only after the upgrade. */
LAB_TEST(upgrade, with_rendezvous_waiting, .on = LAB_VERBS)
{
	struct ft_node *node = start_with(or_tcp());
	struct xfer *there = TSEND(node, .len = LARGE);
	struct xfer *back = TSEND(node, .from = 1, .len = LARGE);

	stream_until(node, ft_opt.transport_name);
	DELIVERED(there, TRECV(node, .len = LARGE));
	DELIVERED(back, TRECV(node, .from = 1, .len = LARGE));
}

LAB_TEST(upgrade, prefers_rc, .on = FT_RC)
{
	struct ft_node *node = start_with("rc,ud,tcp");

	stream_until(node, "rc");
	FT_EQ(ft_path_ops(node, "ud", NULL), 0);
}

LAB_TEST(upgrade, past_the_rc_limit, .on = FT_UD, .ranks = 3)
{
	struct ft_node *node;

	if (ft_is(0))
		lab_set("RC_LIMIT", "1");
	node = start_with("rc,ud");
	for (int to = 1; to < 3; to++)
		DELIVERED(SEND(node, .to = to, .len = LARGE), RECV(node, .to = to, .len = LARGE));
	FT_EQ(ft_path_bytes(node, "rc", "get"), ft_is(2) ? 0 : LARGE);
	FT_EQ(ft_path_bytes(node, "ud", "get"), ft_is(1) ? 0 : LARGE);
	FT_EQ(ft_event(node, "rc_full"), ft_is(0));
}

static struct ibv_qp *refuse_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	errno = ENOMEM;
	return NULL;
}

static struct ibv_qp *refuse_rc_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return attr->qp_type == IBV_QPT_RC ? refuse_qp(pd, attr) : ibv_create_qp(pd, attr);
}

LAB_TEST(fallback, no_rc_queue_pair, .on = FT_UD)
{
	if (ft_is(1))
		lab_hook("ibv_create_qp", refuse_rc_qp);
	stream_until(start_with("rc,ud,tcp"), "ud");
}

LAB_TEST(fallback, no_queue_pair, .on = LAB_VERBS)
{
	if (ft_is(1))
		lab_hook("ibv_create_qp", refuse_qp);
	expect_tcp(start_with(or_tcp()));
	FT_EQ(ft_output_count("is reached by TCP: cannot make a queue pair"), 1);
}

LAB_TEST(fallback, no_port, .on = FT_RC)
{
	lab_set("IFACE", "lo");
	expect_tcp(start_with("rc,ud,tcp"));
	ft_barrier();
	FT_EQ(ft_output_count("is reached by TCP: no active RDMA port"), 2);
}

static struct ibv_device **list_no_device(int *count)
{
	errno = ENOSYS;
	return NULL;
}

LAB_TEST(fallback, no_device, .on = FT_RC)
{
	struct ft_node *node;

	if (ft_is(1))
		lab_hook("ibv_get_device_list", list_no_device);
	node = start_with("rc,ud,tcp");
	exchange(node);
	FT_UNTIL(ft_event(node, "tcp_fallback") == ft_is(0));
	ft_barrier();
	FT_EQ(ft_path_ops(node, "tcp", NULL), ft_path_ops(node, NULL, NULL));
	FT_EQ(ft_output_count("is reached by TCP: this host has no RDMA device"), 1);
}

LAB_TEST(fallback, no_locked_memory, .on = FT_RC)
{
	if (ft_is(0))
		lab_drop_root(0);
	expect_tcp(start_with("rc,ud,tcp"));
	FT_EQ(ft_output_count("is reached by TCP: cannot register buffers (see ulimit -l)"), 1);
}

/* As behind a switch that passes TCP and drops RoCE. */
LAB_TEST(fallback, probe_is_lost, .on = FT_RC)
{
	lab_netem("loss 100%");
	lab_set("PEER_TIMEOUT", "1s");
	expect_tcp(start_with("rc,ud,tcp"));
}

LAB_TEST(fallback, tcp_is_not_allowed, .on = LAB_VERBS)
{
	struct ft_node *node;

	if (ft_is(0))
		lab_hook("ibv_create_qp", refuse_qp);
	node = ft_start(NULL);
	if (ft_is(0)) {
		struct xfer *send = SEND(node, .len = SMALL);

		ft_failed(&send->op, FI_ENETUNREACH);
		FT_CHECK(strstr(send->op.error, "queue pair"), "%s", send->op.error);
	}
}

LAB_TEST(fallback, no_zero_copy_queue_pair, .on = FT_UD)
{
	struct ft_node *node;

	lab_set("UD_ZCOPY_QPS", "0");
	node = ft_start(NULL);
	MOVE(node, 0, lab_map(LARGE), LARGE);
	FT_EQ(ft_event(node, "ud_pool_empty") > 0, ft_is(1));
	FT_EQ(lab_bytes(node, "copy"), LARGE);
}

/* The only zero-copy QP waits for a sender that does not poll. Another's message must not wait. */
LAB_TEST(fallback, zero_copy_pool_is_busy, .on = FT_UD, .ranks = 3)
{
	struct xfer *slow, *slow_recv;
	struct ft_node *node;

	lab_set("UD_ZCOPY_QPS", "1");
	node = ft_start(NULL);
	slow = TSEND(node, .from = 1, .len = LAB_LONG);
	UNEXPECTED(node, 0, 1);
	ft_barrier_idle();
	slow_recv = TRECV(node, .from = 1, .len = LAB_LONG);
	DELIVERED(SEND(node, .from = 2, .len = LAB_LONG), RECV(node, .from = 2, .len = LAB_LONG));
	ft_barrier_idle();
	DELIVERED(slow, slow_recv);
	FT_EQ(lab_total(node, "ud_pool_empty"), 1);
	FT_EQ(lab_total(node, "ud_zcopy"), 1);
}

/* Rank 0 may lock too little for the message, as sender and as receiver, but enough for parts. */
LAB_TEST(fallback, memlock, .on = LAB_VERBS)
{
	enum { LIMIT = 2 * FT_MIB, LEN = LIMIT + FT_MIB };
	char *buf = lab_map(LEN);
	struct ft_node *node;

	if (ft_is(0))
		lab_drop_root(LIMIT);
	node = ft_start(NULL);
	MOVE(node, 0, buf, LEN);
	MOVE(node, 1, buf, LEN);
	FT_EQ(lab_bytes(node, "copy"), 2 * LEN);
	FT_EQ(ft_event(node, "reg_failed") >= 2, ft_is(0));

	/* Together these exceed the limit, so the cache has to evict. */
	for (size_t at = 0; at + LAB_LONG <= LEN; at += LAB_LONG)
		MOVE(node, 0, buf + at, LAB_LONG);
	FT_EQ(lab_bytes(node, "get"), LEN / LAB_LONG * LAB_LONG);
	FT_EQ(ft_event(node, "reg_evicted") > 0, ft_is(0));
}
