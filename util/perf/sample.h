/* SPDX-License-Identifier: BSD-2-Clause */
/* Takes samples in new processes, so that no provider or setting leaves a trace on the next. */
#ifndef PERF_SAMPLE_H
#define PERF_SAMPLE_H

#include "common/quit.h"
#include "perf/test.h"

/* The samples of one contender in one case. */
struct cell {
	enum outcome outcome; /* once it is not OUTCOME_DONE, no more are taken */
	size_t count;
	struct sample *samples;
};

/* Both ranks on this host. */
enum outcome sample_here(const struct plan *plan, const struct contender *contender,
			 struct test_case test_case, struct sample *sample);
/* Rank `id` only, with the other behind `control`, which is closed. */
enum outcome sample_across(const struct plan *plan, const struct contender *contender,
			   struct test_case test_case, int id, int control, struct sample *sample);
/* Runs a command once for all cases, and adds to its cell of each. */
void sample_command(const struct plan *plan, const struct contender *contender, struct cell *cells);

#endif
