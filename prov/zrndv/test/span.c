/* SPDX-License-Identifier: BSD-2-Clause */
/* Spans, at every offset and length of short iovecs. */
#include <criterion/criterion.h>

#include "rig/buffer.h"
#include "rig/rig.h"

enum { LEN = 40, OLD = 1000 };

static void check_slice(struct zrndv_span span, uint64_t number)
{
	struct iovec piece[ZRNDV_IOV_MAX];
	size_t count = zrndv_span_slice(span, piece), at = span.offset;

	for (size_t i = 0; i < count; at += piece[i++].iov_len)
		CHECK(piece[i].iov_len &&
			      !memcmp(piece[i].iov_base, pattern(number) + at, piece[i].iov_len),
		      "piece %zu is empty or misplaced", i);
	CHECK(at == span.offset + span.len, "the pieces end at %zu", at);
}

static void check_written(struct buffer *buffer, size_t from, size_t to, uint64_t number)
{
	CHECK(buffer_holds(buffer, 0, from, OLD) && buffer_holds(buffer, from, to, number) &&
		      buffer_holds(buffer, to, LEN, OLD),
	      "wrong bytes were written");
	buffer_free(buffer);
}

static void try_range(const struct buffer *source, uint64_t number, size_t from, size_t to)
{
	struct zrndv_span span = { source->iov, source->count, from, to - from };
	struct buffer sink = buffer_make(LEN, source->count, OLD);
	char *flat = rig_alloc(span.len);

	rig_case("%zu iovecs, from %zu to %zu", source->count, from, to);
	check_slice(span, number);
	zrndv_span_gather(flat, span);
	CHECK(!memcmp(flat, pattern(number) + from, span.len), "wrong bytes were gathered");
	zrndv_span_scatter((struct zrndv_span){ sink.iov, sink.count, from, span.len }, flat);
	check_written(&sink, from, to, number);
	free(flat);

	sink = buffer_make(LEN, 1 + (from + to) % ZRNDV_IOV_MAX, OLD);
	zrndv_span_copy((struct zrndv_span){ sink.iov, sink.count, from, span.len }, span);
	check_written(&sink, from, to, number);
}

Test(span, slice_gather_scatter_and_copy)
{
	for (uint64_t number = 0; number < 2 * ZRNDV_IOV_MAX; number++) {
		struct buffer source = buffer_make(LEN, 1 + number % ZRNDV_IOV_MAX, number);

		for (size_t from = 0; from <= LEN; from++)
			for (size_t to = from; to <= LEN; to++)
				try_range(&source, number, from, to);
		buffer_free(&source);
	}
}

Test(span, empty_iovecs_may_point_nowhere)
{
	char bytes[] = "ab", flat[2];
	struct iovec iov[] = { { 0 }, { bytes, 1 }, { 0 }, { 0 }, { bytes + 1, 1 }, { 0 } };
	struct iovec piece[ZRNDV_IOV_MAX];

	cr_assert_eq(zrndv_span_slice((struct zrndv_span){ iov, 6, 0, 2 }, piece), 2);
	zrndv_span_gather(flat, (struct zrndv_span){ iov, 6, 0, 2 });
	cr_assert_arr_eq(flat, "ab", 2);
	zrndv_span_gather(NULL, (struct zrndv_span){ iov, 1, 0, 0 });
	zrndv_span_scatter((struct zrndv_span){ 0 }, NULL);
}

Test(span, total_is_exact_up_to_overflow)
{
	struct iovec iov[ZRNDV_IOV_MAX + 1] = {
		{ NULL, SIZE_MAX - 1 }, { NULL, 1 }, [7] = { NULL, 1 }
	};
	size_t total;

	cr_assert(!zrndv_iov_total(iov, 7, &total) && total == SIZE_MAX);
	cr_assert_eq(zrndv_iov_total(iov, 8, &total), -FI_EMSGSIZE);
	cr_assert_eq(zrndv_iov_total(iov, ZRNDV_IOV_MAX + 1, &total), -FI_EINVAL);
	cr_assert_eq(zrndv_iov_total(NULL, 1, &total), -FI_EINVAL);
	cr_assert(!zrndv_iov_total(NULL, 0, &total) && !total);
}
