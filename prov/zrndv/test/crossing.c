/* SPDX-License-Identifier: BSD-2-Clause */
/* Connections that cross, or fail, at moments that only one thread polling both ends can choose. */
#include "cm/handshake.h"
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
Test(crossing, hello_of_a_dead_process_gets_no_replies)
{
	static const char *const transports[] = { "shm", "tcp" };

	for (size_t i = 0; i < ZRNDV_COUNT(transports); i++) {
		struct node_plan plan = { .transports = transports[i], .tokenless = true };
		struct job *read;

		far = node_open(plan);
		near = node_open(plan);
		job_trust = TRUST_FAULTY;
		START(JOB_READ, SHORT);
		poll_until(near, ZRNDV_PEER_GREETED);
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

/* It is told to await a hello, which is that of a connection that it has given up already. */
Test(crossing, caller_notices_the_end_of_a_peer_that_paired_with_it)
{
	near = node_open((struct node_plan){ .transports = "tcp" });
	far = node_open((struct node_plan){ .transports = "tcp" });
	job_trust = TRUST_FAULTY;
	START(JOB_READ, SHORT);
	poll_until(near, ZRNDV_PEER_GREETED);
	shutdown(peer_of(near)->dialled->watch.fd, SHUT_RDWR);
	while (!node_event(far, ZRNDV_EV_PEER_LOST))
		jobs_poll(far);
	START_BACK(JOB_READ, SHORT);
	poll_until(far, ZRNDV_PEER_GREETED);
	script_settle(near, far);
}

/* The frames that would open another path, or end this one, lie behind the read. */
Test(crossing, long_read_does_not_block_a_target_that_cannot_answer_yet)
{
	near = node_open((struct node_plan){ .transports = "rc,tcp" });
	far = node_open((struct node_plan){ .transports = "rc" });
	job_trust = TRUST_FAULTY;
	START(JOB_READ, LONG);
	poll_until(near, ZRNDV_PEER_GREETED);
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
	poll_until(near, ZRNDV_PEER_GREETED);
	job_receive(START_BACK(JOB_SEND, SHORT));
	poll_until(far, ZRNDV_PEER_GREETED);
	while (jobs[1].far.state != SIDE_ENDED)
		jobs_poll(near);
	zrndv_listen_pause(&far->inner->cm, false);
	poll_until(far, ZRNDV_PEER_CONNECTED);

	cr_assert_eq(send(peer_of(far)->dialled->watch.fd, &move, sizeof(move), 0), sizeof(move));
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
			poll_until(near, ZRNDV_PEER_GREETED);
			hitch_plan(HITCH_MEMORY, step, 8);
			script_settle(near, far);
			reached = hitch_count(HITCH_MEMORY);
			cr_assert(reached || (step && !jobs[0].near.err));
			pair_close();
		}
	}
}
