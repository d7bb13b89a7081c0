/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Unreliable datagrams. One queue pair serves every link. A link numbers its packets and keeps
 * each until it is acknowledged; the receiver puts them in order and joins them into messages.
 * A message is a frame, or a step of a zero-copy get:
 *
 *	receiver                                sender
 *	posts the buffer on a lane  -- PULL -->
 *	                            <-- bytes --  straight from its buffer, to that lane
 *	resets the lane             <-- PULLED --
 */
#ifndef ZRNDV_NIC_VERBS_UD_H
#define ZRNDV_NIC_VERBS_UD_H

#include "nic/verbs/memh.h"

enum {
	ZRNDV_UD_GRH = 40,		/* every receive begins with this many bytes of routing */
	ZRNDV_UD_WINDOW = 64,		/* packets: one for each bit of `sack` */
	ZRNDV_UD_SEGMENT_PACKETS = 256, /* in one zero-copy window */
	ZRNDV_UD_ACK_EVERY = 16,
	ZRNDV_UD_ZCOPY_QPS_MAX = 64,
	ZRNDV_UD_DEPTH = 1024, /* of the send queue */
	ZRNDV_UD_MESSAGE_MAX = ZRNDV_HEADER_MAX + ZRNDV_SHORT_MAX,
	ZRNDV_UD_QKEY_MASK = INT32_MAX, /* keys with the top bit are privileged */
};

enum zrndv_ud_type {
	ZRNDV_UD_ACK, /* the only one with no sequence number */
	ZRNDV_UD_CREDITS,
	ZRNDV_UD_FRAME,
	ZRNDV_UD_GET_REQUEST,
	ZRNDV_UD_GET_REPLY,
};

struct zrndv_ud_header {
	uint32_t index, nonce; /* of the receiver's link */
	uint32_t seq;
	uint32_t ack;	      /* we have all before this, */
	uint64_t sack;	      /* and ack + n for each bit n */
	uint32_t serial;      /* counts transmissions, repeated ones too */
	uint32_t echo_serial; /* the latest stamp that we have seen */
	uint8_t type;
	uint8_t header_words; /* of a frame */
	uint16_t credits;
	uint32_t total; /* the length of the message that this is a part of */
};

/* The body of PULL and of PULLED. */
struct zrndv_ud_get_body {
	uint64_t rkey, offset;
	uint32_t len; /* in PULLED, 0 for a refusal */
	uint32_t qpn, qkey;
	uint32_t unused;
};

_Static_assert(sizeof(struct zrndv_ud_header) == 40 && sizeof(struct zrndv_ud_get_body) == 32,
	       "part of the wire format");

/* In plain memory, so that a peer that does not poll ties up no registered buffer. */
struct zrndv_ud_packet {
	STAILQ_ENTRY(zrndv_ud_packet) entry;
	size_t len; /* of the body */
	bool sacked;
	struct zrndv_ud_header header;
	char body[];
};

STAILQ_HEAD(zrndv_ud_packets, zrndv_ud_packet);

struct zrndv_ud_link {
	struct zrndv_verbs_link base;
	struct ibv_ah *ah; /* NULL until connected */
	uint32_t peer_qpn, peer_qkey, peer_nonce;
	uint32_t mtu;

	struct zrndv_ud_packets unacked; /* not yet acknowledged */
	struct zrndv_ud_packet *unsent;	 /* the first of them that has never left */
	uint32_t next_seq, acked, serial;
	uint64_t resend_at, rto;
	uint64_t stalled_since;		/* no acknowledgement since then, though one is due */
	uint64_t last_pong_at;		/* when the peer last said, aside, that it polls */
	uint64_t stalled_while_polling; /* how long the peer has polled since stuck_since */
	bool ping_sent, pong_owed;

	struct zrndv_ud_packets out_of_order; /* in order */
	uint32_t expected, echo_serial;
	uint64_t sack;
	unsigned int acks_owed; /* packets that the peer has not heard of */
	char *message;		/* the parts so far */
	size_t message_len;

	/* At the close, what is still unacknowledged goes aside, in chunks. */
	bool closing;
	size_t oob_sent;
	char *oob_packet;
	size_t oob_packet_len;

	unsigned int queued_gets; /* of the peer's, waiting for room */
	bool scheduled;
	TAILQ_ENTRY(zrndv_ud_link) entry;
};

/* A queue pair that receives one window of a get. */
struct zrndv_ud_zcopy_qp {
	struct ibv_qp *qp;
	struct zrndv_verbs_cq cq;
	struct zrndv_ud_link *link; /* NULL while it is free */
	struct zrndv_nic_work *work;
	struct zrndv_verbs_memh *dest;
	struct ibv_mr *staging; /* takes the windows of a watched sink; NULL until one comes */
	struct zrndv_ud_get_body get;
	uint32_t arrived;
	uint64_t deadline;
};

struct zrndv_ud {
	struct zrndv_verbs_port *port;
	struct ibv_qp *qp;
	enum { ZRNDV_UD_UP, ZRNDV_UD_BROKEN, ZRNDV_UD_DEAD } state;
	uint32_t qkey, inline_max;
	int sge_max;
	struct zrndv_verbs_cq tx_cq, rx_cq;
	struct zrndv_verbs_pool tx, rx;
	TAILQ_HEAD(, zrndv_ud_link) scheduled; /* with packets out, or something to tell */
	bool urgent;			       /* one of them should not wait for a tick */
	bool sent_this_turn;

	/* Running counts of work requests. */
	uint32_t depth, queued, completed;
	struct zrndv_verbs_buf *sent[ZRNDV_UD_DEPTH];
	unsigned int batched;
	struct ibv_send_wr wr[ZRNDV_VERBS_BATCH];
	struct ibv_sge sge[ZRNDV_VERBS_BATCH][ZRNDV_IOV_MAX];

	struct zrndv_ud_zcopy_qp *zcopy;
	size_t zcopy_count, zcopy_busy;
	uint32_t segment_packets, last_zcopy_qkey;
	struct zrndv_verbs_buf *grh; /* where the lanes put their routing bytes */
	struct zrndv_verbs_memh *exposed;
	uint64_t last_rkey;
	TAILQ_HEAD(, zrndv_ud_queued_get) get_queue; /* pulls, for room in the send queue */
};

static inline struct zrndv_ud_link *zrndv_ud_link_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct zrndv_ud_link, base.link);
}

static inline struct zrndv_ud *zrndv_ud_of(const struct zrndv_ud_link *link)
{
	return link->base.port->ud;
}

/* ud.c */
int zrndv_ud_create_link(struct zrndv_verbs_port *port, struct zrndv_link **made,
			 struct zrndv_verbs_link_address *address, const char **why);
int zrndv_ud_connect(struct zrndv_ud_link *link, const struct zrndv_verbs_link_address *peer);
/* Takes a queue pair from RESET to RTR, where it receives. */
int zrndv_ud_qp_to_rtr(struct zrndv_ud *ud, struct ibv_qp *qp, uint32_t qkey);
/* Brings a broken queue pair up again, or else fails every link. */
void zrndv_ud_qp_restart(struct zrndv_ud *ud);
bool zrndv_ud_arm(struct zrndv_ud *ud, uint64_t *wake_at);
void zrndv_ud_destroy(struct zrndv_ud *ud);

/* ud_post.c */
/* Whether the send queue takes this many more requests. */
bool zrndv_ud_has_room(struct zrndv_ud *ud, size_t requests);
/* Adds a request to the batch, for the caller to fill in. It has room, and takes over `slot`. */
struct ibv_send_wr *zrndv_ud_add_wr(struct zrndv_ud_link *link, struct zrndv_verbs_buf *buf);
void zrndv_ud_post(struct zrndv_ud *ud);
/* Returns once the device is done with the first `count` requests. */
void zrndv_ud_wait_sends(struct zrndv_ud *ud, uint32_t count);
void zrndv_ud_poll_sends(struct zrndv_ud *ud);
/* Stops the queue pair. What it held counts as lost. */
void zrndv_ud_qp_reset(struct zrndv_ud *ud, const char *why);

/* ud_send.c */
ssize_t zrndv_ud_send(struct zrndv_link *base, const void *header, size_t header_len,
		      const struct zrndv_span *payload, unsigned int flags,
		      struct zrndv_nic_work *work);
/* Sends a message of the NIC's own, whatever the window, or fails the link. */
void zrndv_ud_send_control(struct zrndv_ud_link *link, enum zrndv_ud_type type,
			   const struct zrndv_ud_get_body *get);
void zrndv_ud_handle_ack(struct zrndv_ud_link *link, const struct zrndv_ud_header *header);
void zrndv_ud_schedule(struct zrndv_ud_link *link, bool urgent);
void zrndv_ud_flush(struct zrndv_ud *ud);
void zrndv_ud_tick(struct zrndv_ud *ud, uint64_t now);
void zrndv_ud_drop_first(struct zrndv_ud_packets *packets);
void zrndv_ud_drop_all(struct zrndv_ud_packets *packets);

/* ud_receive.c */
/* Takes a packet with a body of `len` bytes, which is the peer's word throughout. */
void zrndv_ud_handle_packet(struct zrndv_ud_link *link, const struct zrndv_ud_header *header,
			    size_t len);
bool zrndv_ud_poll(struct zrndv_ud *ud);
bool zrndv_ud_drain(struct zrndv_link *base);

/* ud_aside.c */
/* Finds out whether a silent peer is computing or cut off. */
void zrndv_ud_keepalive(struct zrndv_ud_link *link, uint64_t now);
int zrndv_ud_receive_oob(struct zrndv_ud_link *link, const void *bytes, size_t len);
bool zrndv_ud_finish(struct zrndv_link *base);

/* ud_lane.c: the receiver of a get */
int zrndv_ud_get(struct zrndv_link *base, struct zrndv_memh *buffer, const struct zrndv_span *span,
		 const struct zrndv_rkey *rkey, struct zrndv_nic_work *work);
void zrndv_ud_abort(struct zrndv_link *base, struct zrndv_nic_work *work);
void zrndv_ud_handle_get_reply(struct zrndv_ud_link *link, const struct zrndv_ud_get_body *get);
bool zrndv_ud_zcopy_poll(struct zrndv_ud *ud);
/* Unpins and frees the staging buffers that no window is using. */
void zrndv_ud_free_idle_staging(struct zrndv_ud *ud);
void zrndv_ud_zcopy_qp_close(struct zrndv_ud_zcopy_qp *zcopy);

/* ud_stream.c: its sender */
int zrndv_ud_mem_reg(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *buffer, struct zrndv_rkey *rkey);
void zrndv_ud_mem_dereg(struct zrndv_link *base, struct zrndv_memh *buffer);
void zrndv_ud_handle_get_request(struct zrndv_ud_link *link, const struct zrndv_ud_get_body *get);
/* Serves the pulls that have room by now, and drops those of failed links. */
void zrndv_ud_serve_gets(struct zrndv_ud *ud);
int zrndv_ud_qp_start(struct zrndv_ud *ud);
void zrndv_ud_receive(struct zrndv_ud *ud, const struct ibv_wc *wc);
void zrndv_ud_send_due(struct zrndv_ud_link *link, unsigned int acks_owed_max);
void zrndv_ud_handle_timeout(struct zrndv_ud_link *link, uint64_t now);

#endif
