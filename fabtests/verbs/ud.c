/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of what UD asks of a device, and of how it copes with one that cannot reset a queue pair or
 * with a path that drops large packets. Mocks and counts stand in for the adapters.
 */
#include <infiniband/verbs.h>

#include "verbs/lab.h"

static uint64_t modifies, allocations, receives_posted, sends_posted;

static int count_modify(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	modifies++;
	return ibv_modify_qp(qp, attr, mask);
}

LAB_TEST(ud, segments_modify_no_queue_pair, .on = FT_UD)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = lab_map(4 * FT_MIB);

	MOVE(node, 0, buf, LAB_LONG);
	lab_hook("ibv_modify_qp", count_modify);
	MOVE(node, 0, buf, 4 * FT_MIB);
	FT_EQ(lab_gets(node), ft_is(1) ? 5 : 0);
	FT_EQ(modifies, 0);
}

static void *count_malloc(size_t size)
{
	allocations++;
	return malloc(size);
}

static void *count_calloc(size_t count, size_t size)
{
	allocations++;
	return calloc(count, size);
}

static void *count_aligned_alloc(size_t alignment, size_t size)
{
	allocations++;
	return aligned_alloc(alignment, size);
}

/* Each receive is posted before its message can come, so the protocols allocate nothing either. */
static void ping_pong(struct ft_node *node, char *buf, int rounds)
{
	static const size_t sizes[] = { 8, 1000, 4096, MEDIUM };

	for (int i = 0; i < rounds; i++) {
		size_t len = sizes[i % FT_COUNT(sizes)];
		struct ft_op op = { 0 };

		if (ft_is(1))
			FT_POST(fi_recv(node->ep, buf, len, NULL, FI_ADDR_UNSPEC, &op));
		else
			ft_fill(buf, len, i);
		ft_barrier();
		if (ft_is(0))
			FT_POST(fi_send(node->ep, buf, len, NULL, node->peer[1], &op));
		ft_done(&op);
		ft_verify(buf, len, i);
	}
}

/* A pool may still add a slab, if acknowledgements are slower than before. */
LAB_TEST(ud, packets_need_no_allocation, .on = FT_UD)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = lab_map(MEDIUM);

	ping_pong(node, buf, 8);
	lab_hook("malloc", count_malloc);
	lab_hook("calloc", count_calloc);
	lab_hook("aligned_alloc", count_aligned_alloc);
	ping_pong(node, buf, 200);
	ft_expect_path(node, "eager");
	FT_CHECK(allocations <= 4, "%d allocations for 350 packets", (int)allocations);
}

static void *refuse_memory(size_t alignment, size_t size)
{
	errno = ENOMEM;
	return NULL;
}

static struct ibv_mr *refuse_registration(void)
{
	errno = ENOMEM;
	return NULL;
}

/* Long packets have pools of their own, which short ones have not filled. */
LAB_TEST(ud, no_memory_for_a_packet, .on = FT_UD)
{
	struct ft_node *node = ft_start(NULL);

	DELIVERED(SEND(node, .len = 8, .flags = FI_DELIVERY_COMPLETE), RECV(node, .len = 8));
	ft_expect_path(node, "eager");
	if (ft_is(0)) {
		lab_hook("ibv_reg_mr_iova2", refuse_registration);
		lab_hook("aligned_alloc", refuse_memory);
		FAILED(SEND(node, .len = 1000), FI_ENOMEM);
	}
}

LAB_TEST(ud, no_registered_packet, .on = FT_UD)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = lab_map(MEDIUM);

	MOVE(node, 0, buf, 8);
	lab_hook("ibv_reg_mr_iova2", refuse_registration);
	ping_pong(node, buf, 20);
	ft_expect_path(node, "eager");
}

/* ibv_post_send and ibv_post_recv are inline, and call the driver through its context. */
static struct ibv_context_ops driver;
static bool spoil_next_send;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	for (const struct ibv_send_wr *each = wr; each; each = each->next)
		sends_posted++;
	if (!spoil_next_send)
		return driver.post_send(qp, wr, bad);
	spoil_next_send = false;
	*bad = wr;
	return EINVAL;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	for (const struct ibv_recv_wr *each = wr; each; each = each->next)
		receives_posted++;
	return driver.post_recv(qp, wr, bad);
}

static struct ibv_pd *wrap_driver(struct ibv_context *context)
{
	driver = context->ops;
	context->ops.post_send = post_send;
	context->ops.post_recv = post_recv;
	return ibv_alloc_pd(context);
}

/* As irdma does on an E810: RESET means ERROR and succeeds, and no state follows ERROR. */
static int modify_like_e810(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (attr->qp_state == IBV_QPS_RESET)
		return ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				     IBV_QP_STATE);
	return qp->state == IBV_QPS_ERR ? EINVAL : ibv_modify_qp(qp, attr, mask);
}

static void survive_errors(bool can_reset)
{
	struct ft_node *node;

	lab_hook("ibv_alloc_pd", wrap_driver);
	if (!can_reset)
		lab_hook("ibv_modify_qp", modify_like_e810);
	node = ft_start(NULL);
	STREAM(node, 4);
	for (int round = 0; round < 3; round++) {
		/* Rank 0, rank 1, and then both at once. */
		spoil_next_send = ft_rank == round || round == 2;
		STREAM(node, 10);
		FT_TRUE(!spoil_next_send);
	}
	FT_EQ(ft_event(node, "ud_new_qp"), can_reset ? 0 : 2);
	FT_EQ(lab_total(node, "peer_lost"), 0);
}

LAB_TEST(ud, error_resets_the_queue_pair, .on = FT_UD)
{
	survive_errors(true);
}

LAB_TEST(ud, error_on_e810, .on = FT_UD)
{
	survive_errors(false);
}

/* Zero copy must go on after segments that arrived whole, and after one that did not. */
LAB_TEST(ud, zero_copy_on_e810, .on = FT_UD)
{
	char *buf = lab_map(LARGE);
	struct ft_node *node;
	uint64_t before;

	lab_hook("ibv_modify_qp", modify_like_e810);
	node = ft_start(NULL);
	MOVE(node, 0, buf, LARGE);
	FT_EQ(lab_bytes(node, "get"), LARGE);
	lab_netem("loss 5%");
	while (!lab_total(node, "ud_repair"))
		MOVE(node, 0, buf, LAB_LONG);
	lab_restore();
	before = lab_bytes(node, "get");
	MOVE(node, 0, buf, LARGE);
	FT_EQ(lab_bytes(node, "get") - before, LARGE);
}

/* A link may have 64 packets in flight. */
LAB_TEST(ud, receives_grow_with_the_links, .on = FT_UD, .ranks = 3)
{
	struct ft_node *node;
	uint64_t with_one;

	lab_hook("ibv_alloc_pd", wrap_driver);
	node = ft_start(NULL);
	DELIVERED(SEND(node, .from = 1, .to = 0), RECV(node, .from = 1, .to = 0));
	with_one = receives_posted;
	ft_barrier();
	DELIVERED(SEND(node, .from = 2, .to = 0), RECV(node, .from = 2, .to = 0));
	if (ft_is(0)) {
		FT_TRUE(with_one >= 64 && with_one < 512);
		FT_TRUE(receives_posted >= with_one + 64);
	}
}

LAB_TEST(ud, path_has_a_smaller_mtu, .on = FT_UD)
{
	struct ft_node *node;
	char *buf = lab_map(LARGE);

	lab_drop_from(2048);
	node = ft_start(NULL);
	MOVE(node, 0, buf, 4000);
	MOVE(node, 0, buf, LARGE);
	MOVE(node, 1, buf, LARGE);
	FT_EQ(lab_bytes(node, "get"), 2 * LARGE);
	/* A segment is 256 packets, which are of 1,024 bytes one way and of 4,096 the other. */
	FT_EQ(lab_gets(node), ft_is(1) ? 5 : 2);
	FT_EQ(ft_event(node, "mtu_cut"), ft_is(0));
	STREAM(node, 10);
	FT_EQ(ft_output_count("drops datagrams of 2048 bytes, so UD sends it 1024"), 1);
}

LAB_TEST(ud, path_has_no_usable_mtu, .on = FT_UD)
{
	struct ft_node *node;
	char *buf = lab_map(MEDIUM);

	lab_drop_from(256);
	lab_set("TRANSPORTS", "ud,tcp");
	node = ft_start(&(struct ft_setup){ .any_path = true });
	MOVE(node, 0, buf, SMALL);
	FT_UNTIL(ft_event(node, "tcp_fallback"));
	MOVE(node, 0, buf, MEDIUM);
	FT_EQ(ft_path_ops(node, "tcp", NULL), ft_path_ops(node, NULL, NULL));
	ft_barrier();
	FT_EQ(ft_output_count("drops datagrams of the smallest MTU"), 1);
}

/* A peer that computes answers no probe, which says nothing about the path. */
static struct ibv_ah *note_connected(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	*(atomic_bool *)ft_shared() = true;
	return ibv_create_ah(pd, attr);
}

LAB_TEST(ud, probe_waits_for_the_peer, .on = FT_UD)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send = SEND(node, .len = SMALL);
	bool waited = true;

	if (ft_is(1)) {
		lab_hook("ibv_create_ah", note_connected);
		FT_UNTIL(*(atomic_bool *)ft_shared());
	} else {
		double end = ft_now() + 5;

		/* The peer's last poll, in which it connects, may already meet our probe. */
		FT_UNTIL(ft_event(node, "ud_resent") > 5 || ft_now() > end);
		waited = ft_event(node, "ud_resent") > 5;
	}
	ft_barrier_idle();
	DELIVERED(send, RECV(node, .len = SMALL));
	FT_EQ(lab_total(node, "mtu_cut"), 0);
	if (!waited)
		ft_skip("no probe was left waiting for the peer");
}

/* Collective: how many of 48 short messages leave while their receiver does not poll. */
static uint64_t packets_in_flight(struct ft_node *node)
{
	struct xfer *send[48];
	uint64_t posted;

	DELIVERED(SEND(node, .len = 8, .flags = FI_DELIVERY_COMPLETE), RECV(node, .len = 8));
	ft_barrier_idle();
	posted = sends_posted - ft_event(node, "ud_resent");
	for (size_t i = 0; i < FT_COUNT(send); i++)
		send[i] = SEND(node, .len = 8);
	if (ft_is(0))
		ft_progress();
	posted = sends_posted - ft_event(node, "ud_resent") - posted;
	ft_barrier_idle();
	for (size_t i = 0; i < FT_COUNT(send); i++)
		DELIVERED(send[i], RECV(node, .len = 8));
	return posted;
}

LAB_TEST(ud, loss_narrows_the_window, .on = FT_UD)
{
	char *buf = lab_map(LAB_LONG);
	struct ft_node *node;
	uint64_t before, after;

	lab_hook("ibv_alloc_pd", wrap_driver);
	lab_set("RNDV", "copy");
	node = ft_start(NULL);
	before = packets_in_flight(node);
	lab_netem("loss 10%");
	for (int i = 0; i < 3; i++)
		MOVE(node, 0, buf, LAB_LONG);
	lab_restore();
	after = packets_in_flight(node);
	FT_CHECK(ft_is(1) || (before >= 48 && after < 32), "%d packets left, and then %d",
		 (int)before, (int)after);
}

enum { PARTITION_INDEX = 2, SERVICE_LEVEL = 5, TRAFFIC_CLASS = 96 };

static uint64_t queue_pairs, address_handles;

/* Without this operation, the inline ibv_query_port calls the library's, which can be hooked. */
static struct ibv_context *open_with_plain_query(struct ibv_device *device)
{
	struct ibv_context *context = ibv_open_device(device);

	verbs_get_ctx(context)->query_port = NULL;
	return context;
}

static int query_port_with_partitions(struct ibv_context *context, uint8_t number,
				      struct ibv_port_attr *attr)
{
	int err = ibv_query_port(context, number, attr);

	attr->pkey_tbl_len = 4;
	attr->lid = 7;
	return err;
}

/* Only InfiniBand has partitions. */
static ssize_t query_gids_as_infiniband(struct ibv_context *context, struct ibv_gid_entry *table,
					size_t size, uint32_t flags, size_t entry_size)
{
	if (ibv_query_gid_ex(context, 1, 1, table, 0))
		return -EIO;
	table->gid_type = IBV_GID_TYPE_IB;
	return 1;
}

static int query_partition(struct ibv_context *context, uint8_t number, int index, __be16 *pkey)
{
	*pkey = htobe16(0x8010 + index);
	return 0;
}

/* Soft-RoCE has only one partition. */
static int check_partition(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr real = *attr;

	if (mask & IBV_QP_PKEY_INDEX) {
		FT_EQ(attr->pkey_index, PARTITION_INDEX);
		real.pkey_index = 0;
		queue_pairs++;
	}
	return ibv_modify_qp(qp, &real, mask);
}

static struct ibv_ah *check_path(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	FT_EQ(attr->sl, SERVICE_LEVEL);
	FT_EQ(attr->grh.traffic_class, TRAFFIC_CLASS);
	address_handles++;
	return ibv_create_ah(pd, attr);
}

LAB_TEST(ud, takes_the_partition_and_classes_of_its_port, .on = FT_UD)
{
	struct ft_node *node;

	lab_set("PKEY", "0x8012");
	lab_set("SERVICE_LEVEL", "5");
	lab_set("TRAFFIC_CLASS", "96");
	lab_hook("ibv_open_device", open_with_plain_query);
	lab_hook("ibv_query_port", query_port_with_partitions);
	lab_hook("_ibv_query_gid_table", query_gids_as_infiniband);
	lab_hook("ibv_query_pkey", query_partition);
	lab_hook("ibv_modify_qp", check_partition);
	lab_hook("ibv_create_ah", check_path);
	node = ft_start(NULL);
	MOVE(node, 0, lab_map(LAB_LONG), LAB_LONG);
	/* The receiver also has a zero-copy QP. */
	FT_EQ(queue_pairs, 1 + ft_is(1));
	FT_EQ(address_handles, 1);
}
