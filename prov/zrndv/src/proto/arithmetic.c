/* SPDX-License-Identifier: BSD-2-Clause */
/* The table of atomic datatypes, what each operation computes, and how an element is stored. */
#include "proto/arithmetic.h"

#include <complex.h>

#include "base/copy.h"

#define BIT(op) (1U << (op))
#define ANY_TYPE \
	(BIT(FI_SUM) | BIT(FI_PROD) | BIT(FI_LOR) | BIT(FI_LAND) | BIT(FI_LXOR) | \
	 BIT(FI_ATOMIC_READ) | BIT(FI_ATOMIC_WRITE) | BIT(FI_CSWAP) | BIT(FI_CSWAP_NE))
#define ORDERED \
	(ANY_TYPE | BIT(FI_MIN) | BIT(FI_MAX) | BIT(FI_CSWAP_LE) | BIT(FI_CSWAP_LT) | \
	 BIT(FI_CSWAP_GE) | BIT(FI_CSWAP_GT))
#define INTEGRAL (ORDERED | BIT(FI_BOR) | BIT(FI_BAND) | BIT(FI_BXOR) | BIT(FI_MSWAP))

/* Replaces *value, and says so, unless the operation leaves it as it is. */
typedef bool compute_fn(unsigned int op, void *value, const void *operand, const void *compare);

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and runs of cases */
#define SET(expression) \
	v = (expression); \
	break
#define SET_IF(condition) \
	if (!(condition)) \
		return false; \
	SET(a)

#define ORDERED_CASES \
	case FI_MIN: \
		SET_IF(a < v); \
	case FI_MAX: \
		SET_IF(a > v); \
	case FI_CSWAP_LE: \
		SET_IF(c <= v); \
	case FI_CSWAP_LT: \
		SET_IF(c < v); \
	case FI_CSWAP_GE: \
		SET_IF(c >= v); \
	case FI_CSWAP_GT: \
		SET_IF(c > v);

#define INTEGRAL_CASES \
	ORDERED_CASES \
	case FI_BOR: \
		SET(v | a); \
	case FI_BAND: \
		SET(v &a); \
	case FI_BXOR: \
		SET(v ^ a); \
	case FI_MSWAP: \
		SET((a & c) | (v & ~c));

/* Sums and products are made in the type `wide`, which for integers wraps round. */
#define COMPUTE(name, type, wide, cases) \
	static bool name(unsigned int op, void *value, const void *operand, const void *compare) \
	{ \
		type v, a, c; \
\
		memcpy(&v, value, sizeof(v)); \
		memcpy(&a, operand, sizeof(a)); \
		memcpy(&c, compare, sizeof(c)); \
		switch (op) { \
			cases case FI_SUM : SET((type)((wide)v + (wide)a)); \
		case FI_PROD: \
			SET((type)((wide)v * (wide)a)); \
		case FI_LOR: \
			SET(v != 0 || a != 0); \
		case FI_LAND: \
			SET(v != 0 && a != 0); \
		case FI_LXOR: \
			SET((v != 0) != (a != 0)); \
		case FI_CSWAP: \
			SET_IF(c == v); \
		case FI_CSWAP_NE: \
			SET_IF(c != v); \
		default: \
			SET(a); \
		} \
		memcpy(value, &v, sizeof(v)); \
		return true; \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

COMPUTE(on_int8, int8_t, uint64_t, INTEGRAL_CASES)
COMPUTE(on_uint8, uint8_t, uint64_t, INTEGRAL_CASES)
COMPUTE(on_int16, int16_t, uint64_t, INTEGRAL_CASES)
COMPUTE(on_uint16, uint16_t, uint64_t, INTEGRAL_CASES)
COMPUTE(on_int32, int32_t, uint64_t, INTEGRAL_CASES)
COMPUTE(on_uint32, uint32_t, uint64_t, INTEGRAL_CASES)
COMPUTE(on_int64, int64_t, uint64_t, INTEGRAL_CASES)
COMPUTE(on_uint64, uint64_t, uint64_t, INTEGRAL_CASES)
COMPUTE(on_int128, __int128_t, __uint128_t, INTEGRAL_CASES)
COMPUTE(on_uint128, __uint128_t, __uint128_t, INTEGRAL_CASES)
COMPUTE(on_float, float, float, ORDERED_CASES)
COMPUTE(on_double, double, double, ORDERED_CASES)
COMPUTE(on_long_double, long double, long double, ORDERED_CASES)
COMPUTE(on_float_complex, float complex, float complex, )
COMPUTE(on_double_complex, double complex, double complex, )
COMPUTE(on_long_double_complex, long double complex, long double complex, )

static const struct datatype {
	compute_fn *compute;
	uint32_t size, ops;
} datatypes[] = {
	[FI_INT8] = { on_int8, 1, INTEGRAL },
	[FI_UINT8] = { on_uint8, 1, INTEGRAL },
	[FI_INT16] = { on_int16, 2, INTEGRAL },
	[FI_UINT16] = { on_uint16, 2, INTEGRAL },
	[FI_INT32] = { on_int32, 4, INTEGRAL },
	[FI_UINT32] = { on_uint32, 4, INTEGRAL },
	[FI_INT64] = { on_int64, 8, INTEGRAL },
	[FI_UINT64] = { on_uint64, 8, INTEGRAL },
	[FI_INT128] = { on_int128, 16, INTEGRAL },
	[FI_UINT128] = { on_uint128, 16, INTEGRAL },
	[FI_FLOAT] = { on_float, sizeof(float), ORDERED },
	[FI_DOUBLE] = { on_double, sizeof(double), ORDERED },
	[FI_LONG_DOUBLE] = { on_long_double, sizeof(long double), ORDERED },
	[FI_FLOAT_COMPLEX] = { on_float_complex, 2 * sizeof(float), ANY_TYPE },
	[FI_DOUBLE_COMPLEX] = { on_double_complex, 2 * sizeof(double), ANY_TYPE },
	[FI_LONG_DOUBLE_COMPLEX] = { on_long_double_complex, 2 * sizeof(long double), ANY_TYPE },
};

bool zrndv_arithmetic_has(unsigned int datatype, unsigned int op)
{
	return datatype < ZRNDV_COUNT(datatypes) && op <= FI_MSWAP &&
	       datatypes[datatype].ops & BIT(op);
}

size_t zrndv_arithmetic_size(unsigned int datatype)
{
	return datatypes[datatype].size;
}

/* One element's update. */
struct update {
	compute_fn *compute; /* NULL for a read */
	unsigned int op;
	const char *operand, *compare;
	char *old;
};

/* A word is swapped in whole, so other domains and processes that share it see it atomic too. */
#define SWAP_IN(name, word) \
	static void name(void *at, const struct update *u) \
	{ \
		word seen = __atomic_load_n((word *)at, __ATOMIC_ACQUIRE), next = seen; \
\
		while (u->compute && u->compute(u->op, &next, u->operand, u->compare) && \
		       !__atomic_compare_exchange_n((word *)at, &seen, next, false, \
						    __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) \
			next = seen; \
		memcpy(u->old, &seen, sizeof(seen)); \
	}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
SWAP_IN(swap_in_1, uint8_t)
SWAP_IN(swap_in_2, uint16_t)
SWAP_IN(swap_in_4, uint32_t)
SWAP_IN(swap_in_8, uint64_t)
/* NOLINTEND(bugprone-macro-parentheses) */

/* An element that is wide or unaligned is computed in a copy, and then each byte is stored once. */
static void update_in_pieces(void *at, size_t size, const struct update *update)
{
	char value[sizeof(long double complex)];

	memcpy(value, at, size);
	memcpy(update->old, value, size);
	if (update->compute && update->compute(update->op, value, update->operand, update->compare))
		zrndv_store_once(at, value, size);
}

static void update_one(void *at, size_t size, const struct update *update)
{
	switch ((uintptr_t)at & (size - 1) ? 0 : size) {
	case 1:
		swap_in_1(at, update);
		break;
	case 2:
		swap_in_2(at, update);
		break;
	case 4:
		swap_in_4(at, update);
		break;
	case 8:
		swap_in_8(at, update);
		break;
	default:
		update_in_pieces(at, size, update);
	}
}

bool zrndv_arithmetic_is_lock_free(unsigned int datatype, const struct zrndv_span *target)
{
	size_t size = datatypes[datatype].size;

	for (size_t i = 0; i < target->count; i++)
		if ((uintptr_t)target->iov[i].iov_base & (size - 1))
			return false;
	return size <= sizeof(uint64_t);
}

void zrndv_arithmetic_apply(unsigned int datatype, unsigned int op, const struct zrndv_span *target,
			    const char *operands, char *old)
{
	const struct datatype *type = &datatypes[datatype];
	size_t count = zrndv_arithmetic_operands(op), done = 0;
	struct update update = { .compute = count ? type->compute : NULL, .op = op };

	for (const struct iovec *iov = target->iov; iov < target->iov + target->count; iov++) {
		for (size_t at = 0; at < iov->iov_len; at += type->size, done += type->size) {
			if (count) {
				update.operand = operands + done;
				update.compare = update.operand + (count - 1) * target->len;
			}
			update.old = old + done;
			update_one((char *)iov->iov_base + at, type->size, &update);
		}
	}
}
