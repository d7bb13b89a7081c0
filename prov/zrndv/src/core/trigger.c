/* SPDX-License-Identifier: BSD-2-Clause */
/* A counter's queues of triggers, and a trigger's way from waiting to its end. */
#include "core/trigger.h"

#include <search.h>

#include "core/context.h"

static int due_order(const void *left, const void *right)
{
	const struct zrndv_trigger *a = left, *b = right;

	if (a->threshold != b->threshold)
		return a->threshold < b->threshold ? -1 : 1;
	return (a->serial > b->serial) - (a->serial < b->serial);
}

/* A comparison that leads tfind down to the least member, and leaves that in the queue's `first`.
 */
static int note_and_descend(const void *queue, const void *member)
{
	((struct zrndv_trigger_queue *)queue)->first = (struct zrndv_trigger *)member;
	return -1;
}

static void find_first(struct zrndv_trigger_queue *queue)
{
	queue->first = NULL;
	tfind(queue, &queue->tree, note_and_descend);
}

static struct zrndv_trigger_queue *queue_of(struct zrndv_counter *counter,
					    const struct zrndv_trigger *trigger)
{
	return trigger->work ? &counter->triggers.deferred : &counter->triggers.operations;
}

static void stop_waiting(struct zrndv_counter *counter, struct zrndv_trigger *trigger)
{
	struct zrndv_trigger_queue *queue = queue_of(counter, trigger);

	tdelete(trigger, &queue->tree, due_order);
	find_first(queue);
	if (trigger->work)
		zrndv_index_remove(&trigger->by_handle);
	counter->triggers.waiting--;
	counter->users--;
	trigger->counter = NULL;
	trigger->state = ZRNDV_TRIGGER_DUE;
}

static void move_to(struct zrndv_trigger *trigger, enum zrndv_trigger_state state,
		    struct zrndv_triggers *list)
{
	TAILQ_REMOVE(trigger->list, trigger, entry);
	TAILQ_INSERT_TAIL(list, trigger, entry);
	trigger->list = list;
	trigger->state = state;
}

static void drop_target(struct zrndv_trigger *trigger)
{
	if (trigger->target)
		trigger->target->users--;
	trigger->target = NULL;
}

void zrndv_trigger_free(struct zrndv_trigger *trigger)
{
	if (trigger->state == ZRNDV_TRIGGER_WAITING)
		stop_waiting(trigger->counter, trigger);
	drop_target(trigger);
	zrndv_index_remove(&trigger->by_handle);
	TAILQ_REMOVE(trigger->list, trigger, entry);
	free(trigger);
}

static bool add_to_index(struct zrndv_trigger *trigger)
{
	if (trigger->work)
		return zrndv_index_add(&trigger->counter->triggers.by_work,
				       (uintptr_t)trigger->work, &trigger->by_handle);
	return zrndv_index_add(&trigger->ctx->worker->triggers.by_context,
			       (uintptr_t)trigger->context, &trigger->by_handle);
}

int zrndv_trigger_add(struct zrndv_trigger *trigger, struct zrndv_triggers *list)
{
	struct zrndv_counter *counter = trigger->counter;
	struct zrndv_trigger_queue *queue = queue_of(counter, trigger);

	assert(zrndv_lock_is_held(&counter->wait.lock));
	trigger->state = ZRNDV_TRIGGER_WAITING;
	trigger->serial = counter->triggers.serial++;
	trigger->list = list;
	TAILQ_INSERT_TAIL(list, trigger, entry);
	counter->triggers.waiting++;
	counter->users++;
	if (trigger->target)
		trigger->target->users++;
	if (!tsearch(trigger, &queue->tree, due_order) || !add_to_index(trigger)) {
		zrndv_trigger_free(trigger);
		return -FI_ENOMEM;
	}
	find_first(queue);
	zrndv_triggers_review(counter);
	return 0;
}

static void make_due(struct zrndv_trigger *trigger)
{
	struct zrndv_worker *worker = trigger->ctx->worker;

	assert(zrndv_worker_is_locked(worker));
	if (worker->sleepers && TAILQ_EMPTY(&worker->triggers.due))
		zrndv_cm_wake_at(&worker->cm, 0);
	/* This brings the next poll to zrndv_progress_clock, which looks for triggers. */
	worker->wants_cm_turn = true;
	move_to(trigger, ZRNDV_TRIGGER_DUE, &worker->triggers.due);
}

/* Does work that changes a counter, and adds that counter to the list at *changed. */
static void change_target(struct zrndv_trigger *trigger, struct zrndv_counter **changed)
{
	struct zrndv_counter *target = trigger->target;

	assert(zrndv_lock_is_held(&target->wait.lock));
	target->value = trigger->value + (trigger->sets ? 0 : target->value);
	zrndv_wait_kick(&target->wait);
	if (!target->triggers.changed) {
		target->triggers.changed = true;
		target->triggers.next_changed = *changed;
		*changed = target;
	}
	zrndv_trigger_free(trigger);
}

static struct zrndv_trigger *first_reached(const struct zrndv_counter *counter)
{
	struct zrndv_trigger *operation = counter->triggers.operations.first;
	struct zrndv_trigger *deferred = counter->triggers.deferred.first;
	uint64_t sum;

	if (__builtin_add_overflow(counter->value, counter->errors, &sum))
		sum = UINT64_MAX;
	if (operation && operation->threshold > counter->value)
		operation = NULL;
	if (deferred && deferred->threshold > sum)
		deferred = NULL;
	return !deferred || (operation && due_order(operation, deferred) < 0) ? operation :
										deferred;
}

/* Counters that change one another form chains of any length, so this keeps a list of them. */
void zrndv_triggers_review(struct zrndv_counter *counter)
{
	struct zrndv_counter *changed = NULL;
	struct zrndv_trigger *trigger;

	for (;;) {
		while ((trigger = first_reached(counter))) {
			assert(trigger->counter == counter);
			counter->triggers.made_due |= trigger->ctx != NULL;
			stop_waiting(counter, trigger);
			if (trigger->ctx)
				make_due(trigger);
			else
				change_target(trigger, &changed);
		}
		if (!changed)
			return;
		counter = changed;
		changed = counter->triggers.next_changed;
		counter->triggers.changed = false;
	}
}

void zrndv_trigger_take(struct zrndv_trigger *trigger, struct zrndv_triggers *list)
{
	if (trigger->state == ZRNDV_TRIGGER_WAITING)
		stop_waiting(trigger->counter, trigger);
	move_to(trigger, ZRNDV_TRIGGER_DUE, list);
}

void zrndv_trigger_set_started(struct zrndv_trigger *trigger)
{
	move_to(trigger, ZRNDV_TRIGGER_STARTED, &trigger->ctx->worker->triggers.started);
}

void zrndv_trigger_set_due_again(struct zrndv_trigger *trigger)
{
	TAILQ_REMOVE(trigger->list, trigger, entry);
	trigger->list = &trigger->ctx->worker->triggers.due;
	trigger->state = ZRNDV_TRIGGER_DUE;
	TAILQ_INSERT_HEAD(trigger->list, trigger, entry);
}

struct zrndv_counter *zrndv_trigger_complete(struct zrndv_request *request,
					     struct zrndv_counter *usual)
{
	struct zrndv_trigger *trigger = request->result.op_context;
	struct zrndv_counter *target = trigger->target;
	bool reports = trigger->reports;

	assert(trigger->state == ZRNDV_TRIGGER_STARTED);
	request->result.op_context = trigger->context;
	request->flags &= ~(FI_TRIGGER | (reports ? 0 : FI_COMPLETION));
	zrndv_trigger_free(trigger);
	zrndv_counter_count(target, request->err);
	return reports && usual != target ? usual : NULL;
}

void zrndv_triggers_abandon(struct zrndv_ctx *ctx)
{
	struct zrndv_worker_triggers *triggers = &ctx->worker->triggers;
	struct zrndv_trigger *trigger;

	ZRNDV_FOREACH_SAFE(trigger, &triggers->waiting, entry)
		if (trigger->ctx == ctx)
			zrndv_trigger_free(trigger);
	ZRNDV_FOREACH_SAFE(trigger, &triggers->due, entry)
		if (trigger->ctx == ctx)
			zrndv_trigger_free(trigger);
	TAILQ_FOREACH(trigger, &triggers->started, entry)
		if (trigger->ctx == ctx)
			drop_target(trigger);
}

void zrndv_triggers_close(struct zrndv_worker *worker)
{
	struct zrndv_trigger *trigger;

	assert(TAILQ_EMPTY(&worker->triggers.waiting) && TAILQ_EMPTY(&worker->triggers.due));
	ZRNDV_FOREACH_SAFE(trigger, &worker->triggers.started, entry)
		zrndv_trigger_free(trigger);
}
