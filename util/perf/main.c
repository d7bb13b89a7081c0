/* SPDX-License-Identifier: BSD-2-Clause */
/* zrndv_perf: measures RDM providers against each other in alternating rounds. */
#include <err.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "perf/remote.h"
#include "perf/report.h"

static struct plan plan;
static results_t results;

/* A terminal gets one line that changes; the cursor stays at its start, for any message. */
static void show_progress(uint64_t round, const char *what, size_t done)
{
	if (plan.quiet)
		return;
	if (isatty(STDERR_FILENO))
		fprintf(stderr, "\033[Kround %" PRIu64 "/%" PRIu64 ", case %zu/%zu %.30s\r",
			round + 1, plan.rounds, done + 1, plan.case_count, what);
	else if (!*what)
		fprintf(stderr, "round %" PRIu64 "/%" PRIu64 "\n", round + 1, plan.rounds);
}

static void take_sample(size_t c, size_t k)
{
	struct cell *cell = &results[c][k];

	if (cell->outcome != OUTCOME_DONE)
		return;
	cell->outcome = (plan.connect ? remote_sample : sample_here)(
		&plan, &plan.contenders[c], plan.cases[k], &cell->samples[cell->count]);
	cell->count += cell->outcome == OUTCOME_DONE;
}

/* Rivals run close together in time, and take turns at going first. */
static void run_round(uint64_t round)
{
	show_progress(round, "", 0);
	for (size_t i = 0; i < plan.contender_count; i++) {
		size_t c = (i + round) % plan.contender_count;

		if (plan.contenders[c].command && results[c][0].outcome != OUTCOME_FAILED) {
			show_progress(round, plan.contenders[c].label, 0);
			sample_command(&plan, &plan.contenders[c], results[c]);
		}
	}
	for (size_t k = 0; k < plan.case_count; k++) {
		show_progress(round, plan.cases[k].test->name, k);
		for (size_t i = 0; i < plan.contender_count; i++) {
			size_t c = (i + round) % plan.contender_count;

			if (plan.contenders[c].spec)
				take_sample(c, k);
		}
	}
}

/* A bad path shows before the run, and an earlier file stays whole until there is a new one. */
static FILE *open_csv(void)
{
	FILE *file;

	if (!plan.csv)
		return NULL;
	file = strcmp(plan.csv, "-") ? fopen(plan.csv, "ae") : stdout;
	if (!file)
		err(EXIT_FAILURE, "cannot write %s", plan.csv);
	return file;
}

static void write_reports(FILE *csv)
{
	struct stat status;

	if (!plan.quiet && isatty(STDERR_FILENO))
		fputs("\033[K", stderr);
	if (csv != stdout)
		report_table(stdout, &plan, results);
	if (csv && csv != stdout && !fstat(fileno(csv), &status) && S_ISREG(status.st_mode) &&
	    ftruncate(fileno(csv), 0))
		err(EXIT_FAILURE, "cannot write %s", plan.csv);
	if (csv)
		report_csv(csv, &plan, results);
	if (fflush(NULL))
		err(EXIT_FAILURE, "cannot write the results");
}

int main(int argc, char **argv)
{
	bool failed = false;
	FILE *csv;

	plan_read(&plan, argc, argv);
	if (plan.listen)
		return remote_serve(&plan) ? EXIT_SUCCESS : EXIT_FAILURE;
	csv = open_csv();
	for (size_t c = 0; c < plan.contender_count; c++)
		for (size_t k = 0; k < plan.case_count; k++)
			if (!(results[c][k].samples = calloc(plan.rounds, sizeof(struct sample))))
				err(EXIT_FAILURE, "cannot keep the samples");
	for (uint64_t round = 0; round < plan.rounds; round++)
		run_round(round);
	write_reports(csv);
	if (plan.connect)
		remote_finish(&plan);
	for (size_t c = 0; c < plan.contender_count; c++)
		for (size_t k = 0; k < plan.case_count; k++)
			failed |= results[c][k].outcome == OUTCOME_FAILED;
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
