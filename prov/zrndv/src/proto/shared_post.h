/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting to a shared receive context; proto/shared_rx.h says what that is. */
#ifndef ZRNDV_PROTO_SHARED_POST_H
#define ZRNDV_PROTO_SHARED_POST_H

#include "proto/post_recv.h"

/* `rx` is the shared context's own, or a member, which passes the receive on. */
int zrndv_shared_post(struct zrndv_rx_ctx *rx, const struct zrndv_recv *recv);

static inline int zrndv_post_any_recv(struct zrndv_rx_ctx *rx, const struct zrndv_recv *recv)
{
	return zrndv_unlikely(rx->shared) ? zrndv_shared_post(rx, recv) : zrndv_post_recv(rx, recv);
}

#endif
