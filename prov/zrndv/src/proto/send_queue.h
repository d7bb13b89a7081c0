/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A VC's send queue: our operations that could not take the short cut, in the order of posting. One
 * leaves it once its header and any eager fragments have gone, so nothing overtakes those.
 */
#ifndef ZRNDV_PROTO_SEND_QUEUE_H
#define ZRNDV_PROTO_SEND_QUEUE_H

#include "core/context.h"

/* Copies the operation into a request at the end of the queue. -FI_ENOMEM leaves no trace. */
int zrndv_send_queue_add(struct zrndv_vc *vc, const struct zrndv_op *op);

/*
 * Whether the first has FI_FENCE and waits for earlier ones, which may in turn wait for the
 * program.
 */
bool zrndv_send_queue_is_fenced(const struct zrndv_vc *vc);

/* The queue's turn with the arbiter. */
enum zrndv_status zrndv_send_queue_serve(struct zrndv_vc *vc, ssize_t *quota);

/* The `done` of zrndv_nic_callbacks, for work that is direct. */
void zrndv_send_queue_direct_done(struct zrndv_nic_work *work, int err);

/*
 * Ends an operation that is queued, in flight or has a transfer. It sends nothing: if the state was
 * ZRNDV_OP_SENDING_EAGER and the connection goes on, the caller must send a frame with ZRNDV_CUT.
 */
void zrndv_send_queue_fail(struct zrndv_request *request, int err);
/* Does that to all of a VC's, and ends its direct ones. The connection is over. */
void zrndv_send_queue_fail_all(struct zrndv_vc *vc, int err);
/* For closing and fi_shutdown: does it to all but the injected ones that would report nothing,
 * which the program takes to have gone. */
void zrndv_send_queue_keep_injected(struct zrndv_vc *vc);

#endif
