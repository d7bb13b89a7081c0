/* SPDX-License-Identifier: BSD-2-Clause */
/* Many peers' deaths: what finding their receives costs, and how soon parked peers are checked. */
#include "cm/departed.h"
#include "core/context.h"
#include "pair.h"
#include "proto/lost_source.h"

TestSuite(deaths, .init = rig_watchdog, .fini = pair_close);

/* Nothing is ever sent to these names. */
static struct zrndv_name name_of(size_t i)
{
	struct zrndv_name name = near->inner->cm.name;

	name.port = (in_port_t)(i + 1);
	name.token[0] = (uint8_t)~name.token[0];
	name.token[1] = 1;
	return name;
}

/* A receive's tag is its place in the order of posting. Each death is followed by a new one. */
static uint64_t steps_for_deaths(size_t peers, bool short_of_memory)
{
	enum { EACH = 3 };
	struct fi_cq_err_entry entry;
	uint64_t steps;

	near = node_open((struct node_plan){ .transports = FAKE_ONLY });
	for (size_t i = 0; i < peers; i++) {
		struct zrndv_name name = name_of(i);

		CHECK(fi_av_insert(near->av, &name, 1, NULL, 0, NULL) == 1, "insertion %zu", i);
	}
	for (size_t i = 0; i < EACH * peers; i++)
		MUST(fi_trecv(near->ep, NULL, 0, NULL, i % peers, i, 0, NULL));
	for (size_t i = peers; i--;) {
		if (short_of_memory)
			fault_plan(FAULT_MEMORY, i % 7, i % 3 ? 1 : FAULT_FOREVER);
		zrndv_lock_acquire(&near->inner->lock);
		zrndv_lost_source_fail(zrndv_vc_known(near->inner, i), -FI_ECONNRESET);
		zrndv_lock_release(&near->inner->lock);
		faults_clear();
		for (size_t j = 0; j < EACH; j++)
			CHECK(node_read(near, &entry) && entry.err == FI_ECONNRESET &&
				      entry.tag == j * peers + i,
			      "receive %zu of peer %zu", j, i);
		CHECK(!node_read(near, &entry), "peer %zu took another's receive", i);
		MUST(fi_trecv(near->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
		if (short_of_memory && i % 5 == 0)
			zrndv_posted_drop_index(&near->inner->rx->queues[1].posted);
	}
	steps = near->inner->rx->queues[1].posted.steps;
	node_close(near);
	near = NULL;
	return steps;
}

Test(deaths, cost_no_more_with_more_receives)
{
	enum { PEERS = 2000, STEPS_EACH = 64 };
	uint64_t steps = steps_for_deaths(PEERS, false);

	cr_assert(steps >= PEERS && steps < PEERS * STEPS_EACH, "%zu steps", (size_t)steps);
}

Test(deaths, fail_the_same_receives_without_memory)
{
	steps_for_deaths(200, true);
}

Test(deaths, leave_a_bounded_number_of_names)
{
	enum { KEPT = 16384, NAMES = KEPT + 10 };
	struct zrndv_named *departed = NULL;
	struct zrndv_name name;

	near = node_open((struct node_plan){ .transports = FAKE_ONLY });
	for (size_t i = 0; i < NAMES; i++) {
		name = name_of(i);
		zrndv_departed_add(&departed, &name, -FI_ETIMEDOUT);
	}
	for (size_t i = 0; i < 20; i++) {
		name = name_of(i);
		cr_assert_eq(zrndv_departed_take(&departed, &name),
			     i < NAMES - KEPT ? 0 : -FI_ETIMEDOUT);
	}
	zrndv_departed_free(&departed);
}

/* Gives `near` so many parked connections with `far`, each of which something waits for. */
static void park_peers(size_t count)
{
	struct zrndv_cm *cm;

	near = node_open((struct node_plan){ .transports = "shm" });
	far = node_open((struct node_plan){ .transports = "shm" });
	cm = &near->inner->cm;
	near->inner->params.socket_limit = 0;
	for (size_t i = 0; i < count; i++) {
		struct zrndv_peer *peer = zrndv_peer_new(cm, &far->inner->cm.name);

		zrndv_peer_connect(peer);
		while (peer->state != ZRNDV_PEER_CONNECTED || peer->outgoing) {
			/* No check may fall due meanwhile. */
			cm->parking.check_at = ZRNDV_NEVER;
			pair_run(1);
		}
	}
	cm->parking.check_at = 0;
}

static uint64_t checks_in_a_step(void)
{
	uint64_t before = node_event(near, ZRNDV_EV_RESUMED);

	clock_skip(10 * ZRNDV_SEC);
	zrndv_cm_turn(&near->inner->cm, zrndv_now());
	return node_event(near, ZRNDV_EV_RESUMED) - before;
}

/* A step visits 128 peers, and with 500 parked it stands for 64 ms. */
Test(deaths, hasten_one_round_of_checks_on_their_host)
{
	enum { PEERS = 500, VISITS = 128 };
	struct zrndv_cm *cm;

	park_peers(PEERS);
	cm = &near->inner->cm;
	cr_assert_eq(checks_in_a_step(), VISITS / 2);
	zrndv_peer_fail(TAILQ_LAST(&cm->peers, zrndv_peers), -FI_ECONNRESET, NULL);
	cr_assert_eq(checks_in_a_step(), VISITS);
	for (int i = 0; i < PEERS / VISITS; i++)
		checks_in_a_step();
	cr_assert_lt(checks_in_a_step(), VISITS);
}

/* As when a wake-up has met a closing socket, while the link still had a second one. */
Test(deaths, are_looked_for_after_a_wish_for_a_socket_that_was_there)
{
	struct zrndv_peer *peer;
	uint64_t checks = 0;

	park_peers(1);
	peer = TAILQ_FIRST(&near->inner->cm.peers);
	while (!peer->outgoing)
		checks_in_a_step();
	peer->parking.wanted = true;
	for (int i = 0; i < 8; i++)
		checks += checks_in_a_step();
	cr_assert_gt(checks, 1);
}
