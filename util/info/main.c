/* SPDX-License-Identifier: BSD-2-Clause */
/* zrndv_info: says whether zrndv can be used on this host, how well, and what to change. */
#include "config.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "info/check.h"
#include "info/finding.h"

static const char usage[] =
	"Usage: zrndv_info [--json]\n\n"
	"Checks that libfabric finds zrndv, tries each transport and single-copy back end,\n"
	"and gives the cause and the cure of what does not work.\n\n"
	"  -j, --json     write JSON\n"
	"  -h, --help     show this text\n"
	"  -V, --version  show the version\n\n"
	"Exit status: 0 zrndv works; 1 it works, with warnings; 2 bad command line;\n"
	"3 it cannot be used.";

/* Returns whether JSON is wanted. */
static bool read_options(int argc, char **argv)
{
	static const struct option options[] = { { "json", 0, NULL, 'j' },
						 { "help", 0, NULL, 'h' },
						 { "version", 0, NULL, 'V' },
						 { 0 } };
	bool json = false;

	for (int option; (option = getopt_long(argc, argv, "jhV", options, NULL)) > 0;) {
		if (option == 'h' || option == 'V') {
			puts(option == 'h' ? usage : "zrndv_info " PACKAGE_VERSION);
			exit(EXIT_SUCCESS);
		}
		if (option != 'j')
			errx(EXIT_USAGE, "--help lists the options");
		json = true;
	}
	if (optind < argc)
		errx(EXIT_USAGE, "it takes no arguments; --help lists the options");
	return json;
}

int main(int argc, char **argv)
{
	struct zrndv_params params;
	struct zrndv_iface iface;
	bool loaded;

	findings_begin(read_options(argc, argv));
	loaded = check_plugin();
	if (check_settings(&params) && check_interface(&params, &iface) && loaded) {
		check_transports(&params, &iface);
		check_single_copy(&params);
		check_kernel(&params);
	}
	list_settings();
	return findings_end();
}
