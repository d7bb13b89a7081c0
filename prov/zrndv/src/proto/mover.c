/* SPDX-License-Identifier: BSD-2-Clause */
/* What several movers share: sending the CTS, and choosing the next bytes to get. */
#include "proto/mover.h"

#include "proto/header.h"

bool zrndv_mover_send_cts(struct zrndv_transfer *transfer, size_t end, unsigned int access)
{
	unsigned int flags = (transfer->timing.on ? ZRNDV_TIMED : 0) |
			     (transfer->timing.invites ? ZRNDV_TRIAL : 0) |
			     (transfer->striped ? ZRNDV_STRIPE : 0);
	struct zrndv_outgoing out;

	assert(transfer->cts_end <= end && end <= transfer->wanted);
	out.wire.cts = (struct zrndv_wire_cts){ zrndv_header(transfer->vc, ZRNDV_FRAME_CTS, flags,
							     transfer->mover->id),
						transfer->peer_id, transfer->id, end };
	out.len = sizeof(out.wire.cts);
	if (access && !zrndv_rkey_register(transfer, access, &out))
		return false;
	zrndv_segment_check_ranges(
		transfer, zrndv_ranges_add(&transfer->recv.awaited, transfer->cts_end, end));
	transfer->cts_end = end;
	if (access & ZRNDV_PEER_PUTS)
		transfer->put_end = end;
	zrndv_vc_send_priority(transfer->vc, &out.wire, out.len, NULL);
	return true;
}

static enum zrndv_status get(struct zrndv_transfer *transfer, struct zrndv_range range,
			     ssize_t *quota)
{
	uint64_t start = transfer->timing.on ? zrndv_now() : 0;
	enum zrndv_status status = zrndv_segment_get(transfer, range, quota);

	if (start)
		transfer->timing.pull_time += zrndv_now() - start;
	return status;
}

/* The highest part of `range` that no get in flight covers. It may be empty. */
static struct zrndv_range highest_unclaimed(const struct zrndv_transfer *transfer,
					    struct zrndv_range range)
{
	struct zrndv_ranges unclaimed = { range.from < range.to, { range } };

	for (size_t i = 0; i < zrndv_transfer_segments(transfer); i++) {
		const struct zrndv_segment *segment = zrndv_transfer_segment(transfer, i);

		/* There are fewer segments than a set has ranges, so this always fits. */
		if (segment->work.pending)
			zrndv_ranges_remove(&unclaimed, segment->from, segment->to);
	}
	return unclaimed.count ? zrndv_ranges_last(&unclaimed) : (struct zrndv_range){ 0 };
}

enum zrndv_status zrndv_mover_get_down_to(struct zrndv_transfer *transfer, size_t floor,
					  ssize_t *quota)
{
	const struct zrndv_receiver *recv = &transfer->recv;

	for (size_t i = recv->missing.count; i--;) {
		struct zrndv_range range = { zrndv_max(recv->missing.range[i].from, floor),
					     recv->missing.range[i].to };

		range = highest_unclaimed(transfer, range);
		if (range.from < range.to)
			return get(transfer, range, quota);
	}
	return ZRNDV_IDLE;
}
