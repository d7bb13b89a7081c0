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

#include "core/ep.h"
#include "proto/wire.h"

/* Ends one operation that has this context, if there is one: a receive rather than another. */
void zrndv_cancel(struct zrndv_ep *ep, void *context);

int zrndv_cancel_on_frame(struct zrndv_vc *vc, const struct zrndv_frame *frame);

#endif
