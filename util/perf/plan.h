/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What zrndv_perf's command line asks for. A contender is a provider with its settings, or another
 * benchmark program. A case is a test with one value of its parameter N.
 */
#ifndef PERF_PLAN_H
#define PERF_PLAN_H

#include "base/base.h"

enum { PLAN_CONTENDERS_MAX = 32, PLAN_CASES_MAX = 256, PLAN_ROUNDS_MAX = 1000, SPEC_MAX = 512 };
enum { EXIT_USAGE = 2 };

struct contender {
	char *label;
	char *spec;    /* "PROVIDER [NAME=VALUE...]", with single spaces; NULL for a command */
	char *command; /* for the shell */
};

struct test_case {
	const struct test *test;
	uint64_t n;
};

struct plan {
	struct contender contenders[PLAN_CONTENDERS_MAX];
	struct test_case cases[PLAN_CASES_MAX];
	size_t contender_count, case_count;
	uint64_t ours; /* the contenders, from the first, that `lead` does not count as rivals */
	uint64_t rounds;
	uint64_t time, timeout; /* of one sample, in nanoseconds */
	int cpu[2];		/* of each rank; on two hosts, both use the first */
	const char *listen, *connect, *csv;
	bool quiet;
};

/* Exits on bad input, and after --help or --version. */
void plan_read(struct plan *plan, int argc, char **argv);

#endif
