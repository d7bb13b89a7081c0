/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Parking, on real sockets and the rig's clock: random scripts in which the steps of closing and of
 * resuming interleave with all else, and the bound on what one turn does.
 */
#include "cm/listen.h"
#include "pair.h"

enum { SCRIPTS = 24, COMMANDS = 120 };

TestSuite(parking, .init = rig_watchdog, .fini = pair_close);

static const char *transport;
static uint64_t parked, resumed;

static void plan(const struct setup *setup, int node, struct node_plan *plan)
{
	plan->transports = transport;
}

/* One node or both park whatever they can. */
static void join(struct testbed *testbed)
{
	for (int node = 0; node < 2; node++)
		if (testbed->setup.medium[0] % 3 != !node)
			testbed->node[node]->inner->params.socket_limit = 0;
}

/* The last command of each script. */
static void count(struct testbed *testbed, struct command command)
{
	jobs_receive();
	script_settle(testbed->node[0], testbed->node[1]);
	for (int node = 0; node < 2; node++) {
		CHECK(!node_event(testbed->node[node], ZRNDV_EV_PEER_LOST), "a peer was lost");
		parked += node_event(testbed->node[node], ZRNDV_EV_PARKED);
		resumed += node_event(testbed->node[node], ZRNDV_EV_RESUMED);
	}
}

/* Nodes mostly poll alone, and for so short a time that the other is caught between two steps. */
static struct command draw(uint64_t *state)
{
	static const enum verb verbs[] = { VERB_START, VERB_RECEIVE, VERB_POLL, VERB_POLL,
					   VERB_POLL,  VERB_POLL,    VERB_WAIT, VERB_WAIT,
					   VERB_RUN,   VERB_SLEEP };
	uint64_t word = rig_random(state);
	struct command command;

	memcpy(&command, &word, sizeof(command));
	command.verb = verbs[command.verb % ZRNDV_COUNT(verbs)];
	if (command.verb == VERB_WAIT)
		command.value %= 40;
	return command;
}

/* The jobs check that every operation succeeds, in order and with the right bytes. */
static void play(const char *over)
{
	static const struct medium medium = { .plan = plan, .join = join, .command = count };

	transport = over;
	for (uint64_t seed = 0; seed < SCRIPTS; seed++) {
		struct command script[1 + COMMANDS + 1] = { [1 + COMMANDS].verb = VERB_MEDIUM };
		uint64_t state = seed, setup = rig_random(&state);

		rig_case("seed %zu", (size_t)seed);
		memcpy(script, &setup, sizeof(setup));
		for (size_t i = 1; i <= COMMANDS; i++)
			script[i] = draw(&state);
		script_play(&medium, script, sizeof(script));
	}
}

Test(parking, is_unseen_over_tcp)
{
	play("tcp");
	cr_assert(parked >= SCRIPTS && resumed >= SCRIPTS, "%zu parked, %zu resumed",
		  (size_t)parked, (size_t)resumed);
}

Test(parking, is_unseen_over_shared_memory)
{
	play("shm");
	cr_assert(parked >= SCRIPTS && resumed, "%zu parked, %zu resumed", (size_t)parked,
		  (size_t)resumed);
}

static size_t attempts(const struct zrndv_cm *cm, uint64_t since)
{
	const struct zrndv_peer *peer;
	size_t count = 0;

	TAILQ_FOREACH(peer, &cm->connecting, connecting_entry)
		count += peer->connect.retry_at > since;
	return count;
}

/* Every peer is due to be dialled again, at a name where nothing listens. */
Test(parking, a_turn_visits_few_of_many_peers)
{
	enum { PEERS = 2000, FEW = 256 };
	struct zrndv_name name;
	struct zrndv_cm *cm;
	uint64_t since;

	near = node_open((struct node_plan){ .transports = "shm" });
	far = node_open((struct node_plan){ .transports = "shm" });
	cm = &near->inner->cm;
	name = far->inner->cm.name;
	zrndv_listen_close(&far->inner->cm);
	for (uint32_t i = 1; i <= PEERS; i++) {
		struct zrndv_peer *peer = zrndv_peer_new(cm, &name);

		zrndv_peer_connect(peer);
		zrndv_peer_put(peer);
	}
	clock_skip(ZRNDV_SEC);
	since = zrndv_now();
	for (size_t turns = 1; attempts(cm, since) < PEERS; turns++) {
		zrndv_cm_turn(cm, since);
		cr_assert_eq(attempts(cm, since), zrndv_min(turns * FEW, PEERS));
	}
}
