/* SPDX-License-Identifier: BSD-2-Clause */
/* Allocates, fills and checks the buffers of the rig's jobs. See buffer.h. */
#include "rig/buffer.h"

#include <stdlib.h>

#include "rig/rig.h"

enum { STARTS = 65521 };

const char *pattern(uint64_t number)
{
	static uint64_t noise[(BUFFER_MAX + STARTS) / sizeof(uint64_t) + 1], state;

	if (!state)
		for (size_t i = 0; i < ZRNDV_COUNT(noise); i++)
			noise[i] = rig_random(&state);
	return (const char *)noise + number * 4099 % STARTS;
}

struct buffer buffer_make(size_t len, size_t count, uint64_t number)
{
	struct buffer buffer = { .count = count, .len = len };
	uint64_t state = number;
	size_t at = 0;

	CHECK(count && count <= ZRNDV_IOV_MAX && len <= BUFFER_MAX, "no such buffer");
	for (size_t i = 0; i < count; i++) {
		size_t size =
			i + 1 == count ? len - at : (len - at) * (rig_random(&state) % 7) / 11;

		buffer.iov[i] = (struct iovec){ rig_alloc(size), size };
		memcpy(buffer.iov[i].iov_base, pattern(number) + at, size);
		at += size;
	}
	return buffer;
}

bool buffer_holds(const struct buffer *buffer, size_t from, size_t to, uint64_t number)
{
	size_t at = 0;

	for (size_t i = 0; i < buffer->count; at += buffer->iov[i++].iov_len) {
		size_t first = zrndv_max(from, at),
		       last = zrndv_min(to, at + buffer->iov[i].iov_len);

		if (first < last && memcmp((char *)buffer->iov[i].iov_base + (first - at),
					   pattern(number) + first, last - first))
			return false;
	}
	return to <= at;
}

void buffer_free(struct buffer *buffer)
{
	for (size_t i = 0; i < buffer->count; i++) {
		explicit_bzero(buffer->iov[i].iov_base, buffer->iov[i].iov_len);
		free(buffer->iov[i].iov_base);
	}
	buffer->count = 0;
}
