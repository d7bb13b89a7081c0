/* SPDX-License-Identifier: BSD-2-Clause */
/* What atomic operations compute. Datatypes and operations have libfabric's numbers. */
#ifndef ZRNDV_PROTO_ARITHMETIC_H
#define ZRNDV_PROTO_ARITHMETIC_H

#include <rdma/fi_domain.h>

#include "base/iov.h"

/* Any number may be passed to this one. The others need a pair that it has accepted. */
bool zrndv_arithmetic_has(unsigned int datatype, unsigned int op);

size_t zrndv_arithmetic_size(unsigned int datatype);

/* None for a read, and two for those that compare. */
static inline size_t zrndv_arithmetic_operands(unsigned int op)
{
	return op == FI_ATOMIC_READ ? 0 : op >= FI_CSWAP ? 2 : 1;
}

/*
 * Whether the CPU updates each element of `target` in one atomic step. If not, the caller must keep
 * other threads from applying an operation to the same elements at the same time.
 */
bool zrndv_arithmetic_is_lock_free(unsigned int datatype, const struct zrndv_span *target);

/*
 * Updates each element of `target`, and stores what it held in `old`. `operands` has
 * a run as long as the target for each operand. Nothing needs to be aligned.
 */
void zrndv_arithmetic_apply(unsigned int datatype, unsigned int op, const struct zrndv_span *target,
			    const char *operands, char *old);

#endif
