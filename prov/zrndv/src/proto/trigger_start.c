/* SPDX-License-Identifier: BSD-2-Clause */
/* The stored arguments of triggers, posting them, and failing those that cannot be posted. */
#include "proto/trigger_start.h"

#include "proto/post_op.h"
#include "proto/shared_post.h"

struct stored {
	struct zrndv_trigger trigger;
	uint64_t kind;
	union {
		struct zrndv_op op;
		struct zrndv_recv recv;
	};
	void *desc[ZRNDV_IOV_MAX];
	struct fi_rma_iov range[ZRNDV_IOV_MAX];
	struct iovec iov[]; /* of `in` and then `out`; the bytes of an FI_INJECT follow */
};

static struct stored *stored_of(struct zrndv_trigger *trigger)
{
	return zrndv_container(trigger, struct stored, trigger);
}

static struct stored *store(struct zrndv_ctx *ctx, uint64_t kind, void *context, size_t iovs,
			    size_t bytes)
{
	struct stored *stored = calloc(1, sizeof(*stored) + iovs * sizeof(struct iovec) + bytes);

	if (stored) {
		stored->trigger = (struct zrndv_trigger){ .ctx = ctx, .context = context };
		stored->kind = kind;
	}
	return stored;
}

/* Moves the span's iovecs to `iov`. */
static void keep_span(struct zrndv_span *span, struct iovec *iov)
{
	zrndv_copy(iov, span->iov, span->count * sizeof(*iov));
	span->iov = iov;
}

static void **keep_desc(struct stored *stored, void **desc, size_t count)
{
	return desc ? memcpy(stored->desc, desc, count * sizeof(*desc)) : NULL;
}

struct zrndv_trigger *zrndv_trigger_of_op(struct zrndv_tx_ctx *tx, const struct zrndv_op *op)
{
	bool injected = op->flags & FI_INJECT;
	size_t iovs = op->in.count + (injected ? 1 : op->out.count);
	struct stored *stored =
		store(&tx->ctx, op->kind, op->context, iovs, injected ? op->out.len : 0);
	struct iovec *out;

	if (!stored)
		return NULL;
	out = stored->iov + op->in.count;
	stored->op = *op;
	keep_span(&stored->op.in, stored->iov);
	if (injected) {
		*out = (struct iovec){ out + 1, op->out.len };
		zrndv_span_gather(out->iov_base, op->out);
		stored->op.out = (struct zrndv_span){ out, 1, 0, op->out.len };
	} else {
		keep_span(&stored->op.out, out);
	}
	stored->op.desc = keep_desc(stored, injected ? NULL : op->desc,
				    op->kind & FI_READ ? op->in.count : op->out.count);
	zrndv_copy(stored->range, op->range, op->ranges * sizeof(*op->range));
	stored->op.range = stored->range;
	return &stored->trigger;
}

struct zrndv_trigger *zrndv_trigger_of_recv(struct zrndv_rx_ctx *rx, const struct zrndv_recv *recv)
{
	struct stored *stored = store(&rx->ctx, recv->kind, recv->context, recv->in.count, 0);

	if (!stored)
		return NULL;
	stored->recv = *recv;
	keep_span(&stored->recv.in, stored->iov);
	stored->recv.desc = keep_desc(stored, recv->desc, recv->in.count);
	return &stored->trigger;
}

/* The request of deferred work keeps FI_TRIGGER, so that it ends in zrndv_trigger_complete. */
static uint64_t request_flags(const struct zrndv_trigger *trigger, uint64_t flags)
{
	flags &= ~(FI_TRIGGER | FI_MORE | (trigger->ctx->cq ? 0 : FI_COMPLETION));
	return trigger->work ? flags | FI_TRIGGER : flags;
}

static void *request_context(struct zrndv_trigger *trigger)
{
	return trigger->work ? trigger : trigger->context;
}

static int post_op(struct zrndv_trigger *trigger)
{
	struct zrndv_op op = stored_of(trigger)->op;
	char bytes[ZRNDV_SHORT_MAX];
	struct iovec copy = { bytes, op.out.len };

	op.flags = request_flags(trigger, op.flags);
	op.context = request_context(trigger);
	if (op.kind & FI_ATOMIC) {
		zrndv_span_gather(bytes, op.out);
		op.out = (struct zrndv_span){ &copy, 1, 0, copy.iov_len };
		op.flags |= FI_INJECT;
	}
	return zrndv_post_op(zrndv_container(trigger->ctx, struct zrndv_tx_ctx, ctx), &op);
}

static int post_recv(struct zrndv_trigger *trigger)
{
	struct zrndv_recv recv = stored_of(trigger)->recv;

	recv.flags = request_flags(trigger, recv.flags);
	recv.context = request_context(trigger);
	return zrndv_post_any_recv(zrndv_container(trigger->ctx, struct zrndv_rx_ctx, ctx), &recv);
}

/* Completes a trigger's operation with an error, and frees it. False if there is no memory. */
static bool fail(struct zrndv_trigger *trigger, int err)
{
	struct zrndv_ctx *ctx = trigger->ctx;
	struct zrndv_request *request = zrndv_request_get(&ctx->worker->requests, ZRNDV_REQUEST_OP);

	if (!request)
		return false;
	request->result = (struct fi_cq_tagged_entry){ .op_context = request_context(trigger),
						       .flags = stored_of(trigger)->kind };
	request->flags = request_flags(trigger, 0);
	request->source = FI_ADDR_NOTAVAIL;
	request->err = err;
	if (!trigger->work)
		zrndv_trigger_free(trigger);
	zrndv_complete(ctx, request, NULL);
	return true;
}

/* False if it must be tried again. */
static bool start(struct zrndv_trigger *trigger)
{
	bool kept = trigger->work;
	int err;

	zrndv_trigger_set_started(trigger);
	err = stored_of(trigger)->kind & FI_RECV ? post_recv(trigger) : post_op(trigger);
	if (!err && !kept)
		zrndv_trigger_free(trigger);
	if (!err || (err != -FI_EAGAIN && fail(trigger, err)))
		return true;
	zrndv_trigger_set_due_again(trigger);
	return false;
}

void zrndv_triggers_start(struct zrndv_worker *worker)
{
	struct zrndv_worker_triggers *triggers = &worker->triggers;

	assert(zrndv_worker_is_locked(worker));
	if (triggers->starting)
		return;
	triggers->starting = true;
	while (!TAILQ_EMPTY(&triggers->due) && start(TAILQ_FIRST(&triggers->due)))
		;
	triggers->starting = false;
	if (worker->sleepers)
		zrndv_wait_rearm(worker);
}

bool zrndv_trigger_cancel(struct zrndv_ctx *ctx, void *context)
{
	struct zrndv_index_entry *entry =
		zrndv_index_find(&ctx->worker->triggers.by_context, (uintptr_t)context);

	for (; entry; entry = TAILQ_NEXT(entry, same_key)) {
		struct zrndv_trigger *trigger =
			zrndv_container(entry, struct zrndv_trigger, by_handle);

		if (trigger->ctx == ctx)
			return fail(trigger, -FI_ECANCELED);
	}
	return false;
}

static void take_triggers(struct zrndv_triggers *from, const struct zrndv_ctx *ctx,
			  struct zrndv_triggers *to)
{
	struct zrndv_trigger *trigger;

	ZRNDV_FOREACH_SAFE(trigger, from, entry)
		if (trigger->ctx == ctx)
			zrndv_trigger_take(trigger, to);
}

/* Each error is counted, and may make others due. So all leave their counters before any fails. */
void zrndv_triggers_cancel_all(struct zrndv_ctx *ctx)
{
	struct zrndv_triggers taken = TAILQ_HEAD_INITIALIZER(taken);
	struct zrndv_trigger *trigger;

	take_triggers(&ctx->worker->triggers.due, ctx, &taken);
	take_triggers(&ctx->worker->triggers.waiting, ctx, &taken);
	ZRNDV_FOREACH_SAFE(trigger, &taken, entry) {
		zrndv_trigger_set_started(trigger);
		if (!fail(trigger, -FI_ECANCELED))
			zrndv_trigger_set_due_again(trigger);
	}
}
