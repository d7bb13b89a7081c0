/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What happens when the process has no memory for a peer's operations. At first the peer only
 * waits, since the program may be about to receive some messages and so free some. If that does
 * not happen the connection fails, because the program may be waiting for that very peer.
 */
#ifndef ZRNDV_PROTO_SHORTAGE_H
#define ZRNDV_PROTO_SHORTAGE_H

#include "core/context.h"

/* There was no memory for the peer's next frame. Returns what zrndv_dispatch should. */
int zrndv_shortage_defer_frame(struct zrndv_vc *vc);

/* Looks after the throttled peers: gives them credit if there is room again, or gives up. */
void zrndv_shortage_tick(struct zrndv_rx_ctx *rx, uint64_t now);

#endif
