/* SPDX-License-Identifier: BSD-2-Clause */
/* Allocates the tests' buffers, fills them with seeded patterns, and checks them. See data.h. */
#include "harness/data.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "harness/board.h"

enum { GUARD_MIN = 16, GUARD_MAX = 48, TINY_PIECE = 100, CHUNK = 4096 };

struct block {
	LIST_ENTRY(block) entry;
	_Alignas(16) char bytes[];
};

static LIST_HEAD(, block) blocks;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t mix(uint64_t x)
{
	x = (x ^ (x >> 31)) * UINT64_C(0xd6e8feb86659fd93);
	return x ^ (x >> 29);
}

uint64_t ft_random(uint64_t *state)
{
	*state += UINT64_C(0x9e3779b97f4a7c15);
	return mix(mix(*state));
}

void *ft_alloc(size_t len)
{
	struct block *block = malloc(sizeof(*block) + len);

	if (!block)
		ft_fail("cannot allocate %zu bytes", len);
	pthread_mutex_lock(&blocks_lock);
	LIST_INSERT_HEAD(&blocks, block, entry);
	pthread_mutex_unlock(&blocks_lock);
	return memset(block->bytes, FT_BLANK, len);
}

void *ft_zeroed(size_t len)
{
	return memset(ft_alloc(len), 0, len);
}

void ft_free(void *buf)
{
	struct block *block = (struct block *)buf - 1;

	pthread_mutex_lock(&blocks_lock);
	LIST_REMOVE(block, entry);
	pthread_mutex_unlock(&blocks_lock);
	free(block);
}

void ft_buffers_free(void)
{
	for (struct block *block = LIST_FIRST(&blocks), *next; block; block = next) {
		next = LIST_NEXT(block, entry);
		free(block);
	}
}

/* Only the harness's own chunk is touched here, and checking each word would be slow. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static void
generate(uint64_t *words, size_t count, uint64_t first)
{
	for (size_t i = 0; i < count; i++)
		words[i] = mix(first + i);
}

/* Returns `len` bytes of a pattern, at most CHUNK, good until this thread's next call. */
static const uint8_t *pattern_chunk(uint64_t seed, size_t at, size_t len)
{
	static _Thread_local uint64_t words[CHUNK / 8 + 2];

	generate(words, len / 8 + 2, ft_random(&seed) + at / 8);
	return (const uint8_t *)words + at % 8;
}

void ft_fill_at(void *buf, size_t len, uint64_t seed, size_t at)
{
	for (size_t done = 0; done < len; done += CHUNK) {
		size_t part = MIN(CHUNK, len - done);

		memcpy((char *)buf + done, pattern_chunk(seed, at + done, part), part);
	}
}

void ft_check_pattern(const void *buf, size_t len, uint64_t seed, size_t at)
{
	for (size_t done = 0; done < len; done += CHUNK) {
		size_t part = MIN(CHUNK, len - done), i = 0;
		const uint8_t *want = pattern_chunk(seed, at + done, part);
		const uint8_t *got = (const uint8_t *)buf + done;

		if (!memcmp(got, want, part))
			continue;
		while (i < part - 1 && got[i] == want[i])
			i++;
		ft_fail("byte %zu is %#x, not %#x%s", at + done + i, got[i], want[i],
			got[i] == FT_BLANK ? "; it may never have been written" : "");
	}
}

void ft_check_blank(const void *buf, size_t len)
{
	const uint8_t *got = buf;
	size_t i = 0;

	if (!len || (got[0] == FT_BLANK && !memcmp(got, got + 1, len - 1)))
		return;
	while (got[i] == FT_BLANK)
		i++;
	ft_fail("byte %zu of %zu that had to stay untouched is now %#x", i, len, got[i]);
}

void *ft_pattern(size_t len, uint64_t seed)
{
	void *buf = ft_alloc(len);

	ft_fill(buf, len, seed);
	return buf;
}

struct ft_vec ft_vec_cut(size_t len, size_t count, uint64_t *random)
{
	struct ft_vec vec = { .count = count, .len = len };
	size_t left = len, lens[FT_IOV_MAX] = { 0 };
	char *at;

	for (size_t i = 0; i < count; i++) {
		size_t limits[] = { 0, MIN(left, TINY_PIECE), left / 2, left };

		lens[i] = ft_below(random, limits[ft_below(random, FT_COUNT(limits))] + 1);
		left -= lens[i];
	}
	if (count)
		lens[ft_below(random, count)] += left;

	vec.block_len = len + (count + 1) * GUARD_MAX;
	at = vec.block = ft_alloc(vec.block_len);
	for (size_t i = 0; i < count; i++) {
		at += GUARD_MIN + ft_below(random, GUARD_MAX - GUARD_MIN);
		vec.iov[i] = (struct iovec){ at, lens[i] };
		at += lens[i];
	}
	return vec;
}

void ft_vec_fill(const struct ft_vec *vec, uint64_t seed)
{
	for (size_t i = 0, at = 0; i < vec->count; at += vec->iov[i++].iov_len)
		ft_fill_at(vec->iov[i].iov_base, vec->iov[i].iov_len, seed, at);
}

void ft_vec_check(const struct ft_vec *vec, size_t len, uint64_t seed)
{
	const char *blank = vec->block;

	for (size_t i = 0, at = 0; i < vec->count; i++) {
		const char *piece = vec->iov[i].iov_base;
		size_t part = MIN(vec->iov[i].iov_len, len - at);

		ft_check_blank(blank, piece - blank);
		ft_check_pattern(piece, part, seed, at);
		blank = piece + part;
		at += part;
	}
	ft_check_blank(blank, vec->block + vec->block_len - blank);
}
