/* SPDX-License-Identifier: BSD-2-Clause */
/* The -FI_ENOSYS stubs, and the table of collective calls, which consists of them. */
#include "api/declined.h"

#include "base/log.h"

#define DEFINE_DECLINED(call) \
	ssize_t zrndv_decline_##call(void) \
	{ \
		return zrndv_refuse(-FI_ENOSYS, #call ": zrndv does not offer this call here"); \
	}

ZRNDV_DECLINED_CALLS(DEFINE_DECLINED)

struct fi_ops_collective zrndv_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = ZRNDV_DECLINE(fi_barrier),
	.broadcast = ZRNDV_DECLINE(fi_broadcast),
	.alltoall = ZRNDV_DECLINE(fi_alltoall),
	.allreduce = ZRNDV_DECLINE(fi_allreduce),
	.allgather = ZRNDV_DECLINE(fi_allgather),
	.reduce_scatter = ZRNDV_DECLINE(fi_reduce_scatter),
	.reduce = ZRNDV_DECLINE(fi_reduce),
	.scatter = ZRNDV_DECLINE(fi_scatter),
	.gather = ZRNDV_DECLINE(fi_gather),
	.msg = ZRNDV_DECLINE(fi_collective_msg),
	.barrier2 = ZRNDV_DECLINE(fi_barrier2),
};
