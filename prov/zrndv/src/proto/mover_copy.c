/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The copy mover: the sender streams the bytes in DATA frames, through the NIC's own buffers. It
 * works on every link, so the other movers fall back to it.
 */
#include "proto/header.h"
#include "proto/mover.h"
#include "proto/stripe.h"
#include "proto/takeover.h"

static bool copy_is_possible(const struct zrndv_transfer *transfer)
{
	return true;
}

static bool copy_start(struct zrndv_transfer *transfer)
{
	struct zrndv_vc *vc = transfer->vc;

	/* If this registration fails there is no takeover, and nothing worse. */
	if (zrndv_takeover_is_allowed(vc) && zrndv_rkey_reaches_peer(transfer, ZRNDV_SEGMENT_GET))
		zrndv_rkey_register(transfer, zrndv_mover_access_to_get(transfer), NULL);
	/* Stripes and gets together could split the missing bytes into too many ranges. */
	if (!zrndv_rkey_is_registered(transfer) && zrndv_stripe_is_wanted(transfer))
		zrndv_stripe_begin(transfer);
	return zrndv_mover_send_cts(transfer, transfer->wanted, 0);
}

static enum zrndv_status copy_push(struct zrndv_transfer *transfer, ssize_t *quota)
{
	struct zrndv_vc *vc = transfer->vc;
	struct zrndv_range range = transfer->send.to_push.range[0];
	struct zrndv_wire_data data = { zrndv_header(vc, ZRNDV_FRAME_DATA, 0,
						     zrndv_pace(&transfer->timing.frames)),
					transfer->peer_id, range.from };
	ssize_t taken;

	if (transfer->striped)
		return zrndv_stripe_push(transfer, quota);
	/* No frame may pass the priority queue; see zrndv_progress_serve. */
	if (!STAILQ_EMPTY(&vc->priority_queue))
		return ZRNDV_BLOCKED;
	taken = zrndv_segment_send(transfer, vc->peer.tx, &data, sizeof(data), range);
	if (taken <= 0)
		return taken ? ZRNDV_BLOCKED : ZRNDV_IDLE;
	zrndv_segment_check_ranges(transfer,
				   zrndv_ranges_remove(&transfer->send.to_push, range.from,
						       range.from + (size_t)taken));
	transfer->send.pushed += (size_t)taken;
	*quota -= taken;
	return ZRNDV_RUNNABLE;
}

const struct zrndv_mover_ops zrndv_mover_copy = {
	.id = ZRNDV_MOVER_COPY,
	.protocol = ZRNDV_GET, /* that of a takeover */
	.is_possible = copy_is_possible,
	.start = copy_start,
	.pull = zrndv_takeover_pull,
	.push = copy_push,
};
