/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The time that a cache line takes from one core to the other. It sets every figure on one
 * host, and changes severalfold as a virtual machine's cores move between dies.
 */
#ifndef PERF_DISTANCE_H
#define PERF_DISTANCE_H

#include "base/base.h"

/* In memory that both processes share, and zero at first. */
struct distance {
	struct {
		_Alignas(2 * ZRNDV_LINE) _Atomic uint64_t step;
	} of[2];
};

/* Both ranks call it together. Nanoseconds. */
double distance_measure(struct distance *probe, int rank);

static inline bool distance_alike(double a, double b)
{
	return a <= 1.3 * b && b <= 1.3 * a;
}

#endif
