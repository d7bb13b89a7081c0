/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reporting a worker's statistics under the names that users see, for fi_ext_zrndv.h and
 * FI_ZRNDV_STATS. It is in nic/ because the transports supply names of their own.
 */
#ifndef ZRNDV_NIC_REPORT_H
#define ZRNDV_NIC_REPORT_H

#include "base/stats.h"

/* Each writes at most `count` of the entries that are not zero, and returns how many there are. */
size_t zrndv_stats_paths(const struct zrndv_stats *stats, struct fi_zrndv_path *out, size_t count);
size_t zrndv_stats_events(const struct zrndv_stats *stats, struct fi_zrndv_event *out,
			  size_t count);
/* Writes a line for each of both to stderr. */
void zrndv_stats_print(const struct zrndv_stats *stats);

#endif
