/* SPDX-License-Identifier: BSD-2-Clause */
/* Sending acknowledgements, and completing the short operations that the peer answers. */
#include "proto/ack.h"

#include "base/copy.h"
#include "core/complete.h"
#include "proto/header.h"

bool zrndv_ack_send_due(struct zrndv_vc *vc)
{
	struct zrndv_credit *credit = &vc->credit;
	/* An ACK is just the header of this. */
	struct zrndv_wire_credit frame = {
		zrndv_header(vc, credit->due ? ZRNDV_FRAME_CREDIT : ZRNDV_FRAME_ACK, 0, 0),
		credit->next_limit,
		credit->next_eager_limit,
	};

	assert(STAILQ_EMPTY(&vc->priority_queue));
	if (!credit->due && !vc->streams.ack_due)
		return true;
	if (zrndv_vc_send_on(vc, vc->peer.tx, &frame,
			     credit->due ? sizeof(frame) : sizeof(frame.header),
			     &(struct zrndv_span){ 0 }, NULL) < 0)
		return false;
	credit->receive_limit = credit->next_limit;
	vc->streams.ack_due = credit->due = false;
	return true;
}

static void complete(struct zrndv_vc *vc, struct zrndv_request *request, int err)
{
	assert(request->kind == ZRNDV_REQUEST_OP && request->op.state == ZRNDV_OP_UNACKED);
	request->err = err;
	TAILQ_REMOVE(&vc->unacked, request, entry);
	zrndv_complete(&vc->tx->ctx, request, vc);
	/* A fence may have been waiting for the last of them. */
	if (TAILQ_EMPTY(&vc->unacked) && !TAILQ_EMPTY(&vc->send_queue))
		zrndv_vc_schedule(vc);
}

int zrndv_ack_on_header(struct zrndv_vc *vc, uint32_t ack)
{
	struct zrndv_request *request;

	ZRNDV_FOREACH_SAFE(request, &vc->unacked, entry) {
		if ((int32_t)(ack - (uint32_t)request->op.number) < 0)
			break;
		if (request->result.flags & FI_READ)
			return -EPROTO;
		complete(vc, request, 0);
	}
	return 0;
}

/*
 * An injected write has no request, since nobody waits for it. If it is refused, that is still
 * told.
 */
static int report_refused_inject(struct zrndv_vc *vc, int err, bool atomic)
{
	struct zrndv_request *request = zrndv_request_get(&vc->worker->requests, ZRNDV_REQUEST_OP);

	if (!request)
		return -FI_ENOMEM;
	/* If this frame had been waiting for memory, that wait is over. */
	vc->streams.starved.seen_at = 0;
	request->result =
		(struct fi_cq_tagged_entry){ .flags = FI_WRITE | (atomic ? FI_ATOMIC : FI_RMA) };
	request->flags = 0;
	request->err = err;
	zrndv_complete(&vc->tx->ctx, request, vc);
	return 0;
}

int zrndv_ack_on_result(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_header *header = &frame->wire.header;
	struct zrndv_request *request = TAILQ_FIRST(&vc->unacked);
	int err = zrndv_header_error(header);

	if (!request || (uint32_t)request->op.number != header->ack + 1)
		return err ? report_refused_inject(vc, err, header->flags & ZRNDV_OF_ATOMIC) :
			     -EPROTO;
	if (!err) {
		if (!(request->result.flags & FI_READ) || frame->len != request->buffer.len)
			return -EPROTO;
		/* The buffer of a cancelled read is the program's again. */
		if (!(request->flags & FI_DISCARD))
			zrndv_copy_out_short(zrndv_buffer_span(&request->buffer, frame->len),
					     frame->payload);
	}
	complete(vc, request, err);
	return 0;
}

void zrndv_ack_fail_all(struct zrndv_vc *vc, int err)
{
	struct zrndv_request *request;

	ZRNDV_FOREACH_SAFE(request, &vc->unacked, entry)
		complete(vc, request, err);
}
