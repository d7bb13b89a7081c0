/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker: one name and listener, the NICs, the virtual connections, and the progress that drives
 * them. It knows nothing of CQs or of matching; those belong to the contexts (core/context.h).
 * An endpoint is one worker, one transmit context and one receive context. A scalable endpoint is
 * several of those under one name (api/scalable.c).
 */
#ifndef ZRNDV_CORE_WORKER_H
#define ZRNDV_CORE_WORKER_H

#include "cm/cm.h"
#include "core/arbiter.h"
#include "core/av.h"
#include "core/domain.h"
#include "core/trigger.h"
#include "core/wait.h"

/* For deciding when a polling thread has nothing to do, and should offer its core to others. */
struct zrndv_idleness {
	bool worked;	      /* something was sent or received since the last look at the clock */
	uint64_t since;	      /* when this worker was last seen to work */
	const void *thread;   /* the thread that last looked, */
	uint64_t thread_work; /* and its count of work on all workers at that time */
};

/* The bytes that a worker's growing structures have taken, as far as its ticks have seen. */
struct zrndv_trim {
	size_t peak;	    /* the most since memory was last given back */
	size_t recent_peak; /* the most in the current period */
	uint64_t period_ends;
};

/* The most transmit contexts, and the most receive contexts, of a scalable endpoint. */
enum { ZRNDV_CONTEXTS_MAX = 64 };

/* The VCs for addresses from fi_rx_addr that name a receive context other than the first. */
struct zrndv_context_vcs {
	unsigned int shift; /* the bits of an fi_addr_t from here upward are the context's index */
	struct {
		struct zrndv_vc **vc; /* by the remaining bits */
		size_t count;
	} context[ZRNDV_CONTEXTS_MAX];
};

/* What every operation or poll reads comes first. */
struct zrndv_worker {
	struct zrndv_domain *domain;
	struct zrndv_lock_ref lock; /* guards the worker and its contexts; see core/lock.h */
	struct zrndv_vc **vc;	    /* by fi_addr_t; NULL until the address is first used */
	size_t vc_count;
	struct zrndv_context_vcs *context_vcs; /* NULL until such an address is used */
	struct zrndv_vc *sole_vc;	       /* of a connected endpoint, which has no AV */
	uint64_t polls;
	unsigned int sleepers; /* threads that are blocked until this worker has work */
	bool wants_cm_turn;    /* the next poll must give the connection manager a turn */
	bool flush_follows;    /* frames that are sent now may wait in the NIC for a flush */
	bool enabled, closing;
	struct zrndv_idleness idleness;
	struct zrndv_pool requests;
	struct zrndv_arbiter arbiter;
	struct zrndv_catch_up catch_up;
	struct zrndv_stats stats;
	struct zrndv_cm cm;

	struct zrndv_tx_ctx *tx; /* the contexts that its VCs serve */
	struct zrndv_rx_ctx *rx;
	struct zrndv_av *av;
	uint64_t alias_changes; /* how often two peers have turned out to be one, or ceased to be */

	struct zrndv_pool transfers;
	uint32_t transfers_begun;
	uint32_t senders; /* how many of them are senders, and have not ended */
	/* What the selector of any peer has last found. See proto/mover_auto.h. */
	struct zrndv_findings findings[ZRNDV_SITUATIONS][ZRNDV_SIZE_BANDS];
	struct zrndv_index transfers_by_peer_id; /* those that peers began, for CANCEL frames */

	struct zrndv_worker_triggers triggers;

	uint64_t coarse_time, ticked_at;
	void (*on_tick)(struct zrndv_worker *worker); /* usually NULL; see api/connection.c */
	struct zrndv_recalls recalls;
	struct zrndv_trim trim;
	struct zrndv_standby standby;
	bool lost_at_close; /* while closing, it had messages for a peer that it could not reach */
	struct zrndv_params params;
	TAILQ_ENTRY(zrndv_worker) entry; /* in the domain's list, once it is enabled */
};

/* For assertions. */
static inline bool zrndv_worker_is_locked(const struct zrndv_worker *worker)
{
	return zrndv_lock_is_held(&worker->lock);
}

/* `vcs` is not NULL. NULL if the address has not been used yet, or is not valid. */
ZRNDV_INLINE struct zrndv_vc *zrndv_context_vc_known(const struct zrndv_context_vcs *vcs,
						     fi_addr_t addr)
{
	fi_addr_t context = addr >> vcs->shift, index = addr - (context << vcs->shift);

	return context < ZRNDV_CONTEXTS_MAX && index < vcs->context[context].count ?
		       vcs->context[context].vc[index] :
		       NULL;
}

/* NULL if the address has not been used yet, or is not valid. */
ZRNDV_INLINE struct zrndv_vc *zrndv_vc_known(const struct zrndv_worker *worker, fi_addr_t addr)
{
	if (zrndv_likely(addr < worker->vc_count))
		return worker->vc[addr];
	return worker->context_vcs ? zrndv_context_vc_known(worker->context_vcs, addr) :
				     worker->sole_vc;
}

/* Makes sure that the VC gets a turn with the arbiter. */
static inline void zrndv_vc_schedule(struct zrndv_vc *vc)
{
	zrndv_arbiter_add(&vc->worker->arbiter, vc);
}

/* The flags for a NIC's send, in any code that a progress call or a post may be running. */
static inline unsigned int zrndv_worker_send_flags(const struct zrndv_worker *worker)
{
	return worker->flush_follows ? ZRNDV_SEND_MORE : 0;
}

/* The NIC's send, on one of the VC's links. */
static inline ssize_t zrndv_vc_send_on(struct zrndv_vc *vc, struct zrndv_link *link,
				       const void *header, size_t header_len,
				       const struct zrndv_span *payload,
				       struct zrndv_nic_work *work)
{
	return link->ops->send(link, header, header_len, payload,
			       zrndv_worker_send_flags(vc->worker), work);
}

/* Makes sure of a tick no later than `when`, even if the program is asleep by then. */
static inline void zrndv_worker_tick_by(struct zrndv_worker *worker, uint64_t when)
{
	if (worker->cm.env.sleeps)
		zrndv_cm_wake_at(&worker->cm, when);
}

#endif
