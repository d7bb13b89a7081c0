/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * FI_PEEK, FI_CLAIM and FI_DISCARD: looking into the unexpected queue, and reserving or dropping a
 * message there. Each call takes over a receive that is filled in but not posted, even on failure.
 */
#ifndef ZRNDV_PROTO_PROBE_H
#define ZRNDV_PROTO_PROBE_H

#include "core/context.h"

/* `from` is NULL for any source. */
int zrndv_probe_peek(struct zrndv_rx_ctx *rx, struct zrndv_request *receive, struct zrndv_vc *from);
/* Receives, or discards, the message that an earlier peek claimed under the same context. */
int zrndv_probe_claim(struct zrndv_rx_ctx *rx, struct zrndv_request *receive);

/* For closing, once no transfer is left. */
void zrndv_probe_drop_claims(struct zrndv_rx_ctx *rx);

#endif
