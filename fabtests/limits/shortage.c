/* SPDX-License-Identifier: BSD-2-Clause */
/* A receiver whose address space runs out long before FI_ZRNDV_UNEXPECTED_LIMIT is reached. */
#include <sys/resource.h>

#include "limits/memory.h"

enum { MESSAGES = 60000, LEN = 8192 };

static uint64_t *numbers;

/* Rank 0 returns once it has had to hold rank 1 back, and rank 1 once all its sends have ended. */
static struct ft_node *flood(unsigned int *errors)
{
	struct ft_node *node;
	struct rlimit limit;

#ifdef __SANITIZE_ADDRESS__
	ft_skip("AddressSanitizer maps its heap in advance, so RLIMIT_AS does not bound it");
#endif
	node = ft_start(NULL);
	numbers = ft_zeroed(LEN + MESSAGES * sizeof(*numbers));
	USABLE(node);
	limit.rlim_cur = limit.rlim_max = ft_status("VmSize:") * FT_KIB + 20 * FT_MIB;
	if (ft_rank == 0)
		FT_SYS(setrlimit(RLIMIT_AS, &limit));
	ft_barrier();
	if (ft_rank == 0) {
		await_output("short of memory");
		return node;
	}
	for (uint64_t n = 0; n < MESSAGES; n++)
		numbers[n] = n;
	for (uint64_t n = 0; n < MESSAGES; n++)
		FT_POST(fi_tsend(node->ep, numbers + n, LEN, NULL, node->peer[0], n, NULL));
	for (uint64_t n = 0; n < MESSAGES; n++)
		*errors += !!next_entry(node).err;
	return node;
}

FT_TEST(shortage, only_slows_a_receiver_that_takes_what_has_come)
{
	unsigned int errors = 0;
	struct ft_node *node = flood(&errors);

	for (uint64_t n = 0; ft_rank == 0 && n < MESSAGES; n++) {
		FT_POST(fi_trecv(node->ep, numbers, LEN, NULL, FI_ADDR_UNSPEC, n, 0, NULL));
		FT_EQ(next_entry(node).err, 0);
		FT_EQ(numbers[0], n);
	}
	FT_EQ(errors, 0);
	ft_expect_path(node, "eager");
	ft_expect_rendezvous(node);
}

/* It waits for a message that lies behind more than it can store. */
FT_TEST(shortage, fails_a_receive_that_would_wait_for_ever)
{
	unsigned int errors = 0;
	struct ft_node *node = flood(&errors);

	if (ft_rank == 0) {
		FT_POST(fi_trecv(node->ep, numbers, LEN, NULL, FI_ADDR_UNSPEC, MESSAGES / 2, 0,
				 NULL));
		FT_EQ(next_entry(node).err, FI_ENOMEM);
		FT_EQ(ft_output_count("out of memory for the messages of"), 1);
		/* Messages that came whole are still there. */
		FT_POST(fi_trecv(node->ep, numbers, LEN, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
		FT_EQ(next_entry(node).err, 0);
		FT_EQ(numbers[0], 1);
		ft_expect_path(node, "eager");
		ft_kill(0);
	}
	FT_TRUE(errors > MESSAGES / 2);
}
