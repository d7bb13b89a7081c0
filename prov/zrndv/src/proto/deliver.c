/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/deliver.h"

#include "proto/bulk.h"
#include "proto/cancel.h"
#include "proto/message.h"
#include "proto/shortage.h"
#include "proto/sink.h"
#include "proto/source.h"
#include "proto/target.h"

#define ANY SIZE_MAX

static int on_ack(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	return 0;
}

static const struct shape {
	int (*handle)(struct zrndv_vc *vc, const struct zrndv_frame *frame);
	size_t header_len; /* before any ranges, extension or descriptor */
	size_t payload_max;
} shapes[ZRNDV_OPCODES] = {
	[ZRNDV_OP_SEND] = { zrndv_message_on_send, sizeof(struct zrndv_wire_send),
			    ZRNDV_WHOLE_MAX },
	[ZRNDV_OP_WRITE] = { zrndv_target_on_rma, ZRNDV_RMA_SIZE(0), ZRNDV_WHOLE_MAX },
	[ZRNDV_OP_READ] = { zrndv_target_on_rma, ZRNDV_RMA_SIZE(0), 0 },
	[ZRNDV_OP_ATOMIC] = { zrndv_target_on_rma, ZRNDV_RMA_SIZE(0), ZRNDV_WHOLE_MAX },
	[ZRNDV_OP_HEAD] = { zrndv_bulk_on_head, sizeof(struct zrndv_header), ANY },
	[ZRNDV_OP_DATA] = { zrndv_bulk_on_data, sizeof(struct zrndv_wire_data), ANY },
	[ZRNDV_OP_OFFER] = { zrndv_sink_on_offer, sizeof(struct zrndv_wire_offer), 0 },
	[ZRNDV_OP_PULL] = { zrndv_source_on_pull, sizeof(struct zrndv_wire_pull), 0 },
	[ZRNDV_OP_DONE] = { zrndv_transfer_on_done, sizeof(struct zrndv_wire_done), 0 },
	[ZRNDV_OP_RESULT] = { zrndv_flow_on_result, sizeof(struct zrndv_header), ZRNDV_WHOLE_MAX },
	[ZRNDV_OP_ACK] = { on_ack, sizeof(struct zrndv_header), 0 },
	[ZRNDV_OP_CREDIT] = { zrndv_credit_on_frame, sizeof(struct zrndv_wire_credit), 0 },
	[ZRNDV_OP_CANCEL] = { zrndv_cancel_on_frame, sizeof(struct zrndv_wire_cancel), 0 },
};

static bool has_shape(const struct zrndv_vc *vc, struct zrndv_frame *frame)
{
	const struct zrndv_header *header = &frame->wire.header;
	size_t ranges = ZRNDV_ARG_RANGES(header->arg);

	if (header->opcode >= ZRNDV_OPCODES || frame->len > shapes[header->opcode].payload_max)
		return false;
	frame->fixed_len = shapes[header->opcode].header_len;
	if (header->opcode <= ZRNDV_OP_ATOMIC) {
		if (vc->flow.head_left || ranges > ZRNDV_IOV_MAX)
			return false;
		frame->fixed_len += ranges * sizeof(struct fi_rma_iov);
	}
	return frame->header_len >= frame->fixed_len;
}

/* The charge of an operation that its handler has found to be well formed. */
static size_t charge_of(const struct zrndv_frame *frame)
{
	const struct zrndv_header *header = &frame->wire.header;
	struct zrndv_wire_long extension;
	size_t asked = 0;

	if (header->flags & ZRNDV_LONG) {
		memcpy(&extension, frame->wire.bytes + frame->fixed_len, sizeof(extension));
		return zrndv_charge_long(header->opcode == ZRNDV_OP_SEND ? extension.head : 0);
	}
	if (header->opcode == ZRNDV_OP_READ ||
	    (header->opcode == ZRNDV_OP_ATOMIC && header->flags & ZRNDV_FETCH))
		for (size_t i = 0; i < ZRNDV_ARG_RANGES(header->arg); i++)
			asked += frame->wire.rma.range[i].len;
	return ZRNDV_CHARGE_SHORT + frame->len + zrndv_min(asked, ZRNDV_WHOLE_MAX);
}

int zrndv_deliver_any(struct zrndv_link *link, const void *header, size_t header_len,
		      const void *payload, size_t have, size_t len)
{
	struct zrndv_vc *vc = zrndv_vc_of(link->owner);
	struct zrndv_frame frame;
	int err;

	frame.transport = link->transport;
	frame.payload = payload;
	frame.have = have;
	frame.len = len;
	frame.header_len = header_len;
	/* A NIC delivers a header of one word at the least. */
	memcpy(frame.wire.bytes, header, sizeof(uint64_t));
	for (size_t at = sizeof(uint64_t); at < header_len; at += sizeof(uint64_t))
		memcpy(frame.wire.bytes + at, (const char *)header + at, sizeof(uint64_t));

	/* All that a closing endpoint still needs is credit for its last injected messages. */
	if (zrndv_unlikely(vc->ep->closing) && frame.wire.header.opcode != ZRNDV_OP_CREDIT) {
		zrndv_credit_waive(vc);
		return 0;
	}
	if (!has_shape(vc, &frame) || (!TAILQ_EMPTY(&vc->unacked) && !vc->ep->closing &&
				       zrndv_flow_on_ack(vc, frame.wire.header.ack)))
		return -EPROTO;
	err = shapes[frame.wire.header.opcode].handle(vc, &frame);
	if (err)
		return err == -FI_ENOMEM ? zrndv_shortage_defer_frame(vc) : err;
	return frame.wire.header.opcode <= ZRNDV_OP_ATOMIC ?
		       zrndv_credit_charge(vc, charge_of(&frame)) :
		       0;
}
