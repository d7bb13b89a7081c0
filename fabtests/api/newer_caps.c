/* SPDX-License-Identifier: BSD-2-Clause */
/* The receive caps that came with libfabric 2, and raw keys. */
#include "harness/xfer.h"

#define TAGGED_DIRECTED_RECV (1ULL << 45)
#define TAGGED_MULTI_RECV (1ULL << 46)
#define EXACT_DIRECTED_RECV (1ULL << 48)

/*
 * fi_getinfo grants these caps from API 2.0 on. An older libfabric takes no such request, so there
 * the test adds them to the answer, and fi_endpoint honours them all the same.
 */
static struct ft_node *start_with(uint64_t caps, uint64_t rx_flags)
{
	struct fi_info *hints = ft_hints(), *answer;
	struct ft_node *node;

	hints->caps = FI_MSG | FI_TAGGED | FI_SOURCE;
	hints->rx_attr->op_flags = rx_flags;
	node = ft_open(&(struct ft_setup){ .hints = fi_dupinfo(hints) });
	FT_EQ(node->info->caps & caps, 0);
	hints->caps |= caps;
	FT_RET(fi_getinfo(FT_API, NULL, NULL, 0, hints, &answer), -FI_ENODATA);
	if (fi_version() >= FI_VERSION(2, 0)) {
		fi_freeinfo(node->info);
		FT_OK(fi_getinfo(FI_VERSION(2, 0), NULL, NULL, 0, hints, &node->info));
		FT_EQ(node->info->caps & node->info->rx_attr->caps & caps, caps);
	}
	fi_freeinfo(hints);
	node->info->caps |= caps;
	FT_OK(fi_close(&node->ep->fid));
	ft_open_endpoint(node, node->info);
	ft_connect(node);
	return node;
}

/* Rank 1 posts a receive for rank 2, and rank 0 sends. */
static void check_direction(struct ft_node *node, bool tagged, bool heeded)
{
	struct xfer *recv =
		RECV(node, .from = 2, .to = 1, .directed = true, .tagged = tagged, .len = SMALL);
	struct xfer *send = SEND(node, .tagged = tagged, .len = SMALL);

	if (heeded) {
		DELIVERED(send, RECV(node, .directed = true, .tagged = tagged, .len = SMALL));
		ft_barrier();
		send = SEND(node, .from = 2, .to = 1, .tagged = tagged, .len = SMALL);
	}
	DELIVERED(send, recv);
	ft_barrier();
}

FT_TEST(newer_caps, tagged_directed, .ranks = 3)
{
	struct ft_node *node = start_with(TAGGED_DIRECTED_RECV, 0);

	check_direction(node, false, false);
	check_direction(node, true, true);
	ft_expect_path(node, "eager");
}

FT_TEST(newer_caps, exact_directed, .ranks = 3)
{
	struct ft_node *node = start_with(EXACT_DIRECTED_RECV, 0);

	check_direction(node, false, true);
	check_direction(node, true, true);
	FT_RET(fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	FT_RET(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL), -FI_EINVAL);
	ft_expect_path(node, "eager");
}

FT_TEST(newer_caps, exact_and_tagged_directed, .ranks = 3)
{
	struct ft_node *node = start_with(EXACT_DIRECTED_RECV | TAGGED_DIRECTED_RECV, 0);

	check_direction(node, true, true);
	FT_RET(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL), -FI_EINVAL);
	USABLE(node);
}

/* The buffer takes the odd tags. The first message is there before it is posted. */
static void fill_tagged_buffer(struct ft_node *node, enum xfer_form form, uint64_t flags,
			       uint64_t *unexpected)
{
	static const size_t lengths[] = { SMALL, MEDIUM, LARGE, SMALL };
	struct xfer *send[FT_COUNT(lengths)], *other, *buffer;
	size_t total = 2 * SMALL + MEDIUM + LARGE, released = 0;

	send[0] = TSEND(node, .len = lengths[0], .tag = 1);
	UNEXPECTED(node, 1, *unexpected + 1);
	buffer = TRECV(node, .len = total, .pieces = 1, .tag = 1, .ignore = ~1ULL, .form = form,
		       .flags = flags, .op.many = true);
	other = TSEND(node, .len = SMALL, .tag = 2);
	for (size_t i = 1; i < FT_COUNT(lengths); i++)
		send[i] = TSEND(node, .len = lengths[i], .tag = 2 * i + 1);
	for (size_t seen = 0; buffer->mine && seen < FT_COUNT(lengths); seen++) {
		char *at = buffer->vec.iov[0].iov_base;
		struct ft_op op;
		size_t i;

		ft_next(node, &op);
		FT_TRUE(!released && !op.entry.err && op.entry.flags & FI_TAGGED &&
			op.entry.tag % 2);
		for (i = 0; i < op.entry.tag / 2; i++)
			at += lengths[i];
		FT_TRUE(op.entry.buf == at && op.entry.len == lengths[i]);
		ft_verify(at, lengths[i], send[i]->seed);
		released += !!(op.entry.flags & FI_MULTI_RECV);
	}
	FT_EQ(released, buffer->mine);
	DELIVERED(other, TRECV(node, .len = SMALL, .tag = 2, .form = MESSAGE));
	for (size_t i = 0; i < FT_COUNT(lengths); i++)
		DONE(send[i]);
	*unexpected = ft_event(node, "unexpected");
	ft_barrier();
}

FT_TEST(newer_caps, tagged_multi_recv, .on = FT_ANY)
{
	struct ft_node *node = start_with(TAGGED_MULTI_RECV, FI_MULTI_RECV);
	uint64_t unexpected = 0;

	fill_tagged_buffer(node, PLAIN, 0, &unexpected);
	fill_tagged_buffer(node, VECTOR, 0, &unexpected);
	fill_tagged_buffer(node, MESSAGE, FI_MULTI_RECV, &unexpected);
	ft_expect_rendezvous(node);
	if (!ft_is(1))
		return;
	FT_RET(xfer_try(XFER(node, XFER_RECV, .tagged = true, .len = SMALL, .pieces = 2,
			     .flags = FI_MULTI_RECV)),
	       -FI_EINVAL);
	FT_RET(xfer_try(XFER(node, XFER_RECV, .tagged = true, .pieces = 1,
			     .flags = FI_MULTI_RECV | FI_PEEK)),
	       -FI_EBADFLAGS);
}

FT_TEST(mr, raw_keys, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	char *window = ft_alloc(SMALL);
	struct fid_mr *mr = ft_expose(node, window, SMALL, REMOTE_ACCESS, 0x1122334455667788);
	uint64_t base = 1, key = 0;
	uint8_t raw[16];
	size_t size = 0;

	FT_RET(fi_mr_raw_attr(mr, &base, NULL, &size, 0), -FI_ETOOSMALL);
	FT_EQ(size, node->info->domain_attr->mr_key_size);
	FT_RET(fi_mr_raw_attr(mr, &base, raw, &size, 1), -FI_EBADFLAGS);
	FT_OK(fi_mr_raw_attr(mr, &base, raw, &size, 0));
	FT_RET(fi_mr_map_raw(node->domain, base, raw, size + 1, &key, 0), -FI_EINVAL);
	FT_OK(fi_mr_map_raw(node->domain, base, raw, size, &key, 0));
	ft_barrier();
	DONE(WRITE(node, .len = SMALL, .key = key, .offset = base, .seed = 3,
		   .flags = FI_DELIVERY_COMPLETE));
	ft_barrier();
	if (ft_is(1))
		ft_verify(window, SMALL, 3);
	FT_OK(fi_mr_unmap_key(node->domain, key));
}
