/* SPDX-License-Identifier: BSD-2-Clause */
/* Medians and percentiles of an array of samples. */
#ifndef PERF_QUANTILE_H
#define PERF_QUANTILE_H

#include <stdlib.h>

static inline int quantile_order(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* Sorts the values, of which there is at least one, and interpolates between the nearest two. */
static inline double quantile(double *values, size_t count, double share)
{
	double position = share * (double)(count - 1);
	size_t below = (size_t)position;

	qsort(values, count, sizeof(*values), quantile_order);
	if (below + 1 == count)
		return values[below];
	return values[below] + (position - (double)below) * (values[below + 1] - values[below]);
}

#endif
