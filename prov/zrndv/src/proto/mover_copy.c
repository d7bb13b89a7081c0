/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The copy mover: the sender streams the bytes in DATA frames, through the NIC's own buffers. It
 * works on every link, so the other movers fall back to it.
 */
#include "proto/header.h"
#include "proto/mover.h"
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
	return zrndv_mover_send_cts(transfer, transfer->wanted, 0);
}

/*
 * The first rail works upward from the lowest byte, and another downward from the highest. Each
 * thus sends one unbroken run however their speeds differ, and they meet wherever those decide.
 */
static struct zrndv_range next_range(const struct zrndv_transfer *transfer, size_t rail,
				     const struct zrndv_link *link)
{
	struct zrndv_range range = zrndv_ranges_last(&transfer->send.to_push);

	if (!rail)
		return transfer->send.to_push.range[0];
	/* A read's eager bytes must not overtake its READ_RTS, which goes by the first rail. */
	range.from = zrndv_max(range.from, zrndv_min(range.to, transfer->eager_len));
	range.from = range.to - zrndv_min(range.to - range.from, link->segment);
	return range;
}

static enum zrndv_status push_on(struct zrndv_transfer *transfer, size_t rail, ssize_t *quota)
{
	struct zrndv_vc *vc = transfer->vc;
	struct zrndv_link *link = zrndv_peer_rail(&vc->peer, rail);
	struct zrndv_wire_data data = { zrndv_header(vc, ZRNDV_FRAME_DATA, 0,
						     zrndv_pace(&transfer->timing.frames)),
					transfer->peer_id, 0 };
	struct zrndv_range range;
	ssize_t taken;

	if (!link || !transfer->send.to_push.count)
		return ZRNDV_IDLE;
	range = next_range(transfer, rail, link);
	if (range.from == range.to)
		return ZRNDV_IDLE;
	data.offset = range.from;
	taken = zrndv_segment_send(transfer, link, &data, sizeof(data), range);
	if (taken <= 0)
		return taken ? ZRNDV_BLOCKED : ZRNDV_IDLE;
	zrndv_segment_check_ranges(transfer,
				   zrndv_ranges_remove(&transfer->send.to_push, range.from,
						       range.from + (size_t)taken));
	transfer->send.pushed += (size_t)taken;
	*quota -= taken;
	return ZRNDV_RUNNABLE;
}

static enum zrndv_status copy_push(struct zrndv_transfer *transfer, ssize_t *quota)
{
	enum zrndv_status status = ZRNDV_IDLE;

	/* No frame may pass the priority queue; see zrndv_progress_serve. */
	if (!STAILQ_EMPTY(&transfer->vc->priority_queue))
		return ZRNDV_BLOCKED;
	for (size_t rail = 0; rail < ZRNDV_RAILS_MAX; rail++)
		status = zrndv_max(status, push_on(transfer, rail, quota));
	return status;
}

const struct zrndv_mover_ops zrndv_mover_copy = {
	.id = ZRNDV_MOVER_COPY,
	.protocol = ZRNDV_GET, /* that of a takeover */
	.is_possible = copy_is_possible,
	.start = copy_start,
	.pull = zrndv_takeover_pull,
	.push = copy_push,
};
