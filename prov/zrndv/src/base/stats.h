/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker's counters: the paths that its data took, and notable events. nic/report.h reports them.
 */
#ifndef ZRNDV_BASE_STATS_H
#define ZRNDV_BASE_STATS_H

#include <rdma/fi_ext_zrndv.h>

#include "base/base.h"

/* Room for the transports of nic/table.h, and for the events that each of them defines. */
enum { ZRNDV_TRANSPORTS_MAX = 8, ZRNDV_NIC_EVENTS_MAX = 32 };

/* How an operation's bytes moved: eagerly, by one of the four movers, as an atomic, or directly. */
enum zrndv_protocol {
	ZRNDV_EAGER,
	ZRNDV_GET,
	ZRNDV_PUT,
	ZRNDV_COOP,
	ZRNDV_COPY,
	ZRNDV_ATOMIC,
	ZRNDV_DIRECT,
	ZRNDV_PROTOCOLS
};

/* The events of the protocols and of the connection manager. */
enum zrndv_event {
	ZRNDV_EV_UNEXPECTED,	   /* a message came before its receive */
	ZRNDV_EV_OVER_BUDGET,	   /* a message went by rendezvous for want of credit */
	ZRNDV_EV_MEDIUM,	   /* a message too long to be short came in one frame */
	ZRNDV_EV_MOVER_FAILED,	   /* a registration, get or put failed, and copy took over */
	ZRNDV_EV_MOVER_TRIED,	   /* `auto` gave a transfer to a mover that is on trial */
	ZRNDV_EV_MOVER_CHANGED,	   /* such a mover proved cheaper */
	ZRNDV_EV_TAKEOVER,	   /* the receiver finished a copy by get */
	ZRNDV_EV_PEER_LOST,	   /* a connection ended without a goodbye */
	ZRNDV_EV_PEER_REFUSED,	   /* an incoming connection was rejected or dropped */
	ZRNDV_EV_MESSAGES_LOST,	   /* a handshake found that completed sends had not arrived */
	ZRNDV_EV_SHM_FALLBACK,	   /* a local peer moved to TCP, for want of shared memory */
	ZRNDV_EV_TCP_FALLBACK,	   /* a peer stays on TCP, though this host has an RDMA device */
	ZRNDV_EV_PARKED,	   /* we closed an idle socket, and kept its connection */
	ZRNDV_EV_RESUMED,	   /* such a connection got a socket again */
	ZRNDV_EV_MEMORY_LENT,	   /* a handshake named its descriptors, and did not pass them */
	ZRNDV_EV_RECALLED,	   /* a short read or write was taken back from the link */
	ZRNDV_EV_SHARED,	   /* the target moved a share of a direct read or write */
	ZRNDV_EV_DIRECT_FAILED,	   /* a direct read or write failed, and frames took over */
	ZRNDV_EV_OTHER_ADDRESS,	   /* a peer was reached at another address than its first */
	ZRNDV_EV_RAIL_OPENED,	   /* a bulk rail came up */
	ZRNDV_EV_RAIL_LOST,	   /* one failed */
	ZRNDV_EV_RAIL_BYTES,	   /* bytes that we sent, put or got on bulk rails */
	ZRNDV_EV_RAIL_RESENT,	   /* bytes that went again, because their rail had failed */
	ZRNDV_EV_DATAGRAM_DROPPED, /* its sender or its receiver was holding too many */
	ZRNDV_EVENTS
};

extern const char *const zrndv_protocol_names[ZRNDV_PROTOCOLS];
extern const char *const zrndv_event_names[ZRNDV_EVENTS];

struct zrndv_path_stats {
	uint64_t ops;
	uint64_t bytes;
};

struct zrndv_stats {
	struct zrndv_path_stats path[ZRNDV_TRANSPORTS_MAX][ZRNDV_PROTOCOLS];
	uint64_t event[ZRNDV_EVENTS];
	/* Each transport numbers and names its own; see zrndv_transport_desc.event_names. */
	uint64_t nic_event[ZRNDV_TRANSPORTS_MAX][ZRNDV_NIC_EVENTS_MAX];
};

static inline void zrndv_stats_count(struct zrndv_path_stats *path, size_t bytes)
{
	path->ops++;
	path->bytes += bytes;
}

#endif
