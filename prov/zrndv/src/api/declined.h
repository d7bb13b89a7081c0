/* SPDX-License-Identifier: BSD-2-Clause */
/* The slots of what zrndv does not offer. Programs call most slots without looking. */
#ifndef ZRNDV_API_DECLINED_H
#define ZRNDV_API_DECLINED_H

#include <rdma/fi_collective.h>

#include "base/base.h"

/* Returns -FI_ENOSYS. It takes no argument, and its result fits an int, so it fits any slot. */
ssize_t zrndv_declined(void);
#define ZRNDV_DECLINED ((void *)zrndv_declined)

/* The fi_ops of an object that can only be closed. */
#define ZRNDV_CLOSE_ONLY(function) \
	{ \
		.size = sizeof(struct fi_ops), .close = (function), .bind = ZRNDV_DECLINED, \
		.control = ZRNDV_DECLINED, .ops_open = ZRNDV_DECLINED \
	}

extern struct fi_ops_collective zrndv_collective_ops;

#endif
