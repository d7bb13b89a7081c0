/* SPDX-License-Identifier: BSD-2-Clause */
/* Copies between the user's memory and a buffer that another core reads or has written. */
#ifndef ZRNDV_BASE_COPY_H
#define ZRNDV_BASE_COPY_H

#include "base/iov.h"

/* With `stream`, the bytes go past the caches, and are visible to all when it returns. */
void zrndv_copy_in(char *shared, const struct zrndv_span *from, bool stream);
void zrndv_copy_out(const struct zrndv_span *to, const char *shared);

enum { ZRNDV_COPY_LOOP_MIN = 256 };

/* zrndv_copy_out, with no call for a few bytes. */
ZRNDV_INLINE void zrndv_copy_out_short(struct zrndv_span to, const char *shared)
{
	if (zrndv_likely(to.len < ZRNDV_COPY_LOOP_MIN))
		zrndv_span_scatter(to, shared);
	else
		zrndv_copy_out(ZRNDV_SPAN_IN_MEMORY(to), shared);
}

/*
 * The copies into memory that a program may be watching, which is any region that a peer writes to.
 * memcpy stores some bytes twice, and so would bring back a flag that the program has just cleared.
 * These store each byte once, in rising order, and an aligned word of 2, 4 or 8 bytes in one piece.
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

/* For plain x86-64 the builtin fetches only for reading, though every such processor takes this. */
ZRNDV_INLINE void zrndv_prefetch_to_write(const void *line)
{
#ifdef __x86_64__
	__asm__ volatile("prefetchw (%0)" : : "r"(line));
#else
	__builtin_prefetch(line, 1);
#endif
}

/* For shared lines. AMD's cores copy faster without it, and drop one that is for writing. */
ZRNDV_INLINE bool zrndv_prefetch_helps(void)
{
#ifdef __x86_64__
	return !__builtin_cpu_is("amd");
#else
	return true;
#endif
}

/* Takes a line from the core that read it last. It may clear this byte. */
ZRNDV_INLINE void zrndv_claim_line(char *byte)
{
	if (zrndv_prefetch_helps())
		zrndv_prefetch_to_write(byte);
	else
		*(volatile char *)byte = 0;
}

/* The same for a buffer that is about to be filled. */
static inline void zrndv_copy_claim(char *shared, size_t len)
{
	for (size_t i = 0; i < len; i += ZRNDV_LINE)
		zrndv_claim_line(shared + i);
}

#endif
