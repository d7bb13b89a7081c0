/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Prints medians as a table or as CSV. Samples taken at different distances between the cores
 * (distance.h) are never mixed.
 */
#ifndef PERF_REPORT_H
#define PERF_REPORT_H

#include <stdio.h>

#include "perf/sample.h"

/* By contender, then by case. */
typedef struct cell results_t[PLAN_CONTENDERS_MAX][PLAN_CASES_MAX];

void report_table(FILE *out, const struct plan *plan, results_t results);
void report_csv(FILE *out, const struct plan *plan, results_t results);

#endif
