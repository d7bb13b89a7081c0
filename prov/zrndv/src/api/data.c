/* SPDX-License-Identifier: BSD-2-Clause */
/* The data calls' paths that are not inline: they take the lock, post, and log any refusal. */
#include "api/data.h"

#include "api/trigger.h"
#include "proto/shared_post.h"

/* Leaves the worker's lock. The call may have made work that its sleeping threads must do. */
static void leave(struct zrndv_worker *worker, struct zrndv_lock *lock)
{
	if (zrndv_unlikely(worker->sleepers))
		zrndv_wait_rearm(worker);
	zrndv_lock_leave(lock);
}

const char *zrndv_call_name(uint64_t kind)
{
	if (kind & FI_ATOMIC)
		return kind & FI_READ ? "fi_fetch_atomic or fi_compare_atomic" : "fi_atomic";
	if (kind & FI_RMA)
		return kind & FI_READ ? "fi_read" : "fi_write";
	if (kind & FI_TAGGED)
		return kind & FI_RECV ? "fi_trecv" : "fi_tsend";
	return kind & FI_RECV ? "fi_recv" : "fi_send";
}

static ZRNDV_NOINLINE int explain(int err, uint64_t kind, uint64_t flags, fi_addr_t addr)
{
	const char *why = "the operation cannot be posted";

	if (err == -FI_EOPBADSTATE)
		why = "the endpoint is not enabled";
	else if (err == -FI_ENOCQ)
		why = "no CQ is bound for this direction";
	else if (err == -FI_EOPNOTSUPP)
		why = "the endpoint's caps do not include this operation";
	else if (err == -FI_EINVAL && flags & FI_CLAIM)
		why = flags & FI_PEEK ?
			      "the context holds a claim already, or the address is unknown" :
			      "the context holds no claim";
	else if (err == -FI_EINVAL)
		why = "the address is not in the AV";
	return zrndv_refuse_data(err, kind, "%s; fi_addr_t %" PRId64, why, (int64_t)addr);
}

static int trigger_op(struct zrndv_ep *ep, const struct zrndv_op *op)
{
	int err = zrndv_check_flags(op->kind, FI_TRIGGER, ep->tx.ctx.caps);

	return err ? err : zrndv_trigger_op(ep, op);
}

static int trigger_recv(struct zrndv_ep *ep, const struct zrndv_recv *recv)
{
	int err = zrndv_check_flags(recv->kind, FI_TRIGGER, ep->rx.ctx.caps);

	return err ? err : zrndv_trigger_recv(ep, recv);
}

/* Only a gate's owner has tried the inline path already, and it does not have the mutex. */
ssize_t zrndv_submit_slow(struct zrndv_ep *ep, const struct zrndv_op *op)
{
	struct zrndv_lock *lock;
	int err = 0;

	/* It sends nothing now, so it ends a batch as a refused call does. */
	if (zrndv_unlikely(op->flags & FI_TRIGGER))
		return zrndv_post_refuse(ep, trigger_op(ep, op));
	lock = zrndv_lock_enter(&ep->worker.lock);
	if (!lock)
		return zrndv_refuse_inherited(zrndv_call_name(op->kind));
	if (!zrndv_gate_is_locked(&lock->gate) || !zrndv_try_op_inline(ep, op))
		err = zrndv_post_op(&ep->tx, op);
	leave(&ep->worker, lock);
	return !err || err == -FI_EAGAIN ? err : explain(err, op->kind, op->flags, op->dest);
}

ssize_t zrndv_submit_recv_slow(struct zrndv_ep *ep, const struct zrndv_recv *recv)
{
	struct zrndv_lock *lock;
	int err = 0;

	if (zrndv_unlikely(recv->flags & FI_TRIGGER))
		return trigger_recv(ep, recv);
	lock = zrndv_lock_enter(&ep->worker.lock);
	if (!lock)
		return zrndv_refuse_inherited(zrndv_call_name(recv->kind));
	if (!zrndv_gate_is_locked(&lock->gate) || !zrndv_try_recv_inline(ep, recv))
		err = zrndv_post_any_recv(&ep->rx, recv);
	leave(&ep->worker, lock);
	return !err || err == -FI_EAGAIN ? err : explain(err, recv->kind, recv->flags, recv->from);
}

ssize_t zrndv_post_refuse(struct zrndv_ep *ep, ssize_t err)
{
	struct zrndv_lock *lock = zrndv_lock_enter(&ep->worker.lock);

	if (lock) {
		zrndv_post_op_end_batch(&ep->tx);
		leave(&ep->worker, lock);
	}
	return err;
}

ssize_t zrndv_refuse_length(struct zrndv_ep *ep, uint64_t kind, size_t len)
{
	int err = zrndv_refuse_data(-FI_EMSGSIZE, kind, "%zu bytes are more than %s", len,
				    len > ZRNDV_MSG_MAX ? "max_msg_size" : "inject_size");

	return zrndv_post_refuse(ep, err);
}
