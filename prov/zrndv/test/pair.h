/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fixture of most protocol tests: two nodes (rig/node.h) in one thread, joined by the fake NIC
 * (rig/fake.h). Jobs (rig/job.h) go from `near` to `far`, unless a test says otherwise.
 */
#ifndef ZRNDV_TEST_PAIR_H
#define ZRNDV_TEST_PAIR_H

#include <criterion/criterion.h>

#include "rig/fake.h"
#include "rig/script.h"

/* A size for each protocol. The last takes several segments. */
enum { SHORT = 100, EAGER = NODE_THRESHOLD - 1, LONG = 4 * FAKE_SEGMENT + 1 };

extern struct node *near, *far;

void pair_open(enum fake_style style, struct node_plan plan);
/* Closes those of the two that are not NULL. */
void pair_close(void);

/* START(kind, len, more fields of job_plan) starts a job. The test posts a message's receive. */
#define PLAN(job_kind, ...) ((struct job_plan){ .kind = (job_kind), .len = __VA_ARGS__ })
#define START(...) pair_start(near, far, PLAN(__VA_ARGS__))
#define START_BACK(...) pair_start(far, near, PLAN(__VA_ARGS__))
struct job *pair_start(struct node *from, struct node *to, struct job_plan plan);

void pair_run(unsigned int rounds);
/* Polls until nothing more happens, which may leave jobs waiting. */
void pair_rest(void);
/* Posts every receive, and sees every job to its end. */
void pair_settle(void);

static inline struct zrndv_path_stats pair_path(const struct node *node, enum zrndv_protocol by)
{
	return node->inner->stats.path[FAKE_TRANSPORT][by];
}

#endif
