/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The state of a transfer, which moves the bytes of one long operation: a message, a write or a
 * read. Each of the two processes has such an object. The one that has the bytes is the sender,
 * even if it is the target of a read. proto/transfer.h draws the state machine.
 *
 *	0          eager_len                 cts_end                 wanted        total
 *	|------------|-------------------------|-----------------------|--------------|
 *	 sent at once  pushed by the sender, in  pulled by the receiver  cut off by a
 *	 behind the    DATA frames or by put,    with get, from the      receive that
 *	 header        once a CTS asks for it    far end                 is too short
 *
 * An eager message has only the first part. The others may move in any order, in several segments
 * at once and over several links, so each end keeps sets of ranges rather than a cursor.
 */
#ifndef ZRNDV_CORE_TRANSFER_H
#define ZRNDV_CORE_TRANSFER_H

#include "base/ranges.h"
#include "cm/peer.h"
#include "core/request.h"
#include "core/tuning.h"

enum zrndv_transfer_state {
	ZRNDV_SEND_EAGER,	 /* the eager fragments are going out */
	ZRNDV_SEND_EAGER_ENDING, /* the same, though a FIN has come: the peer counts every byte */
	ZRNDV_SEND_WAIT_CTS,	 /* or a FIN, if the receiver gets the bytes itself */
	ZRNDV_SEND_PUSHING,	 /* it has bytes to push, or segments in flight */
	ZRNDV_SEND_WAIT_FIN,	 /* or a further CTS, if the receiver's gets fail */
	ZRNDV_SEND_DRAINING,	 /* the FIN has come, but a NIC still uses the buffer */

	ZRNDV_RECV_WAIT_RTS,	 /* our read has been sent, and its target has yet to answer */
	ZRNDV_RECV_UNMATCHED,	 /* a message with no receive; its eager bytes go to our memory */
	ZRNDV_RECV_PULLING,	 /* its mover gets bytes at this end, or may have to */
	ZRNDV_RECV_FALLING_BACK, /* a get has failed, and others are still in flight */
	ZRNDV_RECV_WAIT_DATA,	 /* all that is missing has to come from the sender */
};

/* A piece of a transfer that has been given to a NIC. It is free unless `work.pending` is set. */
struct zrndv_segment {
	struct zrndv_nic_work work;
	struct zrndv_transfer *transfer;
	struct zrndv_link *link;
	enum zrndv_segment_kind { ZRNDV_SEGMENT_FRAME, ZRNDV_SEGMENT_GET, ZRNDV_SEGMENT_PUT } kind;
	size_t from, to;
	uint64_t began_at; /* of a get or a put that is in its rail's backlog; otherwise 0 */
};

/* The most that one transfer has in flight on all its links, and without a zrndv_transfer_more. */
enum { ZRNDV_SEGMENTS_MAX = 8, ZRNDV_OWN_SEGMENTS = 2 };

/* What has gone wrong with a get or a put since the state machine last looked. In rising order. */
enum zrndv_fault {
	ZRNDV_NO_FAULT,
	ZRNDV_FAULT_REVOKED, /* a put found that the receiver had taken over, and stored nothing */
	ZRNDV_FAULT_KNOWN,   /* the NIC has said which bytes it stored */
	ZRNDV_FAULT_UNKNOWN, /* it may have stored any of the segment's bytes */
};

/* The buffer's registration with the NIC of one rail. `link` is NULL if there is none. */
struct zrndv_registration {
	struct zrndv_link *link;
	struct zrndv_memh memh;
};

/* What only a transfer with many segments or with bulk rails needs. */
struct zrndv_transfer_more {
	struct zrndv_registration registration[ZRNDV_RAILS_MAX - 1];
	struct zrndv_segment segment[ZRNDV_SEGMENTS_MAX - ZRNDV_OWN_SEGMENTS];
};

struct zrndv_sender {
	struct zrndv_ranges to_push;	/* asked for, and not yet given to a NIC */
	struct zrndv_ranges put_done;	/* put, and not yet announced to the receiver */
	size_t pushed;			/* the bytes that have gone, eager ones included */
	size_t run_at[ZRNDV_RAILS_MAX]; /* if striped: where in `to_push` each rail goes on */
};

struct zrndv_receiver {
	struct zrndv_ranges missing; /* not yet in the buffer */
	struct zrndv_ranges awaited; /* what the sender is to send, and has not sent yet */
	bool taken_over;	     /* it has got some of what the sender was to push */
	bool puts_revoked;	     /* a takeover has withdrawn the sender's right to put */
	bool puts_spoilt;     /* and then a get has failed, perhaps over bytes that were put */
	bool fin_after_match; /* the FIN that the sender wants must wait for a receive */
};

struct zrndv_transfer {
	struct zrndv_pool_item item;
	uint64_t id;	  /* by which the peer names this end; 0 while the object is free */
	uint64_t peer_id; /* by which we name the peer's end; 0 until we are told */
	struct zrndv_vc *vc;
	enum zrndv_transfer_state state;
	int err;

	/* Its owner. `request` is NULL for an unexpected message, and for one that is discarded. */
	struct zrndv_request *request;
	struct zrndv_unexpected *message; /* in ZRNDV_RECV_UNMATCHED */
	/*
	 * Called once, when no NIC and no peer uses the buffer any more. The object is then freed.
	 */
	void (*ended)(struct zrndv_transfer *transfer);
	struct zrndv_span buffer;

	size_t total, wanted, eager_len, cts_end; /* as in the diagram */
	size_t put_end;				  /* the sender may put the bytes below this */
	bool rendezvous;			  /* it began with an RTS */
	bool wants_fin;	      /* the sender waits for a FIN, even when it has pushed every byte */
	bool striped;	      /* its DATA frames may go by any rail; see proto/stripe.h */
	uint8_t failed_rails; /* a bit for each bulk rail that it is not to get or put on */
	uint8_t next_rail;    /* the first to be offered its next get or put */
	const struct zrndv_mover_ops *mover; /* NULL until one has been chosen */
	enum zrndv_fault fault;
	struct zrndv_timing timing;

	/* For statistics. */
	enum zrndv_transport transport;
	enum zrndv_protocol zero_copy_protocol; /* under which the next two are counted */
	size_t bytes_put, bytes_got;

	bool runnable;	    /* it is in its VC's list of `senders` or of `receivers` */
	bool begun_by_peer; /* it is in its VC's list of `peer_transfers` */
	TAILQ_ENTRY(zrndv_transfer) run_entry, peer_entry;
	struct zrndv_index_entry by_peer_id;

	/* The peer's remote keys for its buffer, as they came on the wire; or NULL. */
	void *rkeys;
	size_t rkeys_len;
	struct zrndv_transfer_more *more; /* or NULL */

	/* zrndv_transfer_begin zeroes the object up to here, and sets what it must of the rest. */
	struct zrndv_registration registration; /* on rail 0 */
	struct zrndv_segment segment[ZRNDV_OWN_SEGMENTS];
	union {
		struct zrndv_sender send;
		struct zrndv_receiver recv;
	};
};

TAILQ_HEAD(zrndv_transfers, zrndv_transfer);

static inline bool zrndv_transfer_is_sender(const struct zrndv_transfer *transfer)
{
	return transfer->state < ZRNDV_RECV_WAIT_RTS;
}

/* The buffer's registration on a rail, or NULL. */
static inline struct zrndv_registration *
zrndv_transfer_registration(const struct zrndv_transfer *transfer, size_t rail)
{
	const struct zrndv_registration *registration = &transfer->registration;

	if (rail)
		registration = transfer->more ? &transfer->more->registration[rail - 1] : NULL;
	return registration && registration->link ? (struct zrndv_registration *)registration :
						    NULL;
}

/* How many segments it has just now, free or in flight; and the i-th of them. */
static inline size_t zrndv_transfer_segments(const struct zrndv_transfer *transfer)
{
	return transfer->more ? ZRNDV_SEGMENTS_MAX : ZRNDV_OWN_SEGMENTS;
}

static inline struct zrndv_segment *zrndv_transfer_segment(const struct zrndv_transfer *transfer,
							   size_t i)
{
	return i < ZRNDV_OWN_SEGMENTS ? (struct zrndv_segment *)&transfer->segment[i] :
					&transfer->more->segment[i - ZRNDV_OWN_SEGMENTS];
}

/* The buffer's bytes from offset `from` up to `to`. */
static inline struct zrndv_span zrndv_transfer_span(const struct zrndv_transfer *transfer,
						    size_t from, size_t to)
{
	assert(from <= to && to <= transfer->buffer.len);
	return (struct zrndv_span){ transfer->buffer.iov, transfer->buffer.count, from, to - from };
}

#endif
