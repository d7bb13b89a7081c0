/* SPDX-License-Identifier: BSD-2-Clause */
/* The protocols as a whole: how they start on an endpoint, lose a peer, and stop. */
#ifndef ZRNDV_PROTO_ENGINE_H
#define ZRNDV_PROTO_ENGINE_H

#include "core/ep.h"

/* Opens the connection manager. Call zrndv_engine_close whatever this returns. */
int zrndv_engine_open(struct zrndv_ep *ep, const void *key, size_t key_len);

/*
 * Gives up the work in hand, so that no buffer of the program's is touched again. No CQ or
 * counter is bound any more, so nothing is reported.
 */
void zrndv_engine_stop(struct zrndv_ep *ep);

/* After that: one step towards sending what the program was told had gone. True when it has. */
bool zrndv_engine_linger(struct zrndv_ep *ep);

void zrndv_engine_close(struct zrndv_ep *ep);

#endif
