/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Stubs that return -FI_ENOSYS, for the calls that zrndv does not offer. libfabric calls through
 * most entries of an fi_ops table without testing them for NULL, so each needs a function.
 */
#ifndef ZRNDV_API_ENOSYS_H
#define ZRNDV_API_ENOSYS_H

#include <rdma/fi_collective.h>

#include "base/base.h"

/* clang-format off */
#define ZRNDV_ENOSYS_CALLS(X) \
	X(fi_accept) X(fi_allgather) X(fi_allreduce) X(fi_alltoall) \
	X(fi_av_insertsym) X(fi_barrier) X(fi_barrier2) X(fi_bind) \
	X(fi_broadcast) X(fi_collective_msg) X(fi_connect) X(fi_control) \
	X(fi_domain2) X(fi_endpoint2) X(fi_gather) X(fi_getpeer) \
	X(fi_join) X(fi_listen) X(fi_open_ops) X(fi_passive_ep) \
	X(fi_poll_open) X(fi_query_collective) X(fi_reduce) X(fi_reduce_scatter) \
	X(fi_reject) X(fi_rx_context) X(fi_rx_size_left) \
	X(fi_scatter) X(fi_shutdown) X(fi_getname) X(fi_setname) \
	X(fi_tx_context) X(fi_tx_size_left) X(fi_wait_open)
/* clang-format on */

/*
 * The table entry for one of these calls: a function that logs the call's name and returns
 * -FI_ENOSYS. It reads no argument, and its result fits an int, so it can stand in for any
 * prototype.
 */
#define ZRNDV_ENOSYS(call) ((void *)zrndv_enosys_##call)

#define ZRNDV_DECLARE_ENOSYS(call) ssize_t zrndv_enosys_##call(void);
ZRNDV_ENOSYS_CALLS(ZRNDV_DECLARE_ENOSYS)

/* The fi_ops of an object that can only be closed. */
#define ZRNDV_CLOSE_ONLY(function) \
	{ \
		.size = sizeof(struct fi_ops), .close = (function), .bind = ZRNDV_ENOSYS(fi_bind), \
		.control = ZRNDV_ENOSYS(fi_control), .ops_open = ZRNDV_ENOSYS(fi_open_ops) \
	}

extern struct fi_ops_collective zrndv_collective_ops;

#endif
