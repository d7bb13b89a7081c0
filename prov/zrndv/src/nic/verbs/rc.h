/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reliable connections. A link has one queue pair for frames and one for RDMA. Any
 * error ends a queue pair, and so does revoking the peer's access; when that befalls
 * the second, the first lives on and transfers go by copy.
 */
#ifndef ZRNDV_NIC_VERBS_RC_H
#define ZRNDV_NIC_VERBS_RC_H

#include "nic/verbs/buffer.h"

enum {
	ZRNDV_RC_PAYLOAD_MAX = 8192,
	ZRNDV_RC_DEPTH = 64,	  /* work requests on the queue pair for frames, */
	ZRNDV_RC_BULK_DEPTH = 32, /* and on the other */
	ZRNDV_RC_MOVES = 8,	  /* gets and puts under way on one link */
	ZRNDV_RC_INDEX_MAX = UINT16_MAX,
};

/* The low bits of a work request's id. A receive's id is the address of its slot. */
enum zrndv_rc_tag { ZRNDV_RC_RECEIVE, ZRNDV_RC_FRAME, ZRNDV_RC_BULK, ZRNDV_RC_TAG_MASK = 3 };

struct zrndv_rc_move {
	struct zrndv_nic_work *work; /* NULL once aborted */
	struct zrndv_verbs_buffer *sink;
	size_t offset, len;
	uint32_t end; /* bulk_posted after its last work request */
};

struct zrndv_rc_link {
	struct zrndv_verbs_link base;
	struct ibv_qp *qp, *bulk;
	uint32_t inline_max;

	/* Running counts of the frames' work requests. */
	uint32_t queued, signalled, completed;
	struct zrndv_slot *sent[ZRNDV_RC_DEPTH];
	bool wants_receipt; /* send something signalled, if only an empty frame */
	bool bulk_news;	    /* the peer has yet to hear that our bulk queue pair is gone */

	uint32_t bulk_posted, bulk_completed;
	unsigned int first_move, moves;
	struct zrndv_rc_move move[ZRNDV_RC_MOVES];

	bool listed;
	uint64_t closed_at;
	TAILQ_ENTRY(zrndv_rc_link) entry; /* in `attend`, or at last in `closed` */
};

struct zrndv_rc {
	struct zrndv_verbs_port *port;
	struct zrndv_verbs_cq cq;
	struct ibv_srq *srq;
	struct zrndv_slabs tx, rx;
	size_t room;			    /* for more links, in the completion queue */
	TAILQ_HEAD(, zrndv_rc_link) attend; /* with a notice to send, or moves to fail */
	TAILQ_HEAD(, zrndv_rc_link) closed;

	/* Frames to one link that wait to be posted together. */
	struct zrndv_rc_link *batch_link;
	unsigned int batched;
	bool sent_this_turn;
	struct ibv_send_wr wr[ZRNDV_VERBS_BATCH];
	struct ibv_sge sge[ZRNDV_VERBS_BATCH];
};

static inline struct zrndv_rc_link *zrndv_rc_link_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct zrndv_rc_link, base.link);
}

/* `count` is the queue pair's running count, this request included. */
static inline uint64_t zrndv_rc_id(const struct zrndv_rc_link *link, enum zrndv_rc_tag tag,
				   uint32_t count)
{
	return (uint64_t)count << 32 | link->base.index << 2 | tag;
}

/* The device is done with the link's first `count` frames. */
static inline void zrndv_rc_retire(struct zrndv_rc *rc, struct zrndv_rc_link *link, uint32_t count)
{
	for (; link->completed != count; link->completed++)
		zrndv_slot_put(&rc->tx, link->sent[link->completed % ZRNDV_RC_DEPTH]);
}

/* rc.c */
int zrndv_rc_link(struct zrndv_verbs_port *port, struct zrndv_link **made,
		  struct zrndv_verbs_address *address, const char **why);
int zrndv_rc_connect(struct zrndv_rc_link *link, const struct zrndv_verbs_address *peer);
void zrndv_rc_tick(struct zrndv_rc *rc, uint64_t now);
void zrndv_rc_destroy(struct zrndv_rc *rc);

/* rc_frame.c */
ssize_t zrndv_rc_send(struct zrndv_link *base, const void *header, size_t header_len,
		      const struct zrndv_span *payload, unsigned int flags,
		      struct zrndv_nic_work *work);
void zrndv_rc_attend(struct zrndv_rc_link *link);
void zrndv_rc_post(struct zrndv_rc *rc);
bool zrndv_rc_poll(struct zrndv_rc *rc);
void zrndv_rc_flush(struct zrndv_rc *rc);
bool zrndv_rc_arm(struct zrndv_rc *rc);
bool zrndv_rc_drain(struct zrndv_link *base);
bool zrndv_rc_finish(struct zrndv_link *base);

/* rc_bulk.c */
int zrndv_rc_prepare(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *buffer, struct zrndv_rkey *remote);
void zrndv_rc_release(struct zrndv_link *base, struct zrndv_memh *buffer);
int zrndv_rc_get(struct zrndv_link *base, struct zrndv_memh *buffer, const struct zrndv_span *span,
		 const struct zrndv_rkey *remote, struct zrndv_nic_work *work);
int zrndv_rc_put(struct zrndv_link *base, struct zrndv_memh *buffer, const struct zrndv_span *span,
		 const struct zrndv_rkey *remote, struct zrndv_nic_work *work);
void zrndv_rc_abort(struct zrndv_link *base, struct zrndv_nic_work *work);
/* Stops all RDMA on the link, in both directions, before it returns. */
void zrndv_rc_end_bulk(struct zrndv_rc_link *link, const char *why);
/* Tells the host of the moves that have completed, or that never will. */
void zrndv_rc_settle_moves(struct zrndv_rc_link *link);

#endif
