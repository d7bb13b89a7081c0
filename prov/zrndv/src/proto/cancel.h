/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fi_cancel, at both ends. An operation ends with FI_ECANCELED at once, whatever its peer does:
 *
 *	a posted receive          leaves its queue; one that has been matched is not cancelled
 *	one that is still queued  is never sent
 *	a short one, sent         may still take effect; its answer is dropped when it comes
 *	a long one, begun         loses its buffer, and a CANCEL frame tells the peer. There the
 *	                          message leaves the unexpected queue, or fails its receive
 */
#ifndef ZRNDV_PROTO_CANCEL_H
#define ZRNDV_PROTO_CANCEL_H

#include "core/context.h"
#include "proto/wire.h"

/* Each ends one pending operation that has this context, and says whether it found one. */
bool zrndv_cancel_receive(struct zrndv_rx_ctx *rx, void *context);
bool zrndv_cancel_op(struct zrndv_tx_ctx *tx, void *context);
/* The same for an operation in one of a VC's lists. */
void zrndv_cancel_request(struct zrndv_tx_ctx *tx, struct zrndv_request *request);

int zrndv_cancel_on_frame(struct zrndv_vc *vc, const struct zrndv_frame *frame);

#endif
