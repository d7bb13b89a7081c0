/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions: keys, addressing modes and lifetime. */
#include <sys/mman.h>

#include "harness/rma.h"
#include "harness/xfer.h"

static int reg(struct ft_node *node, void *buf, size_t len, uint64_t key, struct fid_mr **mr)
{
	return fi_mr_reg(node->domain, buf, len, REMOTE_ACCESS, 0, key, 0, mr, NULL);
}

/* Rank 0 writes at an address of rank 1's and reads it back; there it must show at `buf`. */
static void reach(struct ft_node *node, uint64_t key, uint64_t offset, const char *buf)
{
	ft_barrier();
	EACH_CLASS(len) {
		DONE(WRITE(node, .len = len, .key = key, .offset = offset, .seed = len,
			   .flags = FI_DELIVERY_COMPLETE));
		READ_AS(READ(node, .len = len, .key = key, .offset = offset), len);
	}
	ft_barrier();
	if (ft_is(1))
		ft_verify(buf, LARGE, LARGE);
	ft_expect_long_rma(node);
}

static uint64_t of_rank_1(uint64_t mine)
{
	uint64_t all[2];

	ft_allgather(&mine, sizeof(mine), all);
	return all[ft_ranks - 1];
}

FT_TEST(mr, keys, .on = FT_ANY)
{
	static const uint64_t keys[] = { 0, UINT64_C(1) << 32, UINT64_MAX - 1 };
	struct ft_node *node = ft_start(NULL);
	struct fid_mr *mr;

	for (size_t i = 0; i < FT_COUNT(keys); i++) {
		char *buf = ft_alloc(LARGE);

		FT_EQ(fi_mr_key(ft_expose(node, buf, LARGE, REMOTE_ACCESS, keys[i])), keys[i]);
		FT_RET(reg(node, ft_alloc(LARGE), LARGE, keys[i], &mr), -FI_ENOKEY);
		reach(node, keys[i], 0, buf);
	}
}

FT_TEST(mr, closed_and_registered_again, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);

	for (int i = 0; i < 3; i++) {
		char *buf = ft_alloc(LARGE);
		struct fid_mr *mr;

		FT_OK(reg(node, buf, LARGE, KEY, &mr));
		reach(node, KEY, 0, buf);
		FT_OK(fi_close(&mr->fid));
		ft_free(buf);
		ft_barrier();
		FAILED(WRITE(node, .len = xfer_classes[i], .key = KEY), FI_EKEYREJECTED);
		ft_barrier();
	}
}

static void with_mode(int mode, bool virtual, bool own_keys)
{
	struct ft_node *node = ft_open(NULL);
	struct ft_setup setup = { .sibling = node };
	char *buf = ft_alloc(LARGE + 8);
	uint64_t key, base;
	struct fid_mr *mr;

	/* A program that wants these modes sets them in the info that it opens its domain with. */
	struct ft_node owner = { .fabric = node->fabric };

	node->info->domain_attr->mr_mode = mode;
	FT_OK(fi_domain(node->fabric, node->info, &owner.domain, NULL));
	setup.sibling = &owner;
	node = ft_start(&setup);
	mr = ft_expose(node, buf, LARGE + 8, REMOTE_ACCESS, KEY);
	if (own_keys)
		FT_TRUE(fi_mr_key(ft_expose(node, buf, 1, REMOTE_ACCESS, KEY)) != fi_mr_key(mr));
	else
		FT_EQ(fi_mr_key(mr), KEY);
	key = of_rank_1(fi_mr_key(mr));
	base = virtual ? of_rank_1((uintptr_t)buf) : 0;
	reach(node, key, base + 8, buf + 8);
	FAILED(READ(node, .len = 2, .key = key, .offset = base - 1), FI_EACCES);
	ft_barrier();
	ft_close(node);
	FT_OK(fi_close(&owner.domain->fid));
}

FT_TEST(mr, modes, .on = FT_ANY)
{
	with_mode(FI_MR_VIRT_ADDR, true, false);
	with_mode(FI_MR_PROV_KEY, false, true);
	with_mode(1 /* FI_MR_BASIC */, true, true);
}

/* As MPICH does for a dynamic window. What is mapped there may change at any time. */
FT_TEST(mr, whole_address_space, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = NULL;

	ft_expose(node, NULL, UINTPTR_MAX, REMOTE_ACCESS, KEY);
	for (int i = 0; i < 3; i++) {
		buf = mmap(buf, LARGE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | (buf ? MAP_FIXED : 0), -1, 0);
		FT_TRUE(buf != MAP_FAILED);
		reach(node, KEY, of_rank_1((uintptr_t)buf), buf);
	}
}

FT_TEST(mr, descriptors, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	char *out = ft_pattern(LARGE, 1), *in = ft_alloc(LARGE);
	/* Keys matter only to remote access, so these two do not clash. */
	void *out_desc = fi_mr_desc(ft_expose(node, out, LARGE, FI_SEND, 0));
	void *in_desc = fi_mr_desc(ft_expose(node, in, LARGE, FI_RECV, 0));

	EACH_CLASS(len) {
		struct ft_op send = { .done = !ft_is(0) }, recv = { 0 };

		if (ft_is(0))
			FT_POST(fi_send(node->ep, out, len, out_desc, node->peer[1], &send));
		if (ft_is(1)) {
			FT_POST(fi_recv(node->ep, in, len, in_desc, FI_ADDR_UNSPEC, &recv));
			ft_done(&recv);
			ft_verify(in, len, 1);
		}
		ft_done(&send);
	}
	if (ft_is(0))
		FT_TRUE(ft_wait(&READ(node, .len = 1, .key = 0)->op));
	ft_expect_rendezvous(node);
}

FT_TEST(mr, vector_and_attribute_forms, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct iovec iov[] = { { ft_alloc(LARGE), LARGE }, { ft_alloc(LARGE), LARGE } };
	struct fi_mr_attr attr = { .mr_iov = iov + 1,
				   .iov_count = 1,
				   .access = REMOTE_ACCESS,
				   .requested_key = 2,
				   .context = iov };
	struct fid_mr *mr[2];

	FT_RET(fi_mr_regv(node->domain, iov, 2, REMOTE_ACCESS, 0, 1, 0, &mr[0], NULL), -FI_EINVAL);
	/* In libfabric 2 this is FI_MR_DMABUF, with which mr_iov points to something else. */
	FT_RET(fi_mr_regattr(node->domain, &attr, UINT64_C(1) << 40, &mr[1]), -FI_EBADFLAGS);
	FT_OK(fi_mr_regv(node->domain, iov, 1, REMOTE_ACCESS, 0, 1, 0, &mr[0], NULL));
	FT_OK(fi_mr_regattr(node->domain, &attr, 0, &mr[1]));
	FT_TRUE(mr[1]->fid.context == iov);
	for (int i = 0; i < 2; i++) {
		reach(node, i + 1, 0, iov[i].iov_base);
		FT_OK(fi_close(&mr[i]->fid));
	}
}

FT_TEST(mr, many, .on = FT_ANY)
{
	enum { COUNT = 20000, STEP = 97 };
	char *buf = ft_alloc(COUNT * sizeof(uint64_t));
	struct ft_node *node;

	ft_rma_by_frames();
	node = ft_start(NULL);
	for (uint64_t i = 0; i < COUNT; i++) {
		ft_fill(buf + 8 * i, 8, i);
		ft_expose(node, buf + 8 * i, 8, FI_REMOTE_READ, i << 40);
	}
	ft_barrier();
	for (uint64_t i = 0; i < COUNT; i += STEP)
		READ_AS(READ(node, .len = 8, .key = i << 40), i);
	ft_barrier();
	ft_expect_path(node, "eager");
}
