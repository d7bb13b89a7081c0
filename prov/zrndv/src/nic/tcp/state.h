/* SPDX-License-Identifier: BSD-2-Clause */
/* The TCP NIC's stream format, its private state, and the calls between its files. */
#ifndef ZRNDV_NIC_TCP_STATE_H
#define ZRNDV_NIC_TCP_STATE_H

#include "nic/tcp/tcp.h"

enum zrndv_tcp_kind {
	ZRNDV_TCP_FRAME,
	ZRNDV_TCP_CONTROL,
	ZRNDV_TCP_SWITCH,  /* the stream goes on in the socket that the reader writes to */
	ZRNDV_TCP_GOODBYE, /* nothing follows */
};

/* The kernel may be holding later frames back until this one is acknowledged. */
enum { ZRNDV_TCP_ACK_SOON = 1 };

/* The stream is a run of these, each followed by its header and its payload. */
struct zrndv_tcp_prefix {
	uint32_t len;
	uint16_t header_len;
	uint8_t kind;
	uint8_t flags;
};

_Static_assert(sizeof(struct zrndv_tcp_prefix) == 8, "part of the wire format");

/* A link has one only while bytes are in it, so an idle peer costs none. */
struct zrndv_tcp_buffer {
	size_t from, to;
	char bytes[64 * ZRNDV_KIB];
};

struct zrndv_tcp_link {
	struct zrndv_link link;

	int tx_sock, old_tx_sock;
	struct zrndv_tcp_buffer *out;
	/* The rest of a payload that the socket took in part; it follows `out`. */
	struct zrndv_nic_work *tx_work;
	struct zrndv_span tx_rest;
	struct iovec tx_rest_copy; /* its owner wanted it back; or frames from zrndv_tcp_queue */
	bool tx_blocked;	   /* wait until the socket is writable */
	bool switch_pending, switching, goodbye_queued, nagle;
	unsigned int burst; /* frames since the last poll */
	uint64_t sent_at;
	bool urgent_pending;
	char urgent[ZRNDV_URGENT_CONTROL_SIZE];

	int rx_sock; /* -1 while there is none to read */
	struct zrndv_tcp_buffer *in;
	size_t rx_remaining; /* what is left of the payload being placed */
	size_t read_size;    /* how far to read ahead */
	bool rx_stalled;     /* the host asked to have a frame again */
	bool ack_pending;
	bool peer_switched, peer_may_switch, rx_ended;

	bool active; /* in the NIC's list of those with something to attend to */
	TAILQ_ENTRY(zrndv_tcp_link) entry;
};

struct zrndv_tcp {
	struct zrndv_nic nic; /* its fd is an epoll set */
	zrndv_control_fn *control;
	TAILQ_HEAD(, zrndv_tcp_link) active_links;
	struct zrndv_tcp_link *last_rx; /* read without asking epoll */
	struct zrndv_tcp_buffer *spare[2];
	size_t links, blocked_links;
	unsigned int polls;
	bool out_of_memory; /* there was no memory for a buffer, and no event will say when there is
			     */
	bool used;	    /* since the last tick */
	uint64_t used_at;
};

static inline struct zrndv_tcp_link *zrndv_tcp_link_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct zrndv_tcp_link, link);
}

static inline struct zrndv_tcp *zrndv_tcp_of(struct zrndv_nic *nic)
{
	return zrndv_container(nic, struct zrndv_tcp, nic);
}

/* link.c */
bool zrndv_tcp_buffer_get(struct zrndv_tcp_link *link, struct zrndv_tcp_buffer **buffer);
void zrndv_tcp_buffer_put_if_empty(struct zrndv_tcp_link *link, struct zrndv_tcp_buffer **buffer);
void zrndv_tcp_activate(struct zrndv_tcp_link *link);
void zrndv_tcp_deactivate(struct zrndv_tcp_link *link);
void zrndv_tcp_set_blocked(struct zrndv_tcp_link *link, bool tx_blocked);
void zrndv_tcp_set_rx_sock(struct zrndv_tcp_link *link, int sock);
void zrndv_tcp_fail(struct zrndv_tcp_link *link, int err);

/* send.c */
ssize_t zrndv_tcp_send(struct zrndv_link *link, const void *header, size_t header_len,
		       const struct zrndv_span *payload, unsigned int flags,
		       struct zrndv_nic_work *work);
void zrndv_tcp_flush_urgent(struct zrndv_tcp_link *link);
bool zrndv_tcp_send_marker(struct zrndv_tcp_link *link, enum zrndv_tcp_kind kind);
/* Writes what is waiting; true if nothing is left. Only `may_complete` calls the host. */
bool zrndv_tcp_flush_link(struct zrndv_tcp_link *link, bool may_complete);
void zrndv_tcp_end_burst(struct zrndv_tcp_link *link);
void zrndv_tcp_abort(struct zrndv_link *link, struct zrndv_nic_work *work);
bool zrndv_tcp_finish(struct zrndv_link *link);

/* receive.c */
bool zrndv_tcp_receive(struct zrndv_tcp_link *link);
void zrndv_tcp_send_ack(struct zrndv_tcp_link *link);
bool zrndv_tcp_drain(struct zrndv_link *link);

#endif
