/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of transfers that have several segments in flight, on one rail or on two. Each job checks
 * its own bytes when it completes.
 */
#include "pair.h"

enum { MANY = 20 * FAKE_SEGMENT + 1 };

TestSuite(segments, .fini = pair_close, .init = rig_watchdog);

static const enum zrndv_mover movers[] = { ZRNDV_MOVER_GET, ZRNDV_MOVER_PUT, ZRNDV_MOVER_COOP,
					   ZRNDV_MOVER_COPY };

static void allow_in_flight(size_t count)
{
	fake_link(near, far)->link.extra_in_flight = count - 1;
	fake_link(far, near)->link.extra_in_flight = count - 1;
}

static uint64_t bytes_counted(const struct node *node)
{
	return pair_path(node, ZRNDV_GET).bytes + pair_path(node, ZRNDV_PUT).bytes +
	       pair_path(node, ZRNDV_COOP).bytes + pair_path(node, ZRNDV_COPY).bytes;
}

Test(segments, a_link_has_as_many_in_flight_as_it_allows)
{
	for (size_t i = 0; i < ZRNDV_COUNT(movers) * ZRNDV_SEGMENTS_MAX; i++) {
		size_t allowed = 1 + i / ZRNDV_COUNT(movers);

		pair_open(FAKE_RDMA,
			  (struct node_plan){ .mover = movers[i % ZRNDV_COUNT(movers)] });
		allow_in_flight(allowed);
		START(JOB_SEND, MANY);
		pair_settle();
		cr_assert_eq(zrndv_max(fake_link(near, far)->most_works,
				       fake_link(far, near)->most_works),
			     allowed);
		pair_close();
	}
}

Test(segments, both_rails_carry_a_share)
{
	for (size_t i = 0; i < ZRNDV_COUNT(movers); i++) {
		for (enum job_kind kind = JOB_WRITE; kind <= JOB_READ; kind++) {
			struct fake_link *rail;

			pair_open(FAKE_RDMA, (struct node_plan){ .mover = movers[i] });
			rail = fake_add_rail(near, far, FAKE_RDMA);
			START(kind, MANY);
			/* Reading the completion would close the regions before the FIN arrives. */
			for (int round = 0; round < 100; round++) {
				fi_cq_read(near->cq, NULL, 0);
				jobs_poll(far);
			}
			pair_settle();
			cr_assert_geq(rail->bytes_moved + rail->other->bytes_moved, MANY / 4);
			cr_assert_leq(rail->bytes_moved + rail->other->bytes_moved, MANY / 4 * 3);
			cr_assert(bytes_counted(near) == MANY && bytes_counted(far) == MANY);
			pair_close();
		}
	}
}

/* Late polls put the segments out of order, and a failure leaves a hole among those that succeed.
 */
static void sweep_on_two_rails(enum fault kind, unsigned int times)
{
	unsigned int met = 0;

	for (size_t i = 0; i < ZRNDV_COUNT(movers) * FAKE_STYLES * JOB_SWAP * 12; i++) {
		enum fake_style style = i / ZRNDV_COUNT(movers) % FAKE_STYLES;
		enum job_kind job = i / ZRNDV_COUNT(movers) / FAKE_STYLES % JOB_SWAP;

		rig_case("case %zu", i);
		pair_open(style, (struct node_plan){ .mover = movers[i % ZRNDV_COUNT(movers)] });
		fake_add_rail(near, far, style)->link.extra_in_flight = 1;
		allow_in_flight(2);
		fault_plan(kind, i / ZRNDV_COUNT(movers) / FAKE_STYLES / JOB_SWAP, times);
		START(job, job == JOB_MULTI_RECV ? LONG : MANY, .extra_iovs = 2,
		      .extra_far_iovs = 3);
		pair_settle();
		met += fault_count(kind) > 0;
		pair_close();
	}
	cr_assert_gt(met, 50);
}

Test(segments, arrive_out_of_order)
{
	sweep_on_two_rails(FAULT_DELAY, 7);
}

Test(segments, find_a_link_full)
{
	sweep_on_two_rails(FAULT_FULL, 5);
}

Test(segments, one_fails_among_others)
{
	sweep_on_two_rails(FAULT_FAIL, 1);
}

Test(segments, one_rail_refuses_a_registration)
{
	sweep_on_two_rails(FAULT_REFUSE, 2);
}
