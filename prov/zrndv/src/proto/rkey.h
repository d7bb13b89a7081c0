/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Registering a transfer's buffer for get and put, and the remote keys (rkeys) by which the two
 * ends reach each other's buffers. Both are kept for each rail, since each may have its own device.
 */
#ifndef ZRNDV_PROTO_RKEY_H
#define ZRNDV_PROTO_RKEY_H

#include "proto/transfer.h"

/* A header that is being made, and to which rkeys may be added. */
struct zrndv_outgoing {
	union zrndv_wire wire;
	size_t len;
};

/*
 * Registers the buffer's first `wanted` bytes on each rail that can serve `access`, which is made
 * of enum zrndv_access. If that lets the peer in, the rkeys are added to `out`. False if no rail
 * took it.
 */
bool zrndv_rkey_register(struct zrndv_transfer *transfer, unsigned int access,
			 struct zrndv_outgoing *out);
bool zrndv_rkey_is_registered(const struct zrndv_transfer *transfer);

/* Whether the frame's header ends with well-formed rkeys, or with none. */
bool zrndv_rkeys_are_valid(const struct zrndv_frame *frame);
/*
 * Keeps those rkeys, unless the transfer has some. If memory is short it has none, and copy serves.
 */
void zrndv_rkeys_keep(struct zrndv_transfer *transfer, const struct zrndv_frame *frame);

/* Finds the peer's rkey for our `link` on that rail. `rkey` may be NULL. */
bool zrndv_rkey_find(const struct zrndv_transfer *transfer, size_t rail,
		     const struct zrndv_link *link, struct zrndv_rkey *rkey);
/* Whether some rail could get from, or put to, the peer's buffer. */
bool zrndv_rkey_reaches_peer(const struct zrndv_transfer *transfer, enum zrndv_segment_kind by);

#endif
