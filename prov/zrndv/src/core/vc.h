/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A virtual connection (VC): all that a worker has going on with one peer. It outlives the actual
 * connections to that peer, which cm/peer.h makes and loses.
 *
 * Outgoing work waits in two places. New operations wait in `send_queue`, in order, where a fence
 * or a lack of credit may hold them. Answers to the peer and the payload of matched transfers wait
 * in `priority_queue` and `senders`, which only a full link can hold up. With a single queue, two
 * peers that each waited behind a fence for the other's answer would deadlock.
 */
#ifndef ZRNDV_CORE_VC_H
#define ZRNDV_CORE_VC_H

#include "core/direct.h"
#include "core/transfer.h"

/* A frame that found the link full, and goes before any new operation or payload. */
struct zrndv_priority_frame {
	STAILQ_ENTRY(zrndv_priority_frame) entry;
	size_t header_len, len;
	char bytes[]; /* the header, and then the payload */
};

/* A connection's credit, in sums of charges since it began. proto/credit.h explains it. */
struct zrndv_credit {
	uint64_t sent;
	uint64_t received;
	uint64_t review_at; /* the value of `received` at which more credit is considered */
	uint64_t send_limit, eager_send_limit;

	uint64_t receive_limit;		       /* what the peer has been told */
	uint64_t next_limit, next_eager_limit; /* what it is to be told, if a CREDIT is `due` */
	size_t window;
	size_t reserved; /* this connection's part of the budget's `reserved` */
	bool due;
	bool wants_larger_window; /* the peer has sent eager bytes of long messages */
	bool throttled;		  /* the VC is in the receive context's list of that name */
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

/* The state of the two streams of frames. It is all zero when a connection begins. */
struct zrndv_streams {
	uint64_t sent, received; /* the number of the last operation in each direction */

	/*
	 * The eager bytes of the peer's last operation that have yet to come, and their transfer.
	 */
	size_t eager_left;
	uint64_t eager_id; /* 0 if the operation was refused, and its bytes are to be dropped */

	bool ack_due;
	size_t unordered_rma;	/* our transfers of RMA that a later operation could overtake */
	size_t pushed_in_a_row; /* the bytes that the first of `senders` has pushed in its turn */

	/* For telling when the peer has stopped pushing. See proto/mover_copy.c. */
	bool payload_came;
	uint64_t silent_since;

	struct zrndv_starvation starved;
	struct zrndv_ranges
		cancelled; /* the numbers of our latest long operations that were cancelled */
};

struct zrndv_vc {
	/*
	 * The short cut is open while credit.sent is below this. Only zrndv_vc_review_short_cut
	 * sets it.
	 */
	uint64_t short_cut_limit;
	struct zrndv_worker *worker;
	struct zrndv_rx_ctx *rx;
	struct zrndv_requests unacked; /* our short operations that await an ACK or a RESULT */
	/*
	 * The last poll in which a message with no receive is left in the NIC. See proto/receive.h.
	 */
	uint64_t receive_expected_until;
	struct zrndv_credit credit;
	struct zrndv_streams streams;
	struct zrndv_peer peer;
	struct zrndv_tx_ctx *tx;
	struct zrndv_direct_state direct;

	struct zrndv_requests send_queue;
	size_t send_queue_bytes; /* the memory that it takes */
	STAILQ_HEAD(, zrndv_priority_frame) priority_queue;
	struct zrndv_requests transferring;    /* our long operations that have left `send_queue` */
	struct zrndv_transfers peer_transfers; /* the transfers of the peer's long operations */
	struct zrndv_transfers senders,
		receivers; /* transfers of both kinds that can move bytes now */

	/*
	 * The memory that the peer has added since the budget was spent, and since the CQ was full.
	 */
	size_t budget_excess, cq_excess;

	struct zrndv_stripes *stripes; /* NULL until a transfer is striped; see proto/stripe.h */
	struct zrndv_tuning *tuning;   /* NULL until `auto` has had a choice to make */
	/* A bit for each size band: our last such transfer went by a mover other than copy. */
	uint16_t zero_copy_bands;

	bool scheduled; /* it is in the arbiter's list */
	TAILQ_ENTRY(zrndv_vc) arbiter_entry, throttled_entry;
	size_t addresses; /* the entries of zrndv_worker.vc that point here, and hold a reference */
	fi_addr_t addr;	  /* the index that zrndv_vc_address last found, */
	fi_addr_t source; /* what it returned, */
	uint64_t addr_stamp; /* and a number that tells whether those still hold */
};

TAILQ_HEAD(zrndv_vcs, zrndv_vc);

static inline struct zrndv_vc *zrndv_vc_of(struct zrndv_peer *peer)
{
	return zrndv_container(peer, struct zrndv_vc, peer);
}

/* NULL if there is no memory. The caller sets up `peer` and `credit`. */
struct zrndv_vc *zrndv_vc_new(struct zrndv_worker *worker);

/* Finds or makes the VC for an address of the AV. */
int zrndv_vc_resolve(struct zrndv_worker *worker, fi_addr_t addr, struct zrndv_vc **vc);
/* The address is leaving the AV. Its VC stays, since the peer may go on sending. */
void zrndv_vc_forget(struct zrndv_worker *worker, fi_addr_t addr);
/* The address or user ID by which the program knows this peer, or FI_ADDR_NOTAVAIL. */
fi_addr_t zrndv_vc_address(struct zrndv_vc *vc);

/*
 * Whether the next operation must wait for earlier RMA, because the program asked for that order.
 */
bool zrndv_vc_awaits_rma(const struct zrndv_vc *vc);
/*
 * Opens or closes the short cut. It is open if the peer is connected and has given credit, nothing
 * is queued, no RMA has to be awaited, and the CQ is not full. Call this when any of those changes.
 */
void zrndv_vc_review_short_cut(struct zrndv_vc *vc);
/* Something that new operations may have been waiting for has come about. */
void zrndv_vc_resume(struct zrndv_vc *vc);

/*
 * Sends a frame with at most ZRNDV_SHORT_MAX bytes of payload, or NULL for none. If the link is
 * full a copy joins the priority queue; if there is no memory for that, the connection fails.
 */
void zrndv_vc_send_priority(struct zrndv_vc *vc, const void *header, size_t header_len,
			    const struct zrndv_span *payload);
/* Sends as much of the priority queue as the link takes. True if the queue is then empty. */
bool zrndv_vc_flush_priority(struct zrndv_vc *vc);
void zrndv_vc_drop_priority(struct zrndv_vc *vc);

#endif
