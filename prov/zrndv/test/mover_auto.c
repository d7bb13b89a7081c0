/* SPDX-License-Identifier: BSD-2-Clause */
/* `auto` on a link that measures, where the fake NIC and the simulated clock set the costs. */
#include "proto/mover_auto.h"

#include "pair.h"

enum { SIZE = 40 * FAKE_SEGMENT, ROUNDS = 30 };

/* Each reading of the clock takes 10 us, which is all that a frame or a move costs by itself. */
static void open_with_costs(uint64_t frame_time, uint64_t move_time)
{
	zrndv_auto_cache_size = 2 * (size_t)SIZE;
	pair_open(FAKE_MEMORY, (struct node_plan){ 0 });
	for (int end = 0; end < 2; end++) {
		struct fake_link *link = end ? fake_link(near, far) : fake_link(far, near);

		link->link.mover = ZRNDV_MOVER_AUTO;
		link->frame_time = frame_time;
		link->move_time = move_time;
	}
}

static void send_one_way(enum job_kind kind)
{
	START(kind, SIZE);
	pair_settle();
}

static void exchange(enum job_kind kind)
{
	START(kind, SIZE);
	START_BACK(kind, SIZE);
	pair_settle();
}

/* After some rounds to learn in, `mover` must carry most of the bytes in further ones. */
static void expect_to_settle_on(enum zrndv_protocol mover, void (*round)(enum job_kind kind),
				enum job_kind kind)
{
	/* The first trial in an exchange is put off. */
	int learning = round == exchange ? 256 : ROUNDS;
	uint64_t before = 0;

	for (int i = -learning; i < ROUNDS; i++) {
		if (!i)
			before = pair_path(far, mover).bytes;
		round(kind);
		jobs_forget();
	}
	cr_assert_gt(pair_path(far, mover).bytes - before,
		     (round == exchange ? 2 : 1) * (uint64_t)SIZE * ROUNDS * 3 / 4);
	cr_assert_gt(node_event(far, ZRNDV_EV_MOVER_TRIED), 0);
	cr_assert_eq(node_event(near, ZRNDV_EV_MOVER_FAILED), 0);
	cr_assert_eq(node_event(far, ZRNDV_EV_MOVER_FAILED), 0);
}

Test(mover_auto, keeps_copy_where_single_copy_is_slow)
{
	open_with_costs(0, 100 * ZRNDV_US);
	expect_to_settle_on(ZRNDV_COPY, send_one_way, JOB_SEND);
	expect_to_settle_on(ZRNDV_COPY, exchange, JOB_SEND);
	cr_assert_eq(node_event(far, ZRNDV_EV_MOVER_CHANGED), 0);
	pair_close();
}

Test(mover_auto, uses_both_cores_one_way_and_gets_in_an_exchange)
{
	open_with_costs(20 * ZRNDV_US, 0);
	expect_to_settle_on(ZRNDV_COOP, send_one_way, JOB_SEND);
	expect_to_settle_on(ZRNDV_GET, exchange, JOB_SEND);
	cr_assert_gt(node_event(far, ZRNDV_EV_MOVER_CHANGED), 0);
	pair_close();
}

Test(mover_auto, an_exchange_that_outgrows_the_cache_begins_with_get_and_can_leave_it)
{
	open_with_costs(0, 100 * ZRNDV_US);
	zrndv_auto_cache_size--;
	for (int i = 0; i < 10; i++) {
		struct job *there = START(JOB_SEND, SIZE), *back = START_BACK(JOB_SEND, SIZE);

		job_receive(there);
		job_receive(back);
		pair_settle();
	}
	/* Only the first RTS each way has eager bytes behind it. */
	cr_assert_eq(pair_path(far, ZRNDV_COPY).ops, 2);
	cr_assert_eq(pair_path(far, ZRNDV_GET).ops, 20);
	expect_to_settle_on(ZRNDV_COPY, exchange, JOB_SEND);
	pair_close();
}

Test(mover_auto, coop_is_tried_for_a_larger_size_though_it_lost_at_a_smaller)
{
	open_with_costs(0, 100 * ZRNDV_US);
	expect_to_settle_on(ZRNDV_COPY, send_one_way, JOB_SEND);
	uint64_t coop = pair_path(far, ZRNDV_COOP).ops, get = pair_path(far, ZRNDV_GET).ops;

	for (int i = 0; i < 8; i++) {
		START(JOB_SEND, 4 * SIZE);
		pair_settle();
		jobs_forget();
	}
	cr_assert_gt(pair_path(far, ZRNDV_COOP).ops, coop);
	cr_assert_eq(pair_path(far, ZRNDV_GET).ops, get);
	pair_close();
}

Test(mover_auto, never_has_a_region_written_by_coop)
{
	open_with_costs(20 * ZRNDV_US, 0);
	expect_to_settle_on(ZRNDV_GET, send_one_way, JOB_WRITE);
	cr_assert_eq(pair_path(far, ZRNDV_COOP).ops, 0);
	pair_close();
}

static void send_and_compute(enum job_kind kind)
{
	struct job *job = START(kind, SIZE);

	job_receive(job);
	for (int polls = 0; job->far.state != SIDE_ENDED; polls++) {
		cr_assert_lt(polls, 1000, "the receiver never finished by itself");
		jobs_poll(far);
	}
	pair_settle();
	/* The sender's late frames must not fill the link that the next RTS needs. */
	pair_rest();
}

/* The sender may come back at any moment. Once the receive is over, its buffer has been freed. */
Test(mover_auto, receiver_takes_over_the_half_of_an_absent_sender)
{
	bool alone = false;

	open_with_costs(20 * ZRNDV_US, 0);
	expect_to_settle_on(ZRNDV_COOP, send_one_way, JOB_SEND);
	for (unsigned int polls = 0; !alone; polls++) {
		uint64_t takeovers = node_event(far, ZRNDV_EV_TAKEOVER);
		struct job *job = START(JOB_SEND, SIZE);

		rig_case("the sender is back after %u polls", polls);
		cr_assert_lt(polls, 40, "the receiver never finished by itself");
		job_receive(job);
		for (unsigned int i = 0; i < polls; i++)
			jobs_poll(far);
		alone = job->far.state == SIDE_ENDED;
		cr_assert(!alone || node_event(far, ZRNDV_EV_TAKEOVER) == takeovers + 1);
		pair_settle();
		/* Two good rounds keep coop the best. */
		send_one_way(JOB_SEND);
		send_one_way(JOB_SEND);
	}
	cr_assert_eq(node_event(near, ZRNDV_EV_MOVER_FAILED), 0);
	pair_close();
}

/* The get finds the buffer gone, and the fake NIC then leaves garbage over bytes that were put. */
Test(mover_auto, a_failed_takeover_is_not_hidden_by_a_late_put_done)
{
	const struct zrndv_transfer *receiver;
	struct fake_link *inbound;
	struct job *job;

	open_with_costs(20 * ZRNDV_US, 0);
	expect_to_settle_on(ZRNDV_COOP, send_one_way, JOB_SEND);
	inbound = fake_link(far, near);
	job = START(JOB_SEND, SIZE);
	job_receive(job);
	while (!fake_link(near, far)->frames)
		jobs_poll(far);
	receiver = TAILQ_FIRST(&zrndv_vc_of(inbound->link.owner)->receivers);

	/* The sender puts its half, but its frames are held up. */
	inbound->room = 0;
	for (int i = 0; i < 20; i++)
		jobs_poll(near);
	while (receiver->bytes_got < SIZE / 2)
		jobs_poll(far);
	job_cancel(job);
	for (int i = 0; i < 20; i++)
		jobs_poll(far);
	cr_assert_eq(node_event(far, ZRNDV_EV_MOVER_FAILED), 1);

	inbound->room = FAKE_ROOM;
	job_trust = TRUST_FAULTY;
	pair_settle();
	pair_rest();
	cr_assert_eq(job->far.state, SIDE_ENDED);
	cr_assert_neq(job->far.err, 0);
	pair_close();
}

Test(mover_auto, stops_waiting_for_a_sender_that_always_computes)
{
	uint64_t takeovers = 0;

	open_with_costs(0, 0);
	for (int i = 0; i < 2 * ROUNDS; i++) {
		if (i == ROUNDS)
			takeovers = node_event(far, ZRNDV_EV_TAKEOVER);
		send_and_compute(JOB_SEND);
	}
	cr_assert_gt(takeovers, 0);
	/* Those that remain are trials of copy and of coop. */
	cr_assert_lt(node_event(far, ZRNDV_EV_TAKEOVER) - takeovers, ROUNDS / 3);
	pair_close();
}
