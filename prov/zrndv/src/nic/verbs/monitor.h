/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memory monitor: it tells the registration caches when the pages behind an address are
 * replaced, as by munmap, mremap or MADV_DONTNEED.
 *
 * One userfaultfd and one thread serve the whole process. The thread only appends the changed
 * ranges to a log. Each cache has its own cursor in that log, and reads it when it next runs. Any
 * thread may call these functions.
 */
#ifndef ZRNDV_NIC_VERBS_MONITOR_H
#define ZRNDV_NIC_VERBS_MONITOR_H

#include "base/base.h"

struct zrndv_range {
	uintptr_t start, end;
};

/*
 * Starts the monitor if it has no user yet, and sets *cursor to the end of the log. Each success
 * needs a zrndv_monitor_close.
 */
int zrndv_monitor_open(uint64_t *cursor);
void zrndv_monitor_close(void);

/*
 * Has changes to the range logged from now on. False if that fails, or if it is not private
 * anonymous memory: the pages of a file or of shared memory can change with no event.
 */
bool zrndv_monitor_subscribe(struct zrndv_range range);

/* False while some thread has changed a mapping, and the log does not show it yet. */
bool zrndv_monitor_is_current(void);

/*
 * Gets the change at *cursor and advances it, or returns false if there is none. If the log has
 * overwritten changes that this reader has not seen, the range is the whole address space.
 */
bool zrndv_monitor_next(uint64_t *cursor, struct zrndv_range *range);

#endif
