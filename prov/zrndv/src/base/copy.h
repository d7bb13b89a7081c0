/* SPDX-License-Identifier: BSD-2-Clause */
/* Copies between the user's memory and a buffer that another core reads or has written. */
#ifndef ZRNDV_BASE_COPY_H
#define ZRNDV_BASE_COPY_H

#include "base/iov.h"

/* With `stream`, the bytes go past the caches, and are visible to all when it returns. */
void zrndv_copy_in(char *shared, const struct zrndv_span *from, bool stream);
void zrndv_copy_out(const struct zrndv_span *to, const char *shared);

/* For plain x86-64 the builtin fetches only for reading, though every such processor takes this. */
ZRNDV_INLINE void zrndv_prefetch_to_write(const void *line)
{
#ifdef __x86_64__
	__asm__ volatile("prefetchw (%0)" : : "r"(line));
#else
	__builtin_prefetch(line, 1);
#endif
}

/* Fetches lines that are about to be written. */
static inline void zrndv_copy_claim(const char *shared, size_t len)
{
	for (size_t i = 0; i < len; i += ZRNDV_LINE)
		zrndv_prefetch_to_write(shared + i);
}

#endif
