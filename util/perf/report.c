/* SPDX-License-Identifier: BSD-2-Clause */
/* Reduces each contender's samples to a median, and prints the table and the CSV. */
#include "perf/report.h"

#include <inttypes.h>
#include <string.h>

#include "perf/quantile.h"

struct figure {
	double median, least, most;
	size_t count;
	bool apart; /* no sample was taken at the usual distance, so this is from the others */
};

/* A sample whose distance was not measured counts as taken at any distance. */
static bool taken_at(const struct sample *sample, double distance)
{
	return !sample->before || (distance_alike(sample->before, distance) &&
				   distance_alike(sample->after, distance));
}

/* Ranks a distance: by how many cells have a sample near it, and then by how many samples. */
static uint64_t support(const struct plan *plan, results_t results, double distance)
{
	uint64_t cells = 0, samples = 0;

	for (size_t c = 0; c < plan->contender_count; c++) {
		for (const struct cell *cell = results[c]; cell < results[c] + plan->case_count;
		     cell++) {
			uint64_t before = samples;

			for (size_t i = 0; i < cell->count; i++)
				samples += taken_at(&cell->samples[i], distance);
			cells += samples > before;
		}
	}
	return cells << 32 | samples;
}

/* 0 if no distance was measured. */
static double usual_distance(const struct plan *plan, results_t results)
{
	double sum = 0, best = 0;
	uint64_t most = 0, count = 0;

	for (int step = 0, distance = 4; step < 100; step++, distance += 1 + distance / 16) {
		uint64_t score = support(plan, results, distance);

		if (score > most)
			most = score, best = distance;
	}
	for (size_t c = 0; c < plan->contender_count; c++) {
		for (size_t k = 0; k < plan->case_count; k++) {
			for (size_t i = 0; i < results[c][k].count; i++) {
				const struct sample *sample = &results[c][k].samples[i];

				if (sample->before && taken_at(sample, best))
					sum += sample->before, count++;
			}
		}
	}
	return count ? sum / (double)count : 0;
}

static struct figure summarise(const struct cell *cell, double distance)
{
	double values[PLAN_ROUNDS_MAX];
	struct figure figure = { 0 };

	if (cell->outcome != OUTCOME_DONE || !cell->count)
		return figure;
	for (size_t i = 0; i < cell->count; i++)
		if (taken_at(&cell->samples[i], distance))
			values[figure.count++] = cell->samples[i].value;
	figure.apart = !figure.count;
	for (size_t i = 0; figure.apart && i < cell->count; i++)
		values[figure.count++] = cell->samples[i].value;
	figure.median = quantile(values, figure.count, 0.5);
	figure.least = values[0];
	figure.most = values[figure.count - 1];
	return figure;
}

static const char *status_of(const struct cell *cell, struct figure figure)
{
	if (cell->outcome != OUTCOME_DONE)
		return cell->outcome == OUTCOME_UNSUPPORTED ? "n/a" : "failed";
	return figure.apart ? "apart" : "ok";
}

static int width_of(const struct contender *contender)
{
	return (int)zrndv_max(strlen(contender->label), 9) + 2;
}

static void print_case(FILE *out, struct test_case test_case)
{
	const char *suffix = " kMG";
	uint64_t n = test_case.n;
	char name[40];

	for (; n && n % 1024 == 0 && suffix[1]; suffix++)
		n /= 1024;
	snprintf(name, sizeof(name), "%s:%" PRIu64 "%c", test_case.test->name, n, *suffix);
	fprintf(out, "%-14s %-4s", name, units[test_case.test->unit]);
}

/* Returns whether a figure is marked as apart. */
static bool print_row(FILE *out, const struct plan *plan, results_t results, size_t k,
		      double distance)
{
	bool less_wins = plan->cases[k].test->unit <= UNIT_MS, apart = false;
	double first = 0, rival = 0; /* as speeds */

	print_case(out, plan->cases[k]);
	for (size_t c = 0; c < plan->contender_count; c++) {
		struct figure figure = summarise(&results[c][k], distance);
		int width = width_of(&plan->contenders[c]);
		double value = figure.median, speed;

		if (!figure.count) {
			fprintf(out, "%*s ", width, status_of(&results[c][k], figure));
			continue;
		}
		fprintf(out, "%*.*f%c", width, (value < 1000) + (value < 10), value,
			figure.apart ? '*' : ' ');
		apart |= figure.apart;
		speed = less_wins ? 1 / value : value;
		if (!c)
			first = speed;
		else if (c >= plan->ours && speed > rival)
			rival = speed;
	}
	if (first && rival)
		fprintf(out, " %6.2fx%s", first / rival, apart ? "*" : "");
	fputc('\n', out);
	return apart;
}

void report_table(FILE *out, const struct plan *plan, results_t results)
{
	double distance = usual_distance(plan, results);
	bool apart = false;

	fprintf(out, "%-14s %-4s", "test", "unit");
	for (size_t c = 0; c < plan->contender_count; c++)
		fprintf(out, "%*s ", width_of(&plan->contenders[c]), plan->contenders[c].label);
	fputs(plan->contender_count > 1 ? "    lead\n" : "\n", out);
	for (size_t k = 0; k < plan->case_count; k++)
		apart |= print_row(out, plan, results, k, distance);
	fprintf(out, "\nMedians of %" PRIu64 " round%s", plan->rounds, plan->rounds > 1 ? "s" : "");
	if (distance)
		fprintf(out, ", counting samples taken with the cores about %.0f ns apart",
			distance);
	fputs(".\n", out);
	if (plan->contender_count > 1)
		fputs("lead: how many times faster the first is than the best of its rivals.\n",
		      out);
	if (apart)
		fputs("*: taken at another distance, or on busy cores; run more rounds.\n", out);
}

/* Quotes alone would not keep a spreadsheet from taking the text for a formula. */
static void print_quoted(FILE *out, const char *text)
{
	fputs(strspn(text + strspn(text, " "), "=+-@") ? "\"'" : "\"", out);
	for (; *text; text++) {
		if (*text == '"')
			fputc('"', out);
		fputc(*text, out);
	}
	fputc('"', out);
}

void report_csv(FILE *out, const struct plan *plan, results_t results)
{
	double distance = usual_distance(plan, results);

	fputs("test,n,unit,status,median,min,max,samples,distance_ns,provider\n", out);
	for (size_t k = 0; k < plan->case_count; k++) {
		const struct test *test = plan->cases[k].test;

		for (size_t c = 0; c < plan->contender_count; c++) {
			struct figure figure = summarise(&results[c][k], distance);

			fprintf(out, "%s,%" PRIu64 ",%s,%s,", test->name, plan->cases[k].n,
				units[test->unit], status_of(&results[c][k], figure));
			if (figure.count)
				fprintf(out, "%.6g,%.6g,%.6g,%zu,", figure.median, figure.least,
					figure.most, figure.count);
			else
				fputs(",,,0,", out);
			if (figure.count && !figure.apart && distance)
				fprintf(out, "%.0f", distance);
			fputc(',', out);
			print_quoted(out, plan->contenders[c].label);
			fputc('\n', out);
		}
	}
}
