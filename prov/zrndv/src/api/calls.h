/* SPDX-License-Identifier: BSD-2-Clause */
/* The tables of data transfer calls, which msg.c, tagged.c, rma.c and atomic.c each define. */
#ifndef ZRNDV_API_CALLS_H
#define ZRNDV_API_CALLS_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

extern struct fi_ops_msg zrndv_msg_ops;
extern struct fi_ops_tagged zrndv_tagged_ops, zrndv_tagged_multi_ops;
extern struct fi_ops_rma zrndv_rma_ops;
extern struct fi_ops_atomic zrndv_atomic_ops;

int zrndv_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		       struct fi_atomic_attr *attr, uint64_t flags);

#endif
