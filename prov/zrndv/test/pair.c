/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens, drives and closes the two nodes that most protocol tests use. See pair.h. */
#include "pair.h"

struct node *near, *far;

void pair_open(enum fake_style style, struct node_plan plan)
{
	plan.transports = FAKE_ONLY;
	near = node_open(plan);
	far = node_open(plan);
	fake_join(near, far, style);
}

void pair_close(void)
{
	job_trust = TRUST_FAULTY;
	if (near)
		jobs_close(near);
	if (far)
		jobs_close(far);
	near = far = NULL;
	jobs_forget();
}

struct job *pair_start(struct node *from, struct node *to, struct job_plan plan)
{
	struct job *job = job_new(from, to, plan);

	job_start(job);
	return job;
}

void pair_run(unsigned int rounds)
{
	while (rounds--) {
		jobs_poll(near);
		jobs_poll(far);
	}
}

void pair_rest(void)
{
	for (int calm = 0; calm < 8;
	     calm = fake_is_quiet(near) && fake_is_quiet(far) ? calm + 1 : 0)
		pair_run(1);
}

void pair_settle(void)
{
	jobs_receive();
	script_settle(near, far);
}
