/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The copy loops behind base/copy.h: AVX2 with prefetching on x86-64, and plain ones elsewhere.
 *
 * memcpy stalls on each cache line that another core holds. Where zrndv_prefetch_helps, these loops
 * prefetch the lines of both buffers well before they need them. In the program's buffer they also
 * prefetch beyond the end, since the next chunk of the message is there; in the shared buffer they
 * do not, since another core may be using what follows. On other processors they prefetch only the
 * program's receive buffer, which may be in no cache at all.
 */
#include "base/copy.h"

enum { PREFETCH_AHEAD = 1024 }; /* bytes */

enum direction {
	COPY_IN,	   /* from the program's memory into a shared buffer */
	COPY_IN_STREAMING, /* the same with non-temporal stores, which bypass the caches */
	COPY_OUT,	   /* from a shared buffer into the program's memory */
	COPY_OUT_ONCE,	   /* the same with no byte stored twice; see zrndv_store_once */
};

typedef char bytes16 __attribute__((vector_size(16)));

/* If `condition` holds, copies one `type` from `from + at` to `to + at`, and advances `at`. */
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

static void copy_plain(char *to, const char *from, size_t len, enum direction direction)
{
	if (direction == COPY_OUT_ONCE)
		zrndv_store_once(to, from, len);
	else
		memcpy(to, from, len);
}

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

AVX2 ZRNDV_INLINE void copy_line(char *to, const char *from, enum direction direction)
{
	__m256i low = _mm256_loadu_si256((const void *)from);
	__m256i high = _mm256_loadu_si256((const void *)(from + sizeof(low)));

	if (direction == COPY_IN_STREAMING) {
		_mm256_stream_si256((void *)to, low);
		_mm256_stream_si256((void *)(to + sizeof(low)), high);
	} else if (direction == COPY_OUT_ONCE) {
		*(volatile __m256i *)(void *)to = low;
		*(volatile __m256i *)(void *)(to + sizeof(low)) = high;
	} else {
		_mm256_storeu_si256((void *)to, low);
		_mm256_storeu_si256((void *)(to + sizeof(low)), high);
	}
}

/*
 * Copies at least a cache line. The loop stores whole aligned lines. The bytes before and after
 * those are copied as an unaligned line that overlaps them, except under COPY_OUT_ONCE.
 */
AVX2 ZRNDV_INLINE void copy_lines(char *to, const char *from, size_t len, enum direction direction,
				  bool prefetches)
{
	size_t at = -(uintptr_t)to % ZRNDV_LINE;
	bool out = direction == COPY_OUT || direction == COPY_OUT_ONCE;

	for (size_t i = 0;
	     prefetches && direction != COPY_IN_STREAMING && i < zrndv_min(len, PREFETCH_AHEAD);
	     i += ZRNDV_LINE) {
		if (direction == COPY_IN)
			zrndv_prefetch_to_write(to + i);
		else
			__builtin_prefetch(from + i, 0);
	}
	if (at && direction == COPY_OUT_ONCE)
		store_once(to, from, at);
	else if (at)
		copy_line(to, from, COPY_OUT);
	for (; at + ZRNDV_LINE <= len; at += ZRNDV_LINE) {
		if (prefetches && (out || (direction == COPY_IN && at + PREFETCH_AHEAD < len)))
			zrndv_prefetch_to_write(to + at + PREFETCH_AHEAD);
		if (prefetches && (!out || at + PREFETCH_AHEAD < len))
			__builtin_prefetch(from + at + PREFETCH_AHEAD, 0);
		if (!prefetches && out)
			_mm_prefetch(to + at + 2 * PREFETCH_AHEAD, _MM_HINT_T1);
		copy_line(to + at, from + at, direction);
	}
	/* Non-temporal stores are unordered. The reader must see them before it sees the frame. */
	if (direction == COPY_IN_STREAMING)
		_mm_sfence();
	if (at < len && direction == COPY_OUT_ONCE)
		store_once(to + at, from + at, len - at);
	else if (at < len)
		copy_line(to + len - ZRNDV_LINE, from + len - ZRNDV_LINE, COPY_OUT);
}

/*
 * This function and the next turn `direction` and `prefetches` into constants, so that each
 * combination compiles to a loop of its own that tests neither.
 */
AVX2 ZRNDV_INLINE void copy_specialised(char *to, const char *from, size_t len,
					enum direction direction)
{
	if (zrndv_prefetch_helps())
		copy_lines(to, from, len, direction, true);
	else
		copy_lines(to, from, len, direction, false);
}

AVX2 static void copy_avx2(char *to, const char *from, size_t len, enum direction direction)
{
	if (direction == COPY_IN_STREAMING)
		copy_specialised(to, from, len, COPY_IN_STREAMING);
	else if (direction == COPY_IN)
		copy_specialised(to, from, len, COPY_IN);
	else if (direction == COPY_OUT)
		copy_specialised(to, from, len, COPY_OUT);
	else
		copy_specialised(to, from, len, COPY_OUT_ONCE);
}

static void copy(char *to, const char *from, size_t len, enum direction direction)
{
	if (len >= ZRNDV_COPY_LOOP_MIN && __builtin_cpu_supports("avx2"))
		copy_avx2(to, from, len, direction);
	else
		copy_plain(to, from, len, direction);
}
#else
static void copy(char *to, const char *from, size_t len, enum direction direction)
{
	copy_plain(to, from, len, direction);
}
#endif

ZRNDV_INLINE void copy_span(char *shared, const struct zrndv_span *span, enum direction direction)
{
	struct iovec piece[ZRNDV_IOV_MAX];
	size_t count = 1;

	if (zrndv_likely(span->count == 1 && span->len))
		piece[0] = (struct iovec){ (char *)span->iov->iov_base + span->offset, span->len };
	else
		count = zrndv_span_slice(*span, piece);
	for (size_t i = 0; i < count; shared += piece[i++].iov_len) {
		if (direction == COPY_OUT || direction == COPY_OUT_ONCE)
			copy(piece[i].iov_base, shared, piece[i].iov_len, direction);
		else
			copy(shared, piece[i].iov_base, piece[i].iov_len, direction);
	}
}

void zrndv_copy_in(char *shared, const struct zrndv_span *from, bool stream)
{
	copy_span(shared, from, stream ? COPY_IN_STREAMING : COPY_IN);
}

void zrndv_copy_out(const struct zrndv_span *to, const char *shared)
{
	copy_span((char *)shared, to, COPY_OUT);
}

void zrndv_copy_out_once(const struct zrndv_span *to, const char *from)
{
	copy_span((char *)from, to, COPY_OUT_ONCE);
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
