/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of striping over rails of unequal speed, and of a bulk rail's failure at any moment. */
#include "cm/rail.h"
#include "pair.h"
#include "proto/wire.h"

enum { MANY = 40 * FAKE_SEGMENT + 1 };

TestSuite(rails, .fini = pair_close, .init = rig_watchdog);

static const struct {
	enum fake_style style;
	enum zrndv_mover mover;
} ways[] = { { FAKE_STREAM, ZRNDV_MOVER_AUTO },
	     { FAKE_RDMA, ZRNDV_MOVER_GET },
	     { FAKE_RDMA, ZRNDV_MOVER_PUT },
	     { FAKE_RDMA, ZRNDV_MOVER_COOP },
	     { FAKE_RDMA, ZRNDV_MOVER_COPY } };

static void open_way(size_t way)
{
	pair_open(ways[way].style, (struct node_plan){ .mover = ways[way].mover });
}

static struct fake_link *add_rail(size_t way, unsigned int slowness)
{
	struct fake_link *rail = fake_add_rail(near, far, ways[way].style);

	rail->slowness = rail->other->slowness = slowness;
	rail->link.extra_in_flight = rail->other->link.extra_in_flight = 1;
	return rail;
}

static uint64_t total(enum zrndv_event event)
{
	return node_event(near, event) + node_event(far, event);
}

/* The clock moves on in each round, so that a rail which takes more rounds is measured as slower.
 */
static void run_until_ended(void)
{
	jobs_receive();
	while (!jobs_ended(near) || !jobs_ended(far)) {
		clock_skip(ZRNDV_MS);
		pair_run(1);
	}
	pair_settle();
}

Test(rails, a_slow_rail_gets_a_small_share)
{
	for (size_t way = 0; way < ZRNDV_COUNT(ways); way++) {
		struct fake_link *slow;
		size_t bytes;

		rig_case("way %zu", way);
		open_way(way);
		slow = add_rail(way, 8);
		START(JOB_SEND, MANY);
		run_until_ended();
		bytes = slow->bytes_moved + slow->other->bytes_moved;
		cr_assert(bytes && bytes < MANY / 3, "way %zu: %zu bytes", way, bytes);
		cr_assert_eq(total(ZRNDV_EV_RAIL_BYTES), bytes);
		pair_close();
	}
}

/* One piece on it outlasts a whole transfer on the other. Two show that this was no accident. */
Test(rails, a_very_slow_rail_is_left_out)
{
	for (size_t way = 0; way < ZRNDV_COUNT(ways); way++) {
		uint64_t measured;

		open_way(way);
		add_rail(way, 300);
		for (int i = 0; i < 2; i++) {
			START(JOB_SEND, MANY);
			run_until_ended();
		}
		measured = total(ZRNDV_EV_RAIL_BYTES);
		START(JOB_SEND, MANY);
		run_until_ended();
		cr_assert(measured && total(ZRNDV_EV_RAIL_BYTES) == measured, "way %zu", way);
		pair_close();
	}
}

/* The program computes while both rails have bytes on their way, and so both seem very slow. */
Test(rails, a_pause_costs_no_rail_its_share)
{
	for (size_t i = 0; i < 8 * ZRNDV_COUNT(ways); i++) {
		size_t way = i % ZRNDV_COUNT(ways);
		uint64_t bytes;

		open_way(way);
		add_rail(way, 0);
		START(JOB_SEND, MANY);
		jobs_receive();
		for (size_t round = 0; round < 3 + i / ZRNDV_COUNT(ways); round++) {
			clock_skip(ZRNDV_MS);
			pair_run(1);
		}
		clock_skip(10 * ZRNDV_SEC);
		run_until_ended();
		bytes = total(ZRNDV_EV_RAIL_BYTES);
		cr_assert(bytes > MANY / 5 && bytes < MANY / 5 * 4, "case %zu: %d bytes", i,
			  (int)bytes);
		pair_close();
	}
}

Test(rails, four_of_any_speeds_serve_several_transfers)
{
	for (size_t i = 0; i < 27 * ZRNDV_COUNT(ways); i++) {
		size_t way = i % ZRNDV_COUNT(ways), speeds = i / ZRNDV_COUNT(ways);

		rig_case("case %zu", i);
		open_way(way);
		for (size_t rail = 1; rail < ZRNDV_RAILS_MAX; rail++, speeds /= 3)
			add_rail(way, 5 * (speeds % 3));
		START(JOB_SEND, MANY, .extra_iovs = 2);
		START(JOB_READ, MANY);
		START_BACK(JOB_WRITE, MANY, .extra_far_iovs = 3);
		run_until_ended();
		cr_assert_gt(total(ZRNDV_EV_RAIL_BYTES), 0);
		pair_close();
	}
}

/* One end closes the rail after so many rounds, and the other some rounds later. */
static void lose_after(struct fake_link *rail, unsigned int rounds, bool far_first)
{
	struct fake_link *end[2] = { rail, rail->other };

	pair_run(rounds);
	fake_lose_rail(end[far_first]);
	pair_run(rounds % 4);
	fake_lose_rail(end[!far_first]);
}

/* Each job must succeed with the right bytes, and by the mover that it began with. */
Test(rails, fail_at_any_moment)
{
	for (size_t way = 0; way < ZRNDV_COUNT(ways); way++) {
		uint64_t resent = 0;

		for (unsigned int i = 0; i < 3 * 2 * 20; i++) {
			static const enum job_kind kinds[] = { JOB_SEND, JOB_WRITE, JOB_READ };
			struct fake_link *first, *second;

			rig_case("way %zu, case %u", way, i);
			open_way(way);
			first = add_rail(way, 0);
			second = add_rail(way, 2);
			START(kinds[i % 3], MANY, .extra_iovs = 1, .extra_far_iovs = 2);
			jobs_receive();
			lose_after(first, i / 6, i / 3 % 2);
			lose_after(second, i % 5, i % 2);
			pair_settle();
			resent += total(ZRNDV_EV_RAIL_RESENT);
			cr_assert_eq(total(ZRNDV_EV_MOVER_FAILED) + total(ZRNDV_EV_PEER_LOST), 0);
			pair_close();
		}
		cr_assert_gt(resent, 0, "way %zu", way);
	}
}

Test(rails, a_stripe_that_was_not_allowed_ends_the_connection)
{
	struct zrndv_wire_data data = { { ZRNDV_FRAME_DATA, ZRNDV_WANT_RECEIPT, 0, 0 },
					0,
					LONG - 8 };
	struct zrndv_vc *vc;

	open_way(0);
	job_trust = TRUST_BROKEN;
	START(JOB_SEND, LONG);
	jobs_receive();
	vc = zrndv_vc_of(fake_link(far, near)->link.owner);
	while (TAILQ_EMPTY(&vc->peer_transfers))
		pair_run(1);
	data.id = TAILQ_FIRST(&vc->peer_transfers)->id;
	fake_frame_add(fake_link(far, near), &data, sizeof(data), 8);
	pair_rest();
	cr_assert_eq(node_event(far, ZRNDV_EV_PEER_LOST), 1);
}

Test(rails, unread_receipts_are_bounded)
{
	struct zrndv_wire_data data = { { ZRNDV_FRAME_DATA, ZRNDV_WANT_RECEIPT, 0, 0 }, 77, 0 };

	open_way(0);
	for (int i = 0; i < 1000; i++)
		fake_frame_add(fake_link(far, near), &data, sizeof(data), 8);
	for (int i = 0; i < 2000; i++)
		jobs_poll(far);
	cr_assert_eq(node_event(far, ZRNDV_EV_PEER_LOST), 1);
}

Test(rails, malformed_control_messages_are_refused)
{
	const struct zrndv_rail_message sound = { ZRNDV_RAIL_CONTROL, 1, .rail = 1,
						  .step = ZRNDV_RAIL_CLOSED,
						  .transport = ZRNDV_TCP };
	struct zrndv_rail_message bad[9];
	struct zrndv_peer *peer;

	open_way(0);
	peer = fake_link(near, far)->link.owner;
	for (size_t i = 0; i < ZRNDV_COUNT(bad); i++)
		bad[i] = sound;
	bad[0].rail = 0;
	bad[1].rail = ZRNDV_RAILS_MAX;
	bad[2].step = ZRNDV_RAIL_DECLINED + 1;
	bad[3].epoch = 0;
	bad[4].entry = ZRNDV_IFACE_ENTRIES_MAX;
	bad[5].attempt = ZRNDV_ATTEMPTS_MAX;
	bad[6].transport = ZRNDV_SHM;
	bad[7].transport = UINT8_MAX;
	bad[8].reserved[2] = 1;
	cr_assert_eq(zrndv_rails_on_control(peer, &sound, sizeof(sound)), 0);
	cr_assert_eq(zrndv_rails_on_control(peer, &sound, sizeof(sound) - 8), -EPROTO);
	for (size_t i = 0; i < ZRNDV_COUNT(bad); i++)
		cr_assert_eq(zrndv_rails_on_control(peer, &bad[i], sizeof(bad[i])), -EPROTO,
			     "case %zu", i);
}
