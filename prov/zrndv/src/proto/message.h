/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A message that arrives: it is matched with a posted receive, or joins the unexpected queue.
 *
 * zrndv_message_on_short is the only code that takes in a message of one frame, short or medium. It
 * is inline, and so is its commonest case: a plain receive that has room, and a CQ that has room
 * too.
 */
#ifndef ZRNDV_PROTO_MESSAGE_H
#define ZRNDV_PROTO_MESSAGE_H

#include "base/copy.h"
#include "proto/ack.h"
#include "proto/credit.h"
#include "proto/receive.h"
#include "proto/short.h"

/*
 * The other cases, given the receive that matches or NULL. It returns -FI_EAGAIN to leave the
 * message in the NIC for now, and -FI_ENOMEM if there is no memory for it.
 */
int zrndv_message_take_short(struct zrndv_vc *vc, const struct zrndv_envelope *envelope,
			     const void *payload, struct zrndv_request *posted);

/*
 * `flags` are those of the frame's header, which has been checked. `send` is where the NIC has that
 * header. A local peer could change it meanwhile, so each field is read once.
 */
ZRNDV_INLINE int zrndv_message_on_short(struct zrndv_link *link, struct zrndv_vc *vc,
					unsigned int flags, const char *send, const void *payload,
					size_t len)
{
	struct zrndv_worker *worker = vc->worker;
	struct zrndv_rx_ctx *rx = vc->rx;
	struct zrndv_match_queues *queues = zrndv_match_queues(rx, flags & ZRNDV_TAGGED);
	struct zrndv_request *receive;
	uint64_t tag = 0, data = 0;

	if (flags & ZRNDV_TAGGED)
		memcpy(&tag, send + offsetof(struct zrndv_wire_send, tag), sizeof(tag));
	if (flags & ZRNDV_CQ_DATA)
		memcpy(&data, send + offsetof(struct zrndv_wire_send, data), sizeof(data));
	receive = zrndv_posted_find(&queues->posted, vc, tag);
	if (zrndv_likely(receive && !(receive->flags & (FI_MULTI_RECV | FI_TRIGGER)) &&
			 len <= receive->buffer.len && !(rx->ctx.caps & FI_SOURCE_ERR) &&
			 zrndv_can_complete_now(&rx->ctx, receive->flags))) {
		uint64_t kind =
			receive->result.flags | (flags & ZRNDV_CQ_DATA ? FI_REMOTE_CQ_DATA : 0);

		zrndv_copy_out_short(zrndv_buffer_span(&receive->buffer, len), payload);
		zrndv_complete_now(&rx->ctx, FI_RECV, receive->flags,
				   (struct fi_cq_tagged_entry){ receive->result.op_context, kind,
								len, NULL, data, tag },
				   zrndv_rx_source(rx, vc));
		zrndv_receive_dequeue(queues, receive);
		zrndv_request_put(&worker->requests, receive);
		zrndv_receive_expect_another(worker, vc);
	} else {
		struct zrndv_envelope envelope = { tag, data, len, flags & ZRNDV_TAGGED,
						   flags & ZRNDV_CQ_DATA };
		int err = zrndv_message_take_short(vc, &envelope, payload, receive);

		if (err)
			return err;
	}
	zrndv_count_short(worker, link->transport, FI_RECV, len);
	zrndv_ack_count_received(vc, flags & ZRNDV_WANT_ACK);
	return zrndv_credit_charge(vc, ZRNDV_CHARGE_SHORT + len);
}

/* A medium or a long SEND. It returns what zrndv_message_take_short does, or -EPROTO. */
int zrndv_message_on_frame(struct zrndv_vc *vc, const struct zrndv_frame *frame);

#endif
