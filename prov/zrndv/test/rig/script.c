/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Interprets a script's commands on two nodes, then closes the nodes one after the other and checks
 * that every job ends. See script.h.
 */
#include "rig/script.h"

#include <stdio.h>

#include "rig/fake.h"

enum { ROUNDS_AFTER_FAULT = 40, ROUNDS_MIN = 10000 };
#define TIMEOUT (5 * ZRNDV_SEC)

/* Small sizes are the likeliest. The low bits are the size itself, for seeds to choose. */
static size_t size_of(uint32_t value)
{
	static const uint32_t masks[] = { 0xffff, 0x3fff, 0x3fff, 0x1fff, 0xfff, 0xff, 0xff, 0xf };

	return value & (value >> 26 == 63 ? 0x7ffff : masks[value >> 29]);
}

static void start(struct testbed *testbed, struct command command)
{
	static const struct {
		enum start_option option;
		uint64_t flag;
	} flags[] = { { START_INJECT, FI_INJECT },
		      { START_FENCE, FI_FENCE },
		      { START_DELIVERY, FI_DELIVERY_COMPLETE },
		      { START_MATCH, FI_MATCH_COMPLETE },
		      { START_MORE, FI_MORE } };
	struct job_plan plan = { .kind = command.a % JOB_KINDS,
				 .len = size_of(command.value),
				 .spare = command.a / JOB_KINDS,
				 .extra_iovs = command.value >> 20 & 7,
				 .extra_far_iovs = command.value >> 23 & 7,
				 .directed = command.b & START_DIRECTED,
				 .wrong_key = command.b & START_SHORT };
	struct job *job;

	if (command.b & START_SHORT)
		plan.spare = -1 - (ssize_t)plan.len * plan.spare / 50;
	for (size_t i = 0; i < ZRNDV_COUNT(flags); i++)
		plan.flags |= command.b & flags[i].option ? flags[i].flag : 0;
	job = job_new(testbed->node[command.node], testbed->node[!command.node], plan);
	if (command.b & START_EARLY)
		job_receive(job);
	job_start(job);
}

static void run(struct testbed *testbed, unsigned int rounds)
{
	while (rounds--) {
		jobs_poll(testbed->node[0]);
		jobs_poll(testbed->node[1]);
	}
}

static void plan_fault(struct command command)
{
	enum fault kind = command.a % FAULT_KINDS;

	fault_plan(kind, command.b % 32, 1 + command.value % 8);
	if (kind >= FAULT_BREAK && job_trust == TRUST_SOUND)
		job_trust = TRUST_FAULTY;
}

static void execute(const struct medium *medium, struct testbed *testbed, struct command command)
{
	struct job *job = job_count ? &jobs[job_count - 1 - command.a % job_count] : NULL;
	struct node *node = testbed->node[command.node];

	if (command.verb >= VERB_MEDIUM && medium->command) {
		command.verb -= VERB_MEDIUM;
		medium->command(testbed, command);
	} else if (command.verb == VERB_START && job_count < JOBS_MAX - 2) {
		start(testbed, command);
	} else if (command.verb == VERB_RECEIVE && job) {
		job_receive(job);
	} else if (command.verb == VERB_PEEK && job) {
		job_peek(job, command.b % 2);
	} else if (command.verb == VERB_REVOKE && job) {
		(command.b % 2 ? job_cancel : job_revoke)(job);
	} else if (command.verb == VERB_POLL) {
		for (int i = 0; i <= command.a % 8; i++)
			jobs_poll(node);
	} else if (command.verb == VERB_RUN) {
		run(testbed, 1 + command.a % 16);
	} else if (command.verb == VERB_SLEEP) {
		node_may_sleep(node);
	} else if (command.verb == VERB_WAIT) {
		clock_skip(command.value % 16384 * ZRNDV_MS);
	} else if (command.verb == VERB_FAULT) {
		plan_fault(command);
	}
}

static void list_waiting(void)
{
	for (const struct job *job = jobs; job < jobs + job_count; job++)
		if (job->near.state == SIDE_POSTED || job->far.state == SIDE_POSTED)
			printf("job %zu of kind %d and %zu bytes: its sides are in states %d and "
			       "%d\n",
			       (size_t)job->id, job->plan.kind, job->plan.len, job->near.state,
			       job->far.state);
}

/*
 * A watchdog. It allows ROUNDS_MIN rounds and then some real time, since sockets deliver late on a
 * busy machine.
 */
static bool timed_out(uint64_t *deadline, unsigned int rounds)
{
	if (rounds == ROUNDS_MIN)
		*deadline = clock_real() + TIMEOUT;
	if (rounds <= ROUNDS_MIN || clock_real() < *deadline)
		return false;
	list_waiting();
	return true;
}

void script_settle(struct node *a, struct node *b)
{
	uint64_t deadline = 0;

	for (unsigned int rounds = 0; !jobs_ended(a) || !jobs_ended(b); rounds++) {
		CHECK(!timed_out(&deadline, rounds), "the jobs hang");
		jobs_poll(a);
		jobs_poll(b);
	}
}

/* All that is left must end, whatever the peer did before it went. */
static void outlive(struct node *node)
{
	uint64_t deadline = 0;

	jobs_receive();
	for (unsigned int rounds = 0; !jobs_ended(node) || node->pool; rounds++) {
		CHECK(!timed_out(&deadline, rounds), "jobs hang after the peer has closed");
		clock_skip(100 * ZRNDV_MS);
		jobs_poll(node);
		if (rounds >= 4)
			jobs_cancel(node);
	}
}

static struct node *open_node(const struct medium *medium, const struct setup *setup, int node)
{
	struct node_plan plan = { .mover = setup->mover[node] % (ZRNDV_MOVER_COPY + 1),
				  .orders_rma = setup->options[node] & 1,
				  .sleeps = setup->options[node] & 2,
				  .locks = setup->options[node] & 4,
				  .reports_source = setup->options[node] & 8 };

	medium->plan(setup, node, &plan);
	return node_open(plan);
}

void script_play(const struct medium *medium, const void *bytes, size_t len)
{
	struct testbed testbed;
	struct command command;
	int survivor;

	if (len < sizeof(testbed.setup))
		return;
	memcpy(&testbed.setup, bytes, sizeof(testbed.setup));
	for (int i = 0; i < 2; i++)
		testbed.node[i] = open_node(medium, &testbed.setup, i);
	medium->join(&testbed);
	for (size_t at = sizeof(testbed.setup); at + sizeof(command) <= len;
	     at += sizeof(command)) {
		memcpy(&command, (const char *)bytes + at, sizeof(command));
		command.verb %= VERBS;
		command.node %= 2;
		execute(medium, &testbed, command);
	}

	/* One time in two, a node closes in the midst of it all. */
	if (!(testbed.setup.closes_first & 2)) {
		jobs_receive();
		if (job_trust == TRUST_SOUND)
			script_settle(testbed.node[0], testbed.node[1]);
		else
			run(&testbed, ROUNDS_AFTER_FAULT);
	}
	job_trust = zrndv_max(job_trust, TRUST_FAULTY);
	survivor = !(testbed.setup.closes_first % 2);
	jobs_close(testbed.node[!survivor]);
	testbed.node[!survivor] = NULL;
	if (medium->after_close)
		medium->after_close(&testbed);
	outlive(testbed.node[survivor]);
	faults_clear();
	if (medium->after_drain)
		medium->after_drain(&testbed, survivor);
	jobs_close(testbed.node[survivor]);
	jobs_forget();
}

void script_plan_fake(const struct setup *setup, int node, struct node_plan *plan)
{
	plan->transports = FAKE_ONLY;
}

void script_join_fake(struct testbed *testbed)
{
	fake_join(testbed->node[0], testbed->node[1], testbed->setup.medium[0] % FAKE_STYLES);
}
