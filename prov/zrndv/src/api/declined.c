/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/declined.h"

ssize_t zrndv_declined(void)
{
	return -FI_ENOSYS;
}

struct fi_ops_collective zrndv_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = ZRNDV_DECLINED,
	.broadcast = ZRNDV_DECLINED,
	.alltoall = ZRNDV_DECLINED,
	.allreduce = ZRNDV_DECLINED,
	.allgather = ZRNDV_DECLINED,
	.reduce_scatter = ZRNDV_DECLINED,
	.reduce = ZRNDV_DECLINED,
	.scatter = ZRNDV_DECLINED,
	.gather = ZRNDV_DECLINED,
	.msg = ZRNDV_DECLINED,
	.barrier2 = ZRNDV_DECLINED,
};
