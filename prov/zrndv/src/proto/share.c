/* SPDX-License-Identifier: BSD-2-Clause */
/* When to offer a share, and both ends of its two frames. */
#include "proto/share.h"

#include "proto/header.h"

/* An operation of this length is a stream by itself. */
#define STREAM_MIN (4 * ZRNDV_MIB)
/* While the target has this many to serve, we move whole pieces. */
enum { SHARES_MAX = 2 };

/* Whether the program has posted it without waiting for the one before. */
static bool is_in_stream(const struct zrndv_request *request)
{
	const struct zrndv_vc *vc = request->op.vc;

	if (request->buffer.len >= STREAM_MIN || request->op.direct.begun || vc->direct.shares ||
	    TAILQ_NEXT(request, entry))
		return true;
	return request->flags & FI_COMPLETION ? !zrndv_cq_is_empty(vc->tx->ctx.cq) :
						vc->direct.polls_at_piece == vc->worker->polls;
}

bool zrndv_share_is_due(struct zrndv_request *request)
{
	struct zrndv_vc *vc = request->op.vc;
	struct zrndv_link *link = vc->peer.tx;
	bool due;

	if (request->buffer.len < link->threshold)
		return false;
	/* Later operations pass a share, so it cannot be used if they must keep their order. */
	due = link->direct == ZRNDV_DIRECT_BY_TABLE && link->ops->recall && link->can_get &&
	      request->op.args.ranges == 1 && !vc->tx->orders_rma && !vc->direct.shares_fail &&
	      vc->direct.shares < SHARES_MAX && vc->credit.sent < vc->credit.send_limit &&
	      STAILQ_EMPTY(&vc->priority_queue) && is_in_stream(request) &&
	      link->ops->peer_polls(link);
	vc->direct.polls_at_piece = vc->worker->polls;
	return due;
}

static bool send_offer(struct zrndv_request *request, size_t len, struct zrndv_rkey *rkey)
{
	const struct fi_rma_iov *range = request->op.range;
	struct zrndv_vc *vc = request->op.vc;
	struct zrndv_wire_rma rma = {
		.header = zrndv_header(vc, zrndv_op_opcode(&request->op.args), ZRNDV_SHARE,
				       ZRNDV_ARG(1, 0, 0)),
		.range = { { range->addr + range->len - len, len, range->key } },
	};
	struct zrndv_span payload = { &(struct iovec){ rkey->bytes, rkey->len }, 1, 0, rkey->len };

	if (vc->peer.tx->ops->send(vc->peer.tx, &rma, ZRNDV_RMA_SIZE(1), &payload, 0, NULL) < 0)
		return false;
	vc->direct.last_rma = ++vc->streams.sent;
	vc->credit.sent += ZRNDV_CHARGE_SHORT + rkey->len;
	return true;
}

void zrndv_share_offer(struct zrndv_request *request)
{
	struct zrndv_span span = zrndv_buffer_span(&request->buffer, request->buffer.len);
	unsigned int access = request->op.args.kind & FI_WRITE ? ZRNDV_PEER_GETS : ZRNDV_PEER_PUTS;
	struct zrndv_share *share = calloc(1, sizeof(*share));
	struct zrndv_vc *vc = request->op.vc;
	struct zrndv_link *link = vc->peer.tx;
	struct zrndv_rkey rkey;

	if (!share)
		return;
	share->len = zrndv_min(span.len / 2, link->segment);
	span.offset = span.len - share->len;
	span.len = share->len;
	span = (struct zrndv_span){ share->iov, zrndv_span_slice(span, share->iov), 0, span.len };
	if (link->ops->mem_reg(link, &span, access, &share->memh, &rkey))
		goto free_share;
	if (!send_offer(request, share->len, &rkey))
		goto deregister;
	share->number = vc->streams.sent;
	request->op.direct.share = share;
	vc->direct.shares++;
	return;

deregister:
	link->ops->mem_dereg(link, &share->memh);
free_share:
	free(share);
}

void zrndv_share_free(struct zrndv_request *request)
{
	struct zrndv_direct_part *part = &request->op.direct;

	part->link->ops->mem_dereg(part->link, &part->share->memh);
	free(part->share);
	part->share = NULL;
	request->op.vc->direct.shares--;
}

/* Its request may have been cancelled. */
static void end(struct zrndv_vc *vc, uint64_t number, int err, bool stored_any)
{
	struct zrndv_request *request;

	TAILQ_FOREACH(request, &vc->direct.in_flight, entry) {
		struct zrndv_direct_part *part = &request->op.direct;

		if (part->share && part->share->number == number) {
			part->work.stored_unknown = stored_any;
			part->link->nic->env->callbacks->done(part->link, &part->work, err);
			return;
		}
	}
}

void zrndv_share_recalled(struct zrndv_vc *vc, uint64_t number)
{
	end(vc, number, -FI_ECANCELED, false);
}

int zrndv_share_on_done(struct zrndv_vc *vc, const struct zrndv_frame *frame)
{
	const struct zrndv_wire_share_done *done = &frame->wire.share_done;
	int err = zrndv_header_error(&done->header);

	/* A cancelled request or a closed region says nothing about the next share. */
	vc->direct.shares_fail |= err && err != -FI_ECANCELED && err != -FI_EKEYREJECTED;
	end(vc, done->number, err, done->header.flags & ZRNDV_STORED_SOME);
	return 0;
}

static int move(const struct zrndv_frame *frame, const struct zrndv_span *span,
		struct zrndv_nic_work *work)
{
	bool gets = frame->wire.header.opcode == ZRNDV_FRAME_WRITE;
	struct zrndv_rkey rkey = { .len = frame->len };
	struct zrndv_link *link = frame->link;
	struct zrndv_memh memh = { .for_target = true };
	int err;

	/* Only a link that has holds is sure to finish the move at once. */
	if (!link->ops->hold || !(gets ? link->can_get : link->can_put) ||
	    span->len > link->segment)
		return -FI_EOPNOTSUPP;
	zrndv_copy(rkey.bytes, frame->payload, frame->len);
	err = link->ops->mem_reg(link, span,
				 gets ? ZRNDV_LOCAL_GETS | ZRNDV_WATCHED : ZRNDV_LOCAL_PUTS, &memh,
				 NULL);
	if (err)
		return err;
	err = (gets ? link->ops->get : link->ops->put)(link, &memh, span, &rkey, work);
	assert(!work->pending);
	link->ops->mem_dereg(link, &memh);
	return err;
}

void zrndv_share_serve(struct zrndv_vc *vc, const struct zrndv_frame *frame,
		       const struct zrndv_span *span, int refusal)
{
	struct zrndv_nic_work work = { 0 };
	int err = refusal ? refusal : move(frame, span, &work);
	unsigned int flags = work.stored_unknown || work.stored_to ? ZRNDV_STORED_SOME : 0;
	struct zrndv_wire_share_done done = { zrndv_header(vc, ZRNDV_FRAME_SHARE_DONE, flags,
							   (unsigned int)-err),
					      vc->streams.received + 1 };

	zrndv_vc_send_priority(vc, &done, sizeof(done), NULL);
}
