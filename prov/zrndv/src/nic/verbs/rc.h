/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reliable connections. A link has one queue pair for frames and one for RDMA. Any
 * error ends a queue pair, and so does revoking the peer's access; when that befalls
 * the second, the first lives on and transfers go by copy.
 */
#ifndef ZRNDV_NIC_VERBS_RC_H
#define ZRNDV_NIC_VERBS_RC_H

#include "nic/verbs/memh.h"

enum {
	ZRNDV_RC_PAYLOAD_MAX = 8192,
	ZRNDV_RC_DEPTH = 64,	  /* work requests on the queue pair for frames, */
	ZRNDV_RC_RDMA_DEPTH = 32, /* and on the other */
	ZRNDV_RC_SEGMENTS = 8,	  /* gets and puts under way on one link */
	ZRNDV_RC_INDEX_MAX = UINT16_MAX,
};

/* The immediate data of each send. It is all that the NIC adds to a frame. */
struct zrndv_rc_immediate {
	uint16_t index;	      /* of the receiver's link */
	uint8_t header_words; /* the header's length / 8, or a zrndv_rc_control */
	uint8_t credits;      /* returned to the receiver of this send */
};

_Static_assert(sizeof(struct zrndv_rc_immediate) == sizeof(uint32_t), "part of the wire format");

/* Control messages: sends that have immediate data and no frame, and need no credit. */
enum zrndv_rc_control { ZRNDV_RC_CREDITS = 0, ZRNDV_RC_RDMA_STOPPED = 255 };

/* The low bits of a work request's id. A receive's id is the address of its slot. */
enum zrndv_rc_wr_kind {
	ZRNDV_RC_WR_RECEIVE,
	ZRNDV_RC_WR_SEND,
	ZRNDV_RC_WR_RDMA,
	ZRNDV_RC_WR_KIND_MASK = 3
};

struct zrndv_rc_segment {
	struct zrndv_nic_work *work; /* NULL once aborted */
	struct zrndv_verbs_memh *dest;
	size_t offset, len;
	uint32_t end; /* bulk_posted after its last work request */
};

struct zrndv_rc_link {
	struct zrndv_verbs_link base;
	struct ibv_qp *qp, *rdma_qp;
	uint32_t inline_max;

	/* Running counts of the frames' work requests. */
	uint32_t queued, signalled, completed;
	struct zrndv_verbs_buf *sent[ZRNDV_RC_DEPTH];
	bool needs_signalled_send;  /* send something signalled, if only an empty frame */
	bool must_report_rdma_stop; /* the peer has yet to hear that our bulk queue pair is gone */

	uint32_t rdma_posted, rdma_completed;
	unsigned int first_segment, segment_count;
	struct zrndv_rc_segment segments[ZRNDV_RC_SEGMENTS];

	bool scheduled;
	uint64_t closed_at;
	TAILQ_ENTRY(zrndv_rc_link) entry; /* in `attend`, or at last in `closed` */
};

struct zrndv_rc {
	struct zrndv_verbs_port *port;
	struct zrndv_verbs_cq cq;
	struct ibv_srq *srq;
	struct zrndv_verbs_pool tx, rx;
	size_t open_links; /* created and not yet closed; see FI_ZRNDV_RC_LIMIT */
	size_t links_left; /* for more links, in the completion queue */
	TAILQ_HEAD(, zrndv_rc_link) scheduled; /* with a notice to send, or moves to fail */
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
static inline uint64_t zrndv_rc_wr_id(const struct zrndv_rc_link *link, enum zrndv_rc_wr_kind kind,
				      uint32_t count)
{
	return (uint64_t)count << 32 | link->base.index << 2 | kind;
}

/* The device is done with the link's first `count` frames. */
static inline void zrndv_rc_retire(struct zrndv_rc *rc, struct zrndv_rc_link *link, uint32_t count)
{
	for (; link->completed != count; link->completed++)
		zrndv_verbs_buf_put(&rc->tx, link->sent[link->completed % ZRNDV_RC_DEPTH]);
}

/* rc.c */
int zrndv_rc_create_link(struct zrndv_verbs_port *port, struct zrndv_link **made,
			 struct zrndv_verbs_link_address *address, const char **why);
int zrndv_rc_connect(struct zrndv_rc_link *link, const struct zrndv_verbs_link_address *peer);
void zrndv_rc_tick(struct zrndv_rc *rc, uint64_t now);
void zrndv_rc_destroy(struct zrndv_rc *rc);

/* rc_frame.c */
ssize_t zrndv_rc_send(struct zrndv_link *base, const void *header, size_t header_len,
		      const struct zrndv_span *payload, unsigned int flags,
		      struct zrndv_nic_work *work);
void zrndv_rc_schedule(struct zrndv_rc_link *link);
/* Queues a control message if one is due. False if it has to wait for room in the QP. */
bool zrndv_rc_send_control(struct zrndv_rc *rc, struct zrndv_rc_link *link);
void zrndv_rc_post(struct zrndv_rc *rc);
bool zrndv_rc_poll(struct zrndv_rc *rc);
void zrndv_rc_flush(struct zrndv_rc *rc);
bool zrndv_rc_arm(struct zrndv_rc *rc);
bool zrndv_rc_drain(struct zrndv_link *base);
bool zrndv_rc_finish(struct zrndv_link *base);

/* rc_bulk.c */
int zrndv_rc_mem_reg(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *buffer, struct zrndv_rkey *rkey);
void zrndv_rc_mem_dereg(struct zrndv_link *base, struct zrndv_memh *buffer);
int zrndv_rc_get(struct zrndv_link *base, struct zrndv_memh *buffer, const struct zrndv_span *span,
		 const struct zrndv_rkey *rkey, struct zrndv_nic_work *work);
int zrndv_rc_put(struct zrndv_link *base, struct zrndv_memh *buffer, const struct zrndv_span *span,
		 const struct zrndv_rkey *rkey, struct zrndv_nic_work *work);
void zrndv_rc_abort(struct zrndv_link *base, struct zrndv_nic_work *work);
/* Stops all RDMA on the link, in both directions, before it returns. */
void zrndv_rc_stop_rdma(struct zrndv_rc_link *link, const char *why);
/* Tells the host of the moves that have completed, or that never will. */
void zrndv_rc_complete_segments(struct zrndv_rc_link *link);

#endif
