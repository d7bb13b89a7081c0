/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The RC (reliable connection) transport. The device keeps order and resends lost packets.
 *
 * A link has two queue pairs (QPs): `qp` sends frames into the peer's shared receive queue (SRQ),
 * and `rdma_qp` does gets and puts. They are separate because any error ends a QP, and because
 * destroying it is the only sure way to stop an RDMA. When rdma_qp is gone the frames go on, and
 * transfers fall back to copy.
 */
#ifndef ZRNDV_NIC_VERBS_RC_H
#define ZRNDV_NIC_VERBS_RC_H

#include "nic/verbs/memh.h"

enum {
	ZRNDV_RC_PAYLOAD_MAX = 8192,
	ZRNDV_RC_DEPTH = 64,		 /* work requests outstanding on `qp` */
	ZRNDV_RC_RDMA_DEPTH = 32,	 /* and on `rdma_qp` */
	ZRNDV_RC_SEGMENTS = 8,		 /* gets and puts under way on one link */
	ZRNDV_RC_INDEX_MAX = UINT16_MAX, /* a link's index must fit in zrndv_rc_immediate */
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

/* The low two bits of a wr_id. A receive's is the address of its zrndv_verbs_buf, so they are 0. */
enum zrndv_rc_wr_kind {
	ZRNDV_RC_WR_RECEIVE,
	ZRNDV_RC_WR_SEND,
	ZRNDV_RC_WR_RDMA,
	ZRNDV_RC_WR_KIND_MASK = 3
};

/* One get or put that is under way. It may take several work requests. */
struct zrndv_rc_segment {
	struct zrndv_nic_work *work;   /* NULL once aborted */
	struct zrndv_verbs_memh *dest; /* of a get, for unpacking; NULL for a put */
	size_t offset, len;
	uint32_t end; /* it is complete when rdma_completed reaches this */
};

struct zrndv_rc_link {
	struct zrndv_verbs_link base;
	struct ibv_qp *qp;
	struct ibv_qp *rdma_qp; /* NULL once RDMA has been stopped */
	uint32_t inline_max;

	/*
	 * Running counts of the sends on `qp`: those queued, those up to the last that asked for a
	 * completion, and those known to be complete. `sent` is a ring of their buffers.
	 */
	uint32_t queued, signalled, completed;
	struct zrndv_verbs_buf *sent[ZRNDV_RC_DEPTH];
	bool needs_signalled_send;  /* for a probe or a close: send even with no frame */
	bool must_report_rdma_stop; /* ZRNDV_RC_RDMA_STOPPED has yet to be sent */

	/* Running counts of the work requests on `rdma_qp`, and a ring of their segments. */
	uint32_t rdma_posted, rdma_completed;
	unsigned int first_segment, segment_count;
	struct zrndv_rc_segment segments[ZRNDV_RC_SEGMENTS];

	bool scheduled;
	uint64_t closed_at;		  /* 0 while the link is open */
	TAILQ_ENTRY(zrndv_rc_link) entry; /* in zrndv_rc's `scheduled`, or in its `closed` */
};

/* What the RC links of one port share. */
struct zrndv_rc {
	struct zrndv_verbs_port *port;
	struct zrndv_verbs_cq cq; /* for sends, receives and RDMA alike */
	struct ibv_srq *srq;
	struct zrndv_verbs_pool tx, rx;
	size_t open_links; /* created and not yet closed; see FI_ZRNDV_RC_LIMIT */
	size_t links_left; /* how many more links `cq` has room for */
	TAILQ_HEAD(, zrndv_rc_link) scheduled; /* with a control message due, or segments to fail */
	TAILQ_HEAD(, zrndv_rc_link) closed;    /* waiting to be freed, oldest first */

	/* Frames to one link that wait to be posted together. */
	struct zrndv_rc_link *batch_link;
	unsigned int batched;
	bool sent_this_turn; /* a frame has been sent since the last flush */
	struct ibv_send_wr wr[ZRNDV_VERBS_BATCH];
	struct ibv_sge sge[ZRNDV_VERBS_BATCH];
};

static inline struct zrndv_rc_link *zrndv_rc_link_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct zrndv_rc_link, base.link);
}

/* The wr_id of a send or an RDMA. `count` is its QP's running count, this request included. */
static inline uint64_t zrndv_rc_wr_id(const struct zrndv_rc_link *link, enum zrndv_rc_wr_kind kind,
				      uint32_t count)
{
	return (uint64_t)count << 32 | link->base.index << 2 | kind;
}

/* Frees the buffers of the link's first `count` sends, which the device has finished with. */
static inline void zrndv_rc_retire(struct zrndv_rc *rc, struct zrndv_rc_link *link, uint32_t count)
{
	assert(count - link->completed <= link->queued - link->completed);
	for (; link->completed != count; link->completed++)
		zrndv_verbs_buf_put(&rc->tx, link->sent[link->completed % ZRNDV_RC_DEPTH]);
}

/* Each of these files calls only those that are listed after it. */

/* rc.c */
int zrndv_rc_create_link(struct zrndv_verbs_port *port, struct zrndv_link **made,
			 struct zrndv_verbs_link_address *address, const char **why);
int zrndv_rc_connect(struct zrndv_rc_link *link, const struct zrndv_verbs_link_address *peer);
void zrndv_rc_tick(struct zrndv_rc *rc, uint64_t now);
void zrndv_rc_destroy(struct zrndv_rc *rc);

/* rc_progress.c */
bool zrndv_rc_poll(struct zrndv_rc *rc);
void zrndv_rc_flush(struct zrndv_rc *rc);
bool zrndv_rc_arm(struct zrndv_rc *rc);
bool zrndv_rc_drain(struct zrndv_link *base);

/* rc_rdma.c */
int zrndv_rc_mem_reg(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *nic_memh, struct zrndv_rkey *rkey);
void zrndv_rc_mem_dereg(struct zrndv_link *base, struct zrndv_memh *nic_memh);
int zrndv_rc_get(struct zrndv_link *base, struct zrndv_memh *nic_memh,
		 const struct zrndv_span *span, const struct zrndv_rkey *rkey,
		 struct zrndv_nic_work *work);
int zrndv_rc_put(struct zrndv_link *base, struct zrndv_memh *nic_memh,
		 const struct zrndv_span *span, const struct zrndv_rkey *rkey,
		 struct zrndv_nic_work *work);
void zrndv_rc_abort(struct zrndv_link *base, struct zrndv_nic_work *work);
/* Stops all RDMA on the link, in both directions, before it returns. */
void zrndv_rc_stop_rdma(struct zrndv_rc_link *link, const char *why);
/* Makes the `done` callback for each segment that has completed, or that now never will. */
void zrndv_rc_complete_segments(struct zrndv_rc_link *link);

/* rc_send.c */
ssize_t zrndv_rc_send(struct zrndv_link *base, const void *header, size_t header_len,
		      const struct zrndv_span *payload, unsigned int flags,
		      struct zrndv_nic_work *work);
/* Has the next poll and flush look at the link. */
void zrndv_rc_schedule(struct zrndv_rc_link *link);
/* Queues a control message if one is due. False if it has to wait for room in the QP. */
bool zrndv_rc_send_control(struct zrndv_rc *rc, struct zrndv_rc_link *link);
/* Passes the batch of sends to the device. */
void zrndv_rc_post(struct zrndv_rc *rc);
bool zrndv_rc_finish(struct zrndv_link *base);

#endif
