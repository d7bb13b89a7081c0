/* SPDX-License-Identifier: BSD-2-Clause */
/* Killed peers and floods, on scalable endpoints, shared contexts and triggered operations. */
#include <rdma/fi_trigger.h>
#include <stdlib.h>

#include "harness/scalable.h"
#include "harness/shared.h"
#include "harness/usage.h"
#include "harness/xfer.h"

enum { VICTIM, SURVIVOR, WITNESS, CONTEXTS = 3 };

/* The victim, rank 0, sends to the survivor, rank 1, unless a transfer says otherwise. */
#define TO_VICTIM .from = SURVIVOR, .to = VICTIM
#define FROM_WITNESS .from = WITNESS, .to = SURVIVOR

static void kill_victim(void)
{
	ft_barrier();
	if (ft_rank == VICTIM)
		ft_kill(VICTIM);
	ft_await_gone(VICTIM);
}

static void expect_error(struct xfer *xfer)
{
	if (xfer->mine)
		FT_TRUE(ft_wait(&xfer->op));
}

FT_TEST(contexts, a_death_reaches_every_context, .ranks = 3)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, CONTEXTS);
	struct xfer *recv[CONTEXTS], *send[CONTEXTS], *kept;

	for (int i = 0; i < CONTEXTS; i++) {
		send[i] = SEND(sep->tx[i], .len = SMALL);
		DELIVERED(send[i], RECV(sep->rx[i], .len = SMALL));
		recv[i] = RECV(sep->rx[i], .len = SMALL, .directed = true);
		send[i] = SEND(sep->tx[i], TO_VICTIM, .len = LARGE);
	}
	kept = TRECV(sep->rx[2], FROM_WITNESS, .len = LARGE, .directed = true);
	kill_victim();
	for (int i = 0; i < CONTEXTS; i++) {
		expect_error(recv[i]);
		expect_error(send[i]);
		expect_error(RECV(sep->rx[i], .len = SMALL, .directed = true));
	}
	DELIVERED(TSEND(sep->tx[2], FROM_WITNESS, .len = LARGE), kept);
	ft_expect_rendezvous(sep->rx[2]);
	ft_scalable_close(sep, false);
}

/* The loss of one context's connection must not fail a receive that another's message serves. */
FT_TEST(contexts, what_a_killed_peer_has_sent_arrives)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, CONTEXTS);
	fi_addr_t to = ft_rx_addr(sep, SURVIVOR, 1);
	struct xfer *recv[CONTEXTS + 1], *send[CONTEXTS];

	for (int i = 0; i < CONTEXTS; i++) {
		send[i] =
			SEND(sep->tx[i], .len = SMALL, .addr = &to, .flags = FI_DELIVERY_COMPLETE);
		DELIVERED(send[i], RECV(sep->rx[1], .len = SMALL));
	}
	for (int i = 0; i <= CONTEXTS; i++)
		recv[i] = TRECV(sep->rx[1], .len = SMALL, .tag = (uint64_t)i, .directed = true);
	ft_barrier();
	ft_barrier_idle();
	for (int i = 0; i < CONTEXTS; i++)
		send[i] = TSEND(sep->tx[i], .len = SMALL, .tag = (uint64_t)i, .addr = &to,
				.form = INJECT);
	if (ft_rank == VICTIM)
		ft_kill(VICTIM);
	ft_await_gone(VICTIM);
	for (int i = 0; i < CONTEXTS; i++)
		RECEIVED(recv[i], send[i]);
	expect_error(recv[CONTEXTS]);
	ft_scalable_close(sep, false);
}

FT_TEST(contexts, a_receive_context_closes_in_mid_transfer)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, 2);
	struct xfer *send = SEND(sep->tx[1], .len = 32 * FT_MIB), *recv;

	UNEXPECTED(sep->rx[1], SURVIVOR, 1);
	ft_barrier_idle();
	recv = RECV(sep->rx[1], .len = 32 * FT_MIB);
	if (recv->mine) {
		ft_context_close(&sep->rx[1]);
		memset(recv->vec.block, FT_BLANK, recv->vec.block_len);
		ft_rx_open(sep, 1);
	}
	ft_barrier_idle();
	FAILED(send, FI_ESHUTDOWN);
	send = SEND(sep->tx[1], .len = LARGE);
	DELIVERED(send, RECV(sep->rx[1], .len = LARGE));
	if (recv->mine)
		ft_verify_blank(recv->vec.block, recv->vec.block_len);
	ft_scalable_close(sep, false);
}

/* Injects numbered messages until the flow is stopped, and returns how many went. */
static uint64_t flood(struct ft_node *node, fi_addr_t to)
{
	uint64_t payload[INJECT_SIZE / sizeof(uint64_t)] = { 0 };

	for (int refusals = 0; refusals < 100;) {
		ssize_t ret = fi_tinject(node->ep, payload, sizeof(payload), to, 1);

		FT_TRUE(!ret || ret == -FI_EAGAIN);
		payload[0] += !ret;
		refusals = ret ? refusals + 1 : 0;
		if (ret)
			ft_drive();
	}
	return payload[0];
}

static void drain(struct ft_node *node, uint64_t count)
{
	uint64_t payload[INJECT_SIZE / sizeof(uint64_t)];

	for (uint64_t i = 0; i < count; i++) {
		struct ft_op op = { 0 };

		FT_POST(fi_trecv(node->ep, payload, sizeof(payload), NULL, FI_ADDR_UNSPEC, 1, 0,
				 &op));
		ft_done(&op);
		FT_EQ(payload[0], i);
	}
}

/* The flooded side holds a bounded amount, another path stays open, and nothing is lost. */
static void check_flood(struct ft_node *flooder, fi_addr_t to, struct ft_node *flooded,
			struct ft_node *tx, const fi_addr_t *beside, struct ft_node *rx)
{
	uint64_t *sent = ft_shared();
	size_t before = ft_usage().memory;
	struct xfer *send;

	if (ft_is(0))
		*sent = flood(flooder, to);
	ft_barrier();
	if (ft_is(1) && !ft_opt.slow)
		FT_TRUE(ft_usage().memory - before < 32 * FT_MIB);
	send = SEND(tx, .len = LARGE, .addr = beside);
	DELIVERED(send, RECV(rx, .len = LARGE));
	FT_TRUE(*sent * INJECT_SIZE > 32 * FT_MIB);
	if (ft_is(1))
		drain(flooded, *sent);
}

static void set_small_budget(void)
{
	FT_SYS(setenv("FI_ZRNDV_UNEXPECTED_LIMIT", "1M", true));
}

FT_TEST(contexts, a_flood_holds_back_no_other_context)
{
	set_small_budget();
	struct ft_scalable *sep = ft_scalable_start(NULL, 2);

	check_flood(sep->tx[1], sep->tx[1]->peer[1], sep->rx[1], sep->tx[1], &sep->tx[0]->peer[1],
		    sep->rx[0]);
	ft_scalable_close(sep, false);
}

FT_TEST(contexts, a_flood_holds_back_no_other_member)
{
	set_small_budget();
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct ft_node *first = sharing->member[0];

	check_flood(first, sharing->member[1]->peer[1], &sharing->srx, first,
		    &sharing->member[2]->peer[1], &sharing->srx);
	ft_sharing_close(sharing);
}

FT_TEST(contexts, a_death_fails_only_the_shared_receives_that_name_it, .ranks = 3)
{
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct ft_node *first = sharing->member[0], *srx = &sharing->srx;
	const fi_addr_t *to = &sharing->member[2]->peer[SURVIVOR];
	struct xfer *directed, *any, *matched;

	TSEND(first, .len = 8 * FT_MIB, .addr = to);
	UNEXPECTED(sharing->member[2], SURVIVOR, 1);
	directed = RECV(srx, .len = SMALL, .directed = true);
	any = RECV(srx, FROM_WITNESS, .len = LARGE);
	kill_victim();
	matched = TRECV(srx, .len = 8 * FT_MIB);
	expect_error(directed);
	expect_error(matched);
	DELIVERED(SEND(first, FROM_WITNESS, .len = LARGE, .addr = to), any);
	ft_sharing_close(sharing);
}

FT_TEST(contexts, a_shared_receive_that_names_a_dead_peer_fails)
{
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct ft_node *first = sharing->member[0], *srx = &sharing->srx;
	struct xfer *send = SEND(first, .len = SMALL, .addr = &sharing->member[1]->peer[SURVIVOR]);

	DELIVERED(send, RECV(srx, .len = SMALL));
	kill_victim();
	FT_UNTIL(ft_event(sharing->member[1], "peer_lost"));
	for (int i = 0; i < 2; i++)
		expect_error(RECV(srx, .len = SMALL, .directed = true));
	ft_sharing_close(sharing);
}

/* The first member learns of the death while the victim's last message waits at the second. */
static void lose_at_one_member(bool closes)
{
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct ft_node *first = sharing->member[0], *srx = &sharing->srx;
	const fi_addr_t *second = &sharing->member[1]->peer[SURVIVOR];
	struct xfer *send = SEND(first, .len = SMALL), *served, *unserved;

	DELIVERED(send, RECV(srx, .len = SMALL));
	ft_barrier();
	send = SEND(first, .len = SMALL, .addr = second);
	DELIVERED(send, RECV(srx, .len = SMALL));
	served = RECV(srx, .len = SMALL, .directed = true);
	unserved = RECV(srx, .len = SMALL, .directed = true);
	ft_barrier();
	ft_barrier_idle();
	send = SEND(first, .len = SMALL, .addr = second);
	if (ft_rank == VICTIM) {
		ft_done(&send->op);
		ft_kill(VICTIM);
	}
	ft_detach(sharing->member[1]);
	ft_await_gone(VICTIM);
	FT_UNTIL(ft_event(first, "peer_lost"));
	ft_poll(first);
	FT_TRUE(!served->op.done);
	if (closes) {
		ft_close(sharing->member[1]);
		sharing->member[1] = NULL;
		expect_error(served);
	} else {
		while (!served->op.done || !ft_event(sharing->member[1], "peer_lost"))
			ft_poll(sharing->member[1]);
		RECEIVED(served, send);
	}
	expect_error(unserved);
	ft_sharing_close(sharing);
}

FT_TEST(contexts, a_shared_receive_waits_for_every_member_to_lose_its_peer)
{
	lose_at_one_member(false);
}

FT_TEST(contexts, a_shared_receive_fails_when_the_last_connected_member_closes)
{
	lose_at_one_member(true);
}

struct deferred_send {
	struct fi_deferred_work work;
	struct fi_op_msg msg;
	struct iovec iov;
};

static void defer_send(struct deferred_send *send, struct ft_node *node, struct fid_cntr *cntr,
		       uint64_t threshold, int rank, struct ft_op *op)
{
	send->msg = (struct fi_op_msg){ node->ep,
					{ &send->iov, NULL, 1, node->peer[rank], op, 0 },
					FI_DELIVERY_COMPLETE };
	send->work = (struct fi_deferred_work){ .threshold = threshold,
						.triggering_cntr = cntr,
						.completion_cntr = cntr,
						.op_type = FI_OP_SEND,
						.op.msg = &send->msg };
	FT_OK(fi_control(&node->domain->fid, FI_QUEUE_WORK, &send->work));
}

/* The send to the victim fails, and that error triggers the one to the witness. */
FT_TEST(contexts, deferred_work_goes_on_past_a_death, .ranks = 3)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .caps = FI_TRIGGER, .counters = true });
	struct fid_cntr *cntr = node->cntr[FT_READ];
	struct deferred_send send[2] = { { .iov = { ft_alloc(SMALL), SMALL } },
					 { .iov = { ft_pattern(SMALL, 3), SMALL } } };
	struct xfer *recv = RECV(node, .from = SURVIVOR, .to = WITNESS, .len = SMALL);
	struct ft_op ops[2] = { 0 };

	USABLE(node);
	if (ft_rank == SURVIVOR) {
		defer_send(&send[0], node, cntr, 1, VICTIM, &ops[0]);
		defer_send(&send[1], node, cntr, 2, WITNESS, &ops[1]);
	}
	kill_victim();
	if (ft_rank == SURVIVOR) {
		FT_OK(fi_cntr_add(cntr, 1));
		FT_TRUE(ft_wait(&ops[0]));
		FT_UNTIL(fi_cntr_read(cntr) == 2);
		FT_EQ(fi_cntr_readerr(cntr), 1);
	}
	RECEIVED(recv, (&(struct xfer){ .from = SURVIVOR, .len = SMALL, .seed = 3 }));
	ft_barrier();
}

/* More fall due at once than a send queue takes. The rest wait their turn, and keep their order. */
FT_TEST(contexts, a_flood_of_triggers)
{
	enum { COUNT = 15000 };
	set_small_budget();
	struct ft_node *node = ft_start(&(struct ft_setup){
		.caps = FI_TRIGGER, .counters = true, .selective = FI_TRANSMIT });
	struct fi_triggered_context context = { .trigger.threshold.cntr = node->cntr[FT_READ] };
	uint64_t payload[INJECT_SIZE / sizeof(uint64_t)] = { 0 };
	struct fi_msg_tagged msg = { .msg_iov = &(struct iovec){ payload, sizeof(payload) },
				     .iov_count = 1,
				     .addr = node->peer[1],
				     .tag = 1,
				     .context = &context };

	for (size_t i = COUNT; ft_is(0) && i > 0; i--) {
		payload[0] = i - 1;
		context.trigger.threshold.threshold = i;
		FT_OK(fi_tsendmsg(node->ep, &msg, FI_TRIGGER | FI_INJECT));
	}
	FT_OK(fi_cntr_add(node->cntr[FT_READ], COUNT));
	FT_TRUE(fi_cntr_read(node->cntr[FT_SEND]) < COUNT / 10);
	ft_barrier_idle();
	if (ft_is(1))
		drain(node, COUNT);
	ft_barrier();
	FT_EQ(fi_cntr_read(node->cntr[FT_SEND]), ft_is(0) ? COUNT : 0);
	ft_expect_path(node, "eager");
}
