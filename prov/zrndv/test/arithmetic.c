/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomics at the edges of their types, and against other threads. fabtests/api has the rest. */
#include <math.h>
#include <pthread.h>

#include <criterion/criterion.h>

#include "proto/arithmetic.h"

enum { ADDITIONS = 200000 };

#define TOP_BIT ((__uint128_t)1 << 127)

/* Once in a word of its own, which is swapped in whole, and once out of line. */
static void try_one(unsigned int datatype, unsigned int op, const void *values, int line)
{
	size_t size = zrndv_arithmetic_size(datatype);
	const char *before = values, *operands = before + size, *after = before + 3 * size;

	cr_assert(zrndv_arithmetic_has(datatype, op), "line %d", line);
	for (size_t shift = 0; shift < 2; shift++) {
		_Alignas(16) char memory[17], old[16];
		struct iovec iov = { memcpy(memory + shift, before, size), size };

		zrndv_arithmetic_apply(datatype, op, &(struct zrndv_span){ &iov, 1, 0, size },
				       operands, old);
		cr_expect_arr_eq(iov.iov_base, after, size, "line %d", line);
		cr_expect_arr_eq(old, before, size, "line %d", line);
	}
}

/* NOLINTBEGIN(bugprone-macro-parentheses): one argument is a type */
#define TRY(datatype, type, op, before, operand, compare, after) \
	try_one(datatype, op, (type[]){ before, operand, compare, after }, __LINE__)
/* NOLINTEND(bugprone-macro-parentheses) */

Test(arithmetic, integers_wrap_round)
{
	TRY(FI_INT8, int8_t, FI_SUM, INT8_MAX, 1, 0, INT8_MIN);
	TRY(FI_UINT16, uint16_t, FI_PROD, UINT16_MAX, UINT16_MAX, 0, 1);
	TRY(FI_INT32, int32_t, FI_PROD, INT32_MIN, -1, 0, INT32_MIN);
	TRY(FI_INT64, int64_t, FI_SUM, INT64_MIN, -1, 0, INT64_MAX);
	TRY(FI_INT128, __uint128_t, FI_SUM, TOP_BIT - 1, 1, 0, TOP_BIT);
	TRY(FI_UINT128, __uint128_t, FI_PROD, UINT64_MAX, 1ULL << 63, 0, TOP_BIT - (1ULL << 63));
}

Test(arithmetic, top_bit_is_a_sign_only_in_signed_types)
{
	TRY(FI_INT8, uint8_t, FI_MAX, 1, 0x80, 0, 1);
	TRY(FI_UINT8, uint8_t, FI_MAX, 1, 0x80, 0, 0x80);
	TRY(FI_INT64, uint64_t, FI_CSWAP_LT, 0, 5, UINT64_MAX, 5);
	TRY(FI_UINT64, uint64_t, FI_CSWAP_LT, 0, 5, UINT64_MAX, 0);
	TRY(FI_INT128, __uint128_t, FI_MIN, 1, TOP_BIT, 0, TOP_BIT);
	TRY(FI_UINT128, __uint128_t, FI_MIN, 1, TOP_BIT, 0, 1);
}

Test(arithmetic, every_bit_counts)
{
	TRY(FI_UINT64, uint64_t, FI_LAND, 1ULL << 40, 2, 0, 1);
	TRY(FI_UINT128, __uint128_t, FI_LXOR, TOP_BIT, 0, 0, 1);
	TRY(FI_UINT128, __uint128_t, FI_CSWAP, TOP_BIT, 5, 0, TOP_BIT);
	TRY(FI_UINT128, __uint128_t, FI_MSWAP, 3, TOP_BIT | 4, TOP_BIT | 1, TOP_BIT | 2);
	TRY(FI_FLOAT, float, FI_LOR, 0, 0.25F, 0, 1);
}

Test(arithmetic, reals_compare_as_numbers_and_not_as_bits)
{
	TRY(FI_DOUBLE, double, FI_CSWAP, -0.0, 5, 0.0, 5);
	TRY(FI_DOUBLE, double, FI_CSWAP, NAN, 5, NAN, NAN);
	TRY(FI_DOUBLE, double, FI_CSWAP_NE, NAN, 5, NAN, 5);
	TRY(FI_FLOAT, float, FI_MIN, 1, NAN, 0, 1);
	TRY(FI_FLOAT, float, FI_MAX, -INFINITY, -1, 0, -1);
}

/* The operands of all the ranges come first, and then all that they are compared with. */
Test(arithmetic, operands_run_on_across_ranges)
{
	uint16_t first[] = { 1, 2 }, second[] = { 3 }, old[3];
	const uint16_t operands[] = { 10, 20, 30, 1, 0, 3 };
	struct iovec iov[] = { { first, sizeof(first) }, { 0 }, { second, sizeof(second) } };

	zrndv_arithmetic_apply(FI_UINT16, FI_CSWAP, &(struct zrndv_span){ iov, 3, 0, sizeof(old) },
			       (const char *)operands, (char *)old);
	cr_assert(first[0] == 10 && first[1] == 2 && second[0] == 30);
	cr_assert(old[0] == 1 && old[1] == 2 && old[2] == 3);
}

static void *add_up(void *word)
{
	struct iovec iov = { word, sizeof(double) };
	double one = 1, old;

	for (int i = 0; i < ADDITIONS; i++)
		zrndv_arithmetic_apply(FI_DOUBLE, FI_SUM,
				       &(struct zrndv_span){ &iov, 1, 0, iov.iov_len },
				       (char *)&one, (char *)&old);
	return NULL;
}

/* Two domains may register one word, and share no lock. */
Test(arithmetic, no_update_is_lost_between_threads)
{
	pthread_t thread;
	double sum = 0;

	cr_assert_eq(pthread_create(&thread, NULL, add_up, &sum), 0);
	add_up(&sum);
	pthread_join(thread, NULL);
	cr_assert_eq(sum, 2 * ADDITIONS);
}
