/* SPDX-License-Identifier: BSD-2-Clause */
/* A VC's turn, the polls that are not inline, the timers, and when to offer the core to others. */
#include "proto/progress.h"

#include "core/trim.h"
#include "proto/dispatch.h"
#include "proto/recall.h"
#include "proto/receiver.h"
#include "proto/send_queue.h"
#include "proto/sender.h"

/*
 * One poll in so many reads the precise clock. "Crowded" means that other processes want this core.
 */
enum { PRECISE_EVERY = 64, PRECISE_EVERY_CROWDED = 8 };
#define TICK_GAP (50 * ZRNDV_US)
/* For how long a thread finds nothing to do before it offers its core to another process. */
#define YIELD_AFTER (50 * ZRNDV_US)
#define YIELD_AFTER_CROWDED (3 * ZRNDV_US)

enum zrndv_status zrndv_progress_serve(struct zrndv_vc *vc, ssize_t *quota)
{
	enum zrndv_status status = ZRNDV_IDLE;

	assert(zrndv_worker_is_locked(vc->worker));
	if (!vc->peer.tx || vc->peer.err)
		return ZRNDV_IDLE;
	/*
	 * No frame may pass the priority queue. If one passed a RESULT that refuses an operation,
	 * its `ack` would report that operation as done. And credit would let the queue grow
	 * further.
	 */
	if (!zrndv_vc_flush_priority(vc) || !zrndv_ack_send_due(vc))
		status = ZRNDV_BLOCKED;
	if (!TAILQ_EMPTY(&vc->send_queue))
		status = zrndv_max(status, zrndv_send_queue_serve(vc, quota));
	if (!TAILQ_EMPTY(&vc->senders))
		status = zrndv_max(status, zrndv_senders_serve(vc, quota));
	if (!TAILQ_EMPTY(&vc->receivers))
		status = zrndv_max(status, zrndv_receivers_serve(vc, quota));
	zrndv_vc_review_short_cut(vc);
	/* Any number of peers may be waiting for a socket, and must not be visited by each poll. */
	return status == ZRNDV_BLOCKED && vc->peer.parking.stalled ? ZRNDV_IDLE : status;
}

void zrndv_progress_flush(struct zrndv_worker *worker)
{
	struct zrndv_nic *nic;

	assert(zrndv_worker_is_locked(worker));
	ZRNDV_FOREACH_NIC(nic, &worker->cm, ZRNDV_OTHER_TRANSPORTS)
		if (nic->busy && nic->ops->flush)
			nic->ops->flush(nic);
}

bool zrndv_progress_inline_nic(struct zrndv_nic *nic)
{
	return zrndv_inline_nic_poll(nic, zrndv_dispatch);
}

bool zrndv_progress_others(struct zrndv_worker *worker)
{
	struct zrndv_nic *nic;
	bool any = false;

	assert(!worker->flush_follows);
	worker->flush_follows = true;
	ZRNDV_FOREACH_NIC(nic, &worker->cm, ZRNDV_OTHER_TRANSPORTS)
		if (zrndv_progress_polls(worker, nic))
			any |= nic->ops->poll(nic);
	if (!TAILQ_EMPTY(&worker->arbiter.scheduled))
		any |= zrndv_arbiter_run(&worker->arbiter, zrndv_progress_serve);
	worker->flush_follows = false;
	zrndv_progress_flush(worker);
	return any;
}

bool zrndv_progress_once(struct zrndv_worker *worker)
{
	return zrndv_progress(worker);
}

/* The coarse clock is several times cheaper to read, and shows whether milliseconds have passed. */
static bool coarse_clock_moved(struct zrndv_worker *worker)
{
	uint64_t before = worker->coarse_time;
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	worker->coarse_time = (uint64_t)now.tv_sec * ZRNDV_SEC + (uint64_t)now.tv_nsec;
	return worker->coarse_time != before;
}

/*
 * Whether this thread has sent or received anything since it last asked. Finding one worker idle
 * does not show that the thread is waiting, since it may be busy with another that it also polls.
 */
static bool thread_has_worked(struct zrndv_idleness *idleness)
{
	static _Thread_local uint64_t thread_work;
	bool worked = idleness->worked;

	thread_work += worked;
	worked |= idleness->thread == &thread_work && idleness->thread_work != thread_work;
	idleness->worked = false;
	idleness->thread = &thread_work;
	idleness->thread_work = thread_work;
	return worked;
}

/* The yield itself is left to the API layer, which must first let go of its lock. */
static void consider_yielding(struct zrndv_worker *worker, uint64_t now, bool crowded)
{
	bool worked = thread_has_worked(&worker->idleness);

	if (!worked && now - worker->idleness.since < (crowded ? YIELD_AFTER_CROWDED : YIELD_AFTER))
		return;
	zrndv_lock_of(&worker->lock)->yield = !worked;
	worker->idleness.since = now;
}

static void tick(struct zrndv_worker *worker, uint64_t now)
{
	struct zrndv_nic *nic;

	worker->ticked_at = now;
	ZRNDV_FOREACH_NIC(nic, &worker->cm, ~0U)
		if (nic->ops->tick)
			nic->ops->tick(nic, now);
	if (!TAILQ_EMPTY(&worker->rx->throttled))
		zrndv_shortage_tick(worker->rx, now);
	if (worker->recalls.due)
		zrndv_recall_tick(worker, now);
	if (worker->on_tick)
		worker->on_tick(worker);
	zrndv_trim_tick(worker, now);
}

static void glance_at_idle_nics(struct zrndv_worker *worker, uint64_t now)
{
	struct zrndv_nic *nic;

	ZRNDV_FOREACH_NIC(nic, &worker->cm, ZRNDV_OTHER_TRANSPORTS)
		if (nic->ops->glance && !zrndv_progress_polls(worker, nic))
			nic->ops->glance(nic, now, !worker->idleness.worked);
}

void zrndv_progress_clock(struct zrndv_worker *worker)
{
	struct zrndv_lock *lock = zrndv_lock_of(&worker->lock);
	bool crowded = atomic_load_explicit(&lock->crowded, memory_order_relaxed);
	/* A `turn_at` of 0 means that the CM engine has work already. */
	bool urgent = worker->wants_cm_turn || !worker->cm.turn_at;
	uint64_t now;

	if (zrndv_unlikely(!TAILQ_EMPTY(&worker->triggers.due)))
		worker->triggers.start(worker);
	if (!urgent && worker->polls & ((crowded ? PRECISE_EVERY_CROWDED : PRECISE_EVERY) - 1) &&
	    !coarse_clock_moved(worker))
		return;
	now = zrndv_now();
	if (urgent || now >= worker->cm.turn_at) {
		worker->wants_cm_turn = false;
		zrndv_cm_turn(&worker->cm, now);
	}
	if (now - worker->ticked_at >= TICK_GAP)
		tick(worker, now);
	glance_at_idle_nics(worker, now);
	consider_yielding(worker, now, crowded);
}
