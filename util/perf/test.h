/* SPDX-License-Identifier: BSD-2-Clause */
/* The tests, and the two processes that take one sample of one of them. */
#ifndef PERF_TEST_H
#define PERF_TEST_H

#include "common/node.h"
#include "perf/distance.h"
#include "perf/plan.h"

/* Up to UNIT_MS, less is better. */
enum unit { UNIT_NS, UNIT_US, UNIT_MS, UNIT_MBPS, UNIT_MOPS };
extern const char *const units[];

struct sample {
	double value;
	double before, after; /* the distance between the cores, or 0 */
};

/* One of the two processes. Rank 0 starts each exchange and holds the clock. */
struct rank {
	int id;
	int control;		/* a socket to the other rank */
	struct distance *probe; /* NULL unless the two have a core each on one host */
	uint64_t n, time;
	struct node_options options;
	struct node node;
	struct sample sample;
};

struct test {
	const char *name, *preset, *help;
	enum unit unit;
	bool usual; /* it runs when no test is named */
	uint64_t min, max;
	/* Opens the rank's node, and returns the figure on rank 0. */
	double (*run)(struct rank *rank);
};

/* Ends with a NULL name. */
extern const struct test tests[];
const struct test *test_named(const char *name);

/* Opens a node of `size` bytes on both ranks, and introduces the two. */
void rank_open(struct rank *rank, uint64_t caps, size_t size);
/* A few bytes over the control socket. Hearing drives `node`, if there is one, while it waits. */
void rank_tell(struct rank *rank, const void *mine, size_t len);
void rank_hear(struct rank *rank, struct node *node, void *theirs, size_t len);
/* Returns rank 0's value once both ranks have called it. */
uint64_t rank_agree(struct rank *rank, uint64_t value);
double rank_distance(struct rank *rank);
_Noreturn void rank_unsupported(struct rank *rank, const char *lack);
/* Quits unless the node starts with `len` bytes of this pattern. */
void rank_verify(const struct node *node, size_t len, uint64_t seed);

/* Times `run`, which takes `count` steps on both ranks. Nanoseconds a step. */
double rank_time(struct rank *rank, void (*run)(struct rank *rank, void *state, uint64_t count),
		 void *state);

/* exchange.c: both ranks send, receive and use their data at once. */
double run_exchange(struct rank *rank);
double run_halo(struct rank *rank);

/* stream.c: one rank at a time sends, again and again. */
double run_latency(struct rank *rank);
double run_ping_pong(struct rank *rank);
double run_use(struct rank *rank);
double run_iov(struct rank *rank);
double run_rate(struct rank *rank);
double run_bandwidth(struct rank *rank);
double run_write(struct rank *rank);
double run_read(struct rank *rank);
double run_fetch_add(struct rank *rank);
/* One way, in nanoseconds, on a node that is open already. */
double measure_latency(struct rank *rank, size_t size);

/* busy.c: one-sided operations on a target that computes. */
double run_busy_write(struct rank *rank);
double run_busy_read(struct rank *rank);

/* contention.c: a transfer with something else going on. */
double run_match(struct rank *rank);
double run_idle(struct rank *rank);
double run_tcp_idle(struct rank *rank);
double run_overlap(struct rank *rank);
double run_beside(struct rank *rank);

/* threads.c: several threads send at once. */
double run_threads(struct rank *rank);

#endif
