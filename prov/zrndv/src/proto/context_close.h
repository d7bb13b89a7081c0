/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing one context of a scalable endpoint while its worker, and the worker's other context, go
 * on. The context has no CQ or counter any more, so nothing is reported. When these return, no
 * buffer that the program gave the context is touched again.
 */
#ifndef ZRNDV_PROTO_CONTEXT_CLOSE_H
#define ZRNDV_PROTO_CONTEXT_CLOSE_H

#include "core/context.h"

/* Injected operations, which the program takes to have gone, are still sent. */
void zrndv_tx_ctx_stop(struct zrndv_tx_ctx *tx);
/* One poll towards sending those. True once none is queued. */
bool zrndv_tx_ctx_linger(struct zrndv_worker *worker);

/* Unexpected messages stay, in case the context is opened again. */
void zrndv_rx_ctx_stop(struct zrndv_rx_ctx *rx);

#endif
