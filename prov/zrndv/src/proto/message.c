/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/message.h"

#include "base/copy.h"
#include "proto/op.h"
#include "proto/sink.h"
#include "proto/unexpected.h"

static int take_short(struct zrndv_vc *vc, const struct zrndv_frame *frame,
		      const struct zrndv_envelope *envelope, struct zrndv_request *receive)
{
	if (receive) {
		zrndv_copy_out_short(
			zrndv_request_span(receive, 0, zrndv_min(frame->len, receive->len)),
			frame->payload);
		zrndv_receive_complete(vc->ep, receive, vc, frame->len);
	} else if (zrndv_unexpected_keep_short(vc, frame, envelope)) {
		return -FI_ENOMEM;
	}
	zrndv_count_short(vc->ep, frame->transport, FI_RECV, frame->len);
	zrndv_flow_received(vc, frame->wire.header.flags & ZRNDV_WANT_ACK);
	return 0;
}

static int take_long(struct zrndv_vc *vc, const struct zrndv_frame *frame,
		     const struct zrndv_envelope *envelope, const struct zrndv_wire_long *source,
		     struct zrndv_request *receive)
{
	if (receive) {
		zrndv_sink_begin(vc, receive, frame, source);
		zrndv_sink_start(receive);
	} else if (zrndv_unexpected_keep_long(vc, frame, envelope, source)) {
		return -FI_ENOMEM;
	}
	zrndv_credit_note_long_message(vc, source->head);
	zrndv_flow_received(vc, false);
	return 0;
}

int zrndv_message_on_send(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_send *send = &frame->wire.send;
	bool tagged = send->header.flags & ZRNDV_TAGGED, is_long = send->header.flags & ZRNDV_LONG;
	struct zrndv_envelope envelope = { tagged ? send->tag : 0, send->data,
					   send->header.flags & ZRNDV_CQ_DATA, frame->len };
	struct zrndv_ep *ep = vc->ep;
	struct zrndv_wire_long source;
	struct zrndv_request *receive;

	if (is_long) {
		if (zrndv_long_read(frame, &source) || !zrndv_credit_allows_eager(vc, source.head))
			return -EPROTO;
		envelope.len = source.len;
	}
	receive = zrndv_posted_find(&zrndv_inbox(ep, tagged)->posted, vc, envelope.tag);
	if (receive) {
		receive = zrndv_receive_match(ep, receive, &envelope);
		if (!receive)
			return -FI_ENOMEM;
	} else if (ep->polls <= vc->patient_until && !vc->peer.err) {
		return -FI_EAGAIN;
	}
	return is_long ? take_long(vc, frame, &envelope, &source, receive) :
			 take_short(vc, frame, &envelope, receive);
}
