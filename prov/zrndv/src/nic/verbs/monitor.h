/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells when the pages behind an address change. One userfaultfd and one thread serve the
 * process. The thread only writes a log, which each cache reads at its own pace.
 */
#ifndef ZRNDV_NIC_VERBS_MONITOR_H
#define ZRNDV_NIC_VERBS_MONITOR_H

#include "base/base.h"

struct zrndv_range {
	uintptr_t start, end;
};

/* Sets *cursor to the end of the log. Each success needs a zrndv_monitor_leave. */
int zrndv_monitor_open(uint64_t *cursor);
void zrndv_monitor_close(void);

/* False unless the range is private anonymous memory, and its changes will now be logged. */
bool zrndv_monitor_subscribe(struct zrndv_range range);

/* False while some thread has changed a mapping, and the log does not show it yet. */
bool zrndv_monitor_is_current(void);

/* The next change after *cursor. A reader that has fallen behind gets the whole address space. */
bool zrndv_monitor_next(uint64_t *cursor, struct zrndv_range *range);

#endif
