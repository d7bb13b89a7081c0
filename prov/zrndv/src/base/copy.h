/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Bulk copies between the program's memory and a shared buffer, one that another core is going to
 * read or has written. "In" and "out" mean into and out of the shared buffer.
 */
#ifndef ZRNDV_BASE_COPY_H
#define ZRNDV_BASE_COPY_H

#include "base/iov.h"

/* With `stream`, the stores bypass the caches; every core can see them when the call returns. */
void zrndv_copy_in(char *shared, const struct zrndv_span *from, bool stream);
void zrndv_copy_out(const struct zrndv_span *to, const char *shared);

/* Below this many bytes, prefetching gains nothing over a plain copy. */
enum { ZRNDV_COPY_LOOP_MIN = 256 };

/* zrndv_copy_out for the hot path: a few bytes are copied inline. */
ZRNDV_INLINE void zrndv_copy_out_short(struct zrndv_span to, const char *shared)
{
	if (zrndv_likely(to.len < ZRNDV_COPY_LOOP_MIN))
		zrndv_span_scatter(to, shared);
	else
		zrndv_copy_out(ZRNDV_SPAN_IN_MEMORY(to), shared);
}

/*
 * Copies into memory that the program may be polling, which is any region that a peer writes to.
 * memcpy stores some bytes twice. If the program saw a flag arrive and cleared it, the second store
 * would set it again. These store each byte once, in rising order, and store an aligned word of 2,
 * 4 or 8 bytes in one piece.
 */
void zrndv_store_once(char *to, const char *from, size_t len);
void zrndv_copy_out_once(const struct zrndv_span *to, const char *from);
/* Both spans have the same length, and do not overlap. */
void zrndv_span_copy_once(struct zrndv_span to, struct zrndv_span from);

/* One store, which the compiler may neither repeat, widen nor turn into a call of memcpy. */
#define ZRNDV_STORE(type, to, from) \
	do { \
		typedef type unit_ __attribute__((aligned(1), may_alias)); \
		*(volatile unit_ *)(void *)(to) = *(const unit_ *)(const void *)(from); \
	} while (0)

/* zrndv_copy_out_once, with no call for one word. */
ZRNDV_INLINE void zrndv_copy_out_once_short(const struct zrndv_span *to, const char *from)
{
	if (zrndv_unlikely(to->count != 1 || to->len >= ZRNDV_COPY_LOOP_MIN))
		zrndv_copy_out_once(to, from);
	else if (zrndv_likely(to->len == sizeof(uint64_t)))
		ZRNDV_STORE(uint64_t, (char *)to->iov->iov_base + to->offset, from);
	else if (to->len)
		zrndv_store_once((char *)to->iov->iov_base + to->offset, from, to->len);
}

/*
 * Prefetches a cache line for writing. Compiled for baseline x86-64, __builtin_prefetch would fetch
 * it only for reading, although every such processor accepts prefetchw.
 */
ZRNDV_INLINE void zrndv_prefetch_to_write(const void *line)
{
#ifdef __x86_64__
	__asm__ volatile("prefetchw (%0)" : : "r"(line));
#else
	__builtin_prefetch(line, 1);
#endif
}

/*
 * Whether it pays to prefetch lines that another core holds. AMD's cores copy faster without it,
 * and ignore a prefetch for writing of such a line.
 */
ZRNDV_INLINE bool zrndv_prefetch_helps(void)
{
#ifdef __x86_64__
	return !__builtin_cpu_is("amd");
#else
	return true;
#endif
}

/*
 * Makes this core the owner of a cache line that another core has read, so that a later store to it
 * does not stall. It may do so by clearing *byte, whose value must not matter.
 */
ZRNDV_INLINE void zrndv_prefetch_shared_line(char *byte)
{
	if (zrndv_prefetch_helps())
		zrndv_prefetch_to_write(byte);
	else
		*(volatile char *)byte = 0;
}

/* zrndv_prefetch_shared_line for each line of a buffer that is about to be filled. */
static inline void zrndv_prefetch_shared(char *shared, size_t len)
{
	for (size_t i = 0; i < len; i += ZRNDV_LINE)
		zrndv_prefetch_shared_line(shared + i);
}

#endif
