/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's state, with what every operation reads first. */
#ifndef ZRNDV_CORE_EP_H
#define ZRNDV_CORE_EP_H

#include "cm/cm.h"
#include "core/arbiter.h"
#include "core/av.h"
#include "core/budget.h"
#include "core/cq.h"
#include "core/domain.h"
#include "core/index.h"
#include "core/match.h"
#include "core/trim.h"

/* Six neighbouring bits, each of which may have a counter. */
#define ZRNDV_DIRECTIONS (FI_READ | FI_WRITE | FI_RECV | FI_SEND | FI_REMOTE_READ | FI_REMOTE_WRITE)
enum { ZRNDV_DIRECTION_COUNT = 6 };

/* Tagged and untagged messages never meet. */
struct zrndv_inbox {
	struct zrndv_posted posted;
	struct zrndv_backlog backlog;
};

struct zrndv_ep {
	struct fid_ep fid;

	struct zrndv_domain *domain;
	uint64_t quick; /* `can`, if the entry points may skip the lock and the flush; or 0 */
	struct zrndv_vc **vc;
	size_t vc_count;
	size_t short_max;	     /* the longest payload that is sure to go in one frame */
	uint64_t tx_flags, rx_flags; /* of the calls that take none */
	struct zrndv_cq *tx_cq, *rx_cq;

	struct zrndv_counter *counter[ZRNDV_DIRECTION_COUNT];
	uint64_t polls;
	unsigned int sleepers;
	bool more;	     /* a NIC may be holding frames back for FI_MORE */
	bool wants_turn;     /* of the CM engine, in the next poll */
	bool worked;	     /* since the last tick */
	bool rx_cq_was_full; /* so receives are posted by the slow path, which looks again */
	bool closing;
	bool gave_up; /* while closing, on messages to a peer that it never reached */

	struct zrndv_arbiter arbiter;
	uint64_t caps;
	uint64_t optional;	       /* the directions for which fi_enable asks for no CQ */
	uint64_t can;		       /* those that may be used now */
	uint64_t tx_always, rx_always; /* FI_COMPLETION, unless it is selective or there is no CQ */
	unsigned int send_flags;       /* for the frames that are sent now */
	bool orders_rma;
	struct zrndv_inbox inbox[2];
	struct zrndv_stats stats;
	struct zrndv_cm cm;

	uint64_t coarse_time, ticked_at, idle_since;
	struct {
		const void *thread;
		uint64_t thread_work, short_ops;
	} seen; /* at the last look at the clock */
	struct zrndv_budget budget;
	struct zrndv_vcs held; /* the throttled peers: those that get less than their window */
	uint64_t throttle_check_at;
	struct zrndv_trim trim;
	/* For cancellation. The last has the transfers that peers began. */
	struct zrndv_index receives_by_context, operations_by_context, transfers_by_peer_id;
	struct zrndv_claim *claims;
	size_t min_multi_recv;
	uint64_t renames;

	struct zrndv_av *av;
	struct zrndv_eq *eq;
	struct zrndv_params params;
	uint64_t tx_defaults, rx_defaults; /* the operation flags as the program has set them */
	uint32_t addr_format;
	bool enabled;
	TAILQ_ENTRY(zrndv_ep) entry;
};

ZRNDV_INLINE unsigned int zrndv_direction_index(uint64_t direction)
{
	return (unsigned int)(__builtin_ctzll(direction) - __builtin_ctzll(FI_READ));
}

ZRNDV_INLINE struct zrndv_vc *zrndv_vc_known(const struct zrndv_ep *ep, fi_addr_t addr)
{
	return addr < ep->vc_count ? ep->vc[addr] : NULL;
}

/* Why an operation that needs these caps cannot be posted; or 0. */
ZRNDV_INLINE int zrndv_ep_check(const struct zrndv_ep *ep, uint64_t needed)
{
	if (zrndv_likely((ep->can & needed) == needed))
		return 0;
	if (!ep->enabled)
		return -FI_EOPBADSTATE;
	return (ep->caps & needed) == needed ? -FI_ENOCQ : -FI_EOPNOTSUPP;
}

/* Ends a data call on the endpoint. */
ZRNDV_INLINE void zrndv_ep_leave(struct zrndv_ep *ep)
{
	if (zrndv_unlikely(ep->sleepers))
		zrndv_wait_rearm(ep);
	zrndv_domain_leave(ep->domain);
}

/* Makes sure of a tick no later than then, even if the program is asleep. */
static inline void zrndv_ep_tick_by(struct zrndv_ep *ep, uint64_t when)
{
	if (ep->cm.env.sleeps)
		zrndv_cm_wake_at(&ep->cm, when);
}

/* The source that a completion reports. */
ZRNDV_INLINE fi_addr_t zrndv_ep_source(const struct zrndv_ep *ep, struct zrndv_vc *vc)
{
	return zrndv_unlikely(ep->caps & FI_SOURCE) ? zrndv_vc_address(vc) : FI_ADDR_NOTAVAIL;
}

#endif
