/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of what only RC has: its probe, its receives and credits, and its RDMA queue pair. */
#include <infiniband/verbs.h>

#include "verbs/lab.h"

LAB_TEST(rc, path_has_a_smaller_mtu, .on = FT_RC)
{
	struct ft_node *node;

	lab_drop_from(2048);
	lab_set("PEER_TIMEOUT", "2s");
	node = ft_start(NULL);
	MOVE(node, 0, lab_map(4000), 4000);
	MOVE(node, 0, lab_map(LAB_LONG), LAB_LONG);
	FT_EQ(lab_bytes(node, "get"), LAB_LONG);
	FT_EQ(ft_event(node, "mtu_cut"), 1);
}

LAB_TEST(rc, path_takes_only_short_packets, .on = FT_RC, .by_name = true)
{
	struct ft_node *node;

	lab_drop_from(512);
	lab_set("PEER_TIMEOUT", "1s");
	lab_set("TRANSPORTS", "rc,tcp");
	node = ft_start(&(struct ft_setup){ .any_path = true });
	MOVE(node, 0, lab_map(4000), 4000);
	FT_UNTIL(ft_event(node, "tcp_fallback"));
	MOVE(node, 0, lab_map(4000), 4000);
	FT_EQ(ft_path_ops(node, "tcp", NULL), 2);
}

static int query_without_srq(struct ibv_context *context, struct ibv_device_attr *attr)
{
	int err = ibv_query_device(context, attr);

	attr->max_srq = attr->max_srq_wr = attr->max_srq_sge = 0;
	return err;
}

static struct ibv_srq *forbid_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	ft_fail("the device has no SRQ");
}

/* Collective: each rank from 1 up sends rank 0 so many messages, while it does not poll. */
static void flood(struct ft_node *node, int count)
{
	int senders = ft_ranks - 1;
	struct xfer **send = ft_alloc(senders * count * sizeof(*send));

	ft_barrier_idle();
	for (int i = 0; i < senders * count; i++)
		send[i] = SEND(node, .from = 1 + i % senders, .len = SMALL);
	if (!ft_is(0))
		ft_drive_for(0.1);
	ft_barrier_idle();
	for (int i = 0; i < senders * count; i++)
		DELIVERED(send[i],
			  RECV(node, .from = 1 + i % senders, .len = SMALL, .directed = true));
	ft_barrier();
}

static struct ft_node *start_for_floods(void)
{
	struct ft_node *node = ft_start(NULL);

	for (int from = 1; from < ft_ranks; from++)
		DELIVERED(SEND(node, .from = from), RECV(node, .from = from, .directed = true));
	ft_barrier();
	return node;
}

/* As Intel's E810 does. */
LAB_TEST(rc, without_an_srq, .on = FT_RC, .ranks = 3)
{
	uint64_t not_ready = lab_device_count("send_rnr_err");
	struct ft_node *node;

	if (ft_is(0)) {
		lab_hook("ibv_query_device", query_without_srq);
		lab_hook("ibv_create_srq", forbid_srq);
	}
	lab_set("VERBS_BUFFERS", "128");
	node = start_for_floods();
	flood(node, 80);
	flood(node, 80);
	STREAM(node, 20);
	FT_TRUE(lab_total(node, "rdma_read"));
	FT_EQ(lab_device_count("send_rnr_err"), not_ready);
}

/* With full windows these three senders would need twice the buffers that there are. */
LAB_TEST(rc, every_credit_has_a_receive, .on = FT_RC, .ranks = 4)
{
	uint64_t not_ready = lab_device_count("send_rnr_err");
	struct ft_node *node;

	lab_set("VERBS_BUFFERS", "96");
	lab_set("RC_LIMIT", "3");
	node = start_for_floods();
	for (int round = 0; round < 3; round++)
		flood(node, 70);
	FT_EQ(lab_device_count("send_rnr_err"), not_ready);
	FT_EQ(ft_event(node, "rc_overbooked"), 0);
}

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static int (*real_poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
static struct {
	unsigned int sends, reads, writes, fences;
	unsigned int flushes;	 /* reads of one byte right behind a write */
	bool blind_after_a_read; /* no completion shows, until the test clears this */
} posted;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	for (const struct ibv_send_wr *wr = first; wr; wr = wr->next) {
		posted.sends += wr->opcode == IBV_WR_SEND_WITH_IMM;
		posted.reads += wr->opcode == IBV_WR_RDMA_READ;
		posted.writes += wr->opcode == IBV_WR_RDMA_WRITE;
		posted.fences += !!(wr->send_flags & IBV_SEND_FENCE);
		posted.flushes += wr->opcode == IBV_WR_RDMA_WRITE && wr->next &&
				  wr->next->opcode == IBV_WR_RDMA_READ && wr->next->num_sge &&
				  wr->next->sg_list->length == 1;
	}
	return real_post_send(qp, first, bad);
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return posted.blind_after_a_read && posted.reads ? 0 : real_poll_cq(cq, count, wc);
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
	real_post_send = context->ops.post_send;
	real_poll_cq = context->ops.poll_cq;
	context->ops.post_send = post_send;
	context->ops.poll_cq = poll_cq;
	return ibv_alloc_pd(context);
}

static struct ft_node *start_counting(void)
{
	lab_hook("ibv_alloc_pd", alloc_pd);
	return ft_start(NULL);
}

/* Collective: how many of a burst of messages `from` can post while rank 0 does not poll. */
static unsigned int burst(struct ft_node *node, int from)
{
	unsigned int all[FT_RANKS_MAX], sends;
	struct xfer *send[70];

	ft_drive_for(0.02);
	ft_barrier();
	ft_barrier_idle();
	posted.sends = 0;
	for (size_t i = 0; i < FT_COUNT(send); i++)
		send[i] = SEND(node, .from = from, .len = SMALL);
	sends = posted.sends;
	ft_barrier_idle();
	for (size_t i = 0; i < FT_COUNT(send); i++)
		DELIVERED(send[i], RECV(node, .from = from, .len = SMALL, .directed = true));
	ft_barrier();
	ft_allgather(&sends, sizeof(sends), all);
	return all[from];
}

/* There are buffers for one full window, and two peers that are busy in turn. */
LAB_TEST(rc, window_goes_to_the_busy_peer, .on = FT_RC, .ranks = 3)
{
	struct ft_node *node;

	lab_set("VERBS_BUFFERS", "80");
	lab_set("RC_LIMIT", "2");
	lab_hook("ibv_alloc_pd", alloc_pd);
	node = start_for_floods();
	for (int from = 1; from < 3; from++) {
		ft_case("rank %d", from);
		FT_TRUE(burst(node, from) <= 8);
		for (int tries = 0; burst(node, from) <= 32; tries++)
			FT_TRUE(tries < 10);
	}
}

LAB_TEST(rc, reads_overlap, .on = FT_RC)
{
	struct ft_node *node = start_counting();
	struct xfer *send = SEND(node, .len = 5 * FT_MIB), *recv = RECV(node, .len = 5 * FT_MIB);

	posted.blind_after_a_read = true;
	FT_UNTIL(posted.reads >= 4 || ft_is(0));
	posted.blind_after_a_read = false;
	DELIVERED(send, recv);
	FT_EQ(lab_gets(node), ft_is(1) ? 5 : 0);
}

/* A read of no bytes would not reach the peer's bus, and so would flush nothing. */
LAB_TEST(rc, put_ends_with_a_flush, .on = FT_RC)
{
	struct ft_node *node;

	lab_set("RNDV", "put");
	node = start_counting();
	MOVE(node, 0, lab_map(LARGE), LARGE);
	FT_EQ(posted.writes, ft_is(0) ? 2 : 0);
	FT_EQ(posted.flushes, posted.writes);
}

/* A later frame must not pass a write. But a write need not wait for the flush of another. */
LAB_TEST(rc, direct_write_ends_with_a_flush, .on = FT_RC)
{
	struct ft_node *node = start_counting();
	struct xfer *write[4];

	ft_expose(node, lab_map(SMALL), SMALL, REMOTE_ACCESS, KEY);
	ft_barrier();
	DONE(WRITE(node, .len = SMALL, .key = KEY, .flags = FI_DELIVERY_COMPLETE));
	for (size_t i = 0; i < FT_COUNT(write); i++)
		write[i] = WRITE(node, .len = SMALL, .key = KEY);
	for (size_t i = 0; i < FT_COUNT(write); i++)
		DONE(write[i]);
	ft_barrier();
	FT_EQ(ft_path_ops(node, "rc", "direct"), ft_is(0) ? FT_COUNT(write) : 0);
	FT_EQ(posted.flushes, ft_is(0) ? FT_COUNT(write) : 0);
	FT_EQ(posted.fences, 0);
}

/* Collective: rank 1 closes the region under rank 0's write, while its RDMA read is in flight. */
static void abort_a_transfer(struct ft_node *node)
{
	struct fid_mr *mr;
	struct xfer *write;

	FT_OK(fi_mr_reg(node->domain, lab_map(LARGE), LARGE, FI_REMOTE_WRITE, 0, KEY, 0, &mr,
			NULL));
	ft_barrier();
	posted.reads = 0;
	posted.blind_after_a_read = true;
	write = WRITE(node, .len = LARGE, .key = KEY, .flags = FI_DELIVERY_COMPLETE);
	FT_UNTIL(posted.reads || ft_is(0));
	FT_OK(fi_close(&mr->fid));
	posted.blind_after_a_read = false;
	if (ft_is(0))
		FT_TRUE(ft_wait(&write->op));
}

LAB_TEST(rc, rdma_returns_after_an_abort, .on = FT_RC)
{
	char *buf = lab_map(LAB_LONG);
	struct ft_node *node;

	lab_set("RNDV", "get");
	node = start_counting();
	for (uint64_t round = 1; round <= 3; round++) {
		uint64_t before;

		abort_a_transfer(node);
		FT_UNTIL(ft_event(node, "rc_rebuilt") >= round);
		ft_barrier();
		before = lab_bytes(node, "get");
		MOVE(node, 0, buf, LAB_LONG);
		MOVE(node, 1, buf, LAB_LONG);
		FT_EQ(lab_bytes(node, "get") - before, 2 * LAB_LONG);
	}
	FT_EQ(ft_event(node, "peer_lost"), 0);
}

/* The target does not poll after the abort, yet the initiator must know not to use its grant. */
LAB_TEST(rc, write_after_an_abort_succeeds, .on = FT_RC)
{
	struct ft_node *node = start_counting();
	char *other = lab_map(SMALL);
	struct xfer *write;

	ft_expose(node, other, SMALL, REMOTE_ACCESS, KEY + 1);
	ft_barrier();
	for (int i = 0; i < 2; i++)
		DONE(WRITE(node, .len = SMALL, .key = KEY + 1, .flags = FI_DELIVERY_COMPLETE));
	FT_EQ(ft_path_ops(node, "rc", "direct"), ft_is(0));
	abort_a_transfer(node);
	ft_barrier_idle();
	write = WRITE(node, .len = SMALL, .key = KEY + 1, .seed = 7, .flags = FI_DELIVERY_COMPLETE);
	ft_barrier_idle();
	DONE(write);
	ft_barrier();
	if (ft_is(1))
		ft_verify(other, SMALL, 7);
}

/* A stop is how some rkeys are revoked, so none from before it may work on the new queue pair. */
LAB_TEST(rc, rkey_ends_with_its_queue_pair, .on = FT_RC)
{
	struct ft_node *node;
	struct xfer *early;

	lab_set("RNDV", "get");
	node = start_counting();
	early = TSEND(node, .len = LAB_LONG);
	UNEXPECTED(node, 1, 1);
	abort_a_transfer(node);
	FT_UNTIL(ft_event(node, "rc_rebuilt"));
	posted.reads = 0;
	DELIVERED(early, TRECV(node, .len = LAB_LONG));
	FT_EQ(posted.reads, 0);
	FT_EQ(lab_bytes(node, "copy"), LAB_LONG);
}

static unsigned int refusals_left;

static struct ibv_qp *refuse_some(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	errno = ENOMEM;
	if (!refusals_left)
		return ibv_create_qp(pd, attr);
	refusals_left -= !attr->cap.max_inline_data;
	return NULL;
}

LAB_TEST(rc, rebuild_waits_for_a_queue_pair, .on = FT_RC)
{
	struct ft_node *node;

	lab_set("RNDV", "get");
	node = start_counting();
	USABLE(node);
	refusals_left = ft_is(0) ? 2 : 0;
	lab_hook("ibv_create_qp", refuse_some);
	abort_a_transfer(node);
	USABLE(node);
	FT_UNTIL(ft_event(node, "rc_rebuilt"));
	FT_EQ(refusals_left, 0);
}

static unsigned int relaxed, strict;

static struct ibv_mr *count_orders(struct ibv_pd *pd, void *at, size_t len, uint64_t iova,
				   unsigned int access)
{
	/* No completion follows a peer's write, so the program may be polling its last byte. */
	if (access & IBV_ACCESS_REMOTE_WRITE)
		FT_TRUE(!(access & IBV_ACCESS_RELAXED_ORDERING));
	++*(access & IBV_ACCESS_RELAXED_ORDERING ? &relaxed : &strict);
	return ibv_reg_mr_iova2(pd, at, len, iova, access);
}

LAB_TEST(rc, relaxes_order_where_a_completion_follows, .on = FT_RC)
{
	struct ft_node *node;

	lab_hook("ibv_reg_mr_iova2", count_orders);
	node = ft_start(NULL);
	MOVE(node, 0, lab_map(LAB_LONG), LAB_LONG);
	FT_TRUE(relaxed);
	FT_EQ(strict, 0);
	xfer_window(node, LAB_LONG);
	DONE(WRITE(node, .len = LAB_LONG, .key = KEY, .flags = FI_DELIVERY_COMPLETE));
	ft_barrier();
	FT_EQ(strict > 0, ft_is(1));
}
