/* SPDX-License-Identifier: BSD-2-Clause */
/* The -FI_ENOSYS stubs, and the table of collective calls, which consists of them. */
#include "api/enosys.h"

#include "base/log.h"

#define DEFINE_ENOSYS(call) \
	ssize_t zrndv_enosys_##call(void) \
	{ \
		return zrndv_refuse(-FI_ENOSYS, #call ": zrndv does not offer this call here"); \
	}

ZRNDV_ENOSYS_CALLS(DEFINE_ENOSYS)

struct fi_ops_collective zrndv_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = ZRNDV_ENOSYS(fi_barrier),
	.broadcast = ZRNDV_ENOSYS(fi_broadcast),
	.alltoall = ZRNDV_ENOSYS(fi_alltoall),
	.allreduce = ZRNDV_ENOSYS(fi_allreduce),
	.allgather = ZRNDV_ENOSYS(fi_allgather),
	.reduce_scatter = ZRNDV_ENOSYS(fi_reduce_scatter),
	.reduce = ZRNDV_ENOSYS(fi_reduce),
	.scatter = ZRNDV_ENOSYS(fi_scatter),
	.gather = ZRNDV_ENOSYS(fi_gather),
	.msg = ZRNDV_ENOSYS(fi_collective_msg),
	.barrier2 = ZRNDV_ENOSYS(fi_barrier2),
};
