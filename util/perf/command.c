/* SPDX-License-Identifier: BSD-2-Clause */
/* Another benchmark program as a contender: it takes TEST:N words and prints a line for each. */
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "perf/sample.h"

enum { WORD_MAX = 32, FIXED_ARGS = 4 };

static FILE *start(const char *command, char (*words)[WORD_MAX], size_t count, pid_t *pid)
{
	char *argv[FIXED_ARGS + PLAN_CASES_MAX + 1] = { "sh", "-c", NULL, "sh" };
	posix_spawn_file_actions_t actions;
	FILE *output;
	int ends[2];

	if (asprintf(&argv[2], "%s \"$@\"", command) < 0 || pipe2(ends, O_CLOEXEC) ||
	    !(output = fdopen(ends[0], "r")))
		err(EXIT_FAILURE, "cannot run a command");
	for (size_t i = 0; i < count; i++)
		argv[FIXED_ARGS + i] = words[i];
	if ((errno = posix_spawn_file_actions_init(&actions)) ||
	    (errno = posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO)) ||
	    (errno = posix_spawn(pid, "/bin/sh", &actions, NULL, argv, environ)))
		err(EXIT_FAILURE, "cannot run a command");
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	free(argv[2]);
	return output;
}

/* "VALUE [BEFORE AFTER]" */
static bool parse_sample(char *text, struct sample *sample)
{
	sample->value = strtod(text, &text);
	sample->before = strtod(text, &text);
	sample->after = strtod(text, &text);
	return sample->value > 0 && sample->before >= 0 && sample->after >= 0 &&
	       isfinite(sample->value + sample->before + sample->after);
}

void sample_command(const struct plan *plan, const struct contender *contender, struct cell *cells)
{
	char words[PLAN_CASES_MAX][WORD_MAX], line[256];
	bool answered[PLAN_CASES_MAX] = { false };
	size_t count = plan->case_count;
	FILE *output;
	int status;
	pid_t pid;

	for (size_t i = 0; i < count; i++)
		snprintf(words[i], WORD_MAX, "%s:%" PRIu64, plan->cases[i].test->name,
			 plan->cases[i].n);
	output = start(contender->command, words, count, &pid);
	while (fgets(line, sizeof(line), output)) {
		char *rest = line;
		const char *word = strsep(&rest, " \t");
		size_t i = 0;

		while (i < count && (answered[i] || strcmp(word, words[i])))
			i++;
		if (i < count && rest && parse_sample(rest, &cells[i].samples[cells[i].count])) {
			answered[i] = true;
			cells[i].count++;
		}
	}
	fclose(output);
	if (waitpid(pid, &status, 0) < 0)
		err(EXIT_FAILURE, "cannot wait for a command");
	if (status)
		warnx("%s: the command failed", contender->label);
	for (size_t i = 0; i < count; i++)
		if (status || !cells[i].count)
			cells[i].outcome = status ? OUTCOME_FAILED : OUTCOME_UNSUPPORTED;
}
