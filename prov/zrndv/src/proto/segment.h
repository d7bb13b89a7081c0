/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Segments: the pieces of a transfer that are given to NICs. Several may be in flight at once, on
 * one link or on several. A NIC may finish one within the call, or later through
 * zrndv_segment_retire. Either way this file notes the outcome in the transfer's ranges, and
 * changes no state.
 */
#ifndef ZRNDV_PROTO_SEGMENT_H
#define ZRNDV_PROTO_SEGMENT_H

#include "proto/transfer.h"

/* How many of the transfer's segments NICs still hold. */
size_t zrndv_segments_in_flight(const struct zrndv_transfer *transfer);

/*
 * Sends one frame with the first bytes of `range`, and returns how many it took. That is 0 if the
 * link has all the segments that it may have of this transfer, and -FI_EAGAIN if the link is full.
 */
ssize_t zrndv_segment_send(struct zrndv_transfer *transfer, struct zrndv_link *link,
			   const void *header, size_t header_len, struct zrndv_range range);

/*
 * Each of these begins one segment, on a registered rail that has room, and takes it off *quota.
 * ZRNDV_IDLE means that it must wait for a segment in flight, or that it has noted a fault.
 *
 * A get takes the last bytes of `range`. A put takes the first bytes, and removes them from
 * `send.to_push`. With several rails, each takes its share; see proto/rail_share.h.
 */
enum zrndv_status zrndv_segment_get(struct zrndv_transfer *transfer, struct zrndv_range range,
				    ssize_t *quota);
enum zrndv_status zrndv_segment_put(struct zrndv_transfer *transfer, struct zrndv_range range,
				    ssize_t *quota);

/* A NIC has finished with a segment. The caller then lets the transfer's state machine advance. */
void zrndv_segment_retire(struct zrndv_segment *segment, int err);

/*
 * Takes the result of a change to one of a transfer's sets of ranges. Our own segments cannot split
 * a set too finely, so if one overflows the peer has scattered its bytes, and its connection fails.
 */
void zrndv_segment_check_ranges(struct zrndv_transfer *transfer, bool fitted);

#endif
