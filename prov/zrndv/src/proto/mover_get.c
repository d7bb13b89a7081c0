/* SPDX-License-Identifier: BSD-2-Clause */
/* The get mover: the receiver reads the sender's buffer, with the rkey that the RTS brought. */
#include "proto/mover.h"

static bool get_is_possible(const struct zrndv_transfer *transfer)
{
	return zrndv_rkey_reaches_peer(transfer, ZRNDV_SEGMENT_GET);
}

/* The sender has nothing to do, and so gets no CTS. The next that it hears is the FIN. */
static bool get_start(struct zrndv_transfer *transfer)
{
	return zrndv_rkey_register(transfer, zrndv_mover_access_to_get(transfer), NULL);
}

static enum zrndv_status get_pull(struct zrndv_transfer *transfer, ssize_t *quota)
{
	return zrndv_mover_get_down_to(transfer, transfer->cts_end, quota);
}

const struct zrndv_mover_ops zrndv_mover_get = {
	.id = ZRNDV_MOVER_GET,
	.protocol = ZRNDV_GET,
	.is_possible = get_is_possible,
	.start = get_start,
	.pull = get_pull,
};
