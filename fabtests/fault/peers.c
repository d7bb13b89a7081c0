/* SPDX-License-Identifier: BSD-2-Clause */
/* Many peers, and what each costs. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "fault/traffic.h"

enum { HUB, CROWDS = 4, PER_CROWD = 128, PEERS = CROWDS * PER_CROWD, LAP = 80, LEN = 200 };

static void allow_descriptors(rlim_t count)
{
	struct rlimit limit;

	FAULT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < count)
		ft_skip("RLIMIT_NOFILE is below %ju", (uintmax_t)count);
	limit.rlim_cur = limit.rlim_max;
	FAULT_SYS(setrlimit(RLIMIT_NOFILE, &limit));
}

/* Enough each way to touch every page of a ring. */
static void send_a_lap(struct ft_node *node, fi_addr_t peer, uint64_t tag)
{
	char buf[LEN];

	ft_fill(buf, LEN, tag);
	for (int i = 0; i < LAP; i++)
		FT_POST(fi_tinject(node->ep, buf, LEN, peer, tag));
}

static void receive_a_lap(struct ft_node *node, fi_addr_t peer, uint64_t tag)
{
	for (int i = 0; i < LAP; i++)
		fault_receive(node, peer, LEN, tag);
}

static void be_a_crowd(struct ft_name *names)
{
	struct ft_node *nodes[PER_CROWD];
	size_t first = (size_t)(ft_rank - 1) * PER_CROWD;

	for (size_t i = 0; i < PER_CROWD; i++) {
		nodes[i] = ft_open(NULL);
		names[first + i] = ft_name_of(nodes[i]);
	}
	ft_barrier_idle();
	fault_await_idle(first + 1);
	for (size_t i = 0; i < PER_CROWD; i++) {
		nodes[i]->peer[HUB] = fault_meet(nodes[i], HUB);
		receive_a_lap(nodes[i], nodes[i]->peer[HUB], first + i);
		send_a_lap(nodes[i], nodes[i]->peer[HUB], first + i);
	}
	while (fault_board->step <= PEERS) {
		ft_drive();
		ft_sleep(0.005);
	}
	for (size_t i = 0; i < PER_CROWD; i++)
		fault_send(nodes[i], nodes[i]->peer[HUB], 40000, first + i);
}

FT_TEST(peers, five_hundred_and_twelve, .ranks = 1 + CROWDS)
{
	struct ft_name *names = (struct ft_name *)fault_board->rest;
	struct fault_usage before, after;
	fi_addr_t peers[PEERS];
	struct ft_node *node;

	allow_descriptors(4096);
	fault_settings();
	if (ft_rank != HUB) {
		be_a_crowd(names);
		return;
	}
	node = fault_open(HUB, NULL);
	ft_barrier_idle();
	before = fault_usage();
	for (size_t i = 0; i < PEERS; i++) {
		ft_case("peer %zu", i);
		fault_step(i + 1);
		peers[i] = ft_insert(node, &names[i]);
		send_a_lap(node, peers[i], i);
		receive_a_lap(node, peers[i], i);
	}
	after = fault_usage();
	printf("each of %d peers costs %.1f KiB and %.1f descriptors\n", PEERS,
	       (double)(after.memory - before.memory) / PEERS / FT_KIB,
	       (double)(after.descriptors - before.descriptors) / PEERS);
	FT_TRUE(after.memory - before.memory <= PEERS * 64 * FT_KIB);

	fault_step(PEERS + 1);
	for (size_t i = 0; i < PEERS; i++)
		fault_receive(node, peers[i], 40000, i);
	fault_expect_paths(node);
}

/* Measured after it has sent enough to use all of its buffers. */
FT_TEST(peers, an_endpoint_is_small)
{
	enum { MESSAGES = 400, SIZE = 30000 };
	size_t before = fault_usage().memory, cost;
	struct ft_node *node = ft_start(NULL);

	for (uint64_t tag = 0; tag < MESSAGES; tag++)
		(ft_rank ? fault_receive : fault_send)(node, node->peer[!ft_rank], SIZE, tag);
	ft_expect_path(node, "eager");
	if (ft_rank)
		return;
	cost = fault_usage().memory - before;
	printf("an endpoint costs %.1f MiB\n", (double)cost / FT_MIB);
	FT_TRUE(cost <= 6 * FT_MIB);
}

/* The listener stays readable, which must neither lose the peer nor flood the log. */
FT_TEST(peers, wait_for_a_free_descriptor)
{
	struct ft_node *node = fault_start(NULL);
	struct rlimit limit, none;

	FAULT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
	none = (struct rlimit){ 0, limit.rlim_max };
	if (ft_rank == 0)
		FAULT_SYS(setrlimit(RLIMIT_NOFILE, &none));
	ft_barrier();
	if (ft_rank == 1)
		fault_send(node, node->peer[0], 8, 1);
	while (!ft_output_count("RLIMIT_NOFILE"))
		ft_drive_for(0.01);
	ft_drive_for(0.2);
	FAULT_SYS(setrlimit(RLIMIT_NOFILE, &limit));
	if (ft_rank == 0)
		fault_receive(node, node->peer[1], 8, 1);
	fault_exchange(node, node->peer[!ft_rank], 0);
	FT_TRUE(ft_output_count("RLIMIT_NOFILE") <= 3);
	fault_expect_paths(node);
}
