/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A virtual connection: all that an endpoint has going on with one peer. New operations wait
 * in `ordered`. Replies and matched payload wait elsewhere, where nothing can hold them back.
 */
#ifndef ZRNDV_CORE_VC_H
#define ZRNDV_CORE_VC_H

#include "cm/peer.h"
#include "core/request.h"

struct zrndv_ep;

/* A frame that found the link full. */
struct zrndv_reply {
	STAILQ_ENTRY(zrndv_reply) entry;
	size_t header_len, len;
	char bytes[];
};

/* A connection's credit, in sums of charges since it began. See proto/credit.h. */
struct zrndv_credit {
	uint64_t sent;
	uint64_t received;
	uint64_t review_at; /* the value of `received` at which more credit is considered */
	uint64_t send_limit, eager_send_limit;

	uint64_t receive_limit;		       /* what the peer has been told */
	uint64_t next_limit, next_eager_limit; /* what it is to be told, if a CREDIT is `due` */
	size_t window;
	size_t reserved; /* this connection's part of the budget's */
	bool due;
	bool wants_larger_window; /* the peer has sent eager bytes of long messages */
	bool throttled;		  /* it is in the endpoint's `held` list */
};

/* Whether the peer has used all the credit that it is to get for now. */
static inline bool zrndv_credit_is_exhausted(const struct zrndv_credit *credit)
{
	return credit->received >= credit->next_limit;
}

/* For how long a peer has been unable to go on, because this process has no memory. */
struct zrndv_starvation {
	uint64_t received; /* the number of the last operation that it got through */
	uint64_t time, seen_at;
};

/* What each new connection starts with. */
struct zrndv_flow {
	uint64_t sent, received; /* operations are numbered in each direction */
	bool ack_due;

	size_t own_transfers; /* those that we began */
	size_t long_rma;      /* those among them that a later operation could overtake */

	/* The operation whose head is arriving; its sink is NULL if the bytes are to be dropped. */
	size_t head_left;
	struct zrndv_request *head_sink;

	/* The frame that the NIC is still placing: of that head, or else for this id. */
	bool frame_is_head;
	uint64_t frame_id;

	bool heard; /* bulk bytes came since the sinks were last served */
	uint64_t silent_since;
	size_t streak; /* bytes sent for the first of the sources */
	struct zrndv_starvation starved;
};

struct zrndv_vc {
	uint64_t short_limit; /* the short cut is open while credit.sent is below it */
	struct zrndv_ep *ep;
	struct zrndv_requests unacked;
	uint64_t patient_until; /* the last poll in which a message may wait for its receive */
	struct zrndv_credit credit;
	struct zrndv_flow flow;
	struct zrndv_peer peer;

	struct zrndv_requests ordered;
	size_t ordered_bytes;
	STAILQ_HEAD(, zrndv_reply) replies;
	struct zrndv_requests transfers;
	struct zrndv_requests sources, sinks; /* those that can move bytes now */

	/* The memory that the peer has added since the budget was spent, and since the CQ was full.
	 */
	size_t budget_excess, cq_excess;

	bool active;
	TAILQ_ENTRY(zrndv_vc) active_entry, held_entry;
	fi_addr_t addr;
	uint64_t av_version; /* when `addr` was looked for */
};

TAILQ_HEAD(zrndv_vcs, zrndv_vc);

static inline struct zrndv_vc *zrndv_vc_of(struct zrndv_peer *peer)
{
	return zrndv_container(peer, struct zrndv_vc, peer);
}

/* All but its peer, its credit and its flow are ready for use. */
struct zrndv_vc *zrndv_vc_new(struct zrndv_ep *ep);

/* The connection for an address, made if need be. */
int zrndv_vc_resolve(struct zrndv_ep *ep, fi_addr_t addr, struct zrndv_vc **vc);
/* The address is leaving the AV. The connection stays, since the peer may go on sending. */
void zrndv_vc_forget(struct zrndv_ep *ep, fi_addr_t addr);
/* The address by which the program knows this peer, or FI_ADDR_NOTAVAIL. */
fi_addr_t zrndv_vc_address(struct zrndv_vc *vc);

/* Whether the next operation has to wait for RMA that it could overtake. */
bool zrndv_vc_keeps_order(const struct zrndv_vc *vc);
/* Call it after any change to what the short cut depends on. */
void zrndv_vc_gate(struct zrndv_vc *vc);

/* Sends a frame now, or else as soon as it can, ahead of all that is not a reply. */
void zrndv_vc_reply(struct zrndv_vc *vc, const void *header, size_t header_len,
		    const struct zrndv_span *payload);
/* True once none is left. */
bool zrndv_vc_send_replies(struct zrndv_vc *vc);
void zrndv_vc_drop_replies(struct zrndv_vc *vc);

#endif
