/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and closing a worker together with its two contexts. Closing takes three steps. */
#ifndef ZRNDV_PROTO_LIFECYCLE_H
#define ZRNDV_PROTO_LIFECYCLE_H

#include "core/context.h"

/*
 * All three are zero, but for the worker's `domain` and `params`. `key` is the auth key that peers
 * must share. Whatever this returns, the worker is closed by the calls below.
 */
int zrndv_worker_open(struct zrndv_worker *worker, struct zrndv_tx_ctx *tx, struct zrndv_rx_ctx *rx,
		      const void *key, size_t key_len);

/*
 * Gives up the work in hand, so that no buffer of the program's is touched again. No CQ or counter
 * is bound any more, so nothing is reported.
 */
void zrndv_worker_stop(struct zrndv_worker *worker);

/* One step towards sending what the program was told had gone. True once it has all left. */
bool zrndv_worker_linger(struct zrndv_worker *worker);

void zrndv_worker_close(struct zrndv_worker *worker);

#endif
