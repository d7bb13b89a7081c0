/* SPDX-License-Identifier: BSD-2-Clause */
/* Test data: buffers, patterns that show a wrong, shifted or stray byte, and random numbers. */
#ifndef FT_DATA_H
#define FT_DATA_H

#include <sys/uio.h>

#include "harness/harness.h"

enum { FT_BLANK = 0xa5, FT_IOV_MAX = 8 };

/* The same state gives the same numbers, in every rank. Any start will do. */
uint64_t ft_random(uint64_t *state);

static inline uint64_t ft_below(uint64_t *state, uint64_t limit)
{
	return ft_random(state) % limit;
}

/* Memory filled with FT_BLANK. It lasts until ft_free, or until the test's endpoints close. */
void *ft_alloc(size_t len);
/* The same, but zero. */
void *ft_zeroed(size_t len);
void ft_free(void *buf);

/* A pattern is an endless stream of bytes, chosen by its seed; `at` is an offset into it. */
void ft_fill_at(void *buf, size_t len, uint64_t seed, size_t at);
void ft_check_pattern(const void *buf, size_t len, uint64_t seed, size_t at);
void ft_check_blank(const void *buf, size_t len);
/* ft_alloc, filled with a pattern. */
void *ft_pattern(size_t len, uint64_t seed);

#define ft_fill(buf, len, seed) ft_fill_at(buf, len, seed, 0)
#define ft_verify(buf, len, seed) FT_AT(ft_check_pattern(buf, len, seed, 0))
#define ft_verify_blank(buf, len) FT_AT(ft_check_blank(buf, len))

/* A buffer in pieces, each between blank guards and at an odd address as often as not. */
struct ft_vec {
	struct iovec iov[FT_IOV_MAX];
	size_t count;
	size_t len;
	char *block; /* from ft_alloc */
	size_t block_len;
};

/* Blank. Some pieces are empty or tiny. */
struct ft_vec ft_vec_cut(size_t len, size_t count, uint64_t *random);
void ft_vec_fill(const struct ft_vec *vec, uint64_t seed);
void ft_vec_check(const struct ft_vec *vec, size_t len, uint64_t seed);

/* The first `len` bytes are the pattern, and all else, guards too, is still blank. */
#define ft_vec_verify(vec, len, seed) FT_AT(ft_vec_check(vec, len, seed))

#endif
