/* SPDX-License-Identifier: BSD-2-Clause */
/* Which mover carries a transfer, what it registers, and what takes over when it cannot. */
#include "pair.h"

TestSuite(mover, .fini = pair_close, .init = rig_watchdog);

static void expect_bytes(enum zrndv_protocol by, size_t bytes)
{
	cr_assert_eq(pair_path(near, by).bytes, bytes, "protocol %d moved %zu at the initiator", by,
		     (size_t)pair_path(near, by).bytes);
	cr_assert_eq(pair_path(far, by).bytes, bytes, "protocol %d moved %zu at the target", by,
		     (size_t)pair_path(far, by).bytes);
}

static uint64_t registrations(void)
{
	return fake_link(near, far)->registrations + fake_link(far, near)->registrations;
}

static uint64_t failures(void)
{
	return node_event(near, ZRNDV_EV_MOVER_FAILED) + node_event(far, ZRNDV_EV_MOVER_FAILED);
}

Test(mover, registers_once_at_each_end_and_only_if_it_must)
{
	static const struct {
		enum zrndv_mover mover;
		enum zrndv_protocol by;
		size_t len;
		uint64_t registrations;
	} cases[] = { { ZRNDV_MOVER_AUTO, ZRNDV_EAGER, EAGER, 0 },
		      { ZRNDV_MOVER_AUTO, ZRNDV_GET, EAGER + 1, 2 },
		      { ZRNDV_MOVER_PUT, ZRNDV_PUT, LONG, 2 },
		      { ZRNDV_MOVER_COOP, ZRNDV_COOP, LONG, 2 },
		      { ZRNDV_MOVER_COPY, ZRNDV_COPY, LONG, 0 } };

	for (size_t i = 0; i < ZRNDV_COUNT(cases); i++) {
		for (enum job_kind kind = JOB_SEND; kind <= JOB_READ; kind++) {
			pair_open(FAKE_RDMA, (struct node_plan){ .mover = cases[i].mover });
			START(kind, cases[i].len, .extra_iovs = 7, .extra_far_iovs = 7);
			job_receive(jobs);
			/* Reading a completion would close the regions too soon. */
			for (int round = 0; round < 50; round++) {
				fi_cq_read(near->cq, NULL, 0);
				jobs_poll(far);
			}
			pair_settle();
			expect_bytes(cases[i].by, cases[i].len);
			cr_assert_eq(registrations(), cases[i].registrations);
			cr_assert(LIST_EMPTY(&fake_link(near, far)->registered));
			cr_assert(LIST_EMPTY(&fake_link(far, near)->registered));
			pair_close();
		}
	}
}

Test(mover, refusal_at_either_end_leads_to_copy)
{
	for (enum zrndv_mover mover = ZRNDV_MOVER_GET; mover <= ZRNDV_MOVER_PUT; mover++) {
		for (unsigned int end = 0; end < 2; end++) {
			pair_open(FAKE_RDMA, (struct node_plan){ .mover = mover });
			fault_plan(FAULT_REFUSE, end, 1);
			START(JOB_SEND, LONG);
			pair_settle();
			expect_bytes(ZRNDV_COPY, LONG);
			cr_assert_eq(failures(), 1);
			pair_close();
		}
	}
}

Test(mover, copy_moves_only_what_a_failure_left)
{
	for (enum zrndv_mover mover = ZRNDV_MOVER_GET; mover <= ZRNDV_MOVER_PUT; mover++) {
		pair_open(FAKE_RDMA, (struct node_plan){ .mover = mover });
		fault_plan(FAULT_FAIL, 2, 1);
		START(JOB_SEND, LONG);
		pair_settle();
		expect_bytes(mover == ZRNDV_MOVER_GET ? ZRNDV_GET : ZRNDV_PUT, 2 * FAKE_SEGMENT);
		expect_bytes(ZRNDV_COPY, LONG - 2 * FAKE_SEGMENT);
		cr_assert_eq(failures(), 1);
		pair_close();
	}
}

Test(mover, ends_may_disagree)
{
	for (unsigned int i = 0; i < 25 * FAKE_STYLES; i++) {
		rig_case("movers %u and %u, style %u", i % 5, i / 5 % 5, i / 25);
		pair_open(i / 25, (struct node_plan){ .mover = i % 5 });
		far->inner->params.mover = i / 5 % 5;
		for (enum job_kind kind = JOB_SEND; kind <= JOB_READ; kind++)
			START(kind, LONG);
		pair_settle();
		cr_assert_eq(failures(), 0);
		pair_close();
	}
}

/* The sender may come back at any moment, and the two then meet in the middle. */
Test(mover, receiver_takes_over_from_an_absent_sender)
{
	bool alone = false;

	for (unsigned int polls = 0; !alone; polls++) {
		struct job *job;

		rig_case("the sender is back after %u polls", polls);
		cr_assert_lt(polls, 100, "the receiver never finished by itself");
		pair_open(FAKE_MEMORY, (struct node_plan){ 0 });
		job = START(JOB_SEND, 100 * FAKE_SEGMENT);
		job_receive(job);
		for (unsigned int i = 0; i < polls; i++)
			jobs_poll(far);
		alone = job->far.state == SIDE_ENDED;
		pair_settle();
		cr_assert_eq(pair_path(far, ZRNDV_GET).bytes + pair_path(far, ZRNDV_COPY).bytes,
			     job->plan.len);
		cr_assert(!alone || node_event(far, ZRNDV_EV_TAKEOVER) == 1);
		pair_close();
	}
}

Test(mover, lent_buffer_completes_only_when_it_is_back)
{
	struct job *job;

	pair_open(FAKE_STREAM, (struct node_plan){ 0 });
	fault_plan(FAULT_DELAY, 0, FAULT_FOREVER);
	job = START(JOB_SEND, FAKE_SEGMENT);
	pair_run(10);
	cr_assert_eq(job->near.state, SIDE_POSTED);
	faults_clear();
	pair_settle();
	expect_bytes(ZRNDV_EAGER, FAKE_SEGMENT);
}
