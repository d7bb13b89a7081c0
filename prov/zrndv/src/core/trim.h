/* SPDX-License-Identifier: BSD-2-Clause */
/* Giving memory back to the system once a burst of requests, messages or completions is over. */
#ifndef ZRNDV_CORE_TRIM_H
#define ZRNDV_CORE_TRIM_H

#include "base/base.h"

struct zrndv_ep;

/* The bytes that an endpoint's growing structures have taken, as far as ticks have seen. */
struct zrndv_trim {
	size_t peak;	    /* the most since memory was last given back */
	size_t recent_peak; /* the most in the current period */
	uint64_t period_ends;
};

void zrndv_trim_tick(struct zrndv_ep *ep, uint64_t now);

#endif
