/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two hosts. The first opens a TCP connection for each sample and names the case. The listener
 * runs only the providers and settings of its own command line.
 */
#ifndef PERF_REMOTE_H
#define PERF_REMOTE_H

#include "perf/sample.h"

/* Serves until the other host has finished. False if a sample failed. */
bool remote_serve(const struct plan *plan);

enum outcome remote_sample(const struct plan *plan, const struct contender *contender,
			   struct test_case test_case, struct sample *sample);
void remote_finish(const struct plan *plan);

#endif
