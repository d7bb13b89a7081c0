/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A span is a run of bytes within an array of iovecs. This file slices, gathers and scatters one.
 */
#ifndef ZRNDV_BASE_IOV_H
#define ZRNDV_BASE_IOV_H

#include <string.h>
#include <sys/uio.h>

#include "base/base.h"

enum { ZRNDV_IOV_MAX = 8 };

/*
 * `len` bytes, starting `offset` bytes into `count` iovecs, which the span does not own. offset +
 * len never exceeds the sum of their lengths.
 */
struct zrndv_span {
	const struct iovec *iov;
	size_t count;
	size_t offset;
	size_t len;
};

/* Adds up the lengths: -FI_EINVAL for too many iovecs, -FI_EMSGSIZE if the sum overflows. */
static inline int zrndv_iov_total(const struct iovec *iov, size_t count, size_t *total)
{
	*total = 0;
	if (count > ZRNDV_IOV_MAX || (count && !iov))
		return -FI_EINVAL;
	for (size_t i = 0; i < count; i++)
		if (__builtin_add_overflow(*total, iov[i].iov_len, total))
			return -FI_EMSGSIZE;
	return 0;
}

/* Writes the span as at most ZRNDV_IOV_MAX iovecs, none empty, and returns how many. */
size_t zrndv_span_slice(struct zrndv_span span, struct iovec *out);

/* The out-of-line parts of zrndv_span_gather and zrndv_span_scatter. */
void zrndv_span_gather_many(void *to, const struct zrndv_span *from);
void zrndv_span_scatter_many(const struct zrndv_span *to, const void *from);

/* Copies the bytes of `from` into `to`, which has the same length. */
void zrndv_span_copy(struct zrndv_span to, struct zrndv_span from);

/*
 * memcpy, with no call for up to 32 bytes. The pointers may be NULL if `len` is 0. Like memcpy it
 * stores some bytes twice, so for memory that the program may be polling use base/copy.h.
 */
ZRNDV_INLINE void zrndv_copy(void *to, const void *from, size_t len)
{
	char *d = to;
	const char *s = from;

	if (len > 32) {
		/* Hide any bound on `len`, or gcc would use rep movs, which is slow to start. */
		__asm__("" : "+r"(len));
		memcpy(d, s, len);
	} else if (len > 16) {
		memcpy(d, s, 16);
		memcpy(d + len - 16, s + len - 16, 16);
	} else if (len >= 8) {
		memcpy(d, s, 8);
		memcpy(d + len - 8, s + len - 8, 8);
	} else if (len >= 4) {
		memcpy(d, s, 4);
		memcpy(d + len - 4, s + len - 4, 4);
	} else if (len) {
		d[0] = s[0];
		d[len / 2] = s[len / 2];
		d[len - 1] = s[len - 1];
	}
}

/*
 * A pointer to a temporary copy of `span`, for a slow path. Taking the address of the span itself
 * would force it out of registers on the fast path too.
 */
#define ZRNDV_SPAN_IN_MEMORY(span) \
	(&(struct zrndv_span){ (span).iov, (span).count, (span).offset, (span).len })

/* Copies a span's bytes into contiguous memory. */
ZRNDV_INLINE void zrndv_span_gather(void *to, struct zrndv_span from)
{
	if (!from.len)
		return;
	if (zrndv_likely(from.count == 1))
		zrndv_copy(to, (char *)from.iov->iov_base + from.offset, from.len);
	else
		zrndv_span_gather_many(to, ZRNDV_SPAN_IN_MEMORY(from));
}

/* Fills a span from contiguous memory. */
ZRNDV_INLINE void zrndv_span_scatter(struct zrndv_span to, const void *from)
{
	if (!to.len)
		return;
	if (zrndv_likely(to.count == 1))
		zrndv_copy((char *)to.iov->iov_base + to.offset, from, to.len);
	else
		zrndv_span_scatter_many(ZRNDV_SPAN_IN_MEMORY(to), from);
}

#endif
