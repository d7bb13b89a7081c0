/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The RC (reliable connection) transport. The device keeps order and resends lost packets.
 *
 * A link has two queue pairs (QPs): `qp` sends frames, and `rdma_qp` reads and writes the peer's
 * memory. They are separate because any error ends a QP, and because destroying it is the only sure
 * way to stop an RDMA. Until rdma_qp has been rebuilt the frames go on, and transfers go by copy.
 */
#ifndef ZRNDV_NIC_VERBS_RC_H
#define ZRNDV_NIC_VERBS_RC_H

#include "nic/verbs/memh.h"

enum {
	ZRNDV_RC_PAYLOAD_MAX = 8192,
	ZRNDV_RC_BUF_SIZE = ZRNDV_HEADER_MAX + ZRNDV_RC_PAYLOAD_MAX,
	ZRNDV_RC_WINDOW_MIN = 8,	 /* the credits with which both ends begin */
	ZRNDV_RC_DEPTH = 64,		 /* work requests outstanding on `qp` */
	ZRNDV_RC_RDMA_DEPTH = 32,	 /* and on `rdma_qp` */
	ZRNDV_RC_SEGMENTS = 32,		 /* under way on one link */
	ZRNDV_RC_INDEX_MAX = UINT16_MAX, /* a link's index must fit in zrndv_rc_immediate */
};

/* The immediate data of each send. It is all that the NIC adds to a frame. */
struct zrndv_rc_immediate {
	uint16_t index;	      /* of the receiver's link */
	uint8_t header_words; /* the header's length / 8, or a zrndv_rc_control */
	uint8_t credits;      /* returned to the receiver of this send */
};

_Static_assert(sizeof(struct zrndv_rc_immediate) == sizeof(uint32_t), "part of the wire format");

/* Control messages, which need no credit: immediate data alone, or a zrndv_rc_status. */
enum zrndv_rc_control { ZRNDV_RC_CREDITS = 0, ZRNDV_RC_STATUS = 255 };

/* The life of an rdma_qp; see rc_qp.c. */
enum zrndv_rc_rdma_state {
	ZRNDV_RC_RDMA_STOPPED,
	ZRNDV_RC_RDMA_MADE,
	ZRNDV_RC_RDMA_CONNECTED,
	ZRNDV_RC_RDMA_UP,
};

/* What one end of a link tells the other, as its probe and whenever something in it changes. */
struct zrndv_rc_status {
	uint64_t flush_address; /* of a byte that the receiver may read, to flush its writes */
	uint32_t flush_key;
	uint32_t generation, qpn, psn; /* of the sender's rdma_qp */
	uint8_t rdma_state;
	uint8_t wants_credits_back; /* all that the receiver holds beyond ZRNDV_RC_WINDOW_MIN */
	uint8_t credits_back;	    /* the answer to that */
	uint8_t unused[5];
};

/* A run of the peer's memory. RC's zrndv_rkey is an array of these, and a grant has one. */
struct zrndv_rc_extent {
	uint64_t address, len;
	uint32_t key;
	uint32_t generation; /* of the rdma_qp that may use it; a grant serves all */
};

_Static_assert(sizeof(struct zrndv_rc_status) == 32 && sizeof(struct zrndv_rc_extent) == 24,
	       "part of the wire format");

/* The low two bits of a wr_id. A receive's is the address of its zrndv_verbs_buf, so they are 0. */
enum zrndv_rc_wr_kind {
	ZRNDV_RC_WR_RECEIVE,
	ZRNDV_RC_WR_SEND,
	ZRNDV_RC_WR_RDMA,
	ZRNDV_RC_WR_KIND_MASK = 3
};

/* A get, a put or a direct operation that is under way. It may take several work requests. */
struct zrndv_rc_segment {
	struct zrndv_nic_work *work; /* NULL once aborted */
	struct zrndv_span local;
	/* The device uses `bounce`, which is from `pool`, if there is one, and otherwise `memh`. */
	struct zrndv_verbs_buf *bounce;
	struct zrndv_verbs_pool *pool;
	struct zrndv_verbs_memh *memh; /* a direct operation owns it */
	bool reads, direct;
	bool refused; /* by the peer's device, before it stored anything */
	uint32_t end; /* it is complete when rdma_completed reaches this */
};

/* The peer's side of a segment, which begins `offset` bytes into the extents. */
struct zrndv_rc_remote {
	struct zrndv_rc_extent extent[ZRNDV_IOV_MAX];
	size_t extent_count;
	uint64_t offset;
	bool fence; /* the write waits for earlier reads */
	bool flush; /* the write is complete only once it is in the peer's memory */
};

struct zrndv_rc_link {
	struct zrndv_verbs_link base;
	struct ibv_qp *qp;
	uint32_t inline_max;

	/*
	 * Running counts of the sends on `qp`: those queued, those up to the last that asked for a
	 * completion, and those known to be complete. `sent` is a ring of their buffers.
	 */
	uint32_t queued, signalled, completed;
	struct zrndv_verbs_buf *sent[ZRNDV_RC_DEPTH];
	bool needs_signalled_send; /* for a close: send even with no frame */
	bool probed, status_due;
	bool wants_credits_back; /* these two go into the next status */
	uint8_t credits_back;

	bool window_is_tight;  /* the peer has used half of it at once */
	unsigned int receives; /* posted on `qp`, if there is no SRQ */
	TAILQ_ENTRY(zrndv_rc_link) wide_entry;

	struct zrndv_verbs_link_address peer;
	struct zrndv_rc_status peer_status; /* the latest */
	struct ibv_qp *rdma_qp;		    /* NULL while it is stopped */
	enum zrndv_rc_rdma_state rdma_state;
	uint32_t generation, rdma_psn, rdma_inline_max;
	unsigned int failures; /* of rdma_qp, since it last completed a request */
	uint64_t rebuild_at;

	/* Running counts of the work requests on every rdma_qp, and a ring of their segments. */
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
	struct ibv_srq *srq;	  /* NULL if the device has none */
	struct zrndv_verbs_pool tx, rx;
	size_t links_left; /* how many more links `cq` has room for */
	/* Links with a control message due, segments to fail, or an rdma_qp to make. */
	TAILQ_HEAD(, zrndv_rc_link) scheduled;
	TAILQ_HEAD(, zrndv_rc_link) closed; /* waiting to be freed, oldest first */

	/* Frames to one link that wait to be posted together. */
	struct zrndv_rc_link *batch_link;
	unsigned int batched;
	bool sent_this_turn; /* a frame has been sent since the last flush */
	struct ibv_send_wr wr[ZRNDV_VERBS_BATCH];
	struct ibv_sge sge[ZRNDV_VERBS_BATCH];

	/* Counts of receive buffers; see rc_receives.c. */
	size_t rx_bufs, promised; /* those that exist, and those that the links need */
	size_t lendable, lent;	  /* for windows beyond the least */
	TAILQ_HEAD(, zrndv_rc_link)
	wide; /* links with such windows, by when they were last tight */
	uint64_t reclaimed_at;

	struct zrndv_verbs_pool flush_source; /* peers read its first free buffer */
	struct zrndv_verbs_buf *flush_sink;   /* where our own flushing reads land */
	struct zrndv_verbs_pool staging;      /* on a bulk rail, for gets into watched buffers */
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

static inline bool zrndv_rc_rdma_has_room(const struct zrndv_rc_link *link, unsigned int requests)
{
	return link->segment_count < ZRNDV_RC_SEGMENTS &&
	       link->rdma_posted + requests - link->rdma_completed <= ZRNDV_RC_RDMA_DEPTH;
}

/* Has the next poll and flush look at the link. */
static inline void zrndv_rc_schedule(struct zrndv_rc_link *link)
{
	if (!link->scheduled && !link->closed_at) {
		TAILQ_INSERT_TAIL(&link->base.port->rc->scheduled, link, entry);
		link->scheduled = true;
	}
}

/* Each of these files calls only those that are listed after it. */

/* rc.c */
int zrndv_rc_create_link(struct zrndv_verbs_port *port, struct zrndv_link **made,
			 struct zrndv_verbs_link_address *address, const char **why);
void zrndv_rc_tick(struct zrndv_rc *rc, uint64_t now);
void zrndv_rc_destroy(struct zrndv_rc *rc);

/* rc_progress.c */
bool zrndv_rc_poll(struct zrndv_rc *rc);
void zrndv_rc_flush(struct zrndv_rc *rc);
bool zrndv_rc_arm(struct zrndv_rc *rc, uint64_t *wake_at);
bool zrndv_rc_drain(struct zrndv_link *base);

/* rc_direct.c */
int zrndv_rc_grant(struct zrndv_link *base, const struct zrndv_nic_region *region,
		   struct zrndv_rkey *rkey);
int zrndv_rc_direct(struct zrndv_link *base, const struct zrndv_direct_io *io,
		    struct zrndv_nic_work *work);

/* rc_transfer.c */
int zrndv_rc_mem_reg(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *nic_memh, struct zrndv_rkey *rkey);
void zrndv_rc_mem_dereg(struct zrndv_link *base, struct zrndv_memh *nic_memh);
int zrndv_rc_get(struct zrndv_link *base, struct zrndv_memh *nic_memh,
		 const struct zrndv_span *span, const struct zrndv_rkey *rkey,
		 struct zrndv_nic_work *work);
int zrndv_rc_put(struct zrndv_link *base, struct zrndv_memh *nic_memh,
		 const struct zrndv_span *span, const struct zrndv_rkey *rkey,
		 struct zrndv_nic_work *work);

/* rc_rdma.c */
/* Takes over what the segment holds, even if it fails. `remote` may come from a peer, unchecked. */
int zrndv_rc_post_segment(struct zrndv_rc_link *link, struct zrndv_rc_segment *segment,
			  const struct zrndv_rc_remote *remote);
/* Takes the completion of the work request with this running count. */
void zrndv_rc_handle_rdma(struct zrndv_rc_link *link, enum ibv_wc_status status, uint32_t count);
/* Makes the `done` callback for each segment that has completed, or that now never will. */
void zrndv_rc_complete_segments(struct zrndv_rc_link *link);
void zrndv_rc_abort(struct zrndv_link *base, struct zrndv_nic_work *work);

/* rc_qp.c */
bool zrndv_rc_open_qps(struct zrndv_rc *rc, struct zrndv_rc_link *link);
int zrndv_rc_connect(struct zrndv_rc_link *link, const struct zrndv_verbs_link_address *peer);
/* Ends the link's RDMA in both directions, and each transfer's rkey, before it returns. */
void zrndv_rc_stop_rdma(struct zrndv_rc_link *link, const char *why);
/* The same, for a cause that may last, so that the rebuild may be put off. */
void zrndv_rc_rdma_failed(struct zrndv_rc_link *link, const char *why);
/* link->peer_status has changed. */
void zrndv_rc_follow_peer(struct zrndv_rc_link *link);
/* Takes the rebuild as far as it can go. False if it needs another call even with no new status. */
bool zrndv_rc_rebuild(struct zrndv_rc_link *link);

/* rc_send.c */
ssize_t zrndv_rc_send(struct zrndv_link *base, const void *header, size_t header_len,
		      const struct zrndv_span *payload, unsigned int flags,
		      struct zrndv_nic_work *work);
void zrndv_rc_probe(struct zrndv_rc_link *link);
/* Queues a control message if one is due. False if it has to wait for room. */
bool zrndv_rc_send_control(struct zrndv_rc *rc, struct zrndv_rc_link *link);
/* Passes the batch of sends to the device. */
void zrndv_rc_post(struct zrndv_rc *rc);
bool zrndv_rc_finish(struct zrndv_link *base);

/* rc_receives.c */
/* The most receive buffers that the port may have. */
size_t zrndv_rc_receives_budget(const struct zrndv_verbs_port *port);
void zrndv_rc_receives_open(struct zrndv_rc *rc, size_t budget);
/* The size of each QP's own receive queue. */
uint32_t zrndv_rc_receive_depth(const struct zrndv_rc *rc);
/* Posts what the link's window needs. */
void zrndv_rc_post_receives(struct zrndv_rc *rc, struct zrndv_rc_link *link);
/* False if there are no buffers for the link. zrndv_rc_window_close follows in either case. */
bool zrndv_rc_window_open(struct zrndv_rc *rc, struct zrndv_rc_link *link);
void zrndv_rc_window_close(struct zrndv_rc *rc, struct zrndv_rc_link *link);
/* Doubles the window, as far as the budget allows. */
void zrndv_rc_window_grow(struct zrndv_rc *rc, struct zrndv_rc_link *link);
/* The peer has handed these credits back. More than it could hold fail the link. */
void zrndv_rc_window_shrink(struct zrndv_rc *rc, struct zrndv_rc_link *link, unsigned int credits);

#endif
