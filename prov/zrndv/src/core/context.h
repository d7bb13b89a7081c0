/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Transmit and receive contexts: the two halves of an endpoint that the program posts to. A
 * transmit context has the order, flags, CQ and counters of what we send. A receive context has the
 * posted and unexpected queues, and the CQ and counters of what arrives. Their worker moves the
 * data.
 */
#ifndef ZRNDV_CORE_CONTEXT_H
#define ZRNDV_CORE_CONTEXT_H

#include "core/cq.h"
#include "core/match.h"
#include "core/worker.h"

#define ZRNDV_TX_DIRECTIONS (FI_SEND | FI_READ | FI_WRITE)
#define ZRNDV_RX_DIRECTIONS (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)
/* These are six neighbouring bits, from FI_READ upward. Each may have a counter. */
#define ZRNDV_DIRECTIONS (ZRNDV_TX_DIRECTIONS | ZRNDV_RX_DIRECTIONS)
enum { ZRNDV_DIRECTION_COUNT = 6 };

/* Caps of libfabric 2, which the headers of 1.17 lack. */
#define ZRNDV_TAGGED_DIRECTED_RECV (1ULL << 45)
#define ZRNDV_TAGGED_MULTI_RECV (1ULL << 46)
#define ZRNDV_EXACT_DIRECTED_RECV (1ULL << 48)

/* What both kinds of context have. */
struct zrndv_ctx {
	/* `usable_caps`, if the entry points may take their inline paths just now; otherwise 0. */
	uint64_t inline_caps;
	uint64_t op_flags; /* of the calls that take none: `default_flags` with `forced_flags` */
	struct zrndv_cq *cq;
	struct zrndv_worker *worker;
	uint64_t caps;
	bool cq_was_full;  /* when a completion was last added to it */
	bool never_inline; /* each receive needs the checks of zrndv_post_recv */
	bool enabled;
	struct zrndv_counter *counter[ZRNDV_DIRECTION_COUNT];

	uint64_t usable_caps;	/* `caps`, less the directions that have neither CQ nor counter */
	uint64_t default_flags; /* as the program has set them */
	uint64_t forced_flags; /* FI_COMPLETION, unless completion is selective or there is no CQ */
	struct zrndv_index by_context; /* its pending requests, for fi_cancel */
	size_t aliases;		       /* of the fid that it belongs to; see api/alias.h */
};

struct zrndv_tx_ctx {
	size_t short_max; /* the longest payload that goes as a short operation */
	struct zrndv_ctx ctx;
	uint64_t order;	 /* the msg_order that the program asked for */
	bool orders_rma; /* the program asked for an order that makes operations wait for long RMA
			  */
	bool in_batch;	 /* the last call had FI_MORE, so a NIC may be holding frames back */
	bool is_shared;	 /* it has been bound to a shared transmit context; see api/shared_bind.h */
};

/* The accounts of the memory that peers make a receive context hold. See core/budget.h. */
struct zrndv_budget {
	size_t used;
	size_t reserved;   /* for credit that peers have been given beyond their first window */
	size_t probed_at;  /* `used`, when the process was last seen to have memory to spare */
	bool lacks_memory; /* the last probe failed */
	bool warned;
};

/* A shared receive context. proto/shared_rx.h explains it. */
struct zrndv_shared_rx {
	struct zrndv_rx_ctx *rx; /* has the posted receives */
	TAILQ_HEAD(, zrndv_rx_ctx) members;
	TAILQ_HEAD(, zrndv_rx_ctx) backlog; /* the members that may have unexpected messages */
	bool for_connected; /* its domain was opened for FI_EP_MSG, or it has had such a member */
};

struct zrndv_rx_ctx {
	struct zrndv_ctx ctx;
	struct zrndv_match_queues queues[2]; /* untagged and tagged messages never meet */
	struct zrndv_region
		*last_region; /* that a peer's key named; a cache for the next look-up */

	struct zrndv_claim *claims; /* messages taken by FI_CLAIM; see proto/probe.c */
	size_t min_multi_recv;
	bool disconnected; /* no further message can come, so no receive stays posted */

	struct zrndv_budget budget;
	struct zrndv_vcs throttled; /* the peers that get less than a whole window of credit */
	uint64_t throttle_check_at;

	struct zrndv_shared_rx *shared; /* of which it is a member, or the `rx`; usually NULL */
	bool in_backlog;
	TAILQ_ENTRY(zrndv_rx_ctx) member_entry, backlog_entry;
};

ZRNDV_INLINE struct zrndv_match_queues *zrndv_match_queues(struct zrndv_rx_ctx *rx, bool tagged)
{
	return &rx->queues[tagged];
}

/* The index in `counter` for the lowest direction bit. */
ZRNDV_INLINE unsigned int zrndv_direction_index(uint64_t direction)
{
	return (unsigned int)(__builtin_ctzll(direction) - __builtin_ctzll(FI_READ));
}

/* The counter for a completion with these flags, or NULL. */
ZRNDV_INLINE struct zrndv_counter *zrndv_ctx_counter(const struct zrndv_ctx *ctx, uint64_t kind)
{
	kind &= ZRNDV_DIRECTIONS;
	return kind ? ctx->counter[zrndv_direction_index(kind)] : NULL;
}

/* The error for an operation that needs these caps, or 0 if it may be posted. */
ZRNDV_INLINE int zrndv_ctx_check(const struct zrndv_ctx *ctx, uint64_t needed)
{
	if (zrndv_likely((ctx->usable_caps & needed) == needed))
		return 0;
	if (!ctx->enabled)
		return -FI_EOPBADSTATE;
	return (ctx->caps & needed) == needed ? -FI_ENOCQ : -FI_EOPNOTSUPP;
}

/* The source address that a completion reports. */
ZRNDV_INLINE fi_addr_t zrndv_rx_source(const struct zrndv_rx_ctx *rx, struct zrndv_vc *vc)
{
	return zrndv_unlikely(rx->ctx.caps & FI_SOURCE) ? zrndv_vc_address(vc) : FI_ADDR_NOTAVAIL;
}

#endif
