/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of FI_ZRNDV_PEER_TIMEOUT. A host that stops answering fails the operations with it, but a
 * peer that only makes no libfabric call does not.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fault/network.h"
#include "fault/traffic.h"
#include "harness/confine.h"

#define DEADLINE "1s"
static const double past_the_deadline = 3;

static void make_two_hosts(void)
{
	fault_make_two_hosts();
	setenv("FI_ZRNDV_PEER_TIMEOUT", DEADLINE, true);
	setenv("FI_ZRNDV_CONNECT_TIMEOUT", DEADLINE, true);
	setenv("FI_ZRNDV_LINGER", DEADLINE, true);
}

/* The cable stays up, and the other host hears no more: no reset and no ICMP. */
static void fall_silent(void)
{
	ft_barrier_idle();
	if (ft_rank == 1) {
		ft_ip("address flush dev cable");
		fault_board->killed_at = ft_now();
		ft_barrier_idle();
		fault_wait_for_death();
	}
	ft_barrier();
}

static void expect_silence(int err, const char *text)
{
	printf("from silence to the error, with a deadline of " DEADLINE ": %.1f s\n",
	       ft_now() - fault_board->killed_at);
	FT_CHECK(err == FI_ETIMEDOUT || err == FI_EHOSTUNREACH || err == FI_ECONNRESET, "%s: %s",
		 fi_strerror(err), text);
	FT_CHECK(strstr(text, "192.0.2.2"), "\"%s\" does not name the peer", text);
	ft_kill(1);
}

FT_TEST(silence, fails_transfers, .on = FT_TCP)
{
	struct fault_round round = { .number = 1 };

	make_two_hosts();
	round.node = fault_start(NULL);
	round.peer = round.node->peer[!ft_rank];
	fault_exchange(round.node, round.peer, 0);
	ft_barrier();
	fall_silent();
	fault_round_post(&round);
	FT_TRUE(fault_round_finish(&round));
	expect_silence(round.err, round.error);
	fault_expect_paths(round.node);
}

FT_TEST(silence, fails_an_idle_receive, .on = FT_TCP)
{
	struct fi_cq_tagged_entry entry;
	struct ft_op op = { 0 };
	struct ft_node *node;

	make_two_hosts();
	node = fault_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	fault_connect(node, node->peer[!ft_rank]);
	ft_drive_for(0.1);
	ft_barrier();
	fall_silent();
	FT_POST(fi_trecv(node->ep, NULL, 0, NULL, node->peer[1], 0, 0, &op));
	FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, -1), -FI_EAVAIL);
	expect_silence(ft_wait(&op), op.error);
	ft_expect_path(node, "eager");
}

/*
 * While the peer's TCP window is zero, the kernel sends no keepalive. It sends window probes
 * instead, at growing intervals.
 */
FT_TEST(silence, fails_queued_sends, .on = FT_TCP)
{
	const size_t len = 64 * FT_MIB;
	struct ft_op op = { 0 };
	struct ft_node *node;

	make_two_hosts();
	setenv("FI_ZRNDV_RNDV_THRESHOLD", "1G", true);
	node = ft_start(NULL);
	fault_connect(node, node->peer[!ft_rank]);
	ft_barrier();
	ft_barrier_idle();
	if (ft_rank == 0) {
		FT_POST(fi_write(node->ep, ft_alloc(len), len, NULL, node->peer[1], 0, 0, &op));
		for (double end = ft_now() + 2; ft_now() < end; ft_sleep(0.001))
			ft_progress();
		FT_TRUE(!op.done);
	}
	fall_silent();
	expect_silence(ft_wait(&op), op.error);
	ft_expect_path(node, "eager");
}

FT_TEST(silence, fails_a_connect, .on = FT_TCP)
{
	struct ft_op op = { 0 };
	struct ft_node *node;
	char word[8];

	make_two_hosts();
	node = fault_start(NULL);
	fall_silent();
	FT_POST(fi_read(node->ep, word, sizeof(word), NULL, node->peer[1], 0, 0, &op));
	expect_silence(ft_wait(&op), op.error);
	FT_EQ(ft_path_bytes(node, "shm", NULL), 0);
	FT_EQ(ft_output_count("cannot reach 192.0.2.2:"), 1);
	FT_EQ(ft_output_count("firewall"), 1);
}

/* The outage begins shortly before the first keepalive probe, and takes 85% of the timeout. */
FT_TEST(silence, shorter_than_the_timeout_spares_an_idle_connection, .on = FT_TCP)
{
	struct ft_node *node;

	fault_make_two_hosts();
	setenv("FI_ZRNDV_PEER_TIMEOUT", "3s", true);
	node = fault_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	fault_connect(node, node->peer[!ft_rank]);
	ft_barrier();
	ft_sleep(0.75);
	fault_drop_packets(true);
	ft_sleep(2.55);
	fault_drop_packets(false);
	ft_sleep(1);
	ft_drive_for(0.01);
	FT_EQ(ft_event(node, "peer_lost"), 0);
	fault_exchange(node, node->peer[!ft_rank], 0);
	fault_expect_paths(node);
}

FT_TEST(silence, makes_close_give_up_and_warn, .on = FT_TCP)
{
	struct ft_node *node;

	make_two_hosts();
	setenv("FI_ZRNDV_PEER_TIMEOUT", "30min", true);
	setenv("FI_ZRNDV_LINGER", "200ms", true);
	node = fault_start(NULL);
	fault_connect(node, node->peer[!ft_rank]);
	fall_silent();
	fault_send(node, node->peer[1], 8, 0);
	ft_expect_path(node, "eager");
	ft_close(node);
	FT_EQ(ft_output_count("FI_ZRNDV_LINGER"), 1);
	ft_kill(1);
}

/*
 * Two peers make no call. One is connected, with its buffers full; the other has not yet answered
 * our connection request.
 */
FT_TEST(silence, of_a_computing_peer_is_no_death, .ranks = 3)
{
	enum { SENDS = 600, LEN = 30000 };
	struct ft_op *ops = ft_zeroed(SENDS * sizeof(*ops));
	struct fault_round first = { 0 };
	char *buf = ft_pattern(LEN, 1);
	struct ft_node *node;

	setenv("FI_ZRNDV_PEER_TIMEOUT", DEADLINE, true);
	setenv("FI_ZRNDV_CONNECT_TIMEOUT", DEADLINE, true);
	node = fault_start(NULL);
	if (ft_rank < 2)
		fault_connect(node, node->peer[!ft_rank]);
	ft_barrier();
	ft_barrier_idle();
	if (ft_rank) {
		ft_sleep(past_the_deadline);
		for (size_t i = 0; ft_rank == 1 && i < SENDS; i++)
			fault_receive(node, node->peer[0], LEN, 1);
		if (ft_rank == 2)
			fault_exchange(node, node->peer[0], 0);
		return;
	}
	first = (struct fault_round){ .node = node, .peer = node->peer[2] };
	fault_round_post(&first);
	for (size_t i = 0; i < SENDS; i++)
		FT_POST(fi_tsend(node->ep, buf, LEN, NULL, node->peer[1], 1, &ops[i]));
	for (size_t i = 0; i < SENDS; i++) {
		while (!ops[i].done) {
			ft_progress();
			ft_sleep(0.0002);
		}
		ft_done(&ops[i]);
	}
	FT_CHECK(!fault_round_finish(&first), "%s", first.error);
	FT_EQ(ft_event(node, "peer_lost"), 0);
	fault_expect_paths(node);
}
