/* SPDX-License-Identifier: BSD-2-Clause */
#include "perf/distance.h"

#include <stdatomic.h>

enum { BATCHES = 8, TRIPS = 200 };

/* The fastest batch counts: the others may hold an interrupt, or the wait for the other rank. */
double distance_measure(struct distance *probe, int rank)
{
	_Atomic uint64_t *mine = &probe->of[rank].step, *theirs = &probe->of[!rank].step;
	uint64_t step = *mine, least = UINT64_MAX;

	for (int batch = 0; batch < BATCHES; batch++) {
		uint64_t start = zrndv_now();

		for (int trip = 0; trip < TRIPS; trip++) {
			step++;
			if (!rank)
				atomic_store_explicit(mine, step, memory_order_relaxed);
			while (atomic_load_explicit(theirs, memory_order_relaxed) < step)
				;
			if (rank)
				atomic_store_explicit(mine, step, memory_order_relaxed);
		}
		least = zrndv_min(least, zrndv_now() - start);
	}
	return (double)least / (2 * TRIPS);
}
