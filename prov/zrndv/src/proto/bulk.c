/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/bulk.h"

#include "base/copy.h"
#include "proto/sink.h"

/* The sink of the frame that is arriving. It is looked for each time, since it may have ended. */
static struct zrndv_request *current_sink(struct zrndv_vc *vc)
{
	if (vc->flow.frame_is_head)
		return vc->flow.head_sink;
	return zrndv_transfer_find(vc, vc->flow.frame_id, ZRNDV_SINK);
}

/* Where the next bytes go. Those that are cut off, or were got already, go nowhere. */
static struct zrndv_span next_span(const struct zrndv_request *sink, size_t len)
{
	if (!sink || sink->transfer.front >= sink->transfer.back)
		return (struct zrndv_span){ 0 };
	return zrndv_request_span(sink, sink->transfer.front,
				  zrndv_min(sink->transfer.front + len, sink->transfer.back));
}

static void count_in(struct zrndv_vc *vc, struct zrndv_request *sink, size_t len)
{
	struct zrndv_flow *flow = &vc->flow;

	flow->heard = true;
	if (flow->frame_is_head) {
		flow->head_left -= len;
		if (sink && !flow->head_left) {
			flow->head_sink = NULL;
			sink->transfer.in_order = false;
		}
	}
	if (sink) {
		sink->transfer.front += len;
		zrndv_sink_advance(sink);
	}
}

/* Stores the streamed bytes, but for those which a get had stored before it failed. */
static void store_in_region(const struct zrndv_request *sink, struct zrndv_span to,
			    const char *bytes)
{
	const struct zrndv_nic_work *failed = &sink->transfer.work;
	size_t start = to.offset, end = start + to.len;

	if (zrndv_unlikely(start < failed->landed_to && failed->landed_from < end)) {
		to.len = zrndv_max(start, failed->landed_from) - start;
		zrndv_copy_out_once(&to, bytes);
		to.offset = zrndv_min(end, failed->landed_to);
		to.len = end - to.offset;
		bytes += to.offset - start;
	}
	zrndv_copy_out_once(&to, bytes);
}

static int take(struct zrndv_vc *vc, struct zrndv_request *sink, const struct zrndv_frame *frame)
{
	struct zrndv_span to = next_span(sink, frame->have);

	if (to.len && zrndv_sink_is_watched(sink))
		store_in_region(sink, to, frame->payload);
	else
		zrndv_copy_out(&to, frame->payload);
	count_in(vc, sink, frame->have);
	return 0;
}

int zrndv_bulk_on_head(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	struct zrndv_flow *flow = &vc->flow;

	if (frame->wire.header.flags & ZRNDV_CUT) {
		if (frame->len)
			return -EPROTO;
		flow->head_left = 0;
		if (flow->head_sink)
			zrndv_transfer_end(flow->head_sink, -FI_ESHUTDOWN);
		return 0;
	}
	if (frame->len > flow->head_left)
		return -EPROTO;
	flow->frame_is_head = true;
	return take(vc, flow->head_sink, frame);
}

int zrndv_bulk_on_data(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_data *data = &frame->wire.data;
	struct zrndv_request *sink = zrndv_transfer_find(vc, data->id, ZRNDV_SINK);
	struct zrndv_transfer *transfer;

	vc->flow.frame_is_head = false;
	vc->flow.frame_id = sink ? data->id : 0;
	if (!sink)
		return 0;
	transfer = &sink->transfer;
	if (transfer->in_order)
		return -EPROTO;
	if (data->header.flags & ZRNDV_PLACED) {
		if (frame->len || data->offset < transfer->front ||
		    data->offset > transfer->put_limit)
			return -EPROTO;
		transfer->put += data->offset - transfer->front;
		count_in(vc, sink, data->offset - transfer->front);
		return 0;
	}
	if (data->offset != transfer->front || frame->len > transfer->limit - transfer->front)
		return -EPROTO;
	return take(vc, sink, frame);
}

struct zrndv_span zrndv_bulk_place(struct zrndv_link *link, size_t len)
{
	return next_span(current_sink(zrndv_vc_of(link->owner)), len);
}

void zrndv_bulk_placed(struct zrndv_link *link, size_t len)
{
	struct zrndv_vc *vc = zrndv_vc_of(link->owner);

	/* A closing endpoint drops every frame, and so expects no head. */
	if (!vc->ep->closing)
		count_in(vc, current_sink(vc), len);
}
