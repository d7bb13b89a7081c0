/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * memcpy waits for each line that another core holds. Where it helps, these loops ask for lines
 * well before they need them, and in the user's memory beyond the end too: the next piece is there.
 * Elsewhere they ask only for the receive buffer, which may be in no cache.
 */
#include "base/copy.h"

enum { AHEAD = 1024 };

/* ONCE is OUT with no byte stored twice. */
enum way { IN, STREAM, OUT, ONCE };

typedef char bytes16 __attribute__((vector_size(16)));

/* Stores one `type` at offset `at` of the caller's buffers, if `condition` holds, and moves on. */
#define STEP_IF(condition, type) \
	if (condition) { \
		ZRNDV_STORE(type, to + at, from + at); \
		at += sizeof(type); \
	}

ZRNDV_INLINE void store_once(char *to, const char *from, size_t len)
{
	size_t at = 0;

	/* Up to a word boundary first, so that no later store ends within an aligned word. */
	if (zrndv_unlikely((uintptr_t)to % sizeof(uint64_t))) {
		STEP_IF((uintptr_t)to & 1 && len, uint8_t)
		STEP_IF((uintptr_t)(to + at) & 2 && len - at >= 2, uint16_t)
		STEP_IF((uintptr_t)(to + at) & 4 && len - at >= 4, uint32_t)
	}
	for (; len - at >= 2 * sizeof(bytes16); at += 2 * sizeof(bytes16)) {
		ZRNDV_STORE(bytes16, to + at, from + at);
		ZRNDV_STORE(bytes16, to + at + sizeof(bytes16), from + at + sizeof(bytes16));
	}
	STEP_IF((len - at) & 16, bytes16)
	STEP_IF((len - at) & 8, uint64_t)
	STEP_IF((len - at) & 4, uint32_t)
	STEP_IF((len - at) & 2, uint16_t)
	if (at < len)
		ZRNDV_STORE(uint8_t, to + at, from + at);
}

void zrndv_store_once(char *to, const char *from, size_t len)
{
	store_once(to, from, len);
}

static void copy_plain(char *to, const char *from, size_t len, enum way way)
{
	if (way == ONCE)
		zrndv_store_once(to, from, len);
	else
		memcpy(to, from, len);
}

#ifdef __x86_64__
#include <immintrin.h>

#define WIDE __attribute__((target("avx2")))

WIDE ZRNDV_INLINE void copy_line(char *to, const char *from, enum way way)
{
	__m256i low = _mm256_loadu_si256((const void *)from);
	__m256i high = _mm256_loadu_si256((const void *)(from + sizeof(low)));

	if (way == STREAM) {
		_mm256_stream_si256((void *)to, low);
		_mm256_stream_si256((void *)(to + sizeof(low)), high);
	} else if (way == ONCE) {
		*(volatile __m256i *)(void *)to = low;
		*(volatile __m256i *)(void *)(to + sizeof(low)) = high;
	} else {
		_mm256_storeu_si256((void *)to, low);
		_mm256_storeu_si256((void *)(to + sizeof(low)), high);
	}
}

WIDE ZRNDV_INLINE void copy_lines(char *to, const char *from, size_t len, enum way way, bool asks)
{
	size_t at = -(uintptr_t)to % ZRNDV_LINE;
	bool out = way == OUT || way == ONCE;

	for (size_t i = 0; asks && way != STREAM && i < zrndv_min(len, AHEAD); i += ZRNDV_LINE) {
		if (way == IN)
			zrndv_prefetch_to_write(to + i);
		else
			__builtin_prefetch(from + i, 0);
	}
	if (at && way == ONCE)
		store_once(to, from, at);
	else if (at)
		copy_line(to, from, OUT);
	for (; at + ZRNDV_LINE <= len; at += ZRNDV_LINE) {
		if (asks && (out || (way == IN && at + AHEAD < len)))
			zrndv_prefetch_to_write(to + at + AHEAD);
		if (asks && (!out || at + AHEAD < len))
			__builtin_prefetch(from + at + AHEAD, 0);
		if (!asks && out)
			_mm_prefetch(to + at + 2 * AHEAD, _MM_HINT_T1);
		copy_line(to + at, from + at, way);
	}
	if (way == STREAM)
		_mm_sfence();
	if (at < len && way == ONCE)
		store_once(to + at, from + at, len - at);
	else if (at < len)
		copy_line(to + len - ZRNDV_LINE, from + len - ZRNDV_LINE, OUT);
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
	else if (way == OUT)
		copy_one_way(to, from, len, OUT);
	else
		copy_one_way(to, from, len, ONCE);
}

static void copy(char *to, const char *from, size_t len, enum way way)
{
	if (len >= ZRNDV_COPY_LOOP_MIN && __builtin_cpu_supports("avx2"))
		copy_wide(to, from, len, way);
	else
		copy_plain(to, from, len, way);
}
#else
static void copy(char *to, const char *from, size_t len, enum way way)
{
	copy_plain(to, from, len, way);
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
		if (way == OUT || way == ONCE)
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

void zrndv_copy_out_once(const struct zrndv_span *to, const char *from)
{
	copy_span((char *)from, to, ONCE);
}

void zrndv_span_copy_once(struct zrndv_span to, struct zrndv_span from)
{
	struct iovec piece[ZRNDV_IOV_MAX];
	size_t count = zrndv_span_slice(from, piece);

	for (size_t i = 0; i < count; i++) {
		to.len = piece[i].iov_len;
		zrndv_copy_out_once(&to, piece[i].iov_base);
		to.offset += to.len;
	}
}
