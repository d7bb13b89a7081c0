/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests in which a peer gets SIGKILL. Every operation with it must end, and what it had delivered
 * must stay receivable.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "fault/traffic.h"

enum { SURVIVOR, BYSTANDER, VICTIM, STEPS = 3 };

static unsigned int kills(void)
{
	return ft_opt.transport & (FT_RC | FT_UD) ? 3 : ft_scale(60, 20);
}

static void victim(unsigned int life)
{
	struct ft_node *node = fault_serve(VICTIM, NULL);
	fi_addr_t survivor = fault_meet(node, SURVIVOR);

	fault_step(life * STEPS + 1);
	for (uint64_t number = 0;; number++)
		fault_exchange(node, survivor, number);
}

static void breed_victims(void)
{
	uint64_t random = ft_opt.seed;

	for (unsigned int life = 0; life < kills(); life++) {
		pid_t child = fault_spawn(victim, life);

		fault_await_idle(life * STEPS + 2);
		ft_sleep((double)ft_below(&random, 5000) / 1e6);
		fault_kill(child);
		fault_await_idle(life * STEPS + 3);
	}
}

static void expect_lost(const struct fault_round *round)
{
	FT_CHECK(round->err == FI_ECONNRESET || round->err == FI_ECONNREFUSED, "%s: %s",
		 fi_strerror(round->err), round->error);
}

/* Returns how long after the kill the last operation ended. */
static double outlive(struct ft_node *node, unsigned int life)
{
	struct fault_round round = { .node = node, .peer = fault_meet(node, VICTIM) };
	double delay;

	fault_exchange(node, round.peer, 0);
	/* Later, a move that finds its peer dead may fall back to copy. */
	if (!life)
		fault_expect_paths(node);
	fault_step(life * STEPS + 2);
	do {
		round.number++;
		fault_round_post(&round);
	} while (!fault_round_finish(&round));
	delay = ft_now() - fault_board->killed_at;
	expect_lost(&round);

	/* The victim may have been a round ahead. */
	round.number += 2;
	fault_round_post(&round);
	FT_EQ(fault_round_finish(&round), FAULT_ITEMS);
	expect_lost(&round);
	fault_forget(node, round.peer);
	return delay;
}

FT_TEST(kill, at_any_moment, .ranks = 3)
{
	struct fault_round bystander = { 0 };
	double longest = 0, sum = 0;

	/* Longer than the watchdog: a later operation must not wait for it. */
	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "30min", true);
	if (ft_rank != VICTIM)
		bystander.node = fault_serve(ft_rank, &(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	ft_barrier();
	if (ft_rank == VICTIM) {
		breed_victims();
		return;
	}
	bystander.peer = fault_meet(bystander.node, !ft_rank);
	for (unsigned int life = 0; life < kills(); life++) {
		ft_case("kill %u", life);
		fault_await(life * STEPS + 1);
		bystander.number = life;
		fault_round_post(&bystander);
		if (ft_rank == SURVIVOR) {
			double delay = outlive(bystander.node, life);

			longest = MAX(longest, delay);
			sum += delay;
			fault_step(life * STEPS + 3);
		}
		FT_CHECK(!fault_round_finish(&bystander), "a bystander's operation: %s",
			 bystander.error);
	}
	if (ft_rank == BYSTANDER)
		fault_expect_paths(bystander.node);
	else
		printf("from kill to the last error: mean %.1f ms, longest %.1f ms, in %u kills\n",
		       sum / kills() * 1e3, longest * 1e3, kills());
}

/* Each time the victim dies a little later in its first exchange. */
FT_TEST(kill, while_connecting)
{
	struct ft_node *node = NULL;

	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "100ms", true);
	if (ft_rank == SURVIVOR)
		node = fault_serve(SURVIVOR, NULL);
	ft_barrier();
	for (unsigned int life = 0; life < 20; life++) {
		struct fault_round round = { .node = node, .undirected = true };

		if (ft_rank != SURVIVOR) {
			pid_t child = fault_spawn(victim, life);

			fault_await_idle(life * STEPS + 1);
			ft_sleep(life * life * 1e-5);
			fault_kill(child);
			fault_step(life * STEPS + 2);
			fault_await_idle(life * STEPS + 3);
			continue;
		}
		ft_case("kill %u", life);
		fault_await_idle(life * STEPS + 1);
		round.peer = fault_meet(node, VICTIM);
		fault_round_post(&round);
		fault_await(life * STEPS + 2);
		FT_UNTIL(fault_round_sent(&round));
		fault_round_cancel(&round);
		fault_round_finish(&round);
		fault_forget(node, round.peer);
		fault_step(life * STEPS + 3);
	}
	if (node) {
		FT_TRUE(ft_event(node, "peer_lost"));
		ft_expect_path(node, "eager");
	}
}

static void deliver_and_die(bool receiver_polls)
{
	enum { MESSAGES = 10 };
	struct ft_node *node = fault_start(NULL);
	struct ft_op late = { 0 }, large = { 0 };

	fault_connect(node, node->peer[!ft_rank]);
	ft_barrier();
	if (ft_rank == 1) {
		for (uint64_t tag = 0; tag < MESSAGES; tag++)
			fault_send(node, node->peer[0], tag * 300, tag);
		FT_POST(fi_tsend(node->ep, ft_alloc(4 * FT_MIB), 4 * FT_MIB, NULL, node->peer[0],
				 MESSAGES, &large));
		ft_kill(1);
	}
	ft_await_gone(1);
	if (receiver_polls)
		FT_UNTIL(ft_event(node, "peer_lost"));
	for (uint64_t tag = MESSAGES; tag--;)
		fault_receive(node, node->peer[1], tag * 300, tag);

	/* This message's RTS arrived, but its data never did. */
	FT_POST(fi_trecv(node->ep, ft_alloc(4 * FT_MIB), 4 * FT_MIB, NULL, node->peer[1], MESSAGES,
			 0, &large));
	ft_failed(&large, FI_ECONNRESET);
	FT_POST(fi_trecv(node->ep, NULL, 0, NULL, node->peer[1], 0, 0, &late));
	ft_failed(&late, FI_ECONNRESET);
	FT_CHECK(strstr(late.error, ft_host(1)), "\"%s\" does not name the peer", late.error);
	ft_expect_path(node, "eager");
}

FT_TEST(kill, leaves_what_was_delivered)
{
	deliver_and_die(true);
}

FT_TEST(kill, leaves_what_was_never_polled)
{
	deliver_and_die(false);
}

/* Of three messages with one tag, only the middle one was delivered. */
FT_TEST(kill, lets_no_message_stand_in_for_a_lost_one)
{
	const size_t len = 4 * FT_MIB;
	struct ft_node *node = fault_start(NULL);
	struct ft_op first = { 0 }, last = { 0 };
	char *buf = ft_alloc(len);

	if (ft_rank == 1) {
		FT_POST(fi_tsend(node->ep, buf, len, NULL, node->peer[0], 1, &first));
		fault_send(node, node->peer[0], 8, 1);
		FT_POST(fi_tsend(node->ep, buf, len, NULL, node->peer[0], 1, &last));
		FT_UNTIL(false);
	}
	FT_UNTIL(ft_event(node, "unexpected") == 3);
	ft_kill(1);
	FT_UNTIL(ft_event(node, "peer_lost"));
	FT_POST(fi_trecv(node->ep, buf, len, NULL, FI_ADDR_UNSPEC, 1, 0, &first));
	ft_failed(&first, FI_ECONNRESET);
	fault_receive(node, FI_ADDR_UNSPEC, 8, 1);
	/* Nothing follows the last, so it need not spoil a receive that another peer could fill. */
	FT_POST(fi_trecv(node->ep, buf, len, NULL, FI_ADDR_UNSPEC, 1, 0, &last));
	FT_OK(fi_cancel(&node->ep->fid, &last));
	ft_failed(&last, FI_ECANCELED);
	ft_expect_path(node, "eager");
}

FT_TEST(kill, wakes_a_sleeper)
{
	struct ft_node *node = fault_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	struct ft_op directed = { 0 }, any = { 0 };
	struct fi_cq_tagged_entry entry;
	double woken;

	fault_connect(node, node->peer[!ft_rank]);
	FT_POST(fi_trecv(node->ep, NULL, 0, NULL, node->peer[1], 1, 0, &directed));
	FT_POST(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 2, 0, &any));
	ft_barrier();
	if (ft_rank == 1) {
		ft_sleep(0.1);
		fault_board->killed_at = ft_now();
		ft_kill(1);
	}
	FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, -1), -FI_EAVAIL);
	woken = ft_now();
	ft_failed(&directed, FI_ECONNRESET);
	printf("from kill to a sleeper's error: %.1f ms\n", (woken - fault_board->killed_at) * 1e3);

	/* Somebody else could still send this. */
	FT_OK(fi_cancel(&node->ep->fid, &any));
	ft_failed(&any, FI_ECANCELED);
	ft_expect_path(node, "eager");
}

/* The peer reads nothing, so the queue to it is as long as it can be. */
FT_TEST(kill, fails_queued_sends)
{
	enum { SENDS = 5000 };
	struct ft_node *node = fault_start(NULL);
	struct ft_op *ops = ft_zeroed(SENDS * sizeof(*ops));
	char *buf = ft_alloc(20000);
	size_t posted = 0, failed = 0;

	fault_connect(node, node->peer[!ft_rank]);
	ft_barrier();
	if (ft_rank == 1) {
		fault_step(1);
		fault_wait_for_death();
	}
	fault_await(1);
	while (posted < SENDS &&
	       !fi_tsend(node->ep, buf, 20000, NULL, node->peer[1], 0, &ops[posted]))
		posted++;
	ft_kill(1);
	for (size_t i = 0; i < posted; i++)
		failed += ft_wait(&ops[i]) == FI_ECONNRESET;
	FT_TRUE(failed);
	for (size_t i = 0; i < posted; i++)
		FT_EQ(ops[i].entry.err, i < posted - failed ? 0 : FI_ECONNRESET);
	ft_expect_path(node, "eager");
}
