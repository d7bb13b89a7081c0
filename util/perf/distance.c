/* SPDX-License-Identifier: BSD-2-Clause */
/* Measures the distance between two cores, by passing a counter to and fro in shared memory. */
#include "perf/distance.h"

#include <stdatomic.h>

enum { BATCHES = 8, TRIPS = 200, SPINS_PER_LOOK = 1 << 14 };

/* On cores that other programs share, each trip can take a time slice. */
#define PATIENCE (20 * ZRNDV_MS)

static bool await(_Atomic uint64_t *theirs, uint64_t step, uint64_t deadline)
{
	for (unsigned int spins = 1; atomic_load_explicit(theirs, memory_order_relaxed) < step;)
		if (spins++ % SPINS_PER_LOOK == 0 && zrndv_now() > deadline)
			return false;
	return true;
}

/* The fastest batch counts: the others may hold an interrupt, or the wait for the other rank. */
double distance_measure(struct distance *probe, int rank)
{
	_Atomic uint64_t *mine = &probe->of[rank].step, *theirs = &probe->of[!rank].step;
	uint64_t step = *mine, last = step + (uint64_t)BATCHES * TRIPS, least = PATIENCE;
	uint64_t deadline = zrndv_now() + PATIENCE;

	while (step < last) {
		uint64_t start = zrndv_now();

		for (int trip = 0; trip < TRIPS; trip++) {
			step++;
			if (!rank)
				atomic_store_explicit(mine, step, memory_order_relaxed);
			if (!await(theirs, step, deadline))
				goto leave;
			if (rank)
				atomic_store_explicit(mine, step, memory_order_relaxed);
		}
		/* A batch after the other rank has finished waits for nobody: ignore it. */
		if (*theirs < last)
			least = zrndv_min(least, zrndv_now() - start);
	}
leave:
	*mine = last;
	await(theirs, last, UINT64_MAX);
	return (double)least / (2 * TRIPS);
}
