/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Handshakes whose steps need an exact order, which only one thread that polls both ends can
 * choose: simultaneous connects, failures half way, and the negotiation of features.
 */
#include "cm/listen.h"
#include "nic/tcp/state.h"
#include "pair.h"

TestSuite(crossing, .init = rig_watchdog, .fini = pair_close);

static struct zrndv_peer *peer_of(struct node *node)
{
	return TAILQ_FIRST(&node->inner->cm.peers);
}

static void poll_until(struct node *node, enum zrndv_peer_state state)
{
	while (!peer_of(node) || peer_of(node)->state != state)
		jobs_poll(node);
}

/* The answer to a read by the old process must not pass for that to a read by the new. */
Test(crossing, request_of_a_dead_process_gets_no_replies)
{
	static const char *const transports[] = { "shm", "tcp" };

	for (size_t i = 0; i < ZRNDV_COUNT(transports); i++) {
		struct node_plan plan = { .transports = transports[i], .tokenless = true };
		struct job *read;

		far = node_open(plan);
		near = node_open(plan);
		job_trust = TRUST_FAULTY;
		START(JOB_READ, SHORT);
		poll_until(near, ZRNDV_PEER_REQ_SENT);
		plan.port = near->inner->cm.name.port;
		jobs_close(near);
		near = node_open(plan);

		START_BACK(JOB_SEND, SHORT);
		for (int round = 0; round < 10; round++)
			jobs_poll(far);
		read = START(JOB_READ, SHORT);
		script_settle(near, far);
		for (int tries = 0; read->near.err && tries < 2; tries++) {
			pair_run(100);
			read = START(JOB_READ, SHORT);
			script_settle(near, far);
		}
		cr_assert_eq(read->near.err, 0, "over %s", transports[i]);
		pair_close();
	}
}

/*
 * The reply CONN_SIMULTANEOUS tells `far` to await a request, but that belongs to a connection that
 * `far` has already given up.
 */
Test(crossing, requester_notices_the_end_of_a_simultaneous_peer)
{
	near = node_open((struct node_plan){ .transports = "tcp" });
	far = node_open((struct node_plan){ .transports = "tcp" });
	job_trust = TRUST_FAULTY;
	START(JOB_READ, SHORT);
	poll_until(near, ZRNDV_PEER_REQ_SENT);
	shutdown(peer_of(near)->outgoing->watch.fd, SHUT_RDWR);
	while (!node_event(far, ZRNDV_EV_PEER_LOST))
		jobs_poll(far);
	START_BACK(JOB_READ, SHORT);
	poll_until(far, ZRNDV_PEER_REQ_SENT);
	script_settle(near, far);
}

/*
 * The upgrade's control messages lie behind the READ, so the target must take that in even though
 * it has no link to answer on.
 */
Test(crossing, long_read_does_not_block_a_target_that_cannot_answer_yet)
{
	near = node_open((struct node_plan){ .transports = "rc,tcp" });
	far = node_open((struct node_plan){ .transports = "rc" });
	job_trust = TRUST_FAULTY;
	START(JOB_READ, LONG);
	poll_until(near, ZRNDV_PEER_REQ_SENT);
	START_BACK(JOB_READ, SHORT);
	script_settle(far, far);
	script_settle(near, near);
	cr_assert(jobs[0].near.err && jobs[1].near.err, "loopback has no RDMA port");
}

/* Only one side may move its frames to the other's socket. Here the other does so too. */
Test(crossing, peer_that_moves_out_of_turn_is_cut_off)
{
	const struct zrndv_tcp_prefix move = { .kind = ZRNDV_TCP_SWITCH };

	near = node_open((struct node_plan){ .transports = "tcp" });
	far = node_open((struct node_plan){ .transports = "tcp" });
	near->inner->cm.id = 2;
	far->inner->cm.id = 1;
	zrndv_listen_pause(&far->inner->cm, true);
	job_trust = TRUST_FAULTY;
	START(JOB_SEND, LONG);
	poll_until(near, ZRNDV_PEER_REQ_SENT);
	job_receive(START_BACK(JOB_SEND, SHORT));
	poll_until(far, ZRNDV_PEER_REQ_SENT);
	while (jobs[1].far.state != SIDE_ENDED)
		jobs_poll(near);
	zrndv_listen_pause(&far->inner->cm, false);
	poll_until(far, ZRNDV_PEER_CONNECTED);

	cr_assert_eq(send(peer_of(far)->outgoing->watch.fd, &move, sizeof(move), 0), sizeof(move));
	near->inner->wants_cm_turn = true;
	script_settle(near, near);
	cr_assert_eq(jobs[0].near.err, EPROTO);
}

/* A lasting shortage also keeps a peer that has failed from ending at once. */
Test(crossing, memory_stays_short_from_any_step_of_a_handshake)
{
	static const char *const transports[] = { "shm", "tcp" };

	for (size_t i = 0; i < ZRNDV_COUNT(transports); i++) {
		bool reached = true;

		for (unsigned int step = 0; reached; step++) {
			rig_case("%s, step %u", transports[i], step);
			near = node_open((struct node_plan){ .transports = transports[i] });
			far = node_open((struct node_plan){ .transports = transports[i] });
			job_trust = TRUST_FAULTY;
			START(JOB_READ, SHORT);
			poll_until(near, ZRNDV_PEER_REQ_SENT);
			fault_plan(FAULT_MEMORY, step, 8);
			script_settle(near, far);
			reached = fault_count(FAULT_MEMORY);
			cr_assert(reached || (step && !jobs[0].near.err));
			pair_close();
		}
	}
}

enum { BOTH = 1, ONLY_NEAR = 2, ONLY_FAR = 4, OPTIONAL = 8 };

static void open_with_features(const char *transports, struct zrndv_features of_near,
			       struct zrndv_features of_far)
{
	near = node_open((struct node_plan){ .transports = transports });
	far = node_open((struct node_plan){ .transports = transports });
	near->inner->cm.features = of_near;
	far->inner->cm.features = of_far;
}

Test(crossing, features_are_those_required_until_the_reply_and_then_those_both_offer)
{
	for (int i = 0; i < 4; i++) {
		open_with_features(i % 2 ? "tcp" : "shm",
				   (struct zrndv_features){ BOTH | OPTIONAL | ONLY_NEAR, BOTH },
				   (struct zrndv_features){ BOTH | OPTIONAL | ONLY_FAR, 0 });
		/* With the listener paused, a request from `far` makes the connect simultaneous. */
		zrndv_listen_pause(&far->inner->cm, true);
		START(JOB_READ, SHORT);
		poll_until(near, ZRNDV_PEER_REQ_SENT);
		cr_assert_eq(peer_of(near)->features, BOTH);
		if (i >= 2) {
			START_BACK(JOB_READ, SHORT);
			poll_until(far, ZRNDV_PEER_REQ_SENT);
		}
		zrndv_listen_pause(&far->inner->cm, false);
		script_settle(near, far);
		cr_assert_eq(jobs[0].near.err, 0);
		cr_assert_eq(peer_of(near)->features, BOTH | OPTIONAL);
		cr_assert_eq(peer_of(far)->features, BOTH | OPTIONAL);
		pair_close();
	}
}

Test(crossing, missing_feature_fails_the_connection_whichever_side_requires_it)
{
	const struct zrndv_features needy = { ONLY_NEAR, ONLY_NEAR }, plain = { 0 };

	for (int i = 0; i < 4; i++) {
		open_with_features(i % 2 ? "tcp" : "shm", i < 2 ? needy : plain,
				   i < 2 ? plain : needy);
		job_trust = TRUST_FAULTY;
		START(JOB_READ, SHORT);
		script_settle(near, far);
		cr_assert_eq(jobs[0].near.err, FI_ECONNREFUSED);
		cr_assert_eq(node_event(far, ZRNDV_EV_PEER_REFUSED), 1);
		pair_close();
	}
}

/* The listener has accepted on what the request said; the requester must check the reply too. */
Test(crossing, requester_refuses_a_reply_that_lacks_a_required_feature)
{
	open_with_features("tcp", (struct zrndv_features){ 0 }, (struct zrndv_features){ 0 });
	job_trust = TRUST_FAULTY;
	START(JOB_READ, SHORT);
	poll_until(near, ZRNDV_PEER_REQ_SENT);
	near->inner->cm.features = (struct zrndv_features){ ONLY_NEAR, ONLY_NEAR };
	script_settle(near, far);
	cr_assert_eq(jobs[0].near.err, FI_ECONNREFUSED);
	cr_assert_eq(node_event(far, ZRNDV_EV_PEER_REFUSED), 0);
}
