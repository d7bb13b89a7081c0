/* SPDX-License-Identifier: BSD-2-Clause */
/* Parses zrndv_perf's command line into a `struct plan`, and prints its help. */
#include "config.h"

#include "perf/plan.h"

#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/parse.h"
#include "perf/test.h"

#define SPACES " \t\n"

static void usage(void)
{
	puts("Usage: zrndv_perf [OPTION...] [TEST[:N[,N...]]...]\n\n"
	     "Measures libfabric RDM providers in alternating rounds, and checks the data.\n"
	     "N is a number such as 8 or 64k, or a range such as 4k..4M that doubles.\n\n"
	     "  -p, --provider 'NAME [VARIABLE=VALUE...]'\n"
	     "                           a provider to measure; repeat to compare (zrndv);\n"
	     "                           NAME/msg measures its connected endpoints\n"
	     "  -m, --movers             compare zrndv's rendezvous movers\n"
	     "  -x, --command 'LABEL=COMMAND'\n"
	     "                           compare with another benchmark program\n"
	     "      --ours COUNT         the first COUNT are not rivals of each other (1)\n"
	     "  -r, --rounds COUNT       samples of each figure (5)\n"
	     "  -t, --time TIME          length of a sample (40ms)\n"
	     "      --timeout TIME       limit for a sample, and for reaching the listener (60s)\n"
	     "      --cpus A[,B]         where the two processes run (the first two allowed)\n"
	     "  -l, --listen HOST:PORT   be the second of two hosts\n"
	     "  -c, --connect HOST:PORT  be the first of two hosts\n"
	     "      --csv FILE           write CSV too, or with - in place of the table\n"
	     "  -q, --quiet              show no progress\n"
	     "  -h, --help               show this text\n"
	     "  -V, --version            show the version\n\nTests, with their default N:");
	for (const struct test *test = tests; test->name; test++)
		printf("  %-8s %-8s %s, in %s\n", test->name, test->preset, test->help,
		       units[test->unit]);
}

static char *copy(const char *text, size_t len)
{
	char *result = strndup(text, len);

	if (!result)
		err(EXIT_FAILURE, "cannot read the command line");
	return result;
}

static void add_contender(struct plan *plan, struct contender contender)
{
	if (plan->contender_count == PLAN_CONTENDERS_MAX)
		errx(EXIT_USAGE, "at most %d providers and commands fit", PLAN_CONTENDERS_MAX);
	for (const char *c = contender.label; *c; c++)
		if (iscntrl((unsigned char)*c))
			errx(EXIT_USAGE, "a provider or label has a control character");
	plan->contenders[plan->contender_count++] = contender;
}

static void add_provider(struct plan *plan, const char *label, const char *text)
{
	char spec[SPEC_MAX] = "", *kept;
	size_t used = 0;

	if (strlen(text) >= sizeof(spec))
		errx(EXIT_USAGE, "--provider takes at most %d characters", SPEC_MAX - 1);
	for (const char *word = text; *(word += strspn(word, SPACES));) {
		size_t len = strcspn(word, SPACES);
		bool setting = memchr(word, '=', len);

		if (setting != !!used || *word == '=')
			errx(EXIT_USAGE, "--provider '%s': give a name, then any VARIABLE=VALUE",
			     text);
		used += sprintf(spec + used, "%s%.*s", used ? " " : "", (int)len, word);
		word += len;
	}
	if (!used)
		errx(EXIT_USAGE, "--provider needs a name");
	kept = copy(spec, used);
	add_contender(plan,
		      (struct contender){ label ? copy(label, strlen(label)) : kept, kept, NULL });
}

static void add_movers(struct plan *plan)
{
	static const char *const movers[] = { "auto", "get", "put", "coop", "copy" };
	char spec[SPEC_MAX];

	for (size_t i = 0; i < ZRNDV_COUNT(movers); i++) {
		snprintf(spec, sizeof(spec), "zrndv FI_ZRNDV_RNDV=%s", movers[i]);
		add_provider(plan, movers[i], spec);
	}
}

static void add_command(struct plan *plan, char *text)
{
	char *equals = strchr(text, '=');

	if (!equals || equals == text || !zrndv_text_of(equals + 1).len)
		errx(EXIT_USAGE, "--command '%s': give LABEL=COMMAND", text);
	add_contender(plan, (struct contender){ copy(text, equals - text), NULL, equals + 1 });
}

static void add_range(struct plan *plan, const struct test *test, char *text)
{
	char *dots = strstr(text, "..");
	uint64_t from, to;

	if (dots)
		*dots = '\0';
	if (!zrndv_parse_size(zrndv_text_of(text), &from) ||
	    !zrndv_parse_size(zrndv_text_of(dots ? dots + 2 : text), &to) || from > to ||
	    from < test->min || to > test->max)
		errx(EXIT_USAGE,
		     "%s takes numbers or rising ranges from %" PRIu64 " to %" PRIu64
		     ", not '%s%s%s'",
		     test->name, test->min, test->max, text, dots ? ".." : "",
		     dots ? dots + 2 : "");
	for (uint64_t n = from; n <= to; n = n ? 2 * n : 1) {
		if (plan->case_count == PLAN_CASES_MAX)
			errx(EXIT_USAGE, "at most %d cases fit in one run", PLAN_CASES_MAX);
		plan->cases[plan->case_count++] = (struct test_case){ test, n };
	}
}

static void add_cases(struct plan *plan, const char *text)
{
	char *name = copy(text, strcspn(text, ":")), *numbers, *rest;
	const char *colon = strchr(text, ':');
	const struct test *test = test_named(name);

	if (!test)
		errx(EXIT_USAGE, "there is no test '%s'; --help lists them", name);
	text = colon ? colon + 1 : test->preset;
	numbers = rest = copy(text, strlen(text));
	while (rest)
		add_range(plan, test, strsep(&rest, ","));
	free(numbers);
	free(name);
}

static uint64_t read_time(const char *option, const char *text)
{
	uint64_t ns;

	if (!zrndv_parse_time(zrndv_text_of(text), &ns) || !ns || ns > 86400 * ZRNDV_SEC)
		errx(EXIT_USAGE, "%s takes a time such as 40ms or 2s, up to a day, not '%s'",
		     option, text);
	return ns;
}

static uint64_t read_count(const char *option, const char *text, unsigned int most)
{
	uint64_t count;

	if (!zrndv_parse_count(zrndv_text_of(text), &count) || !count || count > most)
		errx(EXIT_USAGE, "%s takes a number from 1 to %u, not '%s'", option, most, text);
	return count;
}

static void choose_cpus(struct plan *plan, char *list)
{
	cpu_set_t allowed;
	size_t count = 0;
	uint64_t cpu;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		err(EXIT_FAILURE, "cannot list the CPUs");
	for (cpu = 0; !list && cpu < CPU_SETSIZE && count < 2; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			plan->cpu[count++] = (int)cpu;
	while (list) {
		const char *text = strsep(&list, ",");

		if (count == 2 || !zrndv_parse_count(zrndv_text_of(text), &cpu) ||
		    cpu >= CPU_SETSIZE || !CPU_ISSET(cpu, &allowed))
			errx(EXIT_USAGE,
			     "--cpus takes one or two CPUs that we may run on, not '%s'", text);
		plan->cpu[count++] = (int)cpu;
	}
	if (count == 1)
		plan->cpu[1] = plan->cpu[0];
}

void plan_read(struct plan *plan, int argc, char **argv)
{
	static const struct option options[] = {
		{ "provider", 1, NULL, 'p' },
		{ "movers", 0, NULL, 'm' },
		{ "command", 1, NULL, 'x' },
		{ "rounds", 1, NULL, 'r' },
		{ "time", 1, NULL, 't' },
		{ "timeout", 1, NULL, 'T' },
		{ "cpus", 1, NULL, 'C' },
		{ "listen", 1, NULL, 'l' },
		{ "connect", 1, NULL, 'c' },
		{ "csv", 1, NULL, 'o' },
		{ "quiet", 0, NULL, 'q' },
		{ "help", 0, NULL, 'h' },
		{ "version", 0, NULL, 'V' },
		{ "ours", 1, NULL, 'O' },
		{ 0 },
	};
	bool movers = false;
	char *cpus = NULL;

	*plan = (struct plan){ .rounds = 5, .time = 40 * ZRNDV_MS, .timeout = 60 * ZRNDV_SEC };
	for (int option;
	     (option = getopt_long(argc, argv, "p:mx:r:t:l:c:qhV", options, NULL)) > 0;) {
		switch (option) {
		case 'p':
			add_provider(plan, NULL, optarg);
			break;
		case 'm':
			add_movers(plan);
			movers = true;
			break;
		case 'x':
			add_command(plan, optarg);
			break;
		case 'r':
			plan->rounds = read_count("--rounds", optarg, PLAN_ROUNDS_MAX);
			break;
		case 'O':
			plan->ours = read_count("--ours", optarg, PLAN_CONTENDERS_MAX);
			break;
		case 't':
			plan->time = read_time("--time", optarg);
			break;
		case 'T':
			plan->timeout = read_time("--timeout", optarg);
			break;
		case 'C':
			cpus = optarg;
			break;
		case 'l':
			plan->listen = optarg;
			break;
		case 'c':
			plan->connect = optarg;
			break;
		case 'o':
			plan->csv = optarg;
			break;
		case 'q':
			plan->quiet = true;
			break;
		case 'h':
			usage();
			exit(EXIT_SUCCESS);
		case 'V':
			puts("zrndv_perf " PACKAGE_VERSION);
			exit(EXIT_SUCCESS);
		default:
			errx(EXIT_USAGE, "--help lists the options");
		}
	}
	if (plan->listen && (plan->connect || plan->csv || optind < argc))
		errx(EXIT_USAGE,
		     "tests, --csv and --connect belong on the other host than --listen");
	if (2 * plan->time > plan->timeout)
		errx(EXIT_USAGE, "--timeout must be at least twice --time");
	choose_cpus(plan, cpus);
	if (!plan->contender_count)
		add_provider(plan, NULL, "zrndv");
	for (int i = optind; i < argc; i++)
		add_cases(plan, argv[i]);
	if (!plan->case_count && movers)
		add_cases(plan, "pp:4k..16M");
	if (!plan->case_count)
		for (const struct test *test = tests; test->name; test++)
			if (test->usual)
				add_cases(plan, test->name);
}
