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

#include "nic/verbs/buffer.h"

enum {
	ZRNDV_UD_GRH = 40,	     /* every receive begins with this many bytes of routing */
	ZRNDV_UD_WINDOW = 64,	     /* packets: one for each bit of `sack` */
	ZRNDV_UD_LANE_PACKETS = 256, /* in one zero-copy window */
	ZRNDV_UD_ACK_EVERY = 16,
	ZRNDV_UD_LANES_MAX = 64,
	ZRNDV_UD_DEPTH = 1024, /* of the send queue */
	ZRNDV_UD_MESSAGE_MAX = ZRNDV_HEADER_MAX + ZRNDV_SHORT_MAX,
	ZRNDV_UD_QKEY_MASK = INT32_MAX, /* keys with the top bit are privileged */
};

enum zrndv_ud_type {
	ZRNDV_UD_ACK, /* the only one with no sequence number */
	ZRNDV_UD_CREDITS,
	ZRNDV_UD_FRAME,
	ZRNDV_UD_PULL,
	ZRNDV_UD_PULLED,
};

struct zrndv_ud_header {
	uint32_t index, nonce; /* of the receiver's link */
	uint32_t seq;
	uint32_t ack;	/* we have all before this, */
	uint64_t sack;	/* and ack + n for each bit n */
	uint32_t stamp; /* counts transmissions, repeated ones too */
	uint32_t echo;	/* the latest stamp that we have seen */
	uint8_t type;
	uint8_t header_words; /* of a frame */
	uint16_t credits;
	uint32_t total; /* the length of the message that this is a part of */
};

/* The body of PULL and of PULLED. */
struct zrndv_ud_pull {
	uint64_t ticket, offset;
	uint32_t len; /* in PULLED, 0 for a refusal */
	uint32_t qpn, qkey;
	uint32_t unused;
};

_Static_assert(sizeof(struct zrndv_ud_header) == 40 && sizeof(struct zrndv_ud_pull) == 32,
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

	struct zrndv_ud_packets out;	/* not yet acknowledged */
	struct zrndv_ud_packet *unsent; /* the first of them that has never left */
	uint32_t next_seq, acked, stamp;
	uint64_t resend_at, backoff;
	uint64_t stuck_since; /* no acknowledgement since then, though one is due */
	uint64_t answered_at; /* when the peer last said, aside, that it polls */
	uint64_t unheard_for; /* how long the peer has polled since stuck_since */
	bool asked, must_answer;

	struct zrndv_ud_packets early; /* in order */
	uint32_t expected, echo;
	uint64_t sack;
	unsigned int unacked; /* packets that the peer has not heard of */
	char *message;	      /* the parts so far */
	size_t message_len;

	/* At the close, what is still unacknowledged goes aside, in chunks. */
	bool closing;
	size_t salvaged;
	char *salvage;
	size_t salvage_len;

	unsigned int pulls; /* of the peer's, waiting for room */
	bool listed;
	TAILQ_ENTRY(zrndv_ud_link) entry;
};

/* A queue pair that receives one window of a get. */
struct zrndv_ud_lane {
	struct ibv_qp *qp;
	struct zrndv_verbs_cq cq;
	struct zrndv_ud_link *link; /* NULL while it is free */
	struct zrndv_nic_work *work;
	struct zrndv_verbs_buffer *sink;
	struct ibv_mr *stage; /* takes the windows of a watched sink; NULL until one comes */
	struct zrndv_ud_pull pull;
	uint32_t arrived;
	uint64_t give_up_at;
};

struct zrndv_ud {
	struct zrndv_verbs_port *port;
	struct ibv_qp *qp;
	enum { ZRNDV_UD_UP, ZRNDV_UD_BROKEN, ZRNDV_UD_DEAD } state;
	uint32_t qkey, inline_max;
	int sge_max;
	struct zrndv_verbs_cq tx_cq, rx_cq;
	struct zrndv_slabs tx, rx;
	TAILQ_HEAD(, zrndv_ud_link) active; /* with packets out, or something to tell */
	bool urgent;			    /* one of them should not wait for a tick */
	bool sent_this_turn;

	/* Running counts of work requests. */
	uint32_t depth, queued, completed;
	struct zrndv_slot *sent[ZRNDV_UD_DEPTH];
	unsigned int batched;
	struct ibv_send_wr wr[ZRNDV_VERBS_BATCH];
	struct ibv_sge sge[ZRNDV_VERBS_BATCH][ZRNDV_IOV_MAX];

	struct zrndv_ud_lane *lane;
	size_t lanes, busy_lanes;
	uint32_t lane_packets, lane_qkey;
	struct zrndv_slot *grh; /* where the lanes put their routing bytes */
	struct zrndv_verbs_buffer *exposed;
	uint64_t tickets;
	TAILQ_HEAD(, zrndv_ud_waiting) waiting; /* pulls, for room in the send queue */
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
int zrndv_ud_link(struct zrndv_verbs_port *port, struct zrndv_link **made,
		  struct zrndv_verbs_address *address, const char **why);
int zrndv_ud_connect(struct zrndv_ud_link *link, const struct zrndv_verbs_address *peer);
/* Takes a queue pair from RESET to RTR, where it receives. */
int zrndv_ud_listen(struct zrndv_ud *ud, struct ibv_qp *qp, uint32_t qkey);
/* Brings a broken queue pair up again, or else fails every link. */
void zrndv_ud_restart(struct zrndv_ud *ud);
bool zrndv_ud_arm(struct zrndv_ud *ud, uint64_t *wake_at);
void zrndv_ud_destroy(struct zrndv_ud *ud);

/* ud_post.c */
/* Whether the send queue takes this many more requests. */
bool zrndv_ud_has_room(struct zrndv_ud *ud, size_t requests);
/* Adds a request to the batch, for the caller to fill in. It has room, and takes over `slot`. */
struct ibv_send_wr *zrndv_ud_request(struct zrndv_ud_link *link, struct zrndv_slot *slot);
void zrndv_ud_post(struct zrndv_ud *ud);
/* Returns once the device is done with the first `count` requests. */
void zrndv_ud_await(struct zrndv_ud *ud, uint32_t count);
void zrndv_ud_reap(struct zrndv_ud *ud);
/* Stops the queue pair. What it held counts as lost. */
void zrndv_ud_break_down(struct zrndv_ud *ud, const char *why);

/* ud_send.c */
ssize_t zrndv_ud_send(struct zrndv_link *base, const void *header, size_t header_len,
		      const struct zrndv_span *payload, unsigned int flags,
		      struct zrndv_nic_work *work);
/* Sends a message of the NIC's own, whatever the window, or fails the link. */
void zrndv_ud_tell(struct zrndv_ud_link *link, enum zrndv_ud_type type,
		   const struct zrndv_ud_pull *pull);
void zrndv_ud_acknowledged(struct zrndv_ud_link *link, const struct zrndv_ud_header *header);
void zrndv_ud_attend(struct zrndv_ud_link *link, bool urgent);
void zrndv_ud_flush(struct zrndv_ud *ud);
void zrndv_ud_tick(struct zrndv_ud *ud, uint64_t now);
void zrndv_ud_drop_first(struct zrndv_ud_packets *packets);
void zrndv_ud_drop_all(struct zrndv_ud_packets *packets);

/* ud_receive.c */
/* Takes a packet with a body of `len` bytes, which is the peer's word throughout. */
void zrndv_ud_accept(struct zrndv_ud_link *link, const struct zrndv_ud_header *header, size_t len);
bool zrndv_ud_poll(struct zrndv_ud *ud);
bool zrndv_ud_drain(struct zrndv_link *base);

/* ud_aside.c */
/* Finds out whether a silent peer is computing or cut off. */
void zrndv_ud_check_path(struct zrndv_ud_link *link, uint64_t now);
int zrndv_ud_take_aside(struct zrndv_ud_link *link, const void *bytes, size_t len);
bool zrndv_ud_finish(struct zrndv_link *base);

/* ud_lane.c: the receiver of a get */
int zrndv_ud_get(struct zrndv_link *base, struct zrndv_memh *buffer, const struct zrndv_span *span,
		 const struct zrndv_rkey *remote, struct zrndv_nic_work *work);
void zrndv_ud_abort(struct zrndv_link *base, struct zrndv_nic_work *work);
void zrndv_ud_pulled(struct zrndv_ud_link *link, const struct zrndv_ud_pull *pull);
bool zrndv_ud_poll_lanes(struct zrndv_ud *ud);
/* Unpins and frees the staging buffers that no window is using. */
void zrndv_ud_close_idle_stages(struct zrndv_ud *ud);
void zrndv_ud_lane_close(struct zrndv_ud_lane *lane);

/* ud_stream.c: its sender */
int zrndv_ud_prepare(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		     struct zrndv_memh *buffer, struct zrndv_rkey *remote);
void zrndv_ud_release(struct zrndv_link *base, struct zrndv_memh *buffer);
void zrndv_ud_pull(struct zrndv_ud_link *link, const struct zrndv_ud_pull *pull);
/* Serves the pulls that have room by now, and drops those of failed links. */
void zrndv_ud_serve_pulls(struct zrndv_ud *ud);

#endif
