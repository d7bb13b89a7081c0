/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Triggers: work that waits for a counter to reach a threshold. A trigger is either a triggered
 * operation, posted with FI_TRIGGER, or deferred work, queued with FI_QUEUE_WORK.
 *
 *	WAITING --its counter reaches the threshold--> DUE --its worker polls--> STARTED
 *
 * A counter is incremented deep inside a NIC's poll, where nothing may be posted. So reaching the
 * threshold only makes a trigger due, and proto/trigger_start.c posts it. Work that changes a
 * counter needs no worker, and is done at once. Only deferred work is kept once it has started,
 * since its completion goes to a counter of its own.
 *
 * A trigger's counters and its worker share one lock (api/trigger.c), which guards all of this.
 */
#ifndef ZRNDV_CORE_TRIGGER_H
#define ZRNDV_CORE_TRIGGER_H

#include "core/index.h"

struct zrndv_counter;
struct zrndv_ctx;
struct zrndv_request;
struct zrndv_worker;

enum zrndv_trigger_state { ZRNDV_TRIGGER_WAITING, ZRNDV_TRIGGER_DUE, ZRNDV_TRIGGER_STARTED };

/* It is the first member of a block from malloc, in which the operation's arguments follow. */
struct zrndv_trigger {
	enum zrndv_trigger_state state;
	struct zrndv_counter *counter; /* the one that it waits for */
	uint64_t threshold;
	uint64_t serial; /* orders those with the same threshold */

	struct zrndv_ctx *ctx; /* to which it is posted; NULL if it changes a counter */
	void *context;	       /* of the operation */

	/* The rest is for deferred work. */
	const void *work; /* the program's fi_deferred_work; NULL for any other trigger */
	struct zrndv_counter *target; /* counts its completion, or is changed by it; or NULL */
	uint64_t value;		      /* that it adds to `target`, or `sets` that to */
	bool sets;
	bool reports; /* it has FI_COMPLETION, and so reaches the endpoint's CQ and counter too */

	struct zrndv_index_entry
		by_handle; /* by `work` in its counter, or `context` in its worker */
	struct zrndv_triggers *list;
	TAILQ_ENTRY(zrndv_trigger) entry;
};

TAILQ_HEAD(zrndv_triggers, zrndv_trigger);

/* Triggers in the order in which they fall due: a tsearch(3) tree, and its least member. */
struct zrndv_trigger_queue {
	void *tree;
	struct zrndv_trigger *first;
};

/* A counter's part. All zero is empty. */
struct zrndv_counter_triggers {
	size_t waiting;
	/* Triggered operations count only successes, and deferred work counts errors too. */
	struct zrndv_trigger_queue operations, deferred;
	struct zrndv_index by_work;
	uint64_t serial;
	bool made_due; /* since the counter was last read */
	bool changed;  /* by deferred work, and it has yet to be reviewed */
	struct zrndv_counter *next_changed;
};

/* A worker's part. */
struct zrndv_worker_triggers {
	struct zrndv_triggers due, waiting, started;
	struct zrndv_index by_context;
	/* Posts those that are due. Posting makes progress, so progress calls it by this pointer.
	 */
	void (*start)(struct zrndv_worker *worker);
	bool starting;
};

/*
 * Takes over a trigger whose fields up to `reports` are set, and makes it wait in `list`. On
 * -FI_ENOMEM it frees it.
 */
int zrndv_trigger_add(struct zrndv_trigger *trigger, struct zrndv_triggers *list);
/* Makes due, in order, the triggers whose threshold the counter has reached. */
void zrndv_triggers_review(struct zrndv_counter *counter);
/* Makes a trigger that has not started due, whatever its counter says, in the caller's `list`. */
void zrndv_trigger_take(struct zrndv_trigger *trigger, struct zrndv_triggers *list);
/* A trigger that was due is being posted. */
void zrndv_trigger_set_started(struct zrndv_trigger *trigger);
/* That has been refused for now, so it is the first that is due again. */
void zrndv_trigger_set_due_again(struct zrndv_trigger *trigger);
void zrndv_trigger_free(struct zrndv_trigger *trigger);

/*
 * For the request of deferred work, which has FI_TRIGGER and its trigger as its context. Counts the
 * completion, gives the request the program's context, and frees the trigger. Returns `usual`, the
 * endpoint's counter, if that is to count it as well; and otherwise NULL.
 */
struct zrndv_counter *zrndv_trigger_complete(struct zrndv_request *request,
					     struct zrndv_counter *usual);

/* The context is closing: drops its triggers, but for those that have started and end in silence.
 */
void zrndv_triggers_abandon(struct zrndv_ctx *ctx);
/* The worker has closed, and has no request left. */
void zrndv_triggers_close(struct zrndv_worker *worker);

#endif
