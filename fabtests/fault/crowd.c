/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A server with more peers than descriptors. Each client process has many endpoints and polls only
 * the one that it is using, so to the server nearly all of its peers are computing.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "fault/traffic.h"
#include "harness/usage.h"

enum { SERVER, CLIENT_DESCRIPTORS = 12, LEN = 100, LONG = 20000 };

static const struct ft_setup sleeper = { .wait = FI_WAIT_UNSPEC, .waiting = FT_IN_SREAD };

/* The first messages say who sends them, and this tag tells them from all others. */
#define TAG_HELLO UINT64_MAX

struct hello {
	uint64_t member;
	struct ft_name name;
};

static size_t clients(void)
{
	return (size_t)ft_ranks - 1;
}

/* Each client process has every nth member of the crowd. */
static int rank_of(size_t member)
{
	return (int)(1 + member % clients());
}

static void transfer(struct ft_node *node, bool sends, size_t len, uint64_t tag)
{
	char *buf = sends ? ft_pattern(len, tag) : ft_alloc(len);
	struct ft_op op = { 0 };

	FT_OK(sends ? fi_tsend(node->ep, buf, len, NULL, node->peer[SERVER], tag, &op) :
		      fi_trecv(node->ep, buf, len, NULL, node->peer[SERVER], tag, 0, &op));
	ft_sleep_until(node, &op);
	ft_verify(buf, len, tag);
	ft_free(buf);
}

static void be_clients(size_t crowd)
{
	struct ft_node **nodes = ft_alloc(crowd * sizeof(struct ft_node *));
	size_t first = (size_t)ft_rank - 1;

	for (size_t i = first; i < crowd; i += clients()) {
		struct ft_node *node = nodes[i] = ft_open(&sleeper);
		struct hello hello = { i, ft_name_of(node) };

		ft_detach(node);
		node->peer[SERVER] = fault_meet(node, SERVER);
		FT_OK(fi_tinject(node->ep, &hello, sizeof(hello), node->peer[SERVER], TAG_HELLO));
		transfer(node, false, LEN, i);
	}
	ft_barrier_idle();
	/* The server sends to every member, and none polls until it has. */
	ft_barrier_idle();
	for (size_t i = first; i < crowd; i += clients()) {
		transfer(nodes[i], false, LEN, crowd + i);
		transfer(nodes[i], true, i % 16 ? LEN : LONG, i);
	}
	ft_barrier_idle();
	fault_wait_for_death();
}

/* Waits for the operations with the members of one process, or with all if `rank` is 0. */
static void await_all(struct ft_op *ops, size_t crowd, int rank, int err)
{
	for (size_t i = 0; i < crowd; i++) {
		ft_case("member %zu", i);
		if (!rank || rank_of(i) == rank)
			ft_failed(&ops[i], err);
	}
}

static void serve(struct ft_node *node, size_t crowd, size_t descriptors)
{
	fi_addr_t *addr = ft_alloc(crowd * sizeof(*addr));
	struct ft_op *ops = memset(ft_alloc(crowd * sizeof(*ops)), 0, crowd * sizeof(*ops));
	char *bytes = ft_alloc(crowd * LEN);
	struct ft_usage before, after;
	double began = ft_now();

	memset(bytes, 0, crowd * LEN);
	before = ft_usage();
	for (size_t i = 0; i < crowd; i++) {
		struct ft_op op = { 0 };
		struct hello hello;

		FT_POST(fi_trecv(node->ep, &hello, sizeof(hello), NULL, FI_ADDR_UNSPEC, TAG_HELLO,
				 0, &op));
		ft_done(&op);
		addr[hello.member] = ft_insert(node, &hello.name);
		fault_send(node, addr[hello.member], LEN, hello.member);
	}
	ft_barrier();
	after = ft_usage();
	printf("%zu peers met in %.1f s; each costs %.1f KiB, and all of them %zu of %zu "
	       "descriptors\n",
	       crowd, ft_now() - began,
	       (double)(after.memory - before.memory) / (double)crowd / FT_KIB, after.descriptors,
	       descriptors);
	FT_TRUE(ft_event(node, "parked") >= crowd - descriptors);

	began = ft_now();
	for (size_t i = 0; i < crowd; i++) {
		ft_fill(bytes + i * LEN, LEN, crowd + i);
		FT_POST(fi_tsend(node->ep, bytes + i * LEN, LEN, NULL, addr[i], crowd + i,
				 &ops[i]));
	}
	await_all(ops, crowd, 0, 0);
	printf("a message to each took %.1f s\n", ft_now() - began);
	ft_barrier();
	for (size_t i = 0; i < crowd; i++)
		fault_receive(node, addr[i], i % 16 ? LEN : LONG, i);
	ft_barrier();
	FT_EQ(ft_event(node, "peer_lost") + ft_event(node, "peer_refused"), 0);

	memset(ops, 0, crowd * sizeof(*ops));
	for (size_t i = 0; i < crowd; i++)
		FT_POST(fi_trecv(node->ep, NULL, 0, NULL, addr[i], 0, 0, &ops[i]));
	began = ft_now();
	ft_kill(1);
	await_all(ops, crowd, 1, FI_ECONNRESET);
	printf("with a receive directed at each, the last of %zu deaths was told after %.1f s\n",
	       crowd / clients(), ft_now() - began);
	for (size_t i = 0; i < crowd; i++)
		FT_EQ(ops[i].done, rank_of(i) == 1);
	FT_EQ(ft_event(node, "peer_lost"), crowd / clients());
	FT_EQ(ft_output_count("RLIMIT_NOFILE"), 0);
	ft_expect_path(node, "eager");
	/* The server says goodbye to the rest. */
	ft_close(node);
	FT_EQ(ft_output_count("FI_ZRNDV_LINGER"), 0);
	for (int rank = 2; rank < ft_ranks; rank++)
		ft_kill(rank);
}

static void run(size_t crowd, size_t descriptors)
{
	struct ft_node *node = NULL;
	struct rlimit limit;

	FT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < CLIENT_DESCRIPTORS * (crowd / clients() + 1))
		ft_skip("RLIMIT_NOFILE is too low for the clients");
	if (ft_rank == SERVER) {
		FT_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ descriptors, descriptors }));
		node = fault_open(SERVER, &sleeper);
	}
	ft_barrier_idle();
	if (node)
		serve(node, crowd, descriptors);
	else
		be_clients(crowd);
}

FT_TEST(crowd, of_400_with_128_descriptors, .ranks = 1 + 4)
{
	run(400, 128);
}

FT_TEST(crowd, of_10000_with_1024_descriptors, .ranks = 1 + 10, .seconds = 300, .by_name = true)
{
	run(10000, 1024);
}

/* Every rank dials all others at once, so each is short of descriptors for both directions. */
FT_TEST(crowd, all_to_all_past_the_limit, .ranks = 48, .seconds = 120)
{
	struct ft_op *ops =
		memset(ft_alloc(FT_RANKS_MAX * sizeof(*ops)), 0, FT_RANKS_MAX * sizeof(*ops));
	struct ft_node *node;

	FT_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }));
	node = ft_start(&sleeper);
	for (uint64_t round = 0; round < 2; round++) {
		for (int rank = 0; rank < ft_ranks; rank++) {
			ops[rank] = (struct ft_op){ .done = rank == ft_rank };
			if (rank != ft_rank)
				FT_POST(fi_tsend(node->ep, ft_pattern(LEN, round), LEN, NULL,
						 node->peer[rank], round, &ops[rank]));
		}
		for (int rank = 0; rank < ft_ranks; rank++)
			if (rank != ft_rank)
				fault_receive(node, node->peer[rank], LEN, round);
		for (int rank = 0; rank < ft_ranks; rank++)
			ft_done(&ops[rank]);
	}
	ft_barrier();
	FT_EQ(ft_event(node, "peer_lost") + ft_event(node, "peer_refused"), 0);
	ft_expect_path(node, "eager");
	ft_barrier();
}
