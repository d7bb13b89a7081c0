/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs one group of tests as an MPI job, so that the job's statistics are that group's. */
#include <string.h>

#include "test.h"

static const struct group {
	const char *name;
	void (*run)(void);
	int thread_level;
} groups[] = {
	{ "p2p", test_p2p, MPI_THREAD_SINGLE },
	{ "threads", test_threads, MPI_THREAD_MULTIPLE },
	{ "communicators", test_communicators, MPI_THREAD_MULTIPLE },
	{ "collectives", test_collectives, MPI_THREAD_SINGLE },
	{ "barriers", test_barriers, MPI_THREAD_SINGLE },
	{ "rma", test_rma, MPI_THREAD_SINGLE },
	{ "atomics", test_atomics, MPI_THREAD_SINGLE },
	{ "queues", test_queues, MPI_THREAD_SINGLE },
	{ "two_hosts", test_two_hosts, MPI_THREAD_SINGLE },
};

int main(int argc, char **argv)
{
	for (int i = 0; argc == 2 && i < COUNT(groups); i++) {
		if (strcmp(argv[1], groups[i].name))
			continue;
		start(groups[i].thread_level);
		CHECK(ranks % 2 == 0);
		groups[i].run();
		MPI_Finalize();
		return 0;
	}
	fprintf(stderr, "usage, with an even number of ranks: %s GROUP\ngroups:", argv[0]);
	for (int i = 0; i < COUNT(groups); i++)
		fprintf(stderr, " %s", groups[i].name);
	fprintf(stderr, "\n");
	return 2;
}
