/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells when the pages behind an address change. One userfaultfd and one thread serve the
 * process. The thread only writes a log, which each cache reads at its own pace.
 */
#ifndef ZRNDV_NIC_VERBS_WATCH_H
#define ZRNDV_NIC_VERBS_WATCH_H

#include "base/base.h"

struct zrndv_range {
	uintptr_t start, end;
};

/* Sets *cursor to the end of the log. Each success needs a zrndv_watch_leave. */
int zrndv_watch_join(uint64_t *cursor);
void zrndv_watch_leave(void);

/* False unless the range is private anonymous memory, and its changes will now be logged. */
bool zrndv_watch_add(struct zrndv_range range);

/* False while some thread has changed a mapping, and the log does not show it yet. */
bool zrndv_watch_settled(void);

/* The next change after *cursor. A reader that has fallen behind gets the whole address space. */
bool zrndv_watch_next(uint64_t *cursor, struct zrndv_range *range);

#endif
