/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeping the operation of a trigger (core/trigger.h), and posting it once it is due. */
#ifndef ZRNDV_PROTO_TRIGGER_START_H
#define ZRNDV_PROTO_TRIGGER_START_H

#include "proto/post_recv.h"

/*
 * These make a trigger that is zero but for `ctx` and `context`, with a copy of the arguments and
 * their arrays. No buffer is read, except under FI_INJECT. NULL if there is no memory.
 *
 * The `out` of a compare atomic has the iovecs of its operands and then of its compare values.
 */
struct zrndv_trigger *zrndv_trigger_of_op(struct zrndv_tx_ctx *tx, const struct zrndv_op *op);
struct zrndv_trigger *zrndv_trigger_of_recv(struct zrndv_rx_ctx *rx, const struct zrndv_recv *recv);

/* Posts the worker's triggers that are due, in order, until one is told to try again. */
void zrndv_triggers_start(struct zrndv_worker *worker);

/* fi_cancel for a triggered operation that has not started. False if there is none. */
bool zrndv_trigger_cancel(struct zrndv_ctx *ctx, void *context);
/* The same for all of the context's triggers that have not started, deferred work too. */
void zrndv_triggers_cancel_all(struct zrndv_ctx *ctx);

#endif
