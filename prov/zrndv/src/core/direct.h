/* SPDX-License-Identifier: BSD-2-Clause */
/* A VC's and a worker's state for direct reads and writes. proto/direct.h explains them. */
#ifndef ZRNDV_CORE_DIRECT_H
#define ZRNDV_CORE_DIRECT_H

#include "core/request.h"

/* It is all zero when a connection begins, but for the list's head. */
struct zrndv_direct_state {
	/* Short reads and writes may take the inline path. Only proto/recall.c sets this. */
	bool inline_open;
	bool watched; /* the VC is in its worker's list of that name */
	bool granted; /* a grant has come, and operations in frames have yet to make way for it */
	bool halted;  /* none may start before all that are in flight have ended */

	/* Numbers of our operations that went in frames; 0 if there is none. */
	uint64_t last_rma; /* the last read or write; a share counts only once it is cancelled */
	uint64_t last_atomic;
	uint64_t eager_write; /* the last long write whose eager bytes may still be on their way */
	uint64_t fence;	      /* the last one before the latest FI_FENCE */
	uint64_t settled;     /* the peer has taken in, or we have recalled, all up to this one */
	uint64_t rma_settled; /* the same, of reads and writes alone */
	uint64_t rma_at_tick; /* `last_rma`, when a tick last looked */
	uint32_t ack;	      /* the latest that a header has brought */

	uint64_t written_in; /* the poll that last served a short write of the peer's */

	struct zrndv_requests in_flight; /* direct operations that the NIC has yet to finish */
	uint32_t awaited;		 /* how many of them no later frame may pass */

	/* For proto/share.h: how many of them have a share, and whether one has failed. */
	uint16_t shares;
	bool shares_fail;
	struct zrndv_share_tuning *share_tuning; /* NULL until a share has been possible */

	struct zrndv_grant *grants; /* for the peer's regions, by key */
	struct zrndv_asked *asked;  /* the keys of our regions for which the peer has asked */
	LIST_ENTRY(zrndv_vc) watched_entry;
};

/* The VCs whose links may hold short reads and writes that have to be recalled. */
struct zrndv_recalls {
	LIST_HEAD(, zrndv_vc) watched;
	uint64_t due;	/* when a sleeper must wake to look at them; 0 if there are none */
	uint64_t pause; /* between looks, while they bring nothing */
};

/* For proto/catch_up.h. */
struct zrndv_catch_up {
	bool wanted;	    /* RMA has been served, or is under way */
	size_t transfers;   /* of long reads and writes, ours and the peers' */
	uint64_t at, polls; /* the time and the worker's count of polls, when it last looked */
	uint64_t steady_in; /* the worker's `coarse_time`, if it then found the polls frequent */
};

#endif
