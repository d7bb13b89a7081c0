/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Scripts, which the fuzzers and the random tests run. Any string of bytes is a valid script: a
 * `struct setup` that configures two nodes, followed by `struct command`s for them. A medium is
 * what joins the nodes (the fake NIC, shared memory or TCP). It may add commands of its own, which
 * corrupt what passes between them.
 */
#ifndef ZRNDV_TEST_RIG_SCRIPT_H
#define ZRNDV_TEST_RIG_SCRIPT_H

#include "rig/job.h"

enum verb {
	VERB_START,   /* a job from `node`: `a` is its kind, `b` its options, `value` its size */
	VERB_RECEIVE, /* for job `a`, counted from the newest, as in the next two */
	VERB_PEEK,
	VERB_REVOKE, /* its regions; or if `b` is odd, cancel it */
	VERB_POLL,   /* `node` alone, 1 + `a` % 8 times */
	VERB_RUN,    /* both in turn, 1 + `a` % 16 times */
	VERB_SLEEP,
	VERB_WAIT,  /* `value` % 16384 milliseconds pass */
	VERB_FAULT, /* fault_plan(a, b % 32, 1 + value % 8) */
	VERB_MEDIUM,
	VERBS = 16 /* the medium interprets those from VERB_MEDIUM on */
};

enum start_option {
	START_EARLY = 1, /* the receive is posted first */
	START_DIRECTED = 2,
	START_SHORT = 4, /* a receive with too little room, or a wrong key */
	START_INJECT = 8,
	START_FENCE = 16,
	START_DELIVERY = 32,
	START_MATCH = 64,
	START_MORE = 128,
};

/* `verb` is an enum verb, which says what `a`, `b` and `value` mean. */
struct command {
	uint8_t verb, node, a, b;
	uint32_t value;
};

/* The first bytes of a script. Each array has an entry for each node. */
struct setup {
	uint8_t mover[2];
	uint8_t options[2]; /* a bit for each switch of a node_plan */
	uint8_t medium[2];  /* the medium's to read */
	uint8_t closes_first, unused;
};

/* The two nodes on which a script is running. */
struct testbed {
	struct setup setup;
	struct node *node[2];
};

struct medium {
	/* Completes the plan of one node. */
	void (*plan)(const struct setup *setup, int node, struct node_plan *plan);
	void (*join)(struct testbed *testbed);
	/* Optional. Its verb counts from 0. It lowers job_trust once it has done damage. */
	void (*command)(struct testbed *testbed, struct command command);
	/*
	 * Optional. Called when the first node has closed and is NULL. The medium must stop
	 * whatever it was still doing as that node.
	 */
	void (*after_close)(struct testbed *testbed);
	/* Optional. Called when all jobs of the surviving node have ended too. */
	void (*after_drain)(struct testbed *testbed, int survivor);
};

/* Runs the script, and checks that every job ends, with a result that job_trust allows. */
void script_play(const struct medium *medium, const void *bytes, size_t len);

/* Polls both nodes until their jobs end, which they must. */
void script_settle(struct node *a, struct node *b);

/* The fake NIC, with no commands. */
void script_plan_fake(const struct setup *setup, int node, struct node_plan *plan);
void script_join_fake(struct testbed *testbed);

#endif
