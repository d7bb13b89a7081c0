/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memory monitor: it tells the registration caches when the pages behind an address are
 * replaced, as by munmap, mremap or MADV_DONTNEED, or by fork on an old kernel.
 *
 * One userfaultfd and one thread serve the whole process. The thread only appends the changed
 * ranges to a log. Each cache has its own reader of that log, which it consults when it next runs.
 * Any thread may call these functions, but calls for one reader must not overlap.
 */
#ifndef ZRNDV_NIC_VERBS_MONITOR_H
#define ZRNDV_NIC_VERBS_MONITOR_H

#include <stdatomic.h>

#include "nic/verbs/monitor_maps.h"

enum { ZRNDV_MONITOR_KNOWN = 32 };

struct zrndv_monitor_reader {
	bool on; /* the userfaultfd works; without it, only forks are reported */
	/*
	 * Before Linux 5.12, the parent's first write after a fork goes to a copy of a pinned page,
	 * and the device keeps the old one.
	 */
	bool fears_forks;
	uint64_t cursor; /* in the log */
	uint64_t forks;	 /* the beginnings and ends of forks that it has been told of */
	uint64_t epoch;	 /* zrndv_monitor_epoch when it last had no change left to read */
	/*
	 * Mappings that were looked up lately, so that most misses need not read /proc/self/maps.
	 * Those that could not be subscribed change unseen, so they are believed only for a while.
	 */
	struct zrndv_known_mappings {
		struct zrndv_mappings mappings;
		unsigned int uses;
	} known[ZRNDV_MONITOR_KNOWN];
	unsigned int next_known; /* the one to be replaced */
};

/* Grows before each change can be known to the program. */
extern _Atomic uint64_t zrndv_monitor_epoch __attribute__((visibility("hidden")));

/* Starts the monitor if it has no user yet. reader->on says if that worked; close it either way. */
void zrndv_monitor_open(struct zrndv_monitor_reader *reader);
void zrndv_monitor_close(struct zrndv_monitor_reader *reader);

/*
 * Has changes to the range logged from now on. ZRNDV_MAPPING_SHARED, whatever the memory, means
 * that some will go unseen. The caller must have read the log, after zrndv_monitor_is_current said
 * true, since the program passed it this buffer: the answer may come from reader->known.
 */
enum zrndv_mapping_kind zrndv_monitor_subscribe(struct zrndv_monitor_reader *reader,
						struct zrndv_range range);
/*
 * The same for memory of any kind. False if the monitor is on and cannot watch one of the mappings;
 * with `only_private`, one of the private anonymous ones.
 */
bool zrndv_monitor_subscribe_any(struct zrndv_monitor_reader *reader, struct zrndv_range range,
				 bool only_private);

/*
 * Whether zrndv_monitor_next may have something. If not, the reader has seen each change whose
 * call has returned to the program.
 */
static inline bool zrndv_monitor_has_news(const struct zrndv_monitor_reader *reader)
{
	return atomic_load_explicit(&zrndv_monitor_epoch, memory_order_acquire) != reader->epoch;
}

/*
 * False while some thread is inside a call that has changed a mapping, and the log does not show it
 * yet. The kernel may already have given those addresses to another thread. It is a system call.
 */
bool zrndv_monitor_is_current(const struct zrndv_monitor_reader *reader);

/*
 * Gets the next change, or returns false if there is none. After a fork that it fears, or if
 * the log has overwritten changes that this reader has not seen, it is the whole address space.
 */
bool zrndv_monitor_next(struct zrndv_monitor_reader *reader, struct zrndv_range *range);

#endif
