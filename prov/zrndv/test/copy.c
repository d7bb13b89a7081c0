/* SPDX-License-Identifier: BSD-2-Clause */
/* The bulk copy loops, at every alignment and with every kind of store. */
#include "base/copy.h"

#include <criterion/criterion.h>

enum { ROOM = 9000, GUARD = 0xee };

static _Alignas(ZRNDV_LINE) unsigned char from[ROOM], to[ROOM];

static void expect_copied(size_t to_at, size_t from_at, size_t len)
{
	size_t wrong = 0;

	for (size_t i = 0; i < ROOM; i++)
		wrong += to[i] !=
			 (i >= to_at && i < to_at + len ? from[i - to_at + from_at] : GUARD);
	cr_assert_eq(wrong, 0, "%zu bytes from offset %zu to %zu", len, from_at, to_at);
	memset(to, GUARD, sizeof(to));
}

/* Two pieces, so that the second starts anywhere in a line of the shared buffer. */
static struct zrndv_span cut(struct iovec iov[2], unsigned char *at, size_t len, size_t first)
{
	iov[0] = (struct iovec){ at, first };
	iov[1] = (struct iovec){ at + first, len - first };
	return (struct zrndv_span){ iov, 2, 0, len };
}

Test(copy, moves_its_bytes_and_no_others)
{
	static const size_t lengths[] = { 0, 1, 255, 256, 257, 319, 320, 1024, 1089, 8191, 8192 };

	for (size_t i = 0; i < ROOM; i++)
		from[i] = (unsigned char)(i % 233);
	memset(to, GUARD, sizeof(to));
	for (size_t n = 0; n < ZRNDV_COUNT(lengths); n++) {
		for (size_t at = ZRNDV_LINE; at < 2 * ZRNDV_LINE; at++) {
			size_t len = lengths[n], other = at * 7 % 67, first = at % 2 ? len / 3 : 0;
			struct iovec iov[2];
			struct zrndv_span span = cut(iov, from + other, len, first);

			for (int stream = 0; stream < 2; stream++) {
				zrndv_copy_in((char *)to + at, &span, stream);
				expect_copied(at, other, len);
			}
			span = cut(iov, to + at, len, first);
			zrndv_copy_out(&span, (char *)from + other);
			expect_copied(at, other, len);
		}
	}
}
