/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The UD (unreliable datagram) transport. One queue pair (QP) serves every link of a port, and this
 * code supplies the reliability. A link cuts each message into packets of at most one MTU, numbers
 * them, and keeps them until they are acknowledged. The receiver puts them in order and joins them.
 *
 * A message is a frame, or a control message. UD has no RDMA, so a get is emulated, one segment at
 * a time, without a copy on either side:
 *
 *	receiver                                             sender
 *	posts its buffer on a zero-copy QP  -- GET_REQUEST -->
 *	                                    <---- data -----   from its buffer, to that QP
 *	checks the data                     <-- GET_REPLY ---
 *
 * The data packets have no header and are never sent again. If one is lost, the get fails.
 */
#ifndef ZRNDV_NIC_VERBS_UD_H
#define ZRNDV_NIC_VERBS_UD_H

#include "base/pool.h"
#include "nic/verbs/memh.h"

enum {
	ZRNDV_UD_GRH = 40,		/* bytes of routing header that begin every receive */
	ZRNDV_UD_WINDOW = 64,		/* the most packets in flight: the bits of `sack` */
	ZRNDV_UD_SEGMENT_PACKETS = 256, /* the most in one segment of a get */
	ZRNDV_UD_ACK_EVERY = 16,	/* packets after which an ACK waits no longer */
	ZRNDV_UD_ZCOPY_QPS_MAX = 64,
	ZRNDV_UD_MTU_MIN = 256,
	ZRNDV_UD_DEPTH = 1024, /* of the send queue */
	ZRNDV_UD_MESSAGE_MAX = ZRNDV_HEADER_MAX + ZRNDV_SHORT_MAX,
	ZRNDV_UD_QKEY_MASK = INT32_MAX, /* keys with the top bit are privileged */
};

enum zrndv_ud_type {
	ZRNDV_UD_ACK,	  /* has no sequence number */
	ZRNDV_UD_CREDITS, /* has no body */
	ZRNDV_UD_FRAME,
	ZRNDV_UD_GET_REQUEST,
	ZRNDV_UD_GET_REPLY,
	ZRNDV_UD_PROBE, /* has no sequence number; see ud_probe.c for it and the next two */
	ZRNDV_UD_PROBE_QUERY,
	ZRNDV_UD_PROBE_REPLY,
};

/* Begins each packet on the shared QP. "We" is the packet's sender. */
struct zrndv_ud_header {
	uint32_t index, nonce; /* of the receiver's link */
	uint32_t seq;
	uint32_t ack;	      /* we have received every packet before this one */
	uint64_t sack;	      /* selective ack: for each bit n, we have packet ack + n */
	uint32_t serial;      /* counts transmissions, repeated ones too */
	uint32_t echo_serial; /* the highest `serial` that we have received */
	uint8_t type;
	uint8_t header_words; /* the length / 8 of a frame's header */
	uint16_t credits;     /* returned to the receiver; only in a message's first packet */
	uint32_t total;	      /* the length of the message that this is a part of */
};

/* The body of GET_REQUEST, which GET_REPLY repeats. */
struct zrndv_ud_get_body {
	uint64_t rkey, offset;
	uint32_t len;	    /* in GET_REPLY, 0 for a refusal */
	uint32_t qpn, qkey; /* of the zero-copy QP that takes the data */
	uint32_t first;	    /* the number of the first data packet */
	uint32_t mtu;	    /* the size of each but the last */
	uint32_t unused;
};

_Static_assert(sizeof(struct zrndv_ud_header) == 40 && sizeof(struct zrndv_ud_get_body) == 40,
	       "part of the wire format");

/* A packet that is kept for resending, or that came out of order; or a message being joined. */
struct zrndv_ud_packet {
	struct zrndv_pool_item item;
	struct zrndv_pool *pool;
	STAILQ_ENTRY(zrndv_ud_packet) entry;
	/* The body follows the header. They are in `buf`, or behind this struct if that is NULL. */
	struct zrndv_ud_header *header;
	struct zrndv_verbs_buf *buf;
	size_t len;	 /* of the body */
	uint32_t serial; /* of its last transmission */
	uint8_t users;	 /* counts its link, and the send queue while the device may read `buf` */
	bool sacked;	 /* the peer has it, though it lacks an earlier one */
};

STAILQ_HEAD(zrndv_ud_packets, zrndv_ud_packet);

struct zrndv_ud_link {
	struct zrndv_verbs_link base;
	struct ibv_ah *ah; /* NULL until connected */
	uint32_t peer_qpn, peer_qkey, peer_nonce;
	uint32_t known_qpn;	  /* our shared QP, as the peer knows it */
	uint32_t segment_packets; /* the most that both ends allow in one segment of a get */

	uint32_t mtu_max;  /* the smaller of the two ports' */
	uint32_t mtu;	   /* of what we send; until the probe has passed, the size under test */
	uint32_t peer_mtu; /* the largest of the peer's probes that has arrived, or 0 */
	unsigned int probe_rounds;

	/* Sending. `unacked` has the packets from `acked` to next_seq - 1. */
	struct zrndv_ud_packets unacked;
	struct zrndv_ud_packet *unsent; /* the first of them that has never left, or NULL */
	uint32_t next_seq, acked;
	uint32_t serial;       /* of our last transmission */
	uint32_t window;       /* the packets that may be in flight; a loss halves it */
	uint32_t window_acked; /* packets acknowledged since it last changed */
	uint32_t cut_serial;   /* `serial` when it was last halved */
	uint64_t resend_at;
	uint64_t rto; /* the retransmission timeout, which doubles each time that it expires */

	/* The keepalive; see ud_oob.c. */
	uint64_t stalled_since; /* an acknowledgement has been due since then, and none has come */
	uint64_t last_pong_at;
	uint64_t stalled_while_polling; /* for how much of that time the peer was polling */
	bool ping_sent, pong_owed;

	/* Receiving. */
	struct zrndv_ud_packets out_of_order; /* sorted by seq; each has its bit in `sack` */
	uint32_t expected;		      /* the next seq in order */
	uint32_t echo_serial;
	uint64_t sack;
	unsigned int acks_owed; /* packets since our last ack; a gap or a repeat counts as many */
	struct zrndv_ud_packet *message; /* one of several packets, while it is being joined */
	size_t message_len;

	/* At the close, the unacknowledged packets go out of band, in fragments. */
	bool closing;
	size_t oob_sent;  /* bytes of the first packet in `unacked` */
	char *oob_packet; /* the peer's packet that is being joined */
	size_t oob_packet_len;

	unsigned int queued_gets; /* the peer's requests in zrndv_ud.get_queue */
	bool scheduled;
	TAILQ_ENTRY(zrndv_ud_link) entry;
};

/* A zero-copy QP, and the segment of a get that it is receiving. */
struct zrndv_ud_zcopy_qp {
	struct ibv_qp *qp; /* NULL until first used, and after a get that failed */
	uint32_t qkey;
	struct zrndv_verbs_cq cq;
	struct zrndv_ud_link *link; /* NULL while it is free */
	struct zrndv_nic_work *work;
	struct zrndv_verbs_memh *dest;
	struct ibv_mr *staging; /* receives in place of a ZRNDV_WATCHED buffer; made on demand */
	struct zrndv_ud_get_body get;
	uint32_t arrived;  /* packets */
	uint64_t deadline; /* for the missing packets; ZRNDV_NEVER until GET_REPLY has come */
};

/* What a work request on the send queue holds until it completes. Either may be NULL. */
struct zrndv_ud_held {
	struct zrndv_verbs_buf *buf; /* of zrndv_ud.tx */
	struct zrndv_ud_packet *packet;
};

/* A peer's GET_REQUEST that waits for room in the send queue. */
struct zrndv_ud_queued_get {
	struct zrndv_pool_item item;
	TAILQ_ENTRY(zrndv_ud_queued_get) entry;
	struct zrndv_ud_link *link;
	struct zrndv_ud_get_body get;
};

/* What the UD links of one port share. */
struct zrndv_ud {
	struct zrndv_verbs_port *port;
	struct ibv_qp *qp;
	/* After an error `qp` is BROKEN until the next poll restarts it, and DEAD if that fails. */
	enum { ZRNDV_UD_UP, ZRNDV_UD_BROKEN, ZRNDV_UD_DEAD } state;
	uint32_t qkey, inline_max;
	int sge_max;
	struct zrndv_verbs_cq tx_cq, rx_cq;
	uint32_t receives;		    /* the size of the receive queue */
	size_t rx_bufs, links;		    /* `rx` grows with the links */
	struct zrndv_verbs_pool tx, rx;	    /* a buffer of `tx` is held only until it has left */
	struct zrndv_verbs_pool registered; /* see ud_packet.c */
	struct zrndv_pool short_packets, long_packets; /* of struct zrndv_ud_packet */
	uint64_t shrink_at;
	TAILQ_HEAD(, zrndv_ud_link) scheduled; /* with packets or acks outstanding */
	bool urgent;	     /* one of them has to send at the next flush, not the next tick */
	bool sent_this_turn; /* a frame has been sent since the last flush */

	/* The send queue's size, running counts of its requests, and a ring of what they hold. */
	uint32_t depth, queued, completed;
	struct zrndv_ud_held held[ZRNDV_UD_DEPTH];
	unsigned int batched;
	struct ibv_send_wr wr[ZRNDV_VERBS_BATCH];
	struct ibv_sge sge[ZRNDV_VERBS_BATCH][ZRNDV_IOV_MAX];

	struct zrndv_ud_zcopy_qp *zcopy; /* an array of zcopy_count */
	size_t zcopy_count, zcopy_busy;
	uint32_t segment_packets, last_zcopy_qkey;
	uint32_t next_data_number;	  /* for the first packet of our next segment */
	struct zrndv_verbs_buf *grh;	  /* for the zero-copy QPs' routing headers */
	struct zrndv_verbs_memh *exposed; /* the buffers that peers may get, hashed by rkey */
	uint64_t last_rkey;
	TAILQ_HEAD(, zrndv_ud_queued_get) get_queue;
	struct zrndv_pool queued_gets;
};

static inline struct zrndv_ud_link *zrndv_ud_link_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct zrndv_ud_link, base.link);
}

static inline struct zrndv_ud *zrndv_ud_of(const struct zrndv_ud_link *link)
{
	return link->base.port->ud;
}

/* Whether datagrams of this size, which may come from the peer, suit both ports. */
static inline bool zrndv_ud_mtu_is_valid(const struct zrndv_ud_link *link, size_t mtu)
{
	return mtu >= ZRNDV_UD_MTU_MIN && mtu <= link->mtu_max && !(mtu & (mtu - 1));
}

/* Each of these files calls only those that are listed after it. */

/* ud.c */
int zrndv_ud_create_link(struct zrndv_verbs_port *port, struct zrndv_link **made,
			 struct zrndv_verbs_link_address *address, const char **why);
int zrndv_ud_connect(struct zrndv_ud_link *link, const struct zrndv_verbs_link_address *peer);
void zrndv_ud_destroy(struct zrndv_ud *ud);

/* ud_progress.c */
bool zrndv_ud_poll(struct zrndv_ud *ud);
bool zrndv_ud_drain(struct zrndv_link *base);
void zrndv_ud_flush(struct zrndv_ud *ud);
void zrndv_ud_tick(struct zrndv_ud *ud, uint64_t now);
bool zrndv_ud_arm(struct zrndv_ud *ud, uint64_t *wake_at);

/* ud_oob.c */
/* Sends the out-of-band messages that are due. False if one has found no room. */
bool zrndv_ud_send_oob(struct zrndv_ud_link *link, uint64_t now);
int zrndv_ud_receive_oob(struct zrndv_ud_link *link, const void *bytes, size_t len);
bool zrndv_ud_finish(struct zrndv_link *base);

/* ud_receive.c */
/* Takes a datagram that the shared QP has received. One that is for no link is dropped. */
void zrndv_ud_receive(struct zrndv_ud *ud, const struct ibv_wc *wc);
/* Takes a numbered packet, whose body of `len` bytes follows the header. It validates both. */
void zrndv_ud_handle_packet(struct zrndv_ud_link *link, const struct zrndv_ud_header *header,
			    size_t len);

/* ud_probe.c */
/* Starts the probe, which ends by setting probe_passed or by failing the link. */
void zrndv_ud_probe(struct zrndv_ud_link *link);
/* `len` is that of the whole datagram. */
void zrndv_ud_handle_probe(struct zrndv_ud_link *link, size_t len);
void zrndv_ud_handle_probe_query(struct zrndv_ud_link *link);
void zrndv_ud_handle_probe_reply(struct zrndv_ud_link *link, uint32_t largest);

/* ud_zcopy_receive.c */
int zrndv_ud_get(struct zrndv_link *base, struct zrndv_memh *nic_memh,
		 const struct zrndv_span *span, const struct zrndv_rkey *rkey,
		 struct zrndv_nic_work *work);
void zrndv_ud_abort(struct zrndv_link *base, struct zrndv_nic_work *work);
void zrndv_ud_handle_get_reply(struct zrndv_ud_link *link, const struct zrndv_ud_get_body *get);
/* Makes the `done` callback for each get that is whole or has failed. True if there was one. */
bool zrndv_ud_zcopy_poll(struct zrndv_ud *ud);
/* Unpins and frees the staging buffers that no get is using. */
void zrndv_ud_free_idle_staging(struct zrndv_ud *ud);
void zrndv_ud_zcopy_qp_close(struct zrndv_ud_zcopy_qp *zcopy);

/* ud_zcopy_send.c */
int zrndv_ud_mem_reg(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *nic_memh, struct zrndv_rkey *rkey);
void zrndv_ud_mem_dereg(struct zrndv_link *base, struct zrndv_memh *nic_memh);
void zrndv_ud_handle_get_request(struct zrndv_ud_link *link, const struct zrndv_ud_get_body *get);
/* Serves the queued requests that fit in the send queue, and drops those of failed links. */
void zrndv_ud_serve_gets(struct zrndv_ud *ud);

/* ud_send.c */
ssize_t zrndv_ud_send(struct zrndv_link *base, const void *header, size_t header_len,
		      const struct zrndv_span *payload, unsigned int flags,
		      struct zrndv_nic_work *work);
/*
 * Sends a control message. It needs no credit, and is queued even if the window is full. Without
 * memory for it, the link fails.
 */
void zrndv_ud_send_control(struct zrndv_ud_link *link, enum zrndv_ud_type type, const void *body,
			   size_t len);
/* Sends a datagram of `len` bytes that has no sequence number, if there is room for it. */
void zrndv_ud_send_padded(struct zrndv_ud_link *link, enum zrndv_ud_type type, size_t len);
/* Frees the packets that the header acknowledges, and resends those that it shows to be lost. */
void zrndv_ud_handle_ack(struct zrndv_ud_link *link, const struct zrndv_ud_header *header);
/* Sends waiting packets and credits, and an ACK if more than `acks_owed_max` are still owed. */
void zrndv_ud_send_due(struct zrndv_ud_link *link, unsigned int acks_owed_max);
/* link->resend_at has passed, and packets are unacknowledged. */
void zrndv_ud_handle_timeout(struct zrndv_ud_link *link, uint64_t now);
/* Has each tick look at the link until it is idle; if `urgent`, the next flush too. */
void zrndv_ud_schedule(struct zrndv_ud_link *link, bool urgent);

/* ud_qp.c */
/* Whether the send queue takes this many more work requests. */
bool zrndv_ud_has_room(struct zrndv_ud *ud, size_t requests);
/*
 * Adds a work request to the batch, for the caller to fill in. The caller has checked for room.
 */
struct ibv_send_wr *zrndv_ud_add_wr(struct zrndv_ud_link *link, struct zrndv_ud_held held);
/* Passes the batch to the device. */
void zrndv_ud_post(struct zrndv_ud *ud);
void zrndv_ud_poll_sends(struct zrndv_ud *ud);
/* Returns once the device is done with the first `count` work requests. */
void zrndv_ud_wait_sends(struct zrndv_ud *ud, uint32_t count);
/* Takes any UD QP from RESET to RTS, where it can send and receive. */
int zrndv_ud_qp_start(struct zrndv_ud *ud, struct ibv_qp *qp, uint32_t qkey);
/* Makes and starts the shared QP. Returns NULL, or the step that failed. */
const char *zrndv_ud_qp_open(struct zrndv_ud *ud);
/* Destroys the shared QP, and frees what its sends held. */
void zrndv_ud_qp_close(struct zrndv_ud *ud);
/* Resets the shared QP after an error. The packets that it held count as lost. */
void zrndv_ud_qp_reset(struct zrndv_ud *ud, const char *why);
/*
 * Starts the shared QP after a reset, or else a new one, or else fails every UD link of the port.
 * True if the QP is a new one.
 */
bool zrndv_ud_qp_restart(struct zrndv_ud *ud);

/* ud_packet.c */
void zrndv_ud_packets_open(struct zrndv_ud *ud);
/* Gives back the memory that a burst took, and that has not been needed since the last call. */
void zrndv_ud_packets_shrink(struct zrndv_ud *ud);
void zrndv_ud_packets_close(struct zrndv_ud *ud);
/* A packet with room for a body of `len` bytes, and with one user. NULL if there is no memory. */
struct zrndv_ud_packet *zrndv_ud_packet_get(struct zrndv_ud *ud, size_t len, bool to_send);
/* Frees the packet, which may be NULL, if this was its last user. */
void zrndv_ud_packet_put(struct zrndv_ud *ud, struct zrndv_ud_packet *packet);
void zrndv_ud_drop_first(struct zrndv_ud *ud, struct zrndv_ud_packets *packets);
void zrndv_ud_drop_all(struct zrndv_ud *ud, struct zrndv_ud_packets *packets);

#endif
