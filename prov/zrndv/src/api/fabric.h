/* SPDX-License-Identifier: BSD-2-Clause */
/* The fabric, which only opens domains and event queues and counts them. */
#ifndef ZRNDV_API_FABRIC_H
#define ZRNDV_API_FABRIC_H

#include <stdatomic.h>

#include <rdma/fabric.h>

struct zrndv_fabric {
	struct fid_fabric fid;
	atomic_size_t users;
	unsigned int fork_generation;
};

int zrndv_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context);

#endif
