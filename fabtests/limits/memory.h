/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests of zrndv's bounds share: a measure of memory, and completions read in bulk. */
#ifndef LIMITS_MEMORY_H
#define LIMITS_MEMORY_H

#include <stdio.h>
#include <stdlib.h>

#include "harness/rma.h"
#include "harness/usage.h"
#include "harness/xfer.h"

/* For a test of reads and writes that wait for their target, which direct ones never do. */
static inline struct ft_node *start_with_rma_by_frames(void)
{
	ft_rma_by_frames();
	return ft_start(NULL);
}

/* Resident memory, without the shared pools, which are the senders' own and have a fixed size. */
static inline size_t own_memory(void)
{
	return ft_usage().memory - ft_status("RssShmem:") * FT_KIB;
}

static inline void expect_growth(const char *what, size_t before, size_t most)
{
	size_t now = own_memory(), growth = now > before ? now - before : 0;

	printf("%s: %.1f MiB\n", what, (double)growth / FT_MIB);
	FT_CHECK(growth <= most, "%s: %zu KiB, above %zu", what, growth / FT_KIB, most / FT_KIB);
}

/* The watchdog ends a test in which the memory of a burst never comes back. */
static inline void await_memory_back(size_t before)
{
	while (own_memory() > before + 6 * FT_MIB)
		ft_drive_for(0.05);
}

static inline void await_output(const char *text)
{
	while (!ft_output_count(text))
		ft_drive_for(0.01);
}

/* The next completion, good or bad. Its context need not be an ft_op. */
static inline struct fi_cq_err_entry next_entry(struct ft_node *node)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t got;

	while ((got = fi_cq_read(node->cq, &entry, 1)) == -FI_EAGAIN)
		ft_relax();
	FT_RET(got == -FI_EAVAIL ? fi_cq_readerr(node->cq, &entry, 0) : got, 1);
	return entry;
}

#endif
