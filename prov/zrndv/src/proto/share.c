/* SPDX-License-Identifier: BSD-2-Clause */
/* When to offer a share, and both ends of its two frames. */
#include "proto/share.h"

#include "proto/header.h"

/* From this length an operation outgrows the caches, and the selector begins with shares. */
#define UNCACHED_FROM (4 * ZRNDV_MIB)
/* While the target has this many to serve, we move whole pieces. */
enum { SHARES_MAX = 2 };
enum { ALONE, SHARED, BANDS = 8 };

struct zrndv_share_tuning {
	struct zrndv_selector selector[2][BANDS]; /* for reads and for writes */
	/* The last piece, whose cost is the time until the next begins. */
	struct zrndv_selector *timed;
	unsigned int method;
	uint64_t began_at;
	size_t len;
};

static struct zrndv_share_tuning *tuning_of(struct zrndv_vc *vc)
{
	struct zrndv_share_tuning *tuning = vc->direct.share_tuning;

	if (tuning)
		return tuning;
	tuning = vc->direct.share_tuning = calloc(1, sizeof(*tuning));
	for (size_t band = zrndv_size_band(UNCACHED_FROM); tuning && band < BANDS; band++)
		tuning->selector[0][band].best = tuning->selector[1][band].best = SHARED;
	return tuning;
}

/*
 * A share leaves its bytes in the target's cache, and the program pays for that when it next uses
 * the buffer. The time from one piece to the next includes that, as the time to completion does
 * not.
 */
static bool selector_shares(struct zrndv_share_tuning *tuning, struct zrndv_request *request)
{
	size_t len = request->buffer.len, segment = request->op.vc->peer.tx->segment;
	bool write = request->op.args.kind & FI_WRITE;
	uint64_t now = zrndv_now();

	if (tuning->timed) {
		uint64_t pace = (now - tuning->began_at) / (tuning->len / ZRNDV_PACE_BYTES);

		zrndv_selector_note(tuning->timed, tuning->method, zrndv_min(pace + 1, UINT32_MAX));
	}
	tuning->timed = &tuning->selector[write][zrndv_min(zrndv_size_band(len), BANDS - 1)];
	tuning->method = zrndv_selector_choose(tuning->timed, 1 << ALONE | 1 << SHARED);
	tuning->began_at = now;
	tuning->len = zrndv_min(len, tuning->method == SHARED ? 2 * segment : segment);
	return tuning->method == SHARED;
}

bool zrndv_share_is_due(struct zrndv_request *request)
{
	struct zrndv_vc *vc = request->op.vc;

	if (request->op.args.ranges != 1 || !zrndv_share_is_possible(vc, request->buffer.len) ||
	    !tuning_of(vc) || !selector_shares(vc->direct.share_tuning, request))
		return false;
	if (vc->direct.shares < SHARES_MAX && vc->credit.sent < vc->credit.send_limit &&
	    STAILQ_EMPTY(&vc->priority_queue))
		return true;
	vc->direct.share_tuning->len = zrndv_min(request->buffer.len, vc->peer.tx->segment);
	return false;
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
	vc->streams.sent++;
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

/* Ends the share of this number, unless its request has been cancelled. */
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
