/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A takeover. Copy and coop need the sender to keep polling. So under `auto`, where the link can
 * get, a receiver whose sender has gone off to compute gets the bytes that it was waiting for.
 */
#ifndef ZRNDV_PROTO_TAKEOVER_H
#define ZRNDV_PROTO_TAKEOVER_H
#include "proto/transfer.h"

/* Whether a receiver on this VC may take over. */
static inline bool zrndv_takeover_is_allowed(const struct zrndv_vc *vc)
{
	return vc->worker->params.mover == ZRNDV_MOVER_AUTO && vc->peer.tx &&
	       vc->peer.tx->mover != ZRNDV_MOVER_GET;
}

/* A mover's `pull`, for a receiver that has nothing to do but wait for the sender. */
enum zrndv_status zrndv_takeover_pull(struct zrndv_transfer *transfer, ssize_t *quota);

#endif
