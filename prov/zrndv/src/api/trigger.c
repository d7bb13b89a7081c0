/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Checks triggered operations and deferred work, and hands them to core/trigger.h.
 *
 * Deferred work is posted through its endpoint's own *msg call, with FI_TRIGGER and a context that
 * says what it is. So it gets that call's checks, and comes back to this file as any other trigger.
 */
#include "api/trigger.h"

#include <rdma/fi_trigger.h>

#include "api/counter.h"
#include "proto/trigger_start.h"

/* An event_type that libfabric does not define. It marks a struct work_context. */
enum { DEFERRED_WORK = 0x7a726e64 };

struct work_context {
	struct fi_triggered_context triggered;
	const struct fi_deferred_work *work;
	void *context;	/* the operation's own */
	uint64_t flags; /* as the program gave them, before the CQ's binding adds FI_COMPLETION */
};

static struct zrndv_counter *counter_in(const struct zrndv_domain *domain, struct fid_cntr *fid)
{
	return fid ? zrndv_counter_in(domain, &fid->fid) : NULL;
}

/* Fills in what the context of an operation with FI_TRIGGER says. */
static int read_context(struct zrndv_trigger *trigger, uint64_t flags)
{
	const struct fi_triggered_context *triggered = trigger->context;
	const struct work_context *deferred = trigger->context;
	struct zrndv_domain *domain = trigger->ctx->worker->domain;

	if (!triggered)
		return zrndv_refuse(-FI_EINVAL, "FI_TRIGGER: the context is NULL");
	if (triggered->event_type != FI_TRIGGER_THRESHOLD &&
	    (int)triggered->event_type != DEFERRED_WORK)
		return zrndv_refuse(-FI_ENOSYS,
				    "FI_TRIGGER: the one event is FI_TRIGGER_THRESHOLD");
	trigger->counter = counter_in(domain, triggered->trigger.threshold.cntr);
	trigger->threshold = triggered->trigger.threshold.threshold;
	if (!trigger->counter)
		return zrndv_refuse(-FI_EINVAL,
				    "FI_TRIGGER: the triggering counter is not of this domain");
	if (triggered->event_type == FI_TRIGGER_THRESHOLD)
		return 0;
	if (flags & (FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD))
		return zrndv_refuse(-FI_ENOSYS,
				    "FI_QUEUE_WORK: only a plain receive can be deferred");
	trigger->work = deferred->work;
	trigger->context = deferred->context;
	trigger->reports = deferred->flags & FI_COMPLETION;
	trigger->target = counter_in(domain, deferred->work->completion_cntr);
	if (deferred->work->completion_cntr && !trigger->target)
		return zrndv_refuse(-FI_EINVAL,
				    "FI_QUEUE_WORK: the completion counter is not of this domain");
	return 0;
}

static bool is_shared_context(const struct zrndv_worker *worker)
{
	return worker->rx->shared && worker->rx->shared->rx == worker->rx;
}

/* The caller holds the worker's lock, which guards the counter too only if it is the same. */
static bool polls(const struct zrndv_counter *counter, const struct zrndv_worker *worker)
{
	return zrndv_lock_of(&counter->wait.lock) == zrndv_lock_of(&worker->lock) &&
	       zrndv_wait_polls(&counter->wait, worker) &&
	       (!is_shared_context(worker) || counter->wait.polls_members);
}

/*
 * Makes the trigger's counters poll its worker, which also gives them all one lock. A program may
 * wait on the completion counter alone, so that also polls whatever the triggering counter does.
 */
static int link_counters(const struct zrndv_trigger *trigger)
{
	struct zrndv_wait *wait = &trigger->counter->wait;
	struct zrndv_shared_rx *shared = trigger->ctx->worker->rx->shared;
	struct zrndv_rx_ctx *member;
	int err;

	zrndv_domain_lock(wait->domain);
	err = zrndv_wait_add(wait, trigger->ctx->worker);
	if (is_shared_context(trigger->ctx->worker)) {
		TAILQ_FOREACH(member, &shared->members, member_entry)
			err = err ? err : zrndv_wait_add(wait, member->ctx.worker);
		wait->polls_members |= !err;
	}
	for (size_t i = 0; trigger->target && !err && i < wait->worker_count; i++)
		err = zrndv_wait_add(&trigger->target->wait, wait->worker[i]);
	if (trigger->target && !err)
		trigger->target->wait.polls_members |= wait->polls_members;
	zrndv_domain_unlock(wait->domain);
	return err;
}

/* Checks the operation as posting it would. `addr` is its peer, or NULL if that does not matter. */
static int check(const struct zrndv_trigger *trigger, uint64_t kind, const fi_addr_t *addr)
{
	int err = zrndv_ctx_check(trigger->ctx, kind);
	struct zrndv_vc *vc;

	return err || !addr ? err : zrndv_vc_resolve(trigger->ctx->worker, *addr, &vc);
}

/* Takes over `trigger`, which is NULL if there was no memory. */
static int submit(struct zrndv_trigger *trigger, uint64_t kind, uint64_t flags,
		  const fi_addr_t *addr)
{
	struct zrndv_worker *worker;
	struct zrndv_lock *lock;
	int err;

	if (!trigger)
		return zrndv_refuse(-FI_ENOMEM, "FI_TRIGGER: cannot store the operation");
	worker = trigger->ctx->worker;
	err = zrndv_domain_check(worker->domain, "a triggered operation");
	err = err ? err : read_context(trigger, flags);
	if (err) {
		free(trigger);
		return err;
	}
	lock = zrndv_lock_enter(&worker->lock);
	err = check(trigger, kind, addr);
	if (!err && (!polls(trigger->counter, worker) ||
		     (trigger->target && !polls(trigger->target, worker)))) {
		zrndv_lock_leave(lock);
		err = link_counters(trigger);
		lock = zrndv_lock_enter(&worker->lock);
	}
	worker->triggers.start = zrndv_triggers_start;
	if (err)
		free(trigger);
	else
		err = zrndv_trigger_add(trigger, &worker->triggers.waiting);
	zrndv_triggers_start(worker);
	zrndv_lock_leave(lock);
	return err ? zrndv_refuse(err, "FI_TRIGGER: the operation could never be posted") : 0;
}

int zrndv_trigger_op(struct zrndv_ep *ep, const struct zrndv_op *op)
{
	return submit(zrndv_trigger_of_op(&ep->tx, op), op->kind, op->flags, &op->dest);
}

int zrndv_trigger_recv(struct zrndv_ep *ep, const struct zrndv_recv *recv)
{
	/* A shared receive may outlast the endpoint through which it was posted. */
	struct zrndv_rx_ctx *rx = ep->rx.shared ? ep->rx.shared->rx : &ep->rx;
	bool directed = recv->from != FI_ADDR_UNSPEC && zrndv_recv_may_name_source(&ep->rx, recv) &&
			!ep->rx.shared && !(recv->flags & FI_CLAIM);

	return submit(zrndv_trigger_of_recv(rx, recv), recv->kind, recv->flags,
		      directed ? &recv->from : NULL);
}

/* Puts the work's context in place of the operation's, and returns the flags to post it with. */
static uint64_t wrap(struct work_context *wrapper, void **context, uint64_t flags)
{
	wrapper->context = *context;
	wrapper->flags = flags;
	*context = wrapper;
	return flags | FI_TRIGGER;
}

static ssize_t queue_message(struct work_context *wrapper, struct fi_op_msg op, bool sends)
{
	uint64_t flags = wrap(wrapper, &op.msg.context, op.flags);

	return (sends ? fi_sendmsg : fi_recvmsg)(op.ep, &op.msg, flags);
}

static ssize_t queue_tagged(struct work_context *wrapper, struct fi_op_tagged op, bool sends)
{
	uint64_t flags = wrap(wrapper, &op.msg.context, op.flags);

	return (sends ? fi_tsendmsg : fi_trecvmsg)(op.ep, &op.msg, flags);
}

static ssize_t queue_rma(struct work_context *wrapper, struct fi_op_rma op, bool writes)
{
	uint64_t flags = wrap(wrapper, &op.msg.context, op.flags);

	return (writes ? fi_writemsg : fi_readmsg)(op.ep, &op.msg, flags);
}

static ssize_t queue_atomic(struct work_context *wrapper, struct fi_op_atomic op)
{
	return fi_atomicmsg(op.ep, &op.msg, wrap(wrapper, &op.msg.context, op.flags));
}

static ssize_t queue_fetch(struct work_context *wrapper, struct fi_op_fetch_atomic op)
{
	return fi_fetch_atomicmsg(op.ep, &op.msg, op.fetch.msg_iov, op.fetch.desc,
				  op.fetch.iov_count, wrap(wrapper, &op.msg.context, op.flags));
}

static ssize_t queue_compare(struct work_context *wrapper, struct fi_op_compare_atomic op)
{
	return fi_compare_atomicmsg(op.ep, &op.msg, op.compare.msg_iov, op.compare.desc,
				    op.compare.iov_count, op.fetch.msg_iov, op.fetch.desc,
				    op.fetch.iov_count, wrap(wrapper, &op.msg.context, op.flags));
}

static ssize_t queue_transfer(const struct fi_deferred_work *work)
{
	struct work_context wrapper = {
		.triggered = { (enum fi_trigger_event)DEFERRED_WORK,
			       { .threshold = { work->triggering_cntr, work->threshold } } },
		.work = work,
	};

	/* Each of these structures begins with its endpoint. */
	if (!work->op.msg->ep)
		return zrndv_refuse(-FI_EINVAL, "FI_QUEUE_WORK: the endpoint is NULL");
	switch (work->op_type) {
	case FI_OP_RECV:
	case FI_OP_SEND:
		return queue_message(&wrapper, *work->op.msg, work->op_type == FI_OP_SEND);
	case FI_OP_TRECV:
	case FI_OP_TSEND:
		return queue_tagged(&wrapper, *work->op.tagged, work->op_type == FI_OP_TSEND);
	case FI_OP_READ:
	case FI_OP_WRITE:
		return queue_rma(&wrapper, *work->op.rma, work->op_type == FI_OP_WRITE);
	case FI_OP_ATOMIC:
		return queue_atomic(&wrapper, *work->op.atomic);
	case FI_OP_FETCH_ATOMIC:
		return queue_fetch(&wrapper, *work->op.fetch_atomic);
	default:
		return queue_compare(&wrapper, *work->op.compare_atomic);
	}
}

/*
 * Work on counters has no endpoint by which two counters could come to share a lock. So each polls
 * every worker of the domain, present or future, and has their one lock.
 */
static int join_domain(struct zrndv_counter *counter)
{
	struct zrndv_domain *domain = counter->wait.domain;
	int err = zrndv_wait_add_domain(&counter->wait);
	struct zrndv_wait *wait;

	/* With no worker left, they may still have the lock of one that has closed. */
	if (!counter->wait.worker_count)
		TAILQ_FOREACH(wait, &domain->waits, entry)
			if (wait->polls_all_workers && !wait->worker_count)
				zrndv_lock_ref_set(&wait->lock, &domain->lock);
	return err;
}

static int queue_counter_work(struct zrndv_domain *domain, struct zrndv_counter *counter,
			      const struct fi_deferred_work *work)
{
	struct zrndv_counter *target = counter_in(domain, work->op.cntr->cntr);
	struct zrndv_trigger *trigger;
	int err;

	if (!target || work->completion_cntr)
		return zrndv_refuse(-FI_EINVAL,
				    "FI_QUEUE_WORK: work on a counter needs one of this "
				    "domain, and takes no completion counter");
	trigger = malloc(sizeof(*trigger));
	if (!trigger)
		return zrndv_refuse(-FI_ENOMEM, "FI_QUEUE_WORK: cannot store the work");
	*trigger = (struct zrndv_trigger){ .counter = counter,
					   .threshold = work->threshold,
					   .work = work,
					   .target = target,
					   .value = work->op.cntr->value,
					   .sets = work->op_type == FI_OP_CNTR_SET };
	zrndv_domain_lock(domain);
	err = join_domain(counter);
	err = err ? err : join_domain(target);
	if (err)
		free(trigger);
	else
		err = zrndv_trigger_add(trigger, &domain->counter_work);
	zrndv_domain_unlock(domain);
	return err ? zrndv_refuse(err, "FI_QUEUE_WORK: cannot queue the work") : 0;
}

static int queue_work(struct zrndv_domain *domain, struct zrndv_counter *counter,
		      const struct fi_deferred_work *work)
{
	if ((unsigned int)work->op_type > FI_OP_CNTR_ADD)
		return zrndv_refuse(-FI_ENOSYS, "FI_QUEUE_WORK: op_type %d is not offered",
				    work->op_type);
	if (!work->op.msg)
		return zrndv_refuse(-FI_EINVAL, "FI_QUEUE_WORK: op is NULL");
	if (work->op_type == FI_OP_CNTR_SET || work->op_type == FI_OP_CNTR_ADD)
		return queue_counter_work(domain, counter, work);
	return (int)queue_transfer(work);
}

static int cancel_work(struct zrndv_counter *counter, const struct fi_deferred_work *work)
{
	struct zrndv_index_entry *entry;

	zrndv_lock_acquire(&counter->wait.lock);
	entry = zrndv_index_find(&counter->triggers.by_work, (uintptr_t)work);
	if (entry)
		zrndv_trigger_free(zrndv_container(entry, struct zrndv_trigger, by_handle));
	zrndv_lock_release(&counter->wait.lock);
	return entry ? 0 : -FI_ENOENT;
}

static void flush_list(struct zrndv_triggers *list, const struct zrndv_counter *counter)
{
	struct zrndv_trigger *trigger;

	ZRNDV_FOREACH_SAFE(trigger, list, entry)
		if (trigger->work && (!counter || trigger->counter == counter))
			zrndv_trigger_free(trigger);
}

/* Cancels the work that waits for `counter`, or for any if that is NULL. */
static int flush_work(struct zrndv_domain *domain, const struct zrndv_counter *counter)
{
	struct zrndv_worker *worker;

	zrndv_domain_lock(domain);
	flush_list(&domain->counter_work, counter);
	TAILQ_FOREACH(worker, &domain->workers, entry)
		flush_list(&worker->triggers.waiting, counter);
	zrndv_domain_unlock(domain);
	return 0;
}

int zrndv_work_control(struct fid *fid, int command, void *arg)
{
	struct zrndv_domain *domain = zrndv_container(fid, struct zrndv_domain, fid.fid);
	const struct fi_deferred_work *work = arg;
	int err = zrndv_domain_check(domain, "fi_control");
	struct zrndv_counter *counter;

	if (err)
		return err;
	if (command == FI_FLUSH_WORK && (!work || !work->triggering_cntr))
		return flush_work(domain, NULL);
	counter = work ? counter_in(domain, work->triggering_cntr) : NULL;
	if (!counter)
		return zrndv_refuse(
			-FI_EINVAL,
			"fi_control: the work has no triggering counter of this domain");
	if (command == FI_QUEUE_WORK)
		return queue_work(domain, counter, work);
	return command == FI_CANCEL_WORK ? cancel_work(counter, work) : flush_work(domain, counter);
}
