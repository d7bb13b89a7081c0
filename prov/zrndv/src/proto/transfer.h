/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A transfer's life: its beginning, its turns with the arbiter, and its end. core/transfer.h has
 * the object. sender.c and receiver.c make the transitions below; a mover (mover.h) moves the
 * bytes.
 *
 * The frames. What is in brackets comes only if the sender has asked for it:
 *
 *	eager   SEND(long)  EAGER...                                      <- [FIN]
 *	copy    RTS  EAGER...   <- CTS              DATA...               <- [FIN]
 *	get     RTS(rkey)       the receiver reads                        <- FIN
 *	put     RTS             <- CTS(rkey)        the sender writes     PUT_DONE   <- [FIN]
 *	coop    RTS(rkey)       <- CTS(rkey)        each does a half      PUT_DONE   <- FIN
 *
 * An RTS is a long SEND or WRITE with the flag ZRNDV_RTS. A long READ has its target answer with a
 * READ_RTS, whose eager bytes go in DATA frames.
 *
 * The sender, with ZRNDV_SEND_ left out:
 *
 *	EAGER ------ all sent -----> WAIT_CTS --- CTS ---> PUSHING <--- CTS ---.
 *	  |                             |                   |  |  `- all pushed -> WAIT_FIN
 *	 FIN                           FIN                 FIN |                      |
 *	  v                             v                   v  | every byte pushed,  FIN
 *	EAGER_ENDING -- all sent --> DRAINING <-------------'  | and no FIN wanted    |
 *	                                |    <-----------------|----------------------'
 *	                 no segment is in flight               v
 *	                                `------------------> (ended)
 *
 * It passes at once through a state in which there is nothing to wait for. The target of a read
 * has no EAGER state.
 *
 * The receiver, with ZRNDV_RECV_ left out:
 *
 *	WAIT_RTS --- READ_RTS ---.        ,--> PULLING -- a get fails --> FALLING_BACK
 *	UNMATCHED -- a receive --+-- the -+       |                           | none is in flight;
 *	(matched on arrival) ----'  mover `-------|-----> WAIT_DATA <---------' CTS for the rest
 *	                                          v           v
 *	                                     nothing is missing: FIN if needed, (ended)
 *
 * An error ends a transfer from any state.
 */
#ifndef ZRNDV_PROTO_TRANSFER_H
#define ZRNDV_PROTO_TRANSFER_H

#include "core/context.h"
#include "proto/wire.h"

/* An object for zrndv_transfer_begin, or NULL. Taking it early lets the beginning not fail. */
static inline struct zrndv_transfer *zrndv_transfer_get(struct zrndv_worker *worker)
{
	return zrndv_pool_get(&worker->transfers);
}

/* Returns an object that has not begun. */
static inline void zrndv_transfer_put(struct zrndv_worker *worker, struct zrndv_transfer *transfer)
{
	assert(!transfer->id);
	zrndv_pool_put(&worker->transfers, &transfer->item);
}

/* Gives it an id and its first state. It has no owner yet. */
void zrndv_transfer_begin(struct zrndv_transfer *transfer, struct zrndv_vc *vc,
			  enum zrndv_transfer_state state, size_t total,
			  enum zrndv_transport transport);
/* The peer began the operation, and calls its own end `peer_id`. */
void zrndv_transfer_add_to_peers(struct zrndv_transfer *transfer, uint64_t peer_id);
/* From now on the transfer works on the request's buffer, and calls `ended` when it is over. */
void zrndv_transfer_set_owner(struct zrndv_transfer *transfer, struct zrndv_request *request,
			      void (*ended)(struct zrndv_transfer *transfer));

/* The transfer that a peer's frame names. NULL if it has ended, or was never that peer's. */
struct zrndv_transfer *zrndv_transfer_find(struct zrndv_vc *vc, uint64_t id);

/* Whether it is a peer's write into a region, which the program may be watching as it lands. */
static inline bool zrndv_transfer_is_watched(const struct zrndv_transfer *transfer)
{
	return transfer->request && transfer->request->result.flags & FI_REMOTE_WRITE;
}

/*
 * Whether a get or a put for `access` on a bulk rail could fail the transfer. It could if the
 * buffer is watched and the NIC might not know what it had stored, since no byte may be stored
 * twice.
 */
static inline bool zrndv_transfer_shuns(const struct zrndv_transfer *transfer,
					const struct zrndv_link *link, unsigned int access)
{
	return zrndv_transfer_is_watched(transfer) &&
	       (access & ZRNDV_PEER_PUTS || !link->stages_watched);
}

/* Makes `more` if need be. False if there is no memory. */
bool zrndv_transfer_grow(struct zrndv_transfer *transfer);
/* Where to keep a registration for `access` on a rail. NULL if that rail is not to be used. */
struct zrndv_registration *zrndv_transfer_new_registration(struct zrndv_transfer *transfer,
							   size_t rail, unsigned int access);

/* Gives it turns at moving bytes, after those that have them already, or takes them away. */
void zrndv_transfer_set_runnable(struct zrndv_transfer *transfer, bool runnable);

/* Tells the peer that its transfer `id` is over. */
void zrndv_transfer_send_fin(struct zrndv_vc *vc, uint64_t id, int err, size_t bytes_got);

/*
 * Ends it at once: takes the buffer back from the NICs and from the peer, tells the owner, and
 * frees the object. Without an error no segment may be in flight. It sends nothing.
 */
void zrndv_transfer_end(struct zrndv_transfer *transfer, int err);
/* Ends it with an error, and sends the peer a FIN that says so. */
void zrndv_transfer_fail_both_ends(struct zrndv_transfer *transfer, int err);

#endif
