/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of each data path of verbs, also on devices with small limits. Statistics prove the path.
 */
#include <infiniband/verbs.h>

#include "verbs/lab.h"

enum { SEGMENTS = 3, SEVERAL = (SEGMENTS - 1) * FT_MIB + 77 };

static uint64_t bytes_on_the_wire(void)
{
	return lab_number("/sys/class/net/veth0/statistics/tx_bytes");
}

/* Both addresses are this host's, so TCP would use loopback: bytes on the veth must be RDMA's. */
LAB_TEST(path, eager_crosses_the_link, .on = LAB_VERBS)
{
	uint64_t before = bytes_on_the_wire();
	struct ft_node *node = ft_start(NULL);
	char *buf = lab_map(MEDIUM);

	for (int i = 0; i < 100; i++)
		MOVE(node, 0, buf, MEDIUM);
	FT_EQ(lab_bytes(node, "eager"), 100 * MEDIUM);
	FT_EQ(ft_event(node, "reg_miss"), 0);
	/* A send completes before its bytes have left. */
	ft_barrier();
	FT_TRUE(bytes_on_the_wire() - before >= 100 * MEDIUM);
}

LAB_TEST(path, get, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(NULL);

	MOVE(node, 0, lab_map(SEVERAL), SEVERAL);
	FT_EQ(lab_gets(node), ft_is(1) ? SEGMENTS : 0);
	FT_EQ(lab_bytes(node, "get"), SEVERAL);
}

LAB_TEST(path, put, .on = LAB_VERBS)
{
	bool can_put = ft_opt.transport == FT_RC;
	struct ft_node *node;

	lab_set("RNDV", "put");
	node = ft_start(NULL);
	MOVE(node, 0, lab_map(SEVERAL), SEVERAL);
	FT_EQ(ft_event(node, "rdma_write"), ft_is(0) && can_put ? SEGMENTS : 0);
	FT_EQ(lab_bytes(node, can_put ? "put" : "copy"), SEVERAL);
}

LAB_TEST(path, coop, .on = FT_RC)
{
	struct ft_node *node;

	lab_set("RNDV", "coop");
	node = ft_start(NULL);
	MOVE(node, 0, lab_map(SEVERAL), SEVERAL);
	FT_TRUE(ft_event(node, ft_is(0) ? "rdma_write" : "rdma_read"));
	FT_EQ(lab_bytes(node, "coop"), SEVERAL);
}

LAB_TEST(path, rma, .on = LAB_VERBS)
{
	struct ft_node *node = lab_start_by_frames(NULL);
	char *window = xfer_window(node, LARGE);

	DONE(WRITE(node, .len = LARGE, .key = KEY, .seed = 1, .flags = FI_DELIVERY_COMPLETE));
	ft_barrier();
	if (ft_is(1))
		ft_verify(window, LARGE, 1);
	READ_AS(READ(node, .len = LARGE, .key = KEY), 1);
	/* The target counts a read once it has heard of its end. */
	FT_UNTIL(lab_bytes(node, NULL) >= 2 * LARGE);
	FT_EQ(lab_bytes(node, "get") + lab_bytes(node, "put"), 2 * LARGE);
}

/* Seven small IOVs around a long one. */
static void move_iovs(struct ft_node *node)
{
	static const size_t lengths[FT_IOV_MAX] = { 1, 1000, 17, LAB_LONG, 0, 300, 64, 1024 };
	struct ft_vec vec = { .count = FT_IOV_MAX, .block_len = 2 * LAB_LONG };
	struct ft_op op = { 0 };

	vec.block = ft_alloc(vec.block_len);
	for (size_t i = 0; i < vec.count; i++) {
		size_t len = lengths[(i + ft_rank) % FT_IOV_MAX];

		vec.iov[i] = (struct iovec){ vec.block + vec.len + 33 * (i + 1), len };
		vec.len += len;
	}
	if (ft_is(0)) {
		ft_vec_fill(&vec, 1);
		FT_POST(fi_sendv(node->ep, vec.iov, NULL, vec.count, node->peer[1], &op));
	} else {
		FT_POST(fi_recvv(node->ep, vec.iov, NULL, vec.count, FI_ADDR_UNSPEC, &op));
	}
	ft_done(&op);
	ft_vec_verify(&vec, vec.len, 1);
}

LAB_TEST(path, small_iovs_are_packed, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(NULL);

	move_iovs(node);
	FT_EQ(ft_event(node, "packed"), 1);
	FT_EQ(ft_event(node, "reg_miss"), 1);
	FT_EQ(lab_bytes(node, "get"), lab_bytes(node, NULL));
}

static struct ibv_mr *refuse_packs(struct ibv_pd *pd, void *at, size_t len, uint64_t iova,
				   unsigned int access)
{
	/* Only pack buffers are registered with exactly this access. */
	errno = ENOMEM;
	if ((access & ~IBV_ACCESS_RELAXED_ORDERING) ==
	    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ))
		return NULL;
	return ibv_reg_mr_iova2(pd, at, len, iova, access);
}

LAB_TEST(path, no_pack_buffer, .on = LAB_VERBS)
{
	for (int victim = 0; victim < 2; victim++) {
		struct ft_node *node = ft_start(NULL);

		ft_case("none at rank %d", victim);
		lab_hook("ibv_reg_mr_iova2", ft_is(victim) ? refuse_packs : ibv_reg_mr_iova2);
		move_iovs(node);
		FT_EQ(ft_event(node, "pack_failed") > 0, ft_is(victim));
		FT_EQ(lab_gets(node), 0);
		FT_TRUE(lab_bytes(node, "copy") || ft_event(node, "mover_failed") ||
			lab_bytes(node, "put"));
		ft_barrier();
		ft_close(node);
	}
}

static int query_narrow_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	int err = ibv_query_device(context, attr);

	attr->max_sge = 2;
	attr->max_sge_rd = 1;
	attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = 1;
	attr->max_qp_wr = attr->max_srq_wr = 128;
	attr->max_cqe = 512;
	return err;
}

static struct ibv_qp *create_narrow_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	FT_TRUE(attr->cap.max_send_sge <= 2 && attr->cap.max_recv_sge <= 2);
	FT_TRUE(attr->cap.max_send_wr <= 128 && attr->cap.max_recv_wr <= 128);
	errno = EINVAL;
	return attr->cap.max_inline_data ? NULL : ibv_create_qp(pd, attr);
}

LAB_TEST(path, narrow_device, .on = LAB_VERBS)
{
	struct ft_node *node;

	if (ft_is(1)) {
		lab_hook("ibv_query_device", query_narrow_device);
		lab_hook("ibv_create_qp", create_narrow_qp);
	}
	node = ft_start(NULL);
	move_iovs(node);
	STREAM(node, 30);
	MOVE(node, 0, lab_map(SEVERAL), SEVERAL);
	MOVE(node, 1, lab_map(SEVERAL), SEVERAL);
	FT_TRUE(lab_gets(node) >= SEGMENTS);
}

/* One port has an MTU of 4096 and the other of 1024. */
LAB_TEST(path, unequal_mtus, .on = LAB_VERBS)
{
	struct ft_node *node;

	lab_impair("ip link set veth1 mtu 1500");
	node = ft_start(NULL);
	STREAM(node, 20);
	MOVE(node, 0, lab_map(LARGE), LARGE);
	FT_TRUE(lab_gets(node));
}

/* Three peers send rank 0 more frames than it has receive buffers, while it does not poll. */
LAB_TEST(path, shared_buffers_run_out, .on = LAB_VERBS, .ranks = 4)
{
	enum { COUNT = 100 };
	uint64_t not_ready, resent, duplicates;
	struct xfer *send[COUNT];
	struct ft_node *node;

	lab_set("VERBS_BUFFERS", "16");
	node = ft_start(NULL);
	for (int from = 1; from < 4; from++)
		DELIVERED(SEND(node, .from = from), RECV(node, .from = from, .directed = true));
	resent = lab_total(node, "ud_resent");
	duplicates = lab_total(node, "ud_duplicate");
	not_ready = lab_device_count("send_rnr_err");
	ft_barrier_idle();
	for (int i = 0; i < COUNT; i++)
		send[i] = SEND(node, .from = 1 + i % 3, .len = SMALL);
	/* An RC device that has no receive left answers "receiver not ready" (RNR). */
	if (ft_opt.transport == FT_RC && !ft_is(0))
		FT_UNTIL(lab_device_count("send_rnr_err") > not_ready);
	ft_barrier_idle();
	for (int i = 0; i < COUNT; i++)
		DELIVERED(send[i], RECV(node, .from = 1 + i % 3, .len = SMALL, .directed = true));
	ft_expect_path(node, "eager");
	FT_EQ(ft_event(node, "rc_overbooked") > 0, ft_opt.transport == FT_RC && ft_is(0));

	/* A UD device drops the packet. Its repeat, unlike a needless one, is no duplicate. */
	resent = lab_total(node, "ud_resent") - resent;
	duplicates = lab_total(node, "ud_duplicate") - duplicates;
	if (ft_opt.transport == FT_UD)
		FT_CHECK(resent >= duplicates + COUNT / 2, "%d resent, %d of them needlessly",
			 (int)resent, (int)duplicates);
}
