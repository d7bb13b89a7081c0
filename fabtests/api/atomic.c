/* SPDX-License-Identifier: BSD-2-Clause */
/* Atomics on rank 1's memory: every operation, type and form, and their limits. */
#include <complex.h>
#include <string.h>

#include "harness/xfer.h"

enum { ELEMENTS = 12, WIDEST = 32, ATOMIC_SIZE = 4096 };

enum family { UPDATE, FETCH, COMPARE, FAMILIES };

/* Holds every value used here exactly, whatever its type. */
typedef long double complex number;

#define TYPES(X) \
	X(FI_INT8, int8_t) \
	X(FI_UINT8, uint8_t) \
	X(FI_INT16, int16_t) \
	X(FI_UINT16, uint16_t) \
	X(FI_INT32, int32_t) \
	X(FI_UINT32, uint32_t) \
	X(FI_INT64, int64_t) \
	X(FI_UINT64, uint64_t) \
	X(FI_FLOAT, float) \
	X(FI_DOUBLE, double) \
	X(FI_FLOAT_COMPLEX, float complex) \
	X(FI_DOUBLE_COMPLEX, double complex) \
	X(FI_LONG_DOUBLE, long double) \
	X(FI_LONG_DOUBLE_COMPLEX, long double complex)

#define SIZE_OF(name, type) [name] = sizeof(type),
static const size_t sizes[] = { TYPES(SIZE_OF) };

static bool is_integer(enum fi_datatype type)
{
	return type <= FI_UINT64;
}

static bool is_complex(enum fi_datatype type)
{
	return type == FI_FLOAT_COMPLEX || type == FI_DOUBLE_COMPLEX ||
	       type == FI_LONG_DOUBLE_COMPLEX;
}

static number load(const void *array, enum fi_datatype datatype, size_t i)
{
#define LOAD(name, type) \
	if (datatype == (name)) \
		return ((const type *)array)[i];
	TYPES(LOAD)
	return 0;
}

static void store(void *array, enum fi_datatype datatype, size_t i, number value)
{
#define STORE(name, type) \
	if (datatype == (name)) \
		((type *)array)[i] = (type)value;
	TYPES(STORE)
}

/* Small, so that nothing overflows; negative too where the type has a sign. */
static number pick(enum fi_datatype type, uint64_t *random)
{
	bool has_sign = !is_integer(type) || type % 2 == FI_INT8 % 2;
	number value = (long double)ft_below(random, 5) - (has_sign ? 2 : 0);

	if (is_complex(type))
		value += (long double)ft_below(random, 2) * I;
	return is_integer(type) ? value : value / 2;
}

static bool swaps(enum fi_op op, number compare, number target)
{
	long double c = creall(compare), t = creall(target);
	const bool holds[] = {
		[FI_CSWAP] = (compare == target), [FI_CSWAP_NE] = (compare != target),
		[FI_CSWAP_LE] = (c <= t),	  [FI_CSWAP_LT] = (c < t),
		[FI_CSWAP_GE] = (c >= t),	  [FI_CSWAP_GT] = (c > t),
	};

	return holds[op];
}

/* The definitions in fi_atomic(3). */
static number model(enum fi_op op, number target, number operand, number compare)
{
	int64_t t = (int64_t)target, o = (int64_t)operand, mask = (int64_t)compare;
	const number results[] = {
		[FI_MIN] = creall(operand) < creall(target) ? operand : target,
		[FI_MAX] = creall(operand) > creall(target) ? operand : target,
		[FI_SUM] = target + operand,
		[FI_PROD] = target * operand,
		[FI_LOR] = target != 0 || operand != 0,
		[FI_LAND] = target != 0 && operand != 0,
		[FI_BOR] = t | o,
		[FI_BAND] = t & o,
		[FI_LXOR] = (target != 0) != (operand != 0),
		[FI_BXOR] = t ^ o,
		[FI_ATOMIC_READ] = target,
		[FI_ATOMIC_WRITE] = operand,
		[FI_MSWAP] = (o & mask) | (t & ~mask),
	};

	if (op >= FI_CSWAP && op <= FI_CSWAP_GT)
		return swaps(op, compare, target) ? operand : target;
	return results[op];
}

/* Whether the operation means anything for the type, and belongs to these calls. */
static bool defined(enum family family, enum fi_datatype type, enum fi_op op)
{
	if ((family == COMPARE) != (op >= FI_CSWAP) || (op == FI_ATOMIC_READ && family != FETCH))
		return false;
	if (op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP)
		return is_integer(type);
	return !is_complex(type) || !(op == FI_MIN || op == FI_MAX || op >= FI_CSWAP_LE);
}

struct call {
	enum family family;
	enum xfer_form form;
	enum fi_datatype type;
	enum fi_op op;
	size_t count;
	uint64_t key, offset, flags;
	char *operand, *compare, *result;
	struct ft_op done;
};

/* Cuts an array in two, for the vector forms. */
static struct fi_ioc *halves(struct fi_ioc *ioc, const struct call *c, char *array, size_t first)
{
	/* A count that must be refused lies far beyond the array. */
	first = first > ATOMIC_SIZE ? 0 : first;
	ioc[0] = (struct fi_ioc){ array, first };
	ioc[1] = (struct fi_ioc){ array ? array + first * sizes[c->type] : NULL, c->count - first };
	return ioc;
}

static ssize_t issue(struct ft_node *node, struct call *c)
{
	struct fid_ep *ep = node->ep;
	struct fi_ioc in[2], cmp[2], out[2];
	size_t first = c->count / 4;
	struct fi_rma_ioc far[] = { { c->offset, first, c->key },
				    { c->offset + first * sizes[c->type], c->count - first,
				      c->key } };
	struct fi_msg_atomic msg = { halves(in, c, c->operand, c->count / 2),
				     NULL,
				     2,
				     node->peer[1],
				     far,
				     2,
				     c->type,
				     c->op,
				     &c->done,
				     0 };

	halves(cmp, c, c->compare, c->count / 3);
	halves(out, c, c->result, c->count * 2 / 3);
#define TARGET node->peer[1], c->offset, c->key, c->type, c->op
	switch (c->family * FORMS + c->form) {
	case UPDATE *FORMS + PLAIN:
		return fi_atomic(ep, c->operand, c->count, NULL, TARGET, &c->done);
	case UPDATE *FORMS + VECTOR:
		return fi_atomicv(ep, in, NULL, 2, TARGET, &c->done);
	case UPDATE *FORMS + MESSAGE:
		return fi_atomicmsg(ep, &msg, c->flags);
	case UPDATE *FORMS + INJECT:
		return fi_inject_atomic(ep, c->operand, c->count, TARGET);
	case FETCH *FORMS + PLAIN:
		return fi_fetch_atomic(ep, c->operand, c->count, NULL, c->result, NULL, TARGET,
				       &c->done);
	case FETCH *FORMS + VECTOR:
		return fi_fetch_atomicv(ep, in, NULL, 2, out, NULL, 2, TARGET, &c->done);
	case FETCH *FORMS + MESSAGE:
		return fi_fetch_atomicmsg(ep, &msg, out, NULL, 2, c->flags);
	case COMPARE *FORMS + PLAIN:
		return fi_compare_atomic(ep, c->operand, c->count, NULL, c->compare, NULL,
					 c->result, NULL, TARGET, &c->done);
	case COMPARE *FORMS + VECTOR:
		return fi_compare_atomicv(ep, in, NULL, 2, cmp, NULL, 2, out, NULL, 2, TARGET,
					  &c->done);
	default:
		return fi_compare_atomicmsg(ep, &msg, cmp, NULL, 2, out, NULL, 2, c->flags);
	}
}

static void complete(struct ft_node *node, struct call *c, int err)
{
	FT_POST(issue(node, c));
	if (c->form == INJECT)
		return;
	ft_failed(&c->done, err);
	FT_EQ(c->done.entry.flags, FI_ATOMIC | (c->family == UPDATE ? FI_WRITE : FI_READ));
	c->done.done = false;
}

/* Every rank draws the same values, so each knows what its side must see. */
static void compare_with_model(struct ft_node *node, struct call c, char *target, uint64_t *random)
{
	size_t len = c.count * sizes[c.type];
	char *before = ft_alloc(len), *operand = ft_alloc(len);

	ft_case("family %d, form %d, operation %d on %zu of type %d", c.family, c.form, c.op,
		c.count, c.type);
	c.key = KEY;
	c.operand = c.op == FI_ATOMIC_READ ? NULL : operand;
	c.compare = ft_alloc(len);
	c.result = ft_alloc(len + WIDEST);
	for (size_t i = 0; i < c.count; i++) {
		store(before, c.type, i, pick(c.type, random));
		store(operand, c.type, i, pick(c.type, random));
		store(c.compare, c.type, i, pick(c.type, random));
	}
	memcpy(target, before, len);
	memset(target + len, FT_BLANK, WIDEST);
	ft_barrier();
	if (ft_is(0))
		complete(node, &c, 0);
	DELIVERED(SEND(node, .flags = FI_FENCE, .seed = 1), RECV(node));
	for (size_t i = 0; i < c.count; i++) {
		number old = load(before, c.type, i);
		number new = model(c.op, old, load(operand, c.type, i), load(c.compare, c.type, i));

		FT_CHECK(!ft_is(1) || load(target, c.type, i) == new, "element %zu is %Lg, not %Lg",
			 i, creall(load(target, c.type, i)), creall(new));
		FT_CHECK(!ft_is(0) || c.family == UPDATE || load(c.result, c.type, i) == old,
			 "result %zu is not the old value", i);
	}
	ft_verify_blank(target + len, WIDEST);
	ft_verify_blank(c.result + len, WIDEST);
}

static char *window(struct ft_node *node)
{
	char *buf = ft_alloc(ATOMIC_SIZE + WIDEST);

	ft_expose(node, buf, ATOMIC_SIZE, REMOTE_ACCESS, KEY);
	ft_barrier();
	return buf;
}

static int valid(struct ft_node *node, const struct call *c, size_t *count)
{
	if (c->family == UPDATE)
		return fi_atomicvalid(node->ep, c->type, c->op, count);
	if (c->family == FETCH)
		return fi_fetch_atomicvalid(node->ep, c->type, c->op, count);
	return fi_compare_atomicvalid(node->ep, c->type, c->op, count);
}

/* The calls that say what is supported agree with each other, and with what happens. */
static void each_operation(enum family family)
{
	static const uint64_t query[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	static const enum xfer_form forms[] = { PLAIN, VECTOR, MESSAGE, INJECT };
	struct ft_node *node = ft_start(NULL);
	char *target = window(node);
	uint64_t random = ft_opt.seed;

	for (unsigned int i = 0; i < FT_COUNT(sizes) * (FI_MSWAP + 1); i++) {
		struct call c = { family,
				  .type = i % FT_COUNT(sizes),
				  .op = i / FT_COUNT(sizes),
				  .count = ELEMENTS,
				  .operand = target,
				  .compare = target,
				  .result = target };
		int answer = defined(family, c.type, c.op) ? 0 : -FI_EOPNOTSUPP;
		struct fi_atomic_attr attr;
		size_t most;

		ft_case("operation %d on type %d", c.op, c.type);
		FT_RET(valid(node, &c, &most), answer);
		FT_RET(fi_query_atomic(node->domain, c.type, c.op, &attr, query[family]), answer);
		if (answer) {
			FT_RET(issue(node, &c), answer);
			continue;
		}
		FT_EQ(attr.size, sizes[c.type]);
		FT_EQ(attr.count, most);
		FT_EQ(most, ATOMIC_SIZE / (family == COMPARE ? 2 : 1) / attr.size);
		c.form = forms[ft_below(&random, family == UPDATE ? 4 : 3)];
		if (c.op == FI_SUM || c.op == FI_CSWAP)
			c.count = most;
		compare_with_model(node, c, target, &random);
	}
	ft_expect_path(node, "atomic");
}

FT_TEST(atomic, update, .on = FT_ANY)
{
	each_operation(UPDATE);
}

FT_TEST(atomic, fetch, .on = FT_ANY)
{
	each_operation(FETCH);
}

FT_TEST(atomic, compare, .on = FT_ANY)
{
	each_operation(COMPARE);
}

/* libfabric 2 has more of both than the headers here name. */
FT_TEST(atomic, unknown_type_or_operation, .on = FT_SELF)
{
	struct ft_node *node = ft_start(NULL);
	uint64_t one = 1;
	size_t count;

	for (int number = 20; number < 300; number++) {
		FT_RET(fi_atomicvalid(node->ep, number, FI_SUM, &count), -FI_EOPNOTSUPP);
		FT_RET(fi_fetch_atomicvalid(node->ep, FI_INT8, number, &count), -FI_EOPNOTSUPP);
		FT_RET(fi_inject_atomic(node->ep, &one, 1, node->peer[1], 0, KEY, number, FI_SUM),
		       -FI_EOPNOTSUPP);
	}
	USABLE(node);
}

FT_TEST(atomic, refused, .on = FT_ANY)
{
	enum { READ_ONLY = KEY + 1, WRITE_ONLY, UNKNOWN };
	struct ft_node *node = ft_start(NULL);
	char *target = window(node);

	ft_expose(node, target, ATOMIC_SIZE, FI_REMOTE_READ, READ_ONLY);
	ft_expose(node, target, ATOMIC_SIZE, FI_REMOTE_WRITE, WRITE_ONLY);
	ft_barrier();
	for (int i = 0; i < FAMILIES * WITH_DATA && ft_is(0); i++) {
		struct call c = { i % FAMILIES,
				  i / FAMILIES,
				  FI_UINT64,
				  .count = ELEMENTS,
				  .key = UNKNOWN,
				  .op = i % FAMILIES == COMPARE ? FI_CSWAP_NE : FI_SUM,
				  .operand = ft_pattern(ATOMIC_SIZE + 8, 1),
				  .compare = ft_pattern(ATOMIC_SIZE + 8, 2),
				  .result = ft_pattern(ATOMIC_SIZE + 8, 3) };

		ft_case("family %d, form %d", c.family, c.form);
		complete(node, &c, FI_EKEYREJECTED);
		c.key = READ_ONLY;
		complete(node, &c, FI_EACCES);
		c.key = WRITE_ONLY;
		if (c.family != UPDATE)
			complete(node, &c, FI_EACCES);
		c.key = KEY;
		c.offset = ATOMIC_SIZE - (ELEMENTS - 1) * sizeof(uint64_t);
		complete(node, &c, FI_EACCES);
		c.count = ATOMIC_SIZE / sizeof(uint64_t) + 1;
		FT_RET(issue(node, &c), -FI_EMSGSIZE);
		c.count = SIZE_MAX / sizeof(uint64_t) + 2;
		FT_TRUE(c.form != PLAIN || issue(node, &c) == -FI_EMSGSIZE);
		ft_verify(c.result, ATOMIC_SIZE + 8, 3);
	}
	USABLE(node);
	ft_verify_blank(target, ATOMIC_SIZE + WIDEST);
}

FT_TEST(atomic, unaligned, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	char *target = memset(window(node), 0, ATOMIC_SIZE);
	uint64_t operand = UINT64_MAX - 1, old, now;
	struct call c = { FETCH,
			  PLAIN,
			  FI_UINT64,
			  FI_SUM,
			  1,
			  KEY,
			  61,
			  .operand = (char *)&operand,
			  .result = (char *)&old };

	ft_barrier();
	for (uint64_t i = 0; i < 3 && ft_is(0); i++) {
		complete(node, &c, 0);
		FT_EQ(old, i * operand);
	}
	ft_barrier();
	memcpy(&now, target + c.offset, sizeof(now));
	FT_EQ(now, ft_is(1) ? 3 * operand : 0);
	ft_expect_path(node, "atomic");
}

FT_TEST(atomic, remote_data, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	uint64_t *target = (uint64_t *)window(node), operand = 42;
	struct ft_op op = { 0 }, seen;
	struct fi_msg_atomic msg = { &(struct fi_ioc){ &operand, 1 },
				     NULL,
				     1,
				     node->peer[1],
				     &(struct fi_rma_ioc){ 0, 1, KEY },
				     1,
				     FI_UINT64,
				     FI_ATOMIC_WRITE,
				     &op,
				     1234 };

	if (ft_is(0)) {
		FT_POST(fi_atomicmsg(node->ep, &msg, FI_REMOTE_CQ_DATA | FI_INJECT));
		operand = 0;
		ft_done(&op);
	}
	if (ft_is(1)) {
		ft_next(node, &seen);
		FT_EQ(seen.entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
		FT_EQ(seen.entry.data, 1234);
		FT_EQ(*target, 42);
	}
	ft_expect_path(node, "atomic");
}

/* Rank 1 takes part through its own endpoint, so two transports meet on one word. */
FT_TEST(atomic, counter_values_are_unique, .ranks = 4)
{
	struct ft_node *node = ft_start(NULL);
	uint64_t *counter = memset(window(node), 0, ATOMIC_SIZE), one = 1, fetched;
	struct call c = { FETCH,
			  PLAIN,
			  FI_UINT64,
			  FI_SUM,
			  1,
			  KEY,
			  .operand = (char *)&one,
			  .result = (char *)&fetched };
	size_t each = ft_scale(500, 50);
	atomic_bool *drawn = ft_shared();

	ft_barrier();
	for (size_t i = 0; i < each; i++) {
		complete(node, &c, 0);
		FT_CHECK(fetched < each * ft_ranks && !atomic_exchange(&drawn[fetched], true),
			 "the value %d was fetched twice", (int)fetched);
	}
	ft_barrier();
	FT_EQ(*counter, ft_is(1) ? each * ft_ranks : 0);
	ft_expect_path(node, "atomic");
}
