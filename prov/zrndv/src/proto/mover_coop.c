/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The coop mover: the sender puts the lower half while the receiver gets the upper half. Each byte
 * is copied once, and both processes' cores work on the transfer at the same time.
 */
#include "proto/mover.h"
#include "proto/takeover.h"

static bool coop_is_possible(const struct zrndv_transfer *transfer)
{
	return zrndv_mover_get.is_possible(transfer) && zrndv_mover_put.is_possible(transfer);
}

static bool coop_start(struct zrndv_transfer *transfer)
{
	size_t half = (transfer->wanted - transfer->eager_len) / 2;

	/* The receiver's half is whole words, so that the two halves do not meet within one. */
	half = half < sizeof(uint64_t) ? half : half & ~(sizeof(uint64_t) - 1);
	return zrndv_mover_send_cts(transfer, transfer->wanted - half,
				    ZRNDV_PEER_PUTS | zrndv_mover_access_to_get(transfer));
}

static enum zrndv_status coop_pull(struct zrndv_transfer *transfer, ssize_t *quota)
{
	enum zrndv_status status = zrndv_mover_get.pull(transfer, quota);

	if (status != ZRNDV_IDLE || !zrndv_takeover_is_allowed(transfer->vc))
		return status;
	return zrndv_takeover_pull(transfer, quota);
}

static enum zrndv_status coop_push(struct zrndv_transfer *transfer, ssize_t *quota)
{
	return zrndv_mover_put.push(transfer, quota);
}

const struct zrndv_mover_ops zrndv_mover_coop = {
	.id = ZRNDV_MOVER_COOP,
	.protocol = ZRNDV_COOP,
	.is_possible = coop_is_possible,
	.start = coop_start,
	.pull = coop_pull,
	.push = coop_push,
};
