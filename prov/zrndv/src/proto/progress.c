/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/progress.h"

#include "proto/ordered.h"
#include "proto/shortage.h"
#include "proto/sink.h"
#include "proto/source.h"

enum { PRECISE_EVERY = 64, PRECISE_EVERY_CROWDED = 8 };
#define TICK_GAP (50 * ZRNDV_US)
/* How long polls find nothing before the core is offered to another process. */
#define IDLE_SPELL (50 * ZRNDV_US)
#define IDLE_SPELL_CROWDED (3 * ZRNDV_US)

static enum zrndv_verdict worse(enum zrndv_verdict a, enum zrndv_verdict b)
{
	return a > b ? a : b;
}

enum zrndv_verdict zrndv_progress_serve(struct zrndv_vc *vc, ssize_t *quota)
{
	enum zrndv_verdict verdict = ZRNDV_RESTS;

	if (!vc->peer.tx || vc->peer.err)
		return ZRNDV_RESTS;
	/* No frame may pass a reply: its `ack` could report a failed operation as done. */
	if (!zrndv_vc_send_replies(vc) || !zrndv_flow_send(vc))
		verdict = ZRNDV_BLOCKED;
	if (!TAILQ_EMPTY(&vc->ordered))
		verdict = worse(verdict, zrndv_ordered_serve(vc, quota));
	if (!TAILQ_EMPTY(&vc->sources))
		verdict = worse(verdict, zrndv_sources_serve(vc, quota));
	if (!TAILQ_EMPTY(&vc->sinks))
		verdict = worse(verdict, zrndv_sinks_serve(vc, quota));
	zrndv_vc_gate(vc);
	return verdict;
}

void zrndv_progress_flush(struct zrndv_ep *ep)
{
	struct zrndv_nic *nic;

	ZRNDV_FOREACH_NIC(nic, &ep->cm, ~(1U << ZRNDV_SHM))
		if (nic->busy && nic->ops->flush)
			nic->ops->flush(nic);
}

bool zrndv_progress_shm(struct zrndv_nic *shm)
{
	return zrndv_shm_poll(shm, zrndv_deliver);
}

bool zrndv_progress_rest(struct zrndv_ep *ep)
{
	struct zrndv_nic *nic;
	bool any = false;

	ep->send_flags = ZRNDV_SEND_MORE;
	ZRNDV_FOREACH_NIC(nic, &ep->cm, ~(1U << ZRNDV_SHM))
		if (zrndv_progress_polls(ep, nic))
			any |= nic->ops->poll(nic);
	if (!TAILQ_EMPTY(&ep->arbiter.active))
		any |= zrndv_arbiter_run(&ep->arbiter, zrndv_progress_serve);
	ep->send_flags = 0;
	zrndv_progress_flush(ep);
	return any;
}

bool zrndv_progress_once(struct zrndv_ep *ep)
{
	return zrndv_progress(ep);
}

static bool coarse_clock_moved(struct zrndv_ep *ep)
{
	uint64_t before = ep->coarse_time;
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	ep->coarse_time = (uint64_t)now.tv_sec * ZRNDV_SEC + (uint64_t)now.tv_nsec;
	return ep->coarse_time != before;
}

/*
 * Empty polls do not show that the caller waits. It may be sending between them, which the short
 * cut records only in the statistics, or be busy with an endpoint of another domain.
 */
static bool thread_has_worked(struct zrndv_ep *ep)
{
	static _Thread_local uint64_t thread_work;
	uint64_t ops = 0;
	bool worked;

	for (size_t i = 0; i < ZRNDV_TRANSPORTS; i++)
		ops += ep->stats.path[i][ZRNDV_EAGER].ops + ep->stats.path[i][ZRNDV_ATOMIC].ops;
	worked = ep->worked || ops != ep->seen.short_ops;
	thread_work += worked;
	worked |= ep->seen.thread == &thread_work && ep->seen.thread_work != thread_work;
	ep->worked = false;
	ep->seen.thread = &thread_work;
	ep->seen.thread_work = thread_work;
	ep->seen.short_ops = ops;
	return worked;
}

static void watch_idleness(struct zrndv_ep *ep, uint64_t now, bool crowded)
{
	bool worked = thread_has_worked(ep);

	if (!worked && now - ep->idle_since < (crowded ? IDLE_SPELL_CROWDED : IDLE_SPELL))
		return;
	ep->domain->yield = !worked;
	ep->idle_since = now;
}

void zrndv_progress_clock(struct zrndv_ep *ep)
{
	bool crowded = atomic_load_explicit(&ep->domain->crowded, memory_order_relaxed);
	struct zrndv_nic *nic;
	uint64_t now;

	if (!ep->wants_turn && ep->cm.turn_at &&
	    ep->polls & ((crowded ? PRECISE_EVERY_CROWDED : PRECISE_EVERY) - 1) &&
	    !coarse_clock_moved(ep))
		return;
	now = zrndv_now();
	if (ep->wants_turn || now >= ep->cm.turn_at) {
		ep->wants_turn = false;
		zrndv_cm_turn(&ep->cm, now);
	}
	if (now - ep->ticked_at >= TICK_GAP) {
		ep->ticked_at = now;
		ZRNDV_FOREACH_NIC(nic, &ep->cm, ~0U)
			if (nic->ops->tick)
				nic->ops->tick(nic, now);
		if (!TAILQ_EMPTY(&ep->held))
			zrndv_shortage_tick(ep, now);
		zrndv_trim_tick(ep, now);
	}
	watch_idleness(ep, now, crowded);
}
