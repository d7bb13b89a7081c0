/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_ZRNDV_UNEXPECTED_LIMIT: how much memory peers can take, and which of them it holds back. */
#include "limits/memory.h"

enum { FLOOD_TAG = 1, WANTED_TAG, EARLY_TAG };

/* Messages begin with their number. */
static void receive_in_order(struct ft_node *node, int from, uint64_t tag, size_t len,
			     uint64_t count)
{
	uint64_t *got = ft_alloc(len);

	for (uint64_t n = 0; n < count; n++) {
		FT_POST(fi_trecv(node->ep, got, len, NULL, node->peer[from], tag, 0, NULL));
		FT_EQ(next_entry(node).err, 0);
		FT_EQ(*got, n);
	}
}

FT_TEST(unexpected, flooder_holds_back_no_other_peer, .ranks = 3)
{
	enum { FLOOD = 45000, WANTED = 40000 };
	struct ft_node *node;
	uint64_t *window;

	setenv("FI_ZRNDV_UNEXPECTED_LIMIT", "256k", true);
	node = ft_start(NULL);
	window = xfer_window(node, sizeof(*window));
	for (uint64_t n = 0; ft_rank == 1 && n < FLOOD; n++)
		FT_POST(fi_tinject(node->ep, &n, sizeof(n), node->peer[0], FLOOD_TAG));
	await_output("FI_ZRNDV_UNEXPECTED_LIMIT");
	if (ft_rank == 2) {
		/* It has an unexpected message of its own, which is no flood. */
		FT_POST(fi_tinject(node->ep, &(uint64_t){ 0 }, 8, node->peer[0], EARLY_TAG));
		for (uint64_t n = 0; n < WANTED; n++)
			FT_POST(fi_inject_write(node->ep, &n, sizeof(n), node->peer[0], 0, KEY));
		for (uint64_t n = 0; n < WANTED; n++)
			FT_POST(fi_tinject(node->ep, &n, sizeof(n), node->peer[0], WANTED_TAG));
	} else if (ft_rank == 0) {
		receive_in_order(node, 2, WANTED_TAG, 8, WANTED);
		FT_EQ(*window, WANTED - 1);
		FT_TRUE(ft_path_ops(node, NULL, "eager") < 2 * WANTED + FLOOD);
		receive_in_order(node, 2, EARLY_TAG, 8, 1);
		receive_in_order(node, 1, FLOOD_TAG, 8, FLOOD);
	}
	ft_barrier();
	ft_expect_path(node, "eager");
}

enum { SENDERS = 8 };

static void flood_from_all(size_t len, uint64_t count)
{
	struct ft_node *node;
	uint64_t came = 0, *numbers = ft_zeroed(len + count * sizeof(*numbers));
	size_t before;

	setenv("FI_ZRNDV_UNEXPECTED_LIMIT", "16MiB", true);
	node = ft_start(NULL);
	before = own_memory();
	ft_barrier_idle();
	for (uint64_t n = 0; n < count; n++)
		numbers[n] = n;
	for (uint64_t n = 0; ft_rank && n < count; n++)
		FT_POST(fi_tsend(node->ep, numbers + n, len, NULL, node->peer[0], FLOOD_TAG, NULL));
	ft_barrier();
	if (ft_rank == 0) {
		while (!came || came != ft_event(node, "unexpected")) {
			came = ft_event(node, "unexpected");
			ft_drive_for(0.2);
		}
		expect_growth("eight floods", before, (16 + SENDERS) * FT_MIB);
		FT_EQ(ft_output_count("FI_ZRNDV_UNEXPECTED_LIMIT"), 1);
		for (int rank = 1; rank <= SENDERS; rank++)
			receive_in_order(node, rank, FLOOD_TAG, len, count);
		await_memory_back(before);
	}
	for (uint64_t n = 0; ft_rank && n < count; n++)
		FT_EQ(next_entry(node).err, 0);
	ft_expect_path(node, "eager");
}

FT_TEST(unexpected, limit_holds_for_tiny_messages, .ranks = 1 + SENDERS)
{
	flood_from_all(8, 20000);
}

FT_TEST(unexpected, limit_holds_for_the_inject_size, .ranks = 1 + SENDERS)
{
	flood_from_all(INJECT_SIZE, 2000);
}

FT_TEST(unexpected, limit_holds_for_long_messages, .ranks = 1 + SENDERS)
{
	flood_from_all(3 * INJECT_SIZE, 4000);
}

/* The initiator posts its reads and computes, so the target cannot get rid of its replies. */
FT_TEST(unexpected, read_replies_stay_within_the_allowance)
{
	enum { READS = 16000 };
	struct ft_node *node = start_with_rma_by_frames();
	char *buf = xfer_window(node, INJECT_SIZE);
	atomic_bool *posted = ft_shared();
	size_t before, peak = 0;

	USABLE(node);
	before = own_memory();
	ft_barrier_idle();
	for (int n = 0; ft_rank == 1 && n < READS; n++)
		FT_POST(fi_read(node->ep, buf, INJECT_SIZE, NULL, node->peer[0], 0, KEY, NULL));
	if (ft_rank == 1)
		*posted = true;
	for (int rounds_left = 50; ft_rank == 0 && rounds_left; rounds_left -= *posted) {
		ft_drive_for(0.002);
		peak = own_memory() > peak ? own_memory() : peak;
	}
	FT_CHECK(peak < before + 3 * FT_MIB / 2, "replies took %zu KiB", (peak - before) / FT_KIB);
	ft_barrier_idle();
	for (int n = 0; ft_rank == 1 && n < READS; n++)
		FT_EQ(next_entry(node).err, 0);
	ft_barrier();
	FT_TRUE(ft_path_ops(node, ft_opt.transport_name, "eager") >= READS);
}
