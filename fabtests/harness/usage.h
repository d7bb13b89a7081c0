/* SPDX-License-Identifier: BSD-2-Clause */
/* What this process holds, according to /proc. */
#ifndef FT_USAGE_H
#define FT_USAGE_H

#include "harness/harness.h"

struct ft_usage {
	size_t memory; /* resident, private and shared */
	size_t descriptors;
	size_t segments; /* mappings of zrndv's shared memory */
};

struct ft_usage ft_usage(void);
/* Calls `visit`, unless it is NULL, on each of those mappings that is writable. */
size_t ft_segments(void (*visit)(char *start, size_t len));
/* Calls `visit`, unless it is NULL, on each open descriptor. */
size_t ft_descriptors(void (*visit)(int fd));
/* The number after a label of /proc/self/status, such as "Threads:". Sizes there are in KiB. */
size_t ft_status(const char *field);

#endif
