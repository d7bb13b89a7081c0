/* SPDX-License-Identifier: BSD-2-Clause */
/* The table of what each kind of frame may look like, and of the handler that takes it. */
#include "proto/dispatch.h"

#include "proto/cancel.h"
#include "proto/grant.h"
#include "proto/payload.h"
#include "proto/receiver.h"
#include "proto/sender.h"
#include "proto/share.h"
#include "proto/stripe.h"
#include "proto/target.h"

#define ANY_LENGTH SIZE_MAX
#define ANY_ARG 0xffff
#define RANGES ZRNDV_ARG(15, 0, 0)
#define RMA_FLAGS (ZRNDV_WANT_GRANT | ZRNDV_RECALLED | ZRNDV_SHARE)
#define OP_FLAGS (ZRNDV_CQ_DATA | ZRNDV_WANT_ACK)

static int on_ack(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	return 0;
}

static const struct form {
	int (*handle)(struct zrndv_vc *vc, const struct zrndv_frame *frame);
	size_t header_len; /* before any ranges, zrndv_wire_long or rkeys */
	size_t payload_max;
	uint8_t flags; /* those that may be set */
	uint16_t arg;  /* the bits that may be set */
} forms[ZRNDV_OPCODES] = {
	[ZRNDV_FRAME_SEND] = { zrndv_message_on_frame, sizeof(struct zrndv_wire_send),
			       ZRNDV_MEDIUM_MAX,
			       OP_FLAGS | ZRNDV_TAGGED | ZRNDV_LONG | ZRNDV_RTS | ZRNDV_WANT_MATCH,
			       0 },
	[ZRNDV_FRAME_WRITE] = { zrndv_target_on_rma, ZRNDV_RMA_SIZE(0), ZRNDV_SHORT_MAX,
				OP_FLAGS | RMA_FLAGS | ZRNDV_LONG | ZRNDV_RTS, RANGES },
	[ZRNDV_FRAME_READ] = { zrndv_target_on_rma, ZRNDV_RMA_SIZE(0), ZRNDV_RKEY_MAX,
			       RMA_FLAGS | ZRNDV_LONG, RANGES },
	[ZRNDV_FRAME_ATOMIC] = { zrndv_target_on_rma, ZRNDV_RMA_SIZE(0), ZRNDV_SHORT_MAX,
				 OP_FLAGS | ZRNDV_FETCH, ANY_ARG },
	[ZRNDV_FRAME_EAGER] = { zrndv_payload_on_eager, sizeof(struct zrndv_header), ANY_LENGTH,
				ZRNDV_CUT, 0 },
	[ZRNDV_FRAME_DATA] = { zrndv_payload_on_data, sizeof(struct zrndv_wire_data), ANY_LENGTH,
			       ZRNDV_WANT_RECEIPT, ANY_ARG },
	[ZRNDV_FRAME_READ_RTS] = { zrndv_receiver_on_read_rts,
				   offsetof(struct zrndv_wire_read_rts, sender), 0, ZRNDV_RTS, 0 },
	[ZRNDV_FRAME_CTS] = { zrndv_sender_on_cts, sizeof(struct zrndv_wire_cts), 0,
			      ZRNDV_TIMED | ZRNDV_TRIAL | ZRNDV_STRIPE, ANY_ARG },
	[ZRNDV_FRAME_FIN] = { zrndv_sender_on_fin, sizeof(struct zrndv_wire_fin), 0, 0, ANY_ARG },
	[ZRNDV_FRAME_RESULT] = { zrndv_ack_on_result, sizeof(struct zrndv_header), ZRNDV_SHORT_MAX,
				 ZRNDV_OF_ATOMIC, ANY_ARG },
	[ZRNDV_FRAME_ACK] = { on_ack, sizeof(struct zrndv_header), 0, 0, 0 },
	[ZRNDV_FRAME_CREDIT] = { zrndv_credit_on_frame, sizeof(struct zrndv_wire_credit), 0, 0, 0 },
	[ZRNDV_FRAME_CANCEL] = { zrndv_cancel_on_frame, sizeof(struct zrndv_wire_cancel), 0,
				 ZRNDV_CUT, 0 },
	[ZRNDV_FRAME_RECEIPT] = { zrndv_stripe_on_receipt, sizeof(struct zrndv_wire_data), 0, 0,
				  ANY_ARG },
	[ZRNDV_FRAME_PUT_DONE] = { zrndv_payload_on_put_done, sizeof(struct zrndv_wire_put_done), 0,
				   0, ANY_ARG },
	[ZRNDV_FRAME_SHARE_DONE] = { zrndv_share_on_done, sizeof(struct zrndv_wire_share_done), 0,
				     ZRNDV_STORED_SOME, ANY_ARG },
	[ZRNDV_FRAME_GRANT] = { zrndv_grant_on_frame, sizeof(struct zrndv_wire_grant),
				ZRNDV_RKEY_MAX, ZRNDV_MAY_READ | ZRNDV_MAY_WRITE | ZRNDV_REVOKED,
				ANY_ARG },
};

/* Reads the zrndv_wire_long at `rkeys_at`, moves that past it, and checks it. */
static bool read_long_op(struct zrndv_frame *frame)
{
	const struct zrndv_header *header = &frame->wire.header;
	struct zrndv_wire_long *long_op = &frame->long_op;

	if (frame->len || frame->header_len < frame->rkeys_at + sizeof(*long_op))
		return false;
	memcpy(long_op, frame->wire.bytes + frame->rkeys_at, sizeof(*long_op));
	frame->rkeys_at += sizeof(*long_op);
	if (header->opcode == ZRNDV_FRAME_READ)
		return !long_op->eager_len;
	return header->flags & ZRNDV_RTS ? long_op->eager_len <= long_op->len :
					   long_op->eager_len == long_op->len;
}

/* Also sets the frame's `long_op` and `rkeys_at`. */
static bool is_well_formed(const struct zrndv_vc *vc, struct zrndv_frame *frame)
{
	const struct zrndv_header *header = &frame->wire.header;
	const struct form *form;

	if (header->opcode >= ZRNDV_OPCODES || !forms[header->opcode].handle)
		return false;
	form = &forms[header->opcode];
	if (frame->len > form->payload_max || header->flags & ~form->flags ||
	    header->arg & ~form->arg)
		return false;
	frame->rkeys_at = form->header_len;
	if (header->opcode <= ZRNDV_FRAME_ATOMIC) {
		/* No operation may come between a long one and the last of its eager fragments. */
		if (vc->streams.eager_left || ZRNDV_ARG_RANGES(header->arg) > ZRNDV_IOV_MAX)
			return false;
		frame->rkeys_at += ZRNDV_ARG_RANGES(header->arg) * sizeof(struct fi_rma_iov);
	}
	if (header->flags & ZRNDV_LONG || header->opcode == ZRNDV_FRAME_READ_RTS) {
		if (header->flags & ZRNDV_RECALLED || !read_long_op(frame))
			return false;
	} else if (header->flags & ZRNDV_RTS) {
		return false;
	}
	if (header->flags & ZRNDV_RTS || header->opcode == ZRNDV_FRAME_CTS)
		return zrndv_rkeys_are_valid(frame);
	return frame->header_len == frame->rkeys_at;
}

/* A recall never changes the opcode. */
static bool may_be_recalled(const struct zrndv_header *header)
{
	return header->opcode == ZRNDV_FRAME_WRITE || header->opcode == ZRNDV_FRAME_READ;
}

int zrndv_dispatch_other(struct zrndv_link *link, const void *header, size_t header_len,
			 const void *payload, size_t have, size_t len)
{
	struct zrndv_vc *vc = zrndv_vc_of(link->owner);
	struct zrndv_frame frame;
	int err;

	assert(zrndv_header_len_is_valid(header_len) && have <= len);
	if (link->needs_hold && may_be_recalled(header) && (err = link->ops->hold(link)))
		return err;
	frame.link = link;
	frame.payload = payload;
	frame.have = have;
	frame.len = len;
	frame.header_len = header_len;
	/* Word by word: headers are short, and a call of memcpy would cost more than the copy. */
	memcpy(frame.wire.bytes, header, sizeof(uint64_t));
	for (size_t at = sizeof(uint64_t); at < header_len; at += sizeof(uint64_t))
		memcpy(frame.wire.bytes + at, (const char *)header + at, sizeof(uint64_t));

	/* All that a closing worker still needs is credit for its last injected messages. */
	if (zrndv_unlikely(vc->worker->closing) && frame.wire.header.opcode != ZRNDV_FRAME_CREDIT) {
		/* A direct operation must not pass this frame, which now looks as if taken in. */
		zrndv_grant_publish(vc);
		zrndv_credit_waive(vc);
		return 0;
	}
	if (!is_well_formed(vc, &frame))
		return -EPROTO;
	/*
	 * DATA may come by another rail, ahead of a RESULT that its `ack` would then report as
	 * done.
	 */
	if (frame.wire.header.opcode != ZRNDV_FRAME_DATA) {
		/* A RESULT answers the operation after its `ack`, so that one was taken in too. */
		vc->direct.ack =
			frame.wire.header.ack + (frame.wire.header.opcode == ZRNDV_FRAME_RESULT);
		if (!TAILQ_EMPTY(&vc->unacked) && zrndv_ack_on_header(vc, frame.wire.header.ack))
			return -EPROTO;
	}
	err = forms[frame.wire.header.opcode].handle(vc, &frame);
	return err == -FI_ENOMEM ? zrndv_shortage_defer_frame(vc) : err;
}
