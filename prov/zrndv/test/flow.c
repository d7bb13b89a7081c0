/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of flow control, acknowledgements and ordering, on a fake NIC that shows each frame. */
#include "pair.h"
#include "proto/wire.h"

TestSuite(flow, .fini = pair_close, .init = rig_watchdog);

/* The empty messages that a sender's first credit is good for. */
enum { WINDOW = (ZRNDV_FIRST_WINDOW + ZRNDV_CHARGE_SHORT - 1) / ZRNDV_CHARGE_SHORT };

static struct zrndv_vc *vc_of(struct node *node, struct node *other)
{
	return zrndv_vc_of(fake_link(node, other)->link.owner);
}

static void inject(size_t count)
{
	for (size_t i = 0; i < count; i++) {
		MUST(fi_tinject(near->ep, NULL, 0, node_address(near, far), UINT64_MAX));
		if (!(i % FAKE_ROOM))
			pair_run(FAKE_ROOM);
	}
	pair_rest();
}

static void discard(size_t count)
{
	struct fi_msg_tagged msg = { .addr = FI_ADDR_UNSPEC, .tag = UINT64_MAX };
	struct fi_cq_err_entry entry;

	for (size_t i = 0; i < count; i++) {
		MUST(fi_trecvmsg(far->ep, &msg, FI_PEEK | FI_DISCARD));
		cr_assert(node_read(far, &entry) && !entry.err);
	}
}

Test(flow, held_sender_still_answers_and_resumes)
{
	struct job *waiting, *read;
	uint64_t came;

	pair_open(FAKE_RDMA, (struct node_plan){ 0 });
	far->inner->params.unexpected_limit = 0;
	inject(WINDOW + 10);
	came = node_event(far, ZRNDV_EV_UNEXPECTED);
	cr_assert_eq(came, WINDOW);

	waiting = START(JOB_WRITE, SHORT);
	read = START_BACK(JOB_READ, LONG);
	pair_rest();
	cr_assert_eq(read->near.state, SIDE_ENDED, "replies need no credit");
	cr_assert_eq(waiting->near.state, SIDE_POSTED);

	discard(came);
	pair_settle();
	cr_assert_eq(node_event(far, ZRNDV_EV_UNEXPECTED), WINDOW + 10);
}

/* As an MPI library does, the receiver polls until it finds nothing, and then posts its next. */
Test(flow, sender_that_is_ahead_waits_in_the_link)
{
	struct job *job[FAKE_ROOM];

	pair_open(FAKE_MEMORY, (struct node_plan){ 0 });
	for (size_t i = 0; i < ZRNDV_COUNT(job); i++)
		job[i] = START(JOB_SEND, SHORT);
	for (size_t i = 0; i < ZRNDV_COUNT(job); i++) {
		job_receive(job[i]);
		jobs_poll(far);
		cr_assert_eq(job[i]->far.state, SIDE_ENDED);
	}
	cr_assert_eq(node_event(far, ZRNDV_EV_UNEXPECTED), 0);
}

Test(flow, peek_that_finds_a_message_buffers_no_more)
{
	struct fi_msg_tagged msg = { .addr = FI_ADDR_UNSPEC, .tag = UINT64_MAX };

	pair_open(FAKE_MEMORY, (struct node_plan){ 0 });
	inject(1);
	MUST(fi_tinject(near->ep, NULL, 0, node_address(near, far), UINT64_MAX));
	MUST(fi_trecvmsg(far->ep, &msg, FI_PEEK));
	cr_assert_eq(node_event(far, ZRNDV_EV_UNEXPECTED), 1);
}

Test(flow, sender_that_ignores_credit_is_cut_off)
{
	pair_open(FAKE_MEMORY, (struct node_plan){ 0 });
	far->inner->params.unexpected_limit = 0;
	vc_of(near, far)->credit.send_limit = UINT64_MAX;
	inject(WINDOW + 1);
	pair_rest();
	cr_assert_null(fake_link(far, near));
	cr_assert_eq(node_event(far, ZRNDV_EV_PEER_LOST), 1);
}

/* The frame at the head of a link blocks all behind it, so waiting for memory must have an end. */
Test(flow, frame_that_finds_no_memory_fails_the_connection_in_the_end)
{
	struct job *behind;

	pair_open(FAKE_MEMORY, (struct node_plan){ 0 });
	job_trust = TRUST_FAULTY;
	START(JOB_SEND, SHORT);
	behind = START(JOB_SEND, SHORT);
	job_receive(behind);
	fault_plan(FAULT_MEMORY, 0, FAULT_FOREVER);
	/* A long time between two polls is no sign that the program waits. */
	for (int i = 0; i < 10; i++) {
		clock_skip(60 * ZRNDV_SEC);
		jobs_poll(far);
	}
	cr_assert_eq(behind->far.state, SIDE_POSTED);
	for (int i = 0; i < 100; i++) {
		clock_skip(100 * ZRNDV_MS);
		jobs_poll(far);
	}
	cr_assert_eq(behind->far.err, FI_ENOMEM);
	cr_assert_null(fake_link(far, near));
}

/* Sends a message of this size, with nothing to wait for but its arrival. */
static void send_unasked(size_t len)
{
	struct fi_cq_err_entry entry;

	MUST(fi_tsend(near->ep, pattern(0), len, NULL, node_address(near, far), UINT64_MAX, NULL));
	do {
		node_read(near, &entry);
		node_read(far, &entry);
	} while (!fake_is_quiet(near) || !fake_is_quiet(far));
}

Test(flow, unexpected_bytes_have_a_budget_that_comes_back)
{
	size_t count = 0;
	uint64_t over;

	pair_open(FAKE_MEMORY, (struct node_plan){ 0 });
	for (; !node_event(near, ZRNDV_EV_OVER_BUDGET); count++) {
		cr_assert_lt(count * EAGER, 32 * ZRNDV_MIB);
		send_unasked(EAGER);
	}
	cr_assert_gt(count * EAGER, 8 * ZRNDV_MIB);
	discard(count);
	/* The first may find the old limit still in force. */
	send_unasked(EAGER);
	over = node_event(near, ZRNDV_EV_OVER_BUDGET);
	for (int i = 0; i < 200; i++)
		send_unasked(EAGER);
	cr_assert_eq(node_event(near, ZRNDV_EV_OVER_BUDGET), over);
}

/* A header has 32 bits for it. */
Test(flow, numbers_wrap_round)
{
	for (uint64_t first = UINT32_MAX - 6; first <= UINT32_MAX; first++) {
		struct zrndv_streams *out, *in;

		pair_open(FAKE_MEMORY, (struct node_plan){ 0 });
		out = &vc_of(near, far)->streams;
		in = &vc_of(far, near)->streams;
		out->sent = in->received = first;
		for (int i = 0; i < 8; i++)
			START(JOB_WRITE + i % 3, SHORT, .wrong_key = i % 2);
		jobs_poll(near);
		cr_assert_eq(jobs[0].near.state, SIDE_POSTED, "no word has come yet");
		pair_settle();
		pair_close();
	}
}

/* If a later frame passed the refusal, its `ack` would report the write as done. */
Test(flow, refusal_is_not_overtaken_on_a_full_link)
{
	for (unsigned int full = 1; full < 12; full++) {
		struct job *refused;

		pair_open(FAKE_MEMORY, (struct node_plan){ 0 });
		refused = START(JOB_WRITE, SHORT, .wrong_key = true);
		START(JOB_WRITE, SHORT);
		fault_plan(FAULT_FULL, 0, full);
		jobs_poll(far);
		START_BACK(JOB_SEND, SHORT);
		START_BACK(JOB_SEND, EAGER);
		pair_settle();
		cr_assert_eq(refused->near.err, FI_EKEYREJECTED);
		pair_close();
	}
}

Test(flow, both_sides_fence_at_once)
{
	for (enum fake_style style = 0; style < FAKE_STYLES; style++) {
		pair_open(style, (struct node_plan){ 0 });
		START(JOB_READ, LONG);
		START_BACK(JOB_READ, LONG);
		START(JOB_WRITE, SHORT, .flags = FI_FENCE);
		START_BACK(JOB_WRITE, SHORT, .flags = FI_FENCE);
		for (int i = 0; i < 100; i++) {
			pair_run(1);
			cr_assert(jobs[0].near.state == SIDE_ENDED ||
				  !pair_path(far, ZRNDV_EAGER).ops);
		}
		cr_assert(jobs_ended(near) && jobs_ended(far));
		pair_close();
	}
}

Test(flow, short_write_overtakes_a_long_one_only_if_no_order_is_asked)
{
	for (int ordered = 0; ordered < 2; ordered++) {
		struct job *first, *second;

		pair_open(FAKE_RDMA, (struct node_plan){ .orders_rma = ordered });
		first = START(JOB_WRITE, LONG);
		second = START(JOB_WRITE, SHORT);
		while (second->near.state != SIDE_ENDED)
			pair_run(1);
		cr_assert_eq(first->near.state == SIDE_ENDED, ordered);
		pair_settle();
		pair_close();
	}
}

Test(flow, long_transfer_does_not_hold_up_another_peer)
{
	struct node *third;
	struct job *huge, *small;

	pair_open(FAKE_MEMORY, (struct node_plan){ .mover = ZRNDV_MOVER_PUT });
	third = node_open((struct node_plan){ .transports = FAKE_ONLY });
	fake_join(near, third, FAKE_MEMORY);
	huge = START(JOB_WRITE, BUFFER_MAX);
	pair_run(2);
	small = pair_start(third, near, (struct job_plan){ .kind = JOB_READ, .len = EAGER });
	while (small->near.state != SIDE_ENDED) {
		pair_run(1);
		jobs_poll(third);
	}
	cr_assert_eq(huge->near.state, SIDE_POSTED);
	pair_settle();
	jobs_close(third);
}
