/* SPDX-License-Identifier: BSD-2-Clause */
/* A user's buffer, each iovec a block of its own, so that a sanitizer sees any byte too many. */
#ifndef ZRNDV_TEST_RIG_BUFFER_H
#define ZRNDV_TEST_RIG_BUFFER_H

#include "base/iov.h"

enum { BUFFER_MAX = 1 << 20 };

struct buffer {
	struct iovec iov[ZRNDV_IOV_MAX];
	size_t count, len;
};

/* BUFFER_MAX bytes, which differ from one number to the next. */
const char *pattern(uint64_t number);

/* The iovecs are of uneven lengths, and some may be empty. */
struct buffer buffer_make(size_t len, size_t count, uint64_t number);
/* Whether the bytes in this range are those of the pattern. */
bool buffer_holds(const struct buffer *buffer, size_t from, size_t to, uint64_t number);
/* Spoils the bytes first, so that a late read shows without a sanitizer too. */
void buffer_free(struct buffer *buffer);

#endif
