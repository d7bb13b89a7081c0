/* SPDX-License-Identifier: BSD-2-Clause */
/* Queues that a program can make grow: each pushes back at its bound, and shrinks afterwards. */
#include "limits/memory.h"

#define CQ_BOUND (73 * FT_MIB)
#define SLACK (4 * FT_MIB)

enum { CQ_ENTRIES = 1 << 20, CQ_ENTRIES_AT_MOST = CQ_ENTRIES + CQ_ENTRIES / 8 };
/* A full send queue: 48 MiB, of requests that take over 512 bytes each. */
enum { QUEUED_AT_MOST = 48 * FT_MIB / 512 };

#define CQ_IS_FULL "completions that the program has not read"

/* Repeats a call, making progress but reading nothing, until it is refused for this reason. */
#define POST_UNTIL_HELD(count, most, reason, call) \
	for (ssize_t ret_; (ret_ = (call)) != -FI_EAGAIN || !ft_output_count(reason);) { \
		FT_CHECK(!ret_ || ret_ == -FI_EAGAIN, "%s", fi_strerror((int)-ret_)); \
		FT_CHECK(((count) += !ret_) < (most), "nothing pushes back"); \
		if (ret_ || !((count) % 64)) \
			fi_cq_read(node->cq, NULL, 0); \
	}

FT_TEST(growth, injects_behind_a_fence)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *awaited = SEND(node, .len = LARGE);
	struct xfer *fenced = SEND(node, .len = SMALL, .flags = FI_FENCE);
	uint64_t *window = xfer_window(node, sizeof(*window)), *count = ft_shared();
	size_t before = own_memory();

	if (ft_rank == 0) {
		POST_UNTIL_HELD(*count, 1000000, "FI_FENCE",
				fi_inject_write(node->ep, count, 8, node->peer[1], 0, KEY));
		FT_TRUE(*count > 100000);
		expect_growth("injects behind a fence", before, 128 * FT_MIB + SLACK);
	}
	ft_barrier();
	DELIVERED(awaited, RECV(node, .len = LARGE));
	DELIVERED(fenced, RECV(node, .len = SMALL));
	USABLE(node);
	if (ft_rank == 1)
		FT_EQ(*window, *count - 1);
	await_memory_back(before);
}

/* NOLINTNEXTLINE(performance-no-int-to-ptr): the context is only compared */
#define NUMBERED(n) ((void *)(uintptr_t)((n) + 1))

/* A write waits for its acknowledgement, so its entry is written after the call has returned. */
FT_TEST(growth, transmit_completions_that_nobody_reads)
{
	struct ft_node *node = start_with_rma_by_frames();
	size_t before = own_memory();
	uint64_t count = 0;

	xfer_window(node, sizeof(count));
	if (ft_rank == 0) {
		POST_UNTIL_HELD(
			count, CQ_ENTRIES_AT_MOST + QUEUED_AT_MOST, CQ_IS_FULL,
			fi_write(node->ep, "", 1, NULL, node->peer[1], 0, KEY, NUMBERED(count)));
		FT_TRUE(count >= CQ_ENTRIES);
		/* Writes that waited for credit when the CQ filled up are queued, too. */
		expect_growth("unread completions", before, CQ_BOUND + 48 * FT_MIB + 2 * SLACK);
		for (uint64_t n = 0; n < count; n++)
			FT_TRUE(next_entry(node).op_context == NUMBERED(n));
		await_memory_back(before);
	}
	USABLE(node);
	ft_expect_path(node, "eager");
}

static ssize_t receive_and_send(struct ft_node *node, uint64_t count)
{
	ssize_t ret = fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NUMBERED(count));

	if (!ret)
		FT_POST(fi_inject(node->ep, NULL, 0, node->peer[0]));
	return ret;
}

FT_TEST(growth, receive_completions_that_nobody_reads, .on = FT_SELF)
{
	struct ft_node *node = ft_start(NULL);
	size_t before = own_memory();
	uint64_t count = 0;

	POST_UNTIL_HELD(count, CQ_ENTRIES_AT_MOST, CQ_IS_FULL, receive_and_send(node, count));
	FT_TRUE(count >= CQ_ENTRIES);
	expect_growth("unread completions", before, CQ_BOUND + 48 * FT_MIB + 2 * SLACK);
	for (uint64_t n = 0; n < count; n++)
		FT_TRUE(next_entry(node).op_context == NUMBERED(n));
	FT_OK(receive_and_send(node, count));
	FT_TRUE(next_entry(node).op_context == NUMBERED(count));
	ft_expect_path(node, "eager");
}

/* An inject reports no success, but each that is refused gives an error entry. */
FT_TEST(growth, errors_that_nobody_reads)
{
	struct ft_node *node = ft_start(NULL);
	uint64_t count = 0;

	if (ft_rank == 0) {
		POST_UNTIL_HELD(count, CQ_ENTRIES / 2, CQ_IS_FULL,
				fi_inject_write(node->ep, "", 1, node->peer[1], 0, KEY));
		for (uint64_t n = 0; n < count; n++)
			FT_EQ(next_entry(node).err, FI_EKEYREJECTED);
	}
	USABLE(node);
}

/* Rank 1 goes on until its own queue is full. Rank 2 adds nothing to the CQ, so is not held back.
 */
FT_TEST(growth, remote_cq_data, .ranks = 3)
{
	struct ft_node *node = ft_start(NULL);
	uint64_t *window = xfer_window(node, 2 * sizeof(*window)), *count = ft_shared();
	size_t before = own_memory();

	if (ft_rank == 1)
		POST_UNTIL_HELD(
			*count, CQ_ENTRIES + CQ_ENTRIES / 2, CQ_IS_FULL,
			fi_inject_writedata(node->ep, "", 1, *count, node->peer[0], 0, KEY));
	if (ft_rank == 2) {
		while (!ft_output_count(CQ_IS_FULL))
			ft_sleep(0.01);
		for (uint64_t n = 1; n <= 40000; n++)
			FT_POST(fi_inject_write(node->ep, &n, sizeof(n), node->peer[0], 8, KEY));
	}
	while (ft_rank == 0 && window[1] != 40000)
		ft_drive();
	ft_barrier();
	if (ft_rank == 0) {
		ft_drive_for(0.1);
		expect_growth("remote CQ data", before, CQ_BOUND + SLACK);
		FT_TRUE(ft_path_ops(node, NULL, "eager") < *count + 40000);
		for (uint64_t n = 0; n < *count; n++)
			FT_EQ(next_entry(node).data, n);
		await_memory_back(before);
	}
	ft_barrier();
	ft_expect_path(node, "eager");
}
