/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether a read or a write may go directly now, and the moving of its pieces. */
#include "proto/direct.h"

#include "proto/grant.h"
#include "proto/order.h"
#include "proto/recall.h"
#include "proto/sender.h"
#include "proto/share.h"
#include "proto/short.h"
#include "proto/stripes.h"

/* Only a transfer is striped over several rails, and a user who has listed them wants that. */
#define STRIPED_FROM (256 * ZRNDV_KIB)

bool zrndv_direct_suits(struct zrndv_vc *vc, const struct zrndv_op *op)
{
	struct zrndv_link *link = vc->peer.tx;

	if (!link->direct || op->flags & FI_REMOTE_CQ_DATA || !op->ranges ||
	    !zrndv_direct_is_allowed(vc->worker))
		return false;
	if (link->ops->peer_polls && zrndv_op_is_short(vc->tx, op) && link->ops->peer_polls(link))
		return false;
	if (link->direct == ZRNDV_DIRECT_BY_TABLE)
		return true;
	if (zrndv_op_len(op) >= STRIPED_FROM && zrndv_has_bulk_rail(&vc->peer))
		return false;
	/* An empty range would reach no device, and so nothing would show that a grant is stale. */
	for (size_t i = 0; i < op->ranges; i++)
		if (!op->range[i].len || !zrndv_grant_find(vc, &op->range[i], op->kind & FI_WRITE))
			return false;
	return true;
}

/* Asks the NIC, with no bytes, whether the first range has to go in frames. */
static bool needs_target(struct zrndv_vc *vc, const struct zrndv_op *op)
{
	struct zrndv_direct_io check = { .write = op->kind & FI_WRITE };

	return zrndv_grant_direct(vc, op->range, &check, &(struct zrndv_nic_work){ 0 }) ==
	       -FI_EOPNOTSUPP;
}

/* ZRNDV_STEP_MORE if no earlier frame is in the way. */
static enum zrndv_direct_step clear_the_way(struct zrndv_vc *vc, const struct zrndv_op *op)
{
	struct zrndv_link *link = vc->peer.tx;
	bool write = op->kind & FI_WRITE, is_short = zrndv_op_is_short(vc->tx, op);

	if (zrndv_order_is_clear(vc, write)) {
		vc->direct.granted = false;
		return ZRNDV_STEP_MORE;
	}
	if (link->ops->recall) {
		enum zrndv_recall_outcome outcome = zrndv_recall(vc, write);

		if (outcome == ZRNDV_RECALL_CLEAR)
			return ZRNDV_STEP_MORE;
		/* A short one loses nothing by going in a frame, which can be recalled. */
		if (is_short)
			return ZRNDV_STEP_BY_FRAMES;
		/* A target that allows nothing directly shows no count, so a wait would not end. */
		if (needs_target(vc, op))
			return ZRNDV_STEP_BY_FRAMES;
		if (outcome == ZRNDV_RECALL_SOON && link->ops->peer_polls(link))
			return ZRNDV_STEP_SPIN;
	}
	/*
	 * A stream of short ones must wait for its answers once, or it would never change its path.
	 * One that reports nothing does not wait, since the program may not poll again.
	 */
	if (is_short && (!vc->direct.granted || (write && !zrndv_op_wants_ack(vc->tx, op))))
		return ZRNDV_STEP_BY_FRAMES;
	return TAILQ_EMPTY(&vc->unacked) ? ZRNDV_STEP_BY_FRAMES : ZRNDV_STEP_WAIT;
}

/* Cuts the first `len` bytes, which lie in its first range, off the operation. */
static void advance(struct zrndv_request *request, size_t len)
{
	struct zrndv_op *op = &request->op.args;
	struct zrndv_buffer *buffer = &request->buffer;
	struct fi_rma_iov *range = request->op.range;

	(op->kind & FI_READ ? &op->in : &op->out)->len = buffer->len -= len;
	range->addr += len;
	range->len -= len;
	if (!range->len && buffer->len)
		memmove(range, range + 1, --op->ranges * sizeof(*range));
	for (struct iovec *iov = buffer->iov; len; iov++) {
		size_t part = zrndv_min(iov->iov_len, len);

		*iov = (struct iovec){ (char *)iov->iov_base + part, iov->iov_len - part };
		len -= part;
	}
}

bool zrndv_direct_at_once(struct zrndv_vc *vc, const struct zrndv_op *op, size_t *stored)
{
	struct zrndv_link *link = vc->peer.tx;
	struct zrndv_nic_work work = { 0 };
	struct zrndv_direct_io io;

	io.write = op->kind & FI_WRITE;
	io.local = io.write ? op->out : op->in;
	io.rkey = NULL;
	if (link->direct != ZRNDV_DIRECT_BY_TABLE || op->ranges != 1 ||
	    io.local.len > link->direct_max || vc->direct.halted ||
	    !zrndv_can_complete_now(&vc->tx->ctx, op->flags) ||
	    !zrndv_order_is_clear(vc, io.write) || zrndv_share_is_possible(vc, io.local.len))
		return false;
	if (zrndv_grant_direct(vc, op->range, &io, &work)) {
		*stored = work.stored_to;
		return false;
	}
	vc->worker->idleness.worked = true;
	zrndv_stats_count(&vc->worker->stats.path[link->transport][ZRNDV_DIRECT], io.local.len);
	zrndv_complete_now(
		&vc->tx->ctx, op->kind, op->flags,
		(struct fi_cq_tagged_entry){ .op_context = op->context, .flags = op->kind },
		FI_ADDR_NOTAVAIL);
	return true;
}

static enum zrndv_direct_step own_part_done(struct zrndv_request *request, int err)
{
	struct zrndv_direct_part *part = &request->op.direct;
	struct zrndv_vc *vc = request->op.vc;
	struct zrndv_stats *stats = &vc->worker->stats;
	struct zrndv_path_stats *path = &stats->path[part->link->transport][ZRNDV_DIRECT];
	size_t moved = err ? part->work.stored_to : part->len;

	if (zrndv_is_verdict(err)) {
		request->err = err;
		return ZRNDV_STEP_ENDED;
	}
	if (err) {
		stats->event[ZRNDV_EV_DIRECT_FAILED] += err != -FI_EOPNOTSUPP;
		zrndv_grant_drop(vc, request->op.range->key);
		part->failed = true;
		/* Frames would store some bytes of the region a second time. */
		if (part->work.stored_unknown || part->work.stored_from) {
			request->err = request->op.args.kind & FI_WRITE ? -FI_EIO : 0;
			return request->err ? ZRNDV_STEP_ENDED : ZRNDV_STEP_BY_FRAMES;
		}
		if (!moved)
			return ZRNDV_STEP_BY_FRAMES;
	}
	path->ops += !part->begun;
	path->bytes += moved;
	part->begun = true;
	if (moved == request->buffer.len)
		return ZRNDV_STEP_ENDED;
	advance(request, moved);
	return err ? ZRNDV_STEP_BY_FRAMES : ZRNDV_STEP_MORE;
}

void zrndv_direct_skip(struct zrndv_request *request, size_t stored)
{
	request->op.direct.link = request->op.vc->peer.tx;
	request->op.direct.work = (struct zrndv_nic_work){ .stored_to = stored };
	own_part_done(request, -FI_EFAULT);
}

static enum zrndv_direct_step share_done(struct zrndv_request *request, int err)
{
	struct zrndv_direct_part *part = &request->op.direct;
	struct zrndv_stats *stats = &request->op.vc->worker->stats;
	struct zrndv_op *op = &request->op.args;
	size_t len = part->share->len;

	part->share->memh.peer_done = !err;
	zrndv_share_free(request);
	if (!err) {
		stats->event[ZRNDV_EV_SHARED]++;
		stats->path[part->link->transport][ZRNDV_DIRECT].bytes += len;
		request->op.range->len -= len;
		(op->kind & FI_READ ? &op->in : &op->out)->len = request->buffer.len -= len;
	} else if (part->work.stored_unknown && op->kind & FI_WRITE && !request->err) {
		request->err = -FI_EIO;
	}
	return request->err || !request->buffer.len ? ZRNDV_STEP_ENDED : ZRNDV_STEP_MORE;
}

enum zrndv_direct_step zrndv_direct_piece_done(struct zrndv_request *request, int err)
{
	return request->op.direct.share ? share_done(request, err) : own_part_done(request, err);
}

static int start_piece(struct zrndv_request *request)
{
	struct zrndv_direct_part *part = &request->op.direct;
	const struct zrndv_buffer *buffer = &request->buffer;
	const struct zrndv_op *op = &request->op.args;
	struct zrndv_vc *vc = request->op.vc;
	struct zrndv_direct_io io = {
		.write = op->kind & FI_WRITE,
		.after_reads = true,
		.local = zrndv_buffer_span(buffer, part->len),
	};

	/* Only a NIC that works by grant registers our buffer. */
	for (size_t i = 0; vc->peer.tx->direct == ZRNDV_DIRECT_BY_GRANT && i < buffer->count; i++) {
		const struct zrndv_region *region =
			buffer->desc[i] ? zrndv_regions_holding(&vc->worker->domain->regions,
								buffer->desc[i], &buffer->iov[i]) :
					  NULL;

		io.regions[i] = region ? &region->for_nics : NULL;
	}
	return zrndv_grant_direct(vc, op->range, &io, &part->work);
}

/* The target must not be asked for a share of what is refused, or of what it has to count. */
static void offer_share(struct zrndv_request *request)
{
	struct zrndv_direct_part *part = &request->op.direct;
	struct zrndv_direct_io check = { .write = request->op.args.kind & FI_WRITE };

	if (zrndv_grant_direct(request->op.vc, request->op.range, &check, &part->work))
		return;
	zrndv_share_offer(request);
	if (!part->share)
		return;
	part->len = zrndv_min(part->len, request->buffer.len - part->share->len);
	zrndv_recall_watch(request->op.vc);
}

/* A threshold that the user has lowered does not count, since an inject is eager at any. */
static bool could_be_eager(const struct zrndv_vc *vc, size_t len)
{
	const struct zrndv_link *link = vc->peer.tx;

	return len < link->threshold || len < zrndv_sender_threshold(vc->worker, link);
}

enum zrndv_direct_step zrndv_direct_step(struct zrndv_request *request, ssize_t *quota)
{
	struct zrndv_direct_part *part = &request->op.direct;
	const struct zrndv_op *op = &request->op.args;
	struct zrndv_vc *vc = request->op.vc;
	struct zrndv_link *link = vc->peer.tx;
	enum zrndv_direct_step step = part->begun ? ZRNDV_STEP_MORE : clear_the_way(vc, op);
	int err;

	/* The request of a share that has just been recalled goes first. */
	if (request != TAILQ_FIRST(&vc->send_queue))
		return ZRNDV_STEP_MORE;
	if (step != ZRNDV_STEP_MORE)
		return step;
	part->work = (struct zrndv_nic_work){ .is_direct = true };
	part->len = zrndv_min(op->range->len, link->direct_max);
	part->link = link;
	if (!part->begun)
		part->small = could_be_eager(vc, request->buffer.len);
	if (zrndv_share_is_due(request))
		offer_share(request);
	err = part->begun ? 0 : zrndv_grant_check(vc, op->range, op->ranges, op->kind & FI_WRITE);
	err = err ? err : start_piece(request);
	if (err == -FI_EAGAIN)
		return ZRNDV_STEP_NO_ROOM;
	vc->worker->idleness.worked = true;
	*quota -= ZRNDV_LINE;
	if (part->work.pending)
		return ZRNDV_STEP_IN_FLIGHT;
	*quota -= (ssize_t)(err ? 0 : part->len);
	step = own_part_done(request, err);
	if (!part->share)
		return step;
	part->len = part->share->len;
	return ZRNDV_STEP_IN_FLIGHT;
}
