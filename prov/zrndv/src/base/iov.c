/* SPDX-License-Identifier: BSD-2-Clause */
/* The operations on spans that walk several iovecs. */
#include "base/iov.h"

size_t zrndv_span_slice(struct zrndv_span span, struct iovec *out)
{
	size_t count = 0;

	assert(span.count <= ZRNDV_IOV_MAX);
	for (const struct iovec *iov = span.iov; span.len; iov++) {
		size_t len;

		assert(iov < span.iov + span.count);
		if (span.offset >= iov->iov_len) {
			span.offset -= iov->iov_len;
			continue;
		}
		len = zrndv_min(span.len, iov->iov_len - span.offset);
		out[count++] = (struct iovec){ (char *)iov->iov_base + span.offset, len };
		span.offset = 0;
		span.len -= len;
	}
	return count;
}

void zrndv_span_gather_many(void *to, const struct zrndv_span *from)
{
	struct iovec piece[ZRNDV_IOV_MAX];
	size_t count = zrndv_span_slice(*from, piece);

	for (size_t i = 0; i < count; i++)
		to = mempcpy(to, piece[i].iov_base, piece[i].iov_len);
}

void zrndv_span_scatter_many(const struct zrndv_span *to, const void *from)
{
	struct iovec piece[ZRNDV_IOV_MAX];
	size_t count = zrndv_span_slice(*to, piece);

	for (size_t i = 0; i < count; i++) {
		memmove(piece[i].iov_base, from, piece[i].iov_len);
		from = (const char *)from + piece[i].iov_len;
	}
}

void zrndv_span_copy(struct zrndv_span to, struct zrndv_span from)
{
	struct iovec piece[ZRNDV_IOV_MAX];
	size_t count = zrndv_span_slice(from, piece);

	for (size_t i = 0; i < count; i++) {
		to.len = piece[i].iov_len;
		zrndv_span_scatter_many(&to, piece[i].iov_base);
		to.offset += to.len;
	}
}
