/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests with many peers: the memory and descriptors that each costs, and running out of them. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fault/traffic.h"
#include "harness/usage.h"

enum { HUB, CLIENTS = 4, PER_CLIENT = 128, PEERS = CLIENTS * PER_CLIENT };
enum { LAP = 80, LEN = 200, LONG = 40000 };

static void allow_descriptors(rlim_t count)
{
	struct rlimit limit;

	FT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < count)
		ft_skip("RLIMIT_NOFILE is below %ju", (uintmax_t)count);
	limit.rlim_cur = limit.rlim_max;
	FT_SYS(setrlimit(RLIMIT_NOFILE, &limit));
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

static const struct ft_setup sleeper = { .wait = FI_WAIT_UNSPEC, .waiting = FT_IN_SREAD };

/* Each of the client processes opens every fourth endpoint. */
static size_t member(size_t i)
{
	return i * CLIENTS + ft_rank - 1;
}

static void be_a_client(struct ft_name *names)
{
	struct ft_node *nodes[PER_CLIENT];
	struct ft_op op = { 0 };

	for (size_t i = 0; i < PER_CLIENT; i++) {
		struct ft_node *node = nodes[i] = ft_open(&sleeper);

		names[member(i)] = ft_name_of(node);
		node->peer[HUB] = fault_meet(node, HUB);
		send_a_lap(node, node->peer[HUB], member(i));
		receive_a_lap(node, node->peer[HUB], member(i));
		ft_detach(node);
	}
	ft_barrier_idle();
	for (size_t i = 0; i < PER_CLIENT; i++) {
		char *buf = ft_pattern(LONG, member(i));

		FT_POST(fi_tsend(nodes[i]->ep, buf, LONG, NULL, nodes[i]->peer[HUB], member(i),
				 &op));
		ft_sleep_until(nodes[i], &op);
	}
	ft_barrier_idle();
	for (size_t i = 0; i < PER_CLIENT; i++)
		ft_close(nodes[i]);
}

FT_TEST(peers, five_hundred_and_twelve, .ranks = 1 + CLIENTS, .seconds = 180)
{
	struct ft_name *names = (struct ft_name *)fault_board->rest;
	struct ft_usage before, after;
	fi_addr_t peers[PEERS];
	struct ft_node *node = NULL;

	allow_descriptors(4096);
	fault_settings();
	if (ft_rank == HUB)
		node = fault_open(HUB, &sleeper);
	before = ft_usage();
	ft_barrier_idle();
	if (!node) {
		be_a_client(names);
		return;
	}
	for (size_t i = 0; i < PEERS; i++) {
		ft_case("peer %zu", i);
		receive_a_lap(node, FI_ADDR_UNSPEC, i);
		peers[i] = ft_insert(node, &names[i]);
		send_a_lap(node, peers[i], i);
	}
	ft_barrier();
	after = ft_usage();
	printf("each of %d peers costs %.1f KiB and %.1f descriptors\n", PEERS,
	       (double)(after.memory - before.memory) / PEERS / FT_KIB,
	       (double)(after.descriptors - before.descriptors) / PEERS);
	FT_TRUE(after.memory - before.memory <= PEERS * 64 * FT_KIB);
	for (size_t i = 0; i < PEERS; i++)
		fault_receive(node, peers[i], LONG, i);
	fault_expect_paths(node);
	ft_barrier();
}

/* Measured after it has sent enough to use all of its buffers. */
FT_TEST(peers, an_endpoint_is_small)
{
	enum { MESSAGES = 400, SIZE = 30000 };
	size_t before = ft_usage().memory, cost;
	struct ft_node *node = ft_start(NULL);

	for (uint64_t tag = 0; tag < MESSAGES; tag++)
		(ft_rank ? fault_receive : fault_send)(node, node->peer[!ft_rank], SIZE, tag);
	ft_expect_path(node, "eager");
	if (ft_rank)
		return;
	cost = ft_usage().memory - before;
	printf("an endpoint costs %.1f MiB\n", (double)cost / FT_MIB);
	FT_TRUE(cost <= 6 * FT_MIB);
}

/* The listener stays readable, which must neither lose the peer nor flood the log. */
FT_TEST(peers, wait_for_a_free_descriptor)
{
	struct ft_node *node = fault_start(NULL);

	/* The hard limit is reached, with descriptors that the test can give back. */
	if (ft_rank == 0) {
		FT_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 128, 128 }));
		while (dup(STDERR_FILENO) >= 0)
			;
	}
	ft_barrier();
	if (ft_rank == 1)
		fault_send(node, node->peer[0], 8, 1);
	while (!ft_output_count("RLIMIT_NOFILE"))
		ft_drive_for(0.01);
	ft_drive_for(0.2);
	for (int fd = 64; ft_rank == 0 && fd < 128; fd++)
		close(fd);
	if (ft_rank == 0)
		fault_receive(node, node->peer[1], 8, 1);
	fault_exchange(node, node->peer[!ft_rank], 0);
	FT_TRUE(ft_output_count("RLIMIT_NOFILE") <= 3);
	fault_expect_paths(node);
}

/* Beside shared memory an idle TCP NIC is not polled, and a rare poll must still revive it. */
FT_TEST(peers, by_tcp_are_heard_beside_local_ones, .ranks = 3, .on = FT_TCP, .seconds = 20)
{
	enum { LOCAL = 1, REMOTE };
	struct ft_op op = { 0 };
	struct ft_node *node;

	setenv("FI_ZRNDV_PEER_TIMEOUT", "30min", true);
	if (ft_rank != REMOTE)
		setenv("FI_ZRNDV_TRANSPORTS", "shm,tcp", true);
	node = fault_start(&(struct ft_setup){ .any_path = true });
	for (int rank = LOCAL; rank <= REMOTE; rank++)
		if (ft_rank == HUB || ft_rank == rank)
			fault_connect(node, node->peer[ft_rank ? HUB : rank]);
	for (int i = 0; i < 40; i++) {
		ft_sleep(0.005);
		ft_progress();
	}
	ft_barrier_idle();
	if (ft_rank == REMOTE)
		fault_send(node, node->peer[HUB], 0, 1);
	if (ft_rank != HUB)
		return;
	FT_POST(fi_trecv(node->ep, NULL, 0, NULL, node->peer[REMOTE], 1, 0, &op));
	while (!op.done) {
		ft_sleep(0.005);
		ft_progress();
	}
	ft_done(&op);
	FT_EQ(ft_path_ops(node, "shm", "eager"), 2);
	FT_EQ(ft_path_ops(node, "tcp", "eager"), 3);
}
