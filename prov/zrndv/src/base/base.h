/* SPDX-License-Identifier: BSD-2-Clause */
/* What every file needs: error codes, lists, branch hints and clocks. */
#ifndef ZRNDV_BASE_BASE_H
#define ZRNDV_BASE_BASE_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>
#include <time.h>

#include <rdma/fi_errno.h>

#define ZRNDV_INLINE static inline __attribute__((always_inline))
#define ZRNDV_NOINLINE __attribute__((noinline))
#define zrndv_likely(x) __builtin_expect(!!(x), 1)
#define zrndv_unlikely(x) __builtin_expect(!!(x), 0)

/* The object of `type` whose `field` is at `ptr`. */
#define zrndv_container(ptr, type, field) ((type *)(void *)((char *)(ptr)-offsetof(type, field)))
#define ZRNDV_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* TAILQ_FOREACH for a body that may remove `item`, and no other. */
#define ZRNDV_FOREACH_SAFE(item, head, field) \
	for (__typeof__(item) next_ = TAILQ_FIRST(head); \
	     ((item) = next_) && (next_ = TAILQ_NEXT(item, field), true);)

/* The size of a cache line. */
#define ZRNDV_LINE 64

#define ZRNDV_KIB ((size_t)1 << 10)
#define ZRNDV_MIB ((size_t)1 << 20)

/* Times are nanoseconds on the monotonic clock. */
#define ZRNDV_US UINT64_C(1000)
#define ZRNDV_MS UINT64_C(1000000)
#define ZRNDV_SEC UINT64_C(1000000000)
#define ZRNDV_NEVER UINT64_MAX

static inline uint64_t zrndv_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t zrndv_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t zrndv_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * ZRNDV_SEC + (uint64_t)now.tv_nsec;
}

#endif
