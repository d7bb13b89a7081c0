/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sweeps: each runs every scenario below, over every style of fake NIC and with every mover, again
 * and again, with one kind of fault at the first step, then at the second, and so on. Each job
 * checks its own bytes, and closing a node checks that it has leaked nothing.
 */
#include "pair.h"

static const struct scenario {
	const char *name;
	struct job_plan plan;
	bool unexpected;
} scenarios[] = {
	{ "short send", { JOB_SEND, SHORT, .flags = FI_INJECT | FI_DELIVERY_COMPLETE }, true },
	{ "eager send", { JOB_SEND, EAGER, .flags = FI_MATCH_COMPLETE }, true },
	{ "eager write", { .kind = JOB_WRITE, .len = EAGER }, false },
	{ "swap", { .kind = JOB_SWAP, .len = SHORT }, false },
	{ "refused write", { JOB_WRITE, LONG, .wrong_key = true }, false },
	{ "long send", { JOB_SEND, LONG, .spare = 9, .directed = true }, false },
	{ "late receive", { .kind = JOB_SEND, .len = LONG }, true },
	{ "short receive", { JOB_SEND, LONG, .spare = -FAKE_SEGMENT }, false },
	{ "multi-receive", { .kind = JOB_MULTI_RECV, .len = LONG }, true },
	{ "long write", { .kind = JOB_WRITE, .len = LONG }, false },
	{ "long read", { .kind = JOB_READ, .len = LONG }, false },
};

/* Runs the scenario with the fault at `step`. False if the scenario ended before that step. */
typedef bool trial_fn(const struct scenario *scenario, unsigned int step);

static struct job *begin(const struct scenario *scenario)
{
	struct job_plan plan = scenario->plan;
	struct job *job;

	plan.extra_iovs = 2;
	plan.extra_far_iovs = 3;
	job = job_new(near, far, plan);
	if (!scenario->unexpected)
		job_receive(job);
	job_start(job);
	return job;
}

static void sweep(trial_fn *trial, enum trust trust)
{
	unsigned int trials = 0;

	for (size_t i = 0; i < ZRNDV_COUNT(scenarios) * FAKE_STYLES * (ZRNDV_MOVER_COPY + 1); i++) {
		const struct scenario *scenario = &scenarios[i % ZRNDV_COUNT(scenarios)];
		enum fake_style style = i / ZRNDV_COUNT(scenarios) % FAKE_STYLES;
		enum zrndv_mover mover = i / ZRNDV_COUNT(scenarios) / FAKE_STYLES;
		bool more = !mover || (scenario->plan.len == LONG && style != FAKE_STREAM);

		for (unsigned int step = 0; more; step++, trials += more) {
			rig_case("%s, style %d, mover %d, step %u", scenario->name, style, mover,
				 step);
			pair_open(style, (struct node_plan){ .mover = mover });
			job_trust = trust;
			more = trial(scenario, step);
			pair_close();
		}
	}
	cr_assert_geq(trials, 50, "the fault struck only %u times", trials);
}

static enum fault kind;
static unsigned int times;

/* Operations in both directions share the link, and are hit by the same fault. */
static bool meet_fault(const struct scenario *scenario, unsigned int step)
{
	fault_plan(kind, step, times);
	begin(scenario);
	START(JOB_WRITE, SHORT);
	START_BACK(JOB_READ, SHORT);
	pair_run(3);
	job_receive(&jobs[0]);
	if (job_trust == TRUST_FAULTY) {
		pair_rest();
		/* A message that was lost whole leaves its receive posted. */
		if (!fake_link(near, far) || !fake_link(far, near))
			jobs_cancel(far);
	}
	script_settle(near, far);
	return fault_count(kind);
}

static void sweep_fault(enum fault chosen, unsigned int lasting, enum trust trust)
{
	kind = chosen;
	times = lasting;
	sweep(meet_fault, trust);
}

TestSuite(sweep, .init = rig_watchdog);

Test(sweep, link_is_full)
{
	sweep_fault(FAULT_FULL, 5, TRUST_SOUND);
}

Test(sweep, link_is_slow)
{
	sweep_fault(FAULT_DELAY, 9, TRUST_SOUND);
}

Test(sweep, one_registration_is_refused)
{
	sweep_fault(FAULT_REFUSE, 1, TRUST_SOUND);
}

Test(sweep, registrations_are_refused_from_now_on)
{
	sweep_fault(FAULT_REFUSE, FAULT_FOREVER, TRUST_SOUND);
}

Test(sweep, one_move_fails)
{
	sweep_fault(FAULT_FAIL, 1, TRUST_SOUND);
}

Test(sweep, moves_fail_from_now_on)
{
	sweep_fault(FAULT_FAIL, FAULT_FOREVER, TRUST_SOUND);
}

Test(sweep, link_breaks)
{
	sweep_fault(FAULT_BREAK, 1, TRUST_FAULTY);
}

/* Only a link that is full makes replies need memory. */
static bool meet_shortage(const struct scenario *scenario, unsigned int step)
{
	fake_link(near, far)->room = fake_link(far, near)->room = 1;
	return meet_fault(scenario, step);
}

Test(sweep, memory_is_short)
{
	kind = FAULT_MEMORY;
	times = 1;
	sweep(meet_shortage, TRUST_FAULTY);
}

/* Polls one node at a time. Says if the job is still under way. */
static bool advance(struct job *job, unsigned int steps)
{
	for (unsigned int i = 0; i < steps; i++) {
		if (i == 4)
			job_receive(job);
		jobs_poll(i % 2 ? near : far);
	}
	return steps <= 4 || !jobs_ended(near) || !jobs_ended(far);
}

static bool close_one(struct node **node, const struct scenario *scenario, unsigned int step)
{
	struct job *job = begin(scenario);
	bool more = advance(job, step);
	struct node *other = *node == near ? far : near;

	jobs_close(*node);
	*node = NULL;
	job_receive(job);
	for (int i = 0; i < 16; i++)
		jobs_poll(other);
	jobs_cancel(other);
	script_settle(other, other);
	return more;
}

static bool close_near(const struct scenario *scenario, unsigned int step)
{
	return close_one(&near, scenario, step);
}

static bool close_far(const struct scenario *scenario, unsigned int step)
{
	return close_one(&far, scenario, step);
}

Test(sweep, initiator_closes)
{
	sweep(close_near, TRUST_FAULTY);
}

Test(sweep, target_closes)
{
	sweep(close_far, TRUST_FAULTY);
}

static bool close_regions(const struct scenario *scenario, unsigned int step)
{
	struct job *job = begin(scenario);
	bool more = advance(job, step);

	job_revoke(job);
	START(JOB_WRITE, EAGER);
	pair_settle();
	return more && scenario->plan.kind >= JOB_WRITE;
}

Test(sweep, region_closes)
{
	sweep(close_regions, TRUST_SOUND);
}

static bool cancel(const struct scenario *scenario, unsigned int step)
{
	struct job *job;
	bool more;

	/* With room for one frame, the cancellation can find the eager bytes half sent. */
	fake_link(near, far)->room = 1;
	job = begin(scenario);
	more = advance(job, step);
	job_cancel(job);
	START(JOB_WRITE, EAGER);
	START(JOB_SEND, LONG, .flags = FI_FENCE);
	pair_settle();
	jobs_cancel(far);
	jobs_poll(far);
	cr_assert_neq(job->far.state, SIDE_POSTED, "a matched receive is left waiting");
	return more;
}

Test(sweep, operation_is_cancelled)
{
	sweep(cancel, TRUST_SOUND);
}
