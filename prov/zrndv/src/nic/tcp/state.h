/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The TCP NIC's stream format, its private state, and the calls between its files. tcp.c calls
 * send.c and receive.c, those three call resume.c, and all four call link.c.
 *
 * A link sends on one socket and receives on one. They are the same unless both sides connected at
 * once. Then one side switches to the other's socket, so that data and TCP's acknowledgements share
 * packets. The sockets belong to the connection manager.
 */
#ifndef ZRNDV_NIC_TCP_STATE_H
#define ZRNDV_NIC_TCP_STATE_H

#include "nic/transport.h"

/* Every peer must accept a payload of the first size in one frame. We accept up to the second. */
#define ZRNDV_TCP_FRAME_MIN (64 * ZRNDV_KIB)
#define ZRNDV_TCP_FRAME_MAX ZRNDV_MIB

enum zrndv_tcp_kind {
	ZRNDV_TCP_FRAME,
	/* A message for the connection manager, carried as a header with no payload. */
	ZRNDV_TCP_CONTROL,
	/* The sender's stream continues on the other socket, the one on which its peer sends. */
	ZRNDV_TCP_SWITCH,
	ZRNDV_TCP_GOODBYE, /* nothing follows */
};

/* A flag of the prefix: the sender's kernel may hold later frames until this is acknowledged. */
enum { ZRNDV_TCP_ACK_SOON = 1 };

/* The stream is a run of these, each followed by its header and its payload. */
struct zrndv_tcp_prefix {
	uint32_t len;
	uint16_t header_len;
	uint8_t kind;
	uint8_t flags;
};

_Static_assert(sizeof(struct zrndv_tcp_prefix) == 8, "part of the wire format");

/*
 * Holds the bytes in [from, to). A link has a buffer only while it is in use, so idle peers are
 * cheap.
 */
struct zrndv_tcp_buffer {
	size_t from, to;
	char bytes[64 * ZRNDV_KIB];
};

struct zrndv_tcp_link {
	struct zrndv_link link;

	/* Sending. old_tx_sock is the socket that we have switched from, or -1. */
	int tx_sock, old_tx_sock;
	struct zrndv_tcp_buffer *out;
	/*
	 * tx_rest is the rest of a payload that the socket took only in part, and is sent after
	 * `out`. It lies in the program's buffer, with tx_work pending, or else in tx_rest_copy.
	 */
	struct zrndv_nic_work *tx_work;
	struct zrndv_span tx_rest;
	struct iovec tx_rest_copy; /* allocated after an abort, or to queue whole frames */
	bool tx_blocked;	   /* the socket is full, and we wait for EPOLLOUT */
	bool switch_pending;	   /* ZRNDV_TCP_SWITCH has yet to be put in `out` */
	bool switching;		   /* it is in `out`, and tx_sock changes once that is written */
	bool goodbye_queued;
	bool nagle;	    /* TCP_NODELAY is off on tx_sock */
	unsigned int burst; /* frames written in quick succession; see send.c */
	uint64_t sent_at;
	/* A control message that found no room, and goes before the next frame. */
	bool urgent_pending;
	char urgent[ZRNDV_URGENT_CONTROL_SIZE];

	/* Receiving. rx_sock is -1 while there is no socket to read. */
	int rx_sock;
	struct zrndv_tcp_buffer *in;
	size_t rx_remaining; /* bytes of the present frame's payload yet to be read */
	size_t read_size;    /* how far to read ahead */
	bool rx_stalled;     /* a callback gave -FI_EAGAIN for the first frame in `in` */
	/* We have seen ZRNDV_TCP_ACK_SOON, and acknowledge at the next tick. */
	bool ack_pending;
	/* A frame came last, and not a control message such as the one that ends an upgrade. */
	bool carries_frames;
	bool peer_switched;   /* the peer has sent ZRNDV_TCP_SWITCH */
	bool peer_may_switch; /* once it does, we can read tx_sock at once */
	bool rx_ended;	      /* by a goodbye, an error or the end of the stream */

	struct zrndv_tcp_resume *resume; /* NULL unless it may outlive its sockets; see resume.h */
	bool active;			 /* in zrndv_tcp.active_links */
	TAILQ_ENTRY(zrndv_tcp_link) entry;
};

struct zrndv_tcp {
	struct zrndv_nic nic; /* its fd is an epoll set */
	zrndv_control_fn *control;
	/* Links with work that no socket event will announce, such as frames waiting in `out`. */
	TAILQ_HEAD(, zrndv_tcp_link) active_links;
	struct zrndv_tcp_link *last_rx; /* had input last, and is read without asking epoll */
	/* A free `out` buffer and a free `in` buffer, which save a malloc for each frame. */
	struct zrndv_tcp_buffer *spare[2];
	size_t links, blocked_links, links_with_frames;
	unsigned int polls;
	/* Allocating a buffer failed. No event will say when to retry, so we must not sleep. */
	bool out_of_memory;
	bool used; /* there has been traffic since the last tick */
	uint64_t used_at, glanced_at;
};

static inline struct zrndv_tcp_link *zrndv_tcp_link_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct zrndv_tcp_link, link);
}

static inline struct zrndv_tcp *zrndv_tcp_of(struct zrndv_nic *nic)
{
	return zrndv_container(nic, struct zrndv_tcp, nic);
}

static inline void zrndv_tcp_set_carries_frames(struct zrndv_tcp_link *link, bool carries_frames)
{
	zrndv_tcp_of(link->link.nic)->links_with_frames +=
		(size_t)carries_frames - link->carries_frames;
	link->carries_frames = carries_frames;
}

/* link.c */
/* `buffer` is &link->in or &link->out. Makes sure that it is not NULL; false if memory is short. */
bool zrndv_tcp_buffer_get(struct zrndv_tcp_link *link, struct zrndv_tcp_buffer **buffer);
void zrndv_tcp_buffer_put_if_empty(struct zrndv_tcp_link *link, struct zrndv_tcp_buffer **buffer);
/* Add the link to active_links, and remove it. */
void zrndv_tcp_activate(struct zrndv_tcp_link *link);
void zrndv_tcp_deactivate(struct zrndv_tcp_link *link);
/* These two also update the epoll set. */
void zrndv_tcp_set_blocked(struct zrndv_tcp_link *link, bool tx_blocked);
void zrndv_tcp_set_rx_sock(struct zrndv_tcp_link *link, int sock);
/* Fails the link with a socket's error. */
void zrndv_tcp_fail(struct zrndv_tcp_link *link, int err);

/* send.c */
ssize_t zrndv_tcp_send(struct zrndv_link *link, const void *header, size_t header_len,
		       const struct zrndv_span *payload, unsigned int flags,
		       struct zrndv_nic_work *work);
/* The zrndv_tcp_ops of the same names. */
int zrndv_tcp_send_control(struct zrndv_link *link, const void *bytes, size_t len);
void zrndv_tcp_send_urgent_control(struct zrndv_link *link, const void *bytes);
int zrndv_tcp_queue_frame(struct zrndv_link *link, const void *header, size_t header_len,
			  const void *payload, size_t len);
/* Writes the pending urgent control message, if there is room now. */
void zrndv_tcp_flush_urgent(struct zrndv_tcp_link *link);
/* Appends a prefix with no header to `out`. False if there is no room. */
bool zrndv_tcp_send_marker(struct zrndv_tcp_link *link, enum zrndv_tcp_kind kind);
/*
 * Writes `out` and tx_rest, and says whether nothing is left. Completing tx_work calls the done
 * callback, which only a poll may do; so without `may_complete`, such a link is left as it is.
 */
bool zrndv_tcp_flush_link(struct zrndv_tcp_link *link, bool may_complete);
void zrndv_tcp_end_burst(struct zrndv_tcp_link *link);
void zrndv_tcp_abort(struct zrndv_link *link, struct zrndv_nic_work *work);
bool zrndv_tcp_finish(struct zrndv_link *link);

/* receive.c */
/* Reads and delivers a bounded amount, and says whether anything came. */
bool zrndv_tcp_receive(struct zrndv_tcp_link *link);
void zrndv_tcp_send_ack(struct zrndv_tcp_link *link);
bool zrndv_tcp_drain(struct zrndv_link *link);

#endif
