/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The put mover: the sender writes into the receiver's buffer, with the rkey that the CTS brought.
 */
#include "proto/mover.h"

static bool put_is_possible(const struct zrndv_transfer *transfer)
{
	return transfer->vc->peer.tx && transfer->vc->peer.tx->can_put;
}

static bool put_start(struct zrndv_transfer *transfer)
{
	return zrndv_mover_send_cts(transfer, transfer->wanted, ZRNDV_PEER_PUTS);
}

/* Bytes from `put_end` upward go by copy. After a put has failed, that is all of them. */
static enum zrndv_status put_push(struct zrndv_transfer *transfer, ssize_t *quota)
{
	struct zrndv_range range =
		zrndv_ranges_first_within(&transfer->send.to_push, 0, transfer->put_end);

	if (range.from == range.to)
		return zrndv_mover_copy.push(transfer, quota);
	return zrndv_segment_put(transfer, range, quota);
}

const struct zrndv_mover_ops zrndv_mover_put = {
	.id = ZRNDV_MOVER_PUT,
	.protocol = ZRNDV_PUT,
	.is_possible = put_is_possible,
	.start = put_start,
	.push = put_push,
};
