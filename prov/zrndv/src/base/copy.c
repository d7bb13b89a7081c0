/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * memcpy waits for each line that another core holds. Where it helps, these loops ask for lines
 * well before they need them, and in the user's memory beyond the end too: the next piece is there.
 * Elsewhere they ask only for the receive buffer, which may be in no cache.
 */
#include "base/copy.h"

enum { AHEAD = 1024 };

enum way { IN, STREAM, OUT };

#ifdef __x86_64__
#include <immintrin.h>

#define WIDE __attribute__((target("avx2")))

WIDE ZRNDV_INLINE void copy_line(char *to, const char *from, bool stream)
{
	__m256i low = _mm256_loadu_si256((const void *)from);
	__m256i high = _mm256_loadu_si256((const void *)(from + sizeof(low)));

	if (stream) {
		_mm256_stream_si256((void *)to, low);
		_mm256_stream_si256((void *)(to + sizeof(low)), high);
	} else {
		_mm256_storeu_si256((void *)to, low);
		_mm256_storeu_si256((void *)(to + sizeof(low)), high);
	}
}

WIDE ZRNDV_INLINE void copy_lines(char *to, const char *from, size_t len, enum way way, bool asks)
{
	size_t at = -(uintptr_t)to % ZRNDV_LINE;

	for (size_t i = 0; asks && way != STREAM && i < zrndv_min(len, AHEAD); i += ZRNDV_LINE) {
		if (way == IN)
			zrndv_prefetch_to_write(to + i);
		else
			__builtin_prefetch(from + i, 0);
	}
	if (at)
		copy_line(to, from, false);
	for (; at + ZRNDV_LINE <= len; at += ZRNDV_LINE) {
		if (asks && (way == OUT || (way == IN && at + AHEAD < len)))
			zrndv_prefetch_to_write(to + at + AHEAD);
		if (asks && (way != OUT || at + AHEAD < len))
			__builtin_prefetch(from + at + AHEAD, 0);
		if (!asks && way == OUT)
			_mm_prefetch(to + at + 2 * AHEAD, _MM_HINT_T1);
		copy_line(to + at, from + at, way == STREAM);
	}
	if (way == STREAM)
		_mm_sfence();
	if (at < len)
		copy_line(to + len - ZRNDV_LINE, from + len - ZRNDV_LINE, false);
}

/* Each combination gets a loop of its own, with no test in it. */
WIDE ZRNDV_INLINE void copy_one_way(char *to, const char *from, size_t len, enum way way)
{
	if (zrndv_prefetch_helps())
		copy_lines(to, from, len, way, true);
	else
		copy_lines(to, from, len, way, false);
}

WIDE static void copy_wide(char *to, const char *from, size_t len, enum way way)
{
	if (way == STREAM)
		copy_one_way(to, from, len, STREAM);
	else if (way == IN)
		copy_one_way(to, from, len, IN);
	else
		copy_one_way(to, from, len, OUT);
}

static void copy(char *to, const char *from, size_t len, enum way way)
{
	if (len >= ZRNDV_COPY_LOOP_MIN && __builtin_cpu_supports("avx2"))
		copy_wide(to, from, len, way);
	else
		memcpy(to, from, len);
}
#else
static void copy(char *to, const char *from, size_t len, enum way way)
{
	memcpy(to, from, len);
}
#endif

ZRNDV_INLINE void copy_span(char *shared, const struct zrndv_span *span, enum way way)
{
	struct iovec piece[ZRNDV_IOV_MAX];
	size_t count = 1;

	if (zrndv_likely(span->count == 1 && span->len))
		piece[0] = (struct iovec){ (char *)span->iov->iov_base + span->offset, span->len };
	else
		count = zrndv_span_slice(*span, piece);
	for (size_t i = 0; i < count; shared += piece[i++].iov_len) {
		if (way == OUT)
			copy(piece[i].iov_base, shared, piece[i].iov_len, way);
		else
			copy(shared, piece[i].iov_base, piece[i].iov_len, way);
	}
}

void zrndv_copy_in(char *shared, const struct zrndv_span *from, bool stream)
{
	copy_span(shared, from, stream ? STREAM : IN);
}

void zrndv_copy_out(const struct zrndv_span *to, const char *shared)
{
	copy_span((char *)shared, to, OUT);
}
