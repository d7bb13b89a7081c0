/* SPDX-License-Identifier: BSD-2-Clause */
/* Going through the frames that the peer has not taken in, and deciding when to. */
#include "proto/recall.h"

#include "core/complete.h"
#include "proto/grant.h"
#include "proto/order.h"
#include "proto/share.h"

/* The bounds on the pause between looks at frames that cannot be recalled. */
#define PAUSE_MIN (50 * ZRNDV_US)
#define PAUSE_MAX (100 * ZRNDV_MS)

/* One pass over the frames, oldest first. */
struct pass {
	struct zrndv_vc *vc;
	uint64_t number;	       /* of the last operation that it has come to */
	struct zrndv_request *unacked; /* the first whose number is not below that */
	uint64_t fence; /* the atomics up to this number are fenced; 0 if all those were taken in */
	/* The kinds of operation that stay for the peer, and whether an atomic is fenced. */
	unsigned int left;
	bool fenced;
	bool tail_of_write; /* eager bytes that may or may not have been taken in */
	bool retry;	    /* a frame stays that a later pass may be able to recall */
	bool recalled;
};

static bool is_obstructed(const struct pass *pass, bool write)
{
	unsigned int left = pass->left | (pass->tail_of_write ? ZRNDV_AFTER_RMA : 0);

	return pass->fenced || left & zrndv_order_after(pass->vc->tx, write);
}

static void leave(struct pass *pass, unsigned int opcode)
{
	static const unsigned int kinds[] = { [ZRNDV_FRAME_SEND] = ZRNDV_AFTER_SEND,
					      [ZRNDV_FRAME_WRITE] = ZRNDV_AFTER_RMA,
					      [ZRNDV_FRAME_READ] = ZRNDV_AFTER_RMA,
					      [ZRNDV_FRAME_ATOMIC] = ZRNDV_AFTER_ATOMIC };

	pass->left |= kinds[opcode];
	pass->fenced |= opcode == ZRNDV_FRAME_ATOMIC && pass->number <= pass->fence;
}

/* The request of the operation at hand, or NULL if it has none. */
static struct zrndv_request *request_of(struct pass *pass)
{
	while (pass->unacked && pass->unacked->op.number < pass->number)
		pass->unacked = TAILQ_NEXT(pass->unacked, entry);
	return pass->unacked && pass->unacked->op.number == pass->number ? pass->unacked : NULL;
}

/* Ends the operation at hand. An inject has no request, and needs one only to report an error. */
static bool complete(struct pass *pass, int err)
{
	struct zrndv_request *request = request_of(pass);
	struct zrndv_vc *vc = pass->vc;

	if (request) {
		pass->unacked = TAILQ_NEXT(request, entry);
		TAILQ_REMOVE(&vc->unacked, request, entry);
	} else if (err) {
		request = zrndv_request_get(&vc->worker->requests, ZRNDV_REQUEST_OP);
		if (!request)
			return false;
		request->result = (struct fi_cq_tagged_entry){ .flags = FI_RMA | FI_WRITE };
		request->flags = 0;
	} else {
		return true;
	}
	request->err = err;
	zrndv_complete(&vc->tx->ctx, request, vc);
	return true;
}

/* Moves the bytes of all the ranges. After an error, *stored are the leading ones that went. */
static int move(struct zrndv_vc *vc, const struct zrndv_wire_rma *rma, struct zrndv_span local,
		size_t *stored)
{
	size_t ranges = ZRNDV_ARG_RANGES(rma->header.arg);
	bool write = rma->header.opcode == ZRNDV_FRAME_WRITE;
	int err = zrndv_grant_check(vc, rma->range, ranges, write);

	for (size_t i = 0; !err && i < ranges; i++) {
		struct iovec iov[ZRNDV_IOV_MAX];
		struct zrndv_direct_io io = { .write = write };
		struct zrndv_nic_work work = { 0 };

		local.offset = *stored;
		local.len = rma->range[i].len;
		io.local = (struct zrndv_span){ iov, zrndv_span_slice(local, iov), 0, local.len };
		err = zrndv_grant_direct(vc, &rma->range[i], &io, &work);
		assert(!work.pending);
		if (work.stored_unknown && write)
			return -FI_EIO;
		*stored += err ? work.stored_to : local.len;
	}
	return err;
}

/* The peer could have changed the frame, so it must agree with what we know. */
static bool read_frame(struct pass *pass, const struct zrndv_sent_frame *frame,
		       struct zrndv_wire_rma *rma, size_t *len)
{
	const struct zrndv_request *request = request_of(pass);
	size_t ranges;

	memcpy(rma, frame->header, zrndv_min(frame->header_len, sizeof(*rma)));
	ranges = ZRNDV_ARG_RANGES(rma->header.arg);
	if (rma->header.flags & ~(ZRNDV_WANT_ACK | ZRNDV_WANT_GRANT) || !ranges ||
	    ranges > ZRNDV_IOV_MAX || frame->header_len != ZRNDV_RMA_SIZE(ranges))
		return false;
	*len = 0;
	for (size_t i = 0; i < ranges; i++)
		if (__builtin_add_overflow(*len, rma->range[i].len, len))
			return false;
	if (rma->header.opcode == ZRNDV_FRAME_WRITE)
		return *len == frame->len &&
		       (!request || request->result.flags == (FI_RMA | FI_WRITE));
	/* Closing has ended the requests of the reads. */
	if (!request)
		return pass->vc->worker->closing;
	return request->result.flags == (FI_RMA | FI_READ) && *len == request->buffer.len;
}

static void mark(const struct zrndv_sent_frame *frame, uint64_t stored)
{
	struct zrndv_wire_rma *rma = frame->header;

	rma->data = stored;
	rma->header.flags |= ZRNDV_RECALLED;
}

static void count(struct zrndv_vc *vc, size_t len)
{
	struct zrndv_path_stats *path = vc->worker->stats.path[vc->peer.tx->transport];

	path[ZRNDV_EAGER].ops--;
	path[ZRNDV_EAGER].bytes -= len;
	zrndv_stats_count(&path[ZRNDV_DIRECT], len);
	vc->worker->stats.event[ZRNDV_EV_RECALLED]++;
}

/* False if the read or the write stays for the peer. */
static bool recall_frame(struct pass *pass, const struct zrndv_sent_frame *frame)
{
	struct zrndv_request *request = request_of(pass);
	struct iovec payload = { (void *)frame->payload, frame->len };
	struct zrndv_wire_rma rma = { 0 };
	size_t len, stored = 0;
	bool write;
	int err = 0;

	if (((const struct zrndv_header *)frame->header)->flags == ZRNDV_SHARE &&
	    frame->header_len == ZRNDV_RMA_SIZE(1)) {
		mark(frame, ZRNDV_RECALLED_WHOLE);
		zrndv_share_recalled(pass->vc, pass->number);
		return true;
	}
	if (!read_frame(pass, frame, &rma, &len))
		return rma.header.flags & ZRNDV_RECALLED && rma.data == ZRNDV_RECALLED_WHOLE;
	write = rma.header.opcode == ZRNDV_FRAME_WRITE;
	if (is_obstructed(pass, write))
		err = -FI_EAGAIN;
	else if (write)
		err = move(pass->vc, &rma, (struct zrndv_span){ &payload, 1, 0, len }, &stored);
	else if (request && !(request->flags & FI_DISCARD)) /* else the buffer is the program's */
		err = move(pass->vc, &rma, zrndv_buffer_span(&request->buffer, len), &stored);

	if ((!err || zrndv_is_verdict(err) || (write && err == -FI_EIO)) && complete(pass, err)) {
		mark(frame, ZRNDV_RECALLED_WHOLE);
		if (!err)
			count(pass->vc, len);
		pass->recalled = true;
		return true;
	}
	if (write && stored)
		mark(frame, stored);
	pass->retry = true;
	return false;
}

static unsigned int opcode_of(const void *header)
{
	return *(const volatile uint8_t *)header;
}

static void visit(struct pass *pass, const struct zrndv_sent_frame *frame, unsigned int opcode,
		  uint64_t received)
{
	struct zrndv_direct_state *direct = &pass->vc->direct;

	if (opcode == ZRNDV_FRAME_EAGER && pass->number <= direct->eager_write &&
	    pass->number >= received)
		pass->tail_of_write = true;
	if (opcode > ZRNDV_FRAME_ATOMIC || ++pass->number <= received)
		return;
	if ((opcode != ZRNDV_FRAME_WRITE && opcode != ZRNDV_FRAME_READ) ||
	    !recall_frame(pass, frame))
		leave(pass, opcode);
}

/* The header of our last operation may still wait for room on the link. */
static const void *queued_header(const struct zrndv_vc *vc)
{
	const struct zrndv_priority_frame *frame;

	STAILQ_FOREACH(frame, &vc->priority_queue, entry)
	if (opcode_of(frame->bytes) <= ZRNDV_FRAME_ATOMIC)
		return frame->bytes;
	return NULL;
}

/* Whether our last operation has eager bytes that are not on the link yet. */
static bool has_eager_to_send(const struct zrndv_vc *vc)
{
	const struct zrndv_request *first = TAILQ_FIRST(&vc->send_queue);

	return first && first->op.state == ZRNDV_OP_SENDING_EAGER;
}

/* False if the peer is serving our frames at this moment. */
static bool run_pass(struct zrndv_vc *vc, struct pass *pass)
{
	struct zrndv_sent_frame frames[ZRNDV_RECALL_MAX];
	struct zrndv_direct_state *direct = &vc->direct;
	struct zrndv_link *link = vc->peer.tx;
	const void *queued = queued_header(vc);
	bool fencing = zrndv_min(direct->fence, direct->last_atomic) > direct->settled;
	/* Only a read or a write makes the peer tell its count. */
	bool exact = vc->tx->orders_rma || fencing;
	uint64_t received;
	int count = link->ops->recall(link, frames, exact, &received);

	*pass = (struct pass){ .vc = vc,
			       .number = vc->streams.sent - !!queued,
			       .unacked = TAILQ_FIRST(&vc->unacked),
			       .fence = fencing ? direct->fence : 0 };
	if (count < 0)
		return false;
	for (int i = 0; i < count; i++)
		pass->number -= opcode_of(frames[i].header) <= ZRNDV_FRAME_ATOMIC;
	for (int i = 0; i < count; i++)
		visit(pass, &frames[i], opcode_of(frames[i].header), received);
	link->ops->end_recall(link);
	if (queued) {
		pass->number++;
		leave(pass, opcode_of(queued));
	}

	if (!(pass->left & ZRNDV_AFTER_RMA))
		direct->rma_settled = vc->streams.sent;
	if (!pass->left)
		direct->settled = vc->streams.sent;
	if (!(pass->left & ZRNDV_AFTER_ATOMIC))
		direct->last_atomic = 0;
	if (!(pass->left & ZRNDV_AFTER_RMA) && !pass->tail_of_write && !has_eager_to_send(vc))
		direct->eager_write = 0;
	direct->inline_open &= !pass->recalled;
	return true;
}

enum zrndv_recall_outcome zrndv_recall(struct zrndv_vc *vc, bool write)
{
	struct pass pass;

	if (!run_pass(vc, &pass))
		return zrndv_order_is_clear(vc, write) ? ZRNDV_RECALL_CLEAR : ZRNDV_RECALL_SOON;
	if (!is_obstructed(&pass, write))
		return ZRNDV_RECALL_CLEAR;
	/* By grant the peer's count is not exact, so the obstacle may be gone and never show it. */
	return pass.tail_of_write || vc->peer.tx->direct != ZRNDV_DIRECT_BY_TABLE ?
		       ZRNDV_RECALL_OBSTRUCTED :
		       ZRNDV_RECALL_SOON;
}

void zrndv_recall_watch(struct zrndv_vc *vc)
{
	struct zrndv_recalls *recalls = &vc->worker->recalls;

	vc->direct.inline_open = true;
	if (!zrndv_direct_is_allowed(vc->worker))
		return;
	if (!vc->direct.watched)
		LIST_INSERT_HEAD(&recalls->watched, vc, direct.watched_entry);
	vc->direct.watched = true;
	recalls->due = 1;
	recalls->pause = 0;
}

void zrndv_recall_unwatch(struct zrndv_vc *vc)
{
	if (vc->direct.watched)
		LIST_REMOVE(vc, direct.watched_entry);
	vc->direct.watched = vc->direct.inline_open = false;
}

/* Says whether the VC is in use, so that the next look should come soon. */
static bool look_at(struct zrndv_vc *vc)
{
	struct zrndv_direct_state *direct = &vc->direct;
	struct zrndv_link *link = vc->peer.tx;
	bool has_sent = direct->last_rma != direct->rma_at_tick;
	struct pass pass;

	direct->rma_at_tick = direct->last_rma;
	if (!link || !link->ops->recall || vc->peer.err ||
	    (!link->direct && vc->peer.state == ZRNDV_PEER_CONNECTED)) {
		zrndv_recall_unwatch(vc);
		return false;
	}
	if ((has_sent || direct->shares || !TAILQ_EMPTY(&vc->send_queue)) &&
	    link->ops->peer_polls(link))
		return true;
	if (link->direct && run_pass(vc, &pass)) {
		if (!pass.retry)
			zrndv_recall_unwatch(vc);
		/* Operations may wait behind those, or may have waited for room in vain. */
		zrndv_vc_resume(vc);
	}
	/* An operation that the inline path sent during a long pause would wait for its end. */
	direct->inline_open &= has_sent;
	return has_sent;
}

bool zrndv_recall_finish(struct zrndv_vc *vc)
{
	struct zrndv_link *link = vc->peer.tx;
	struct pass pass;

	if (!vc->direct.watched || !link || !link->ops->recall || !link->direct || vc->peer.err)
		return true;
	if (!run_pass(vc, &pass))
		return !link->ops->peer_polls(link);
	zrndv_recall_unwatch(vc);
	return true;
}

void zrndv_recall_tick(struct zrndv_worker *worker, uint64_t now)
{
	struct zrndv_recalls *recalls = &worker->recalls;
	struct zrndv_vc *vc, *next;
	bool busy = false;

	if (now < recalls->due)
		return;
	for (vc = LIST_FIRST(&recalls->watched); vc; vc = next) {
		next = LIST_NEXT(vc, direct.watched_entry);
		busy |= look_at(vc);
	}
	recalls->pause = busy ? PAUSE_MIN : zrndv_min(2 * recalls->pause + PAUSE_MIN, PAUSE_MAX);
	recalls->due = LIST_EMPTY(&recalls->watched) ? 0 : now + recalls->pause;
}
