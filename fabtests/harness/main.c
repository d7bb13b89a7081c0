/* SPDX-License-Identifier: BSD-2-Clause */
/* The runner's command line: which tests to run, and with which settings. */
#include <err.h>
#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>

#include "harness/board.h"

enum { EXIT_USAGE = 2 };

static const char usage[] =
	"[OPTION]... [GLOB]...\n"
	"Runs the tests whose names match a GLOB, or all, over one of zrndv's paths.\n"
	"  -t, --transport NAME    self, shm (the default), tcp, rc or ud\n"
	"  -a, --also NAME         allow this transport too, as tcp for the start of rc\n"
	"  -e, --endpoint TYPE     rdm (the default) or msg, for tests that any type passes\n"
	"  -m, --mover NAME        auto (the default), get, put, coop or copy\n"
	"  -c, --single-copy NAME  auto (the default), cma, xpmem, knem or none\n"
	"  -r, --threshold SIZE    go by rendezvous from this size\n"
	"  -i, --iface LIST        interfaces, dealt to the ranks in turn (default lo)\n"
	"  -x, --exclude GLOB      leave these tests out; may be repeated\n"
	"  -s, --seed NUMBER       for the random tests (default 1)\n"
	"  -S, --slow              fewer rounds, smaller sizes and longer watchdogs\n"
	"  -w, --sleep             wait for completions asleep, on the CQ's descriptor\n"
	"  -l, --list              print the names, and run nothing\n"
	"  -v, --verbose           show the output of tests that pass too\n"
	"Exit status: 0 if none failed, 1 if some did, 2 for a wrong command line.\n";

struct ft_options ft_opt = { .transport_name = "shm",
			     .type = FI_EP_RDM,
			     .mover = "auto",
			     .single_copy = "auto",
			     .ifaces = "lo",
			     .seed = 1 };

static struct ft_test *tests;
static bool list_only;

void ft_register(struct ft_test *test)
{
	struct ft_test **at = &tests;

	while (*at && strcmp((*at)->name, test->name) < 0)
		at = &(*at)->next;
	test->next = *at;
	*at = test;
	if (!test->on)
		test->on = FT_REMOTE;
}

static void exclude(const char *glob)
{
	bool found = false;

	for (struct ft_test *test = tests; test; test = test->next) {
		if (fnmatch(glob, test->name, 0))
			continue;
		test->on = 0;
		found = true;
	}
	if (!found)
		errx(EXIT_USAGE, "no test matches \"%s\"; try --list", glob);
}

static enum ft_transport transport_named(const char *name)
{
	static const char *const names[] = { "self", "shm", "tcp", "rc", "ud" };

	for (size_t i = 0; i < FT_COUNT(names); i++)
		if (!strcmp(name, names[i]))
			return 1U << i;
	errx(EXIT_USAGE, "no transport is called \"%s\"; try --help", name);
}

static void parse(int argc, char **argv)
{
	static const struct option options[] = {
		{ "transport", required_argument, NULL, 't' },
		{ "also", required_argument, NULL, 'a' },
		{ "endpoint", required_argument, NULL, 'e' },
		{ "mover", required_argument, NULL, 'm' },
		{ "single-copy", required_argument, NULL, 'c' },
		{ "threshold", required_argument, NULL, 'r' },
		{ "iface", required_argument, NULL, 'i' },
		{ "exclude", required_argument, NULL, 'x' },
		{ "seed", required_argument, NULL, 's' },
		{ "slow", no_argument, NULL, 'S' },
		{ "sleep", no_argument, NULL, 'w' },
		{ "list", no_argument, NULL, 'l' },
		{ "verbose", no_argument, NULL, 'v' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	char *end;
	int option;

	while ((option = getopt_long(argc, argv, "t:a:e:m:c:r:i:x:s:Swlvh", options, NULL)) != -1) {
		switch (option) {
		case 't':
			ft_opt.transport_name = optarg;
			break;
		case 'a':
			ft_opt.also = optarg;
			break;
		case 'e':
			if (strcmp(optarg, "rdm") != 0 && strcmp(optarg, "msg") != 0)
				errx(EXIT_USAGE, "the endpoint type \"%s\" is neither rdm nor msg",
				     optarg);
			ft_opt.type = strcmp(optarg, "msg") ? FI_EP_RDM : FI_EP_MSG;
			break;
		case 'm':
			ft_opt.mover = optarg;
			break;
		case 'c':
			ft_opt.single_copy = optarg;
			break;
		case 'r':
			ft_opt.threshold = optarg;
			break;
		case 'i':
			ft_opt.ifaces = optarg;
			break;
		case 'x':
			exclude(optarg);
			break;
		case 's':
			ft_opt.seed = strtoull(optarg, &end, 0);
			if (*end || end == optarg)
				errx(EXIT_USAGE, "the seed \"%s\" is not a number", optarg);
			break;
		case 'S':
			ft_opt.slow = true;
			break;
		case 'w':
			ft_opt.sleep = true;
			break;
		case 'l':
			list_only = true;
			break;
		case 'v':
			ft_opt.verbose = true;
			break;
		case 'h':
			printf("Usage: %s %s", argv[0], usage);
			exit(EXIT_SUCCESS);
		default:
			errx(EXIT_USAGE, "try --help");
		}
	}
	ft_opt.transport = transport_named(ft_opt.transport_name);
}

static void export_settings(void)
{
	char transports[64];

	snprintf(transports, sizeof(transports), "self,%s,%s", ft_opt.transport_name,
		 ft_opt.also ? ft_opt.also : "self");
	setenv("FI_PROVIDER", "zrndv", false);
	setenv("FI_ZRNDV_TRANSPORTS", transports, true);
	setenv("FI_ZRNDV_RNDV", ft_opt.mover, true);
	setenv("FI_ZRNDV_SINGLE_COPY", ft_opt.single_copy, true);
	setenv("FI_ZRNDV_RNDV_THRESHOLD", ft_opt.threshold ? ft_opt.threshold : "", true);
}

/* Once, for all ranks to inherit: some of libfabric's own providers are slow to start. */
static void load_providers(void)
{
	struct fi_param *params;
	int count;

	if (!fi_getparams(&params, &count))
		fi_freeparams(params);
}

static bool matches(const struct ft_test *test, const char *glob)
{
	return test->by_name ? !strcmp(glob, test->name) : !fnmatch(glob, test->name, 0);
}

static bool selected(const struct ft_test *test, char *const *globs)
{
	for (; *globs; globs++)
		if (matches(test, *globs))
			return test->on & ft_opt.transport;
	return false;
}

/* A misspelt name must not pass for a clean run. */
static void check_globs(char *const *globs)
{
	for (; *globs; globs++) {
		const struct ft_test *test = tests;

		while (test && !matches(test, *globs))
			test = test->next;
		if (!test)
			errx(EXIT_USAGE, "no test matches \"%s\"; try --list", *globs);
	}
}

int main(int argc, char **argv)
{
	static char *const all[] = { "*", NULL };
	unsigned int count[FT_RESULTS] = { 0 };
	char *const *globs;

	setvbuf(stdout, NULL, _IOLBF, 0);
	parse(argc, argv);
	globs = optind < argc ? argv + optind : all;
	check_globs(globs);
	export_settings();
	load_providers();

	for (const struct ft_test *test = tests; test; test = test->next) {
		if (!selected(test, globs))
			continue;
		if (list_only)
			puts(test->name);
		else
			count[ft_job_run(test)]++;
	}
	if (list_only)
		return EXIT_SUCCESS;
	if (!count[FT_PASSED] && !count[FT_FAILED] && !count[FT_SKIPPED])
		errx(EXIT_USAGE, "none of those tests applies to %s", ft_opt.transport_name);
	printf("%u passed, %u failed, %u skipped\n", count[FT_PASSED], count[FT_FAILED],
	       count[FT_SKIPPED]);
	return count[FT_FAILED] ? EXIT_FAILURE : EXIT_SUCCESS;
}
