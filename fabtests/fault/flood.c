/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests with very many unexpected messages: their order, the memory that they take, and the time to
 * match them. A search that takes quadratic time runs into the test's watchdog.
 */
#include <stdio.h>
#include <stdlib.h>

#include "fault/traffic.h"
#include "harness/usage.h"

#define LAST_TAG (UINT64_C(1) << 40)

/* What the flood cost the receiver, once a later message has overtaken it. */
static void expect_cost(struct ft_node *node, size_t before, size_t count, size_t limit)
{
	size_t cost;

	fault_receive(node, node->peer[1], 8, LAST_TAG);
	cost = ft_usage().memory - before;
	printf("%zu unexpected messages cost %.1f MiB\n", count, (double)cost / FT_MIB);
	FT_TRUE(ft_event(node, "unexpected") >= count);
	FT_CHECK(cost <= limit, "the flood cost %zu MiB", cost / FT_MIB);
}

/* Message n has the tag n % tags. Tags are received in steps of `stride`, a prime. */
static void small_flood(uint64_t tags, uint64_t stride, uint64_t ignore)
{
	const uint64_t count = ft_scale(1000000, 200000);
	struct ft_node *node = ft_start(NULL);
	size_t before = ft_usage().memory;

	tags = tags ? tags : count;
	ft_barrier_idle();
	if (ft_rank == 1) {
		for (uint64_t n = 0; n < count; n++)
			FT_POST(fi_tinject(node->ep, &n, sizeof(n), node->peer[0], n % tags));
		fault_send(node, node->peer[0], 8, LAST_TAG);
		return;
	}
	expect_cost(node, before, count, 128 * FT_MIB / 1000000 * count);
	for (uint64_t i = 0; i < tags; i++) {
		uint64_t tag = tags - 1 - i * stride % tags;

		for (uint64_t n = tag, got; n < count; n += tags) {
			struct fi_cq_tagged_entry entry;
			ssize_t ret;

			FT_POST(fi_trecv(node->ep, &got, sizeof(got), NULL,
					 ignore ? node->peer[1] : FI_ADDR_UNSPEC, tag, ignore,
					 &got));
			while ((ret = fi_cq_read(node->cq, &entry, 1)) == -FI_EAGAIN)
				;
			FT_RET(ret, 1);
			FT_EQ(got, n);
		}
	}
	FT_EQ(ft_path_ops(node, ft_opt.transport_name, "eager"), count + 1);
}

FT_TEST(flood, small_in_order)
{
	small_flood(1, 1, 0);
}

FT_TEST(flood, small_in_reverse)
{
	small_flood(0, 1, 0);
}

/* With a source and ignore bits, as MPI libraries post them. */
FT_TEST(flood, small_in_any_order)
{
	small_flood(0, 611953, UINT64_C(3) << 60);
}

static void large_flood(size_t len)
{
	const size_t count = ft_scale(2000, 400);
	struct ft_node *node = ft_start(NULL);
	struct ft_op *ops = ft_zeroed(count * sizeof(*ops));
	char *buf = ft_pattern(len + count, 1);
	size_t before = ft_usage().memory;

	ft_barrier_idle();
	if (ft_rank == 1) {
		for (size_t n = 0; n < count; n++)
			FT_POST(fi_tsend(node->ep, buf + n, len, NULL, node->peer[0], n % 2,
					 &ops[n]));
		fault_send(node, node->peer[0], 8, LAST_TAG);
		for (size_t n = 0; n < count; n++)
			ft_done(&ops[n]);
		return;
	}
	expect_cost(node, before, count, 64 * FT_MIB);
	for (size_t i = 0, half = count / 2; i < count; i++) {
		size_t n = i < half ? 2 * i + 1 : 2 * (i - half);
		static char got[FT_MIB];

		FT_POST(fi_trecv(node->ep, got, len, NULL, node->peer[1], n % 2, 0, &ops[n]));
		ft_done(&ops[n]);
		FT_CHECK(!memcmp(got, buf + n, len), "message %zu has the wrong bytes", n);
	}
	ft_expect_rendezvous(node);
}

FT_TEST(flood, large)
{
	large_flood(FT_MIB);
}

/* These would go eagerly, but for the budget. */
FT_TEST(flood, just_below_the_threshold)
{
	setenv("FI_ZRNDV_RNDV_THRESHOLD", "256k", true);
	large_flood(250 * FT_KIB);
}

FT_TEST(flood, past_the_cap_holds_the_sender_back)
{
	const uint64_t count = 200000;
	struct ft_node *node;
	size_t before;

	setenv("FI_ZRNDV_UNEXPECTED_LIMIT", "1M", true);
	node = ft_start(NULL);
	before = ft_usage().memory;
	for (uint64_t n = 0; ft_rank == 1 && n < count; n++)
		FT_POST(fi_tinjectdata(node->ep, &n, sizeof(n), n, node->peer[0], 0));
	if (ft_rank == 1)
		return;
	while (!ft_output_count("FI_ZRNDV_UNEXPECTED_LIMIT"))
		ft_drive_for(0.01);
	ft_drive_for(0.2);
	FT_TRUE(ft_usage().memory < before + 4 * FT_MIB);
	for (uint64_t n = 0, got; n < count; n++) {
		struct ft_op op = { 0 };

		FT_POST(fi_trecv(node->ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC, 0, 0, &op));
		ft_done(&op);
		FT_EQ(got, n);
	}
	FT_EQ(ft_output_count("FI_ZRNDV_UNEXPECTED_LIMIT"), 1);
	ft_expect_path(node, "eager");
}
