/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memory monitor's userfaultfd, in whichever of two modes the kernel has. Both report the same
 * changes of a subscribed mapping.
 *
 * In write-protect mode no page is ever protected, so there is never a page fault to serve. Linux
 * has it from 5.7 on x86-64, and from 6.10 on arm64.
 *
 * In missing mode, a touch of a page that does not exist waits for the monitor's thread, and a
 * driver that pins such a page may fail. So the holes of a mapping are filled with the page of
 * zeros when it is subscribed, which takes no memory but page tables.
 */
#ifndef ZRNDV_NIC_VERBS_MONITOR_UFFD_H
#define ZRNDV_NIC_VERBS_MONITOR_UFFD_H

#include "base/ranges.h"

struct zrndv_uffd {
	int fd;
	bool missing_mode;
	void *spare; /* a subscribed page; see zrndv_uffd_is_quiet */
};

int zrndv_uffd_open(struct zrndv_uffd *uffd);
void zrndv_uffd_close(struct zrndv_uffd *uffd);

/* `range` is whole mappings: subscribing a part would split one, and mremap would then fail. */
bool zrndv_uffd_subscribe(const struct zrndv_uffd *uffd, struct zrndv_range range);
/*
 * Reads one event, and so releases the thread that caused it. True if it was a change of pages.
 * It neither waits nor allocates.
 */
bool zrndv_uffd_read(const struct zrndv_uffd *uffd, struct zrndv_range *changed);
/* False while some thread has changed a subscribed mapping, and its event has not been read. */
bool zrndv_uffd_is_quiet(const struct zrndv_uffd *uffd);

#endif
