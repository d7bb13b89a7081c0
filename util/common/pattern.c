/* SPDX-License-Identifier: BSD-2-Clause */
/* Writes and checks the seeded data with which the tools verify a transfer. */
#include "common/pattern.h"

#include <string.h>

/* No byte is zero, so none can pass for one that was never written. */
static uint64_t word_at(size_t offset, uint64_t seed)
{
	uint64_t word = (offset + (seed << 40) + seed) * UINT64_C(0x9e3779b97f4a7c15);

	return (word ^ word >> 29) | UINT64_C(0x8080808080808080);
}

void pattern_fill(void *data, size_t len, uint64_t seed)
{
	size_t at = 0;

	for (; len - at >= 8; at += 8)
		memcpy((char *)data + at, &(uint64_t){ word_at(at, seed) }, 8);
	memcpy((char *)data + at, &(uint64_t){ word_at(at, seed) }, len - at);
}

size_t pattern_check(const void *data, size_t len, uint64_t seed)
{
	const char *bytes = data;
	uint64_t word;
	size_t at = 0;

	while (word = word_at(at, seed), len - at >= 8 && !memcmp(bytes + at, &word, 8))
		at += 8;
	for (const char *expected = (const char *)&word; at < len && bytes[at] == *expected;)
		at++, expected++;
	return at;
}

void pattern_stamp(void *data, size_t len, uint64_t stamp)
{
	for (size_t at = 0; at + sizeof(stamp) <= len; at += ZRNDV_LINE)
		memcpy((char *)data + at, &stamp, sizeof(stamp));
}

bool pattern_has_stamp(const void *data, size_t len, uint64_t stamp)
{
	uint64_t word, wrong = 0;

	for (size_t at = 0; at + sizeof(word) <= len; at += ZRNDV_LINE) {
		memcpy(&word, (const char *)data + at, sizeof(word));
		wrong |= word ^ stamp;
	}
	return !wrong;
}
