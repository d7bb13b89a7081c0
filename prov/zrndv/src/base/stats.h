/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's counts of the paths that its data took, and of notable events. */
#ifndef ZRNDV_BASE_STATS_H
#define ZRNDV_BASE_STATS_H

#include <rdma/fi_ext_zrndv.h>

#include "base/base.h"

#include "nic/table.h"

/* Room for the transports of nic/table.h, and for the events that each of them defines. */
enum { ZRNDV_TRANSPORTS_MAX = 8, ZRNDV_NIC_EVENTS_MAX = 24 };

enum zrndv_protocol {
	ZRNDV_EAGER,
	ZRNDV_GET,
	ZRNDV_PUT,
	ZRNDV_COOP,
	ZRNDV_COPY,
	ZRNDV_ATOMIC,
	ZRNDV_PROTOCOLS
};

enum zrndv_event {
	ZRNDV_EV_UNEXPECTED,	/* a message came before its receive */
	ZRNDV_EV_OVER_BUDGET,	/* a message went by rendezvous for want of credit */
	ZRNDV_EV_MOVER_FAILED,	/* a registration, get or put failed, and copy took over */
	ZRNDV_EV_TAKEOVER,	/* the receiver finished a copy by get */
	ZRNDV_EV_CMA_MOVE,	/* a segment of a local get or put went by CMA, */
	ZRNDV_EV_KNEM_MOVE,	/* by KNEM, */
	ZRNDV_EV_KNEM_DMA_MOVE, /* by KNEM's DMA engine, */
	ZRNDV_EV_XPMEM_MOVE,	/* or by XPMEM */
	ZRNDV_EV_XPMEM_ATTACH,	/* a part of a peer's memory had to be attached */
	ZRNDV_EV_PEER_LOST,	/* a connection ended without a goodbye */
	ZRNDV_EV_PEER_REFUSED,	/* an incoming connection was turned away */
	ZRNDV_EV_MESSAGES_LOST, /* a handshake found that completed sends had not arrived */
	ZRNDV_EV_SHM_FALLBACK,	/* a local peer moved to TCP, for want of shared memory */
	ZRNDV_EV_TCP_FALLBACK,	/* a peer stays on TCP, though this host has an RDMA device */
	ZRNDV_EV_RC_FULL,	/* a peer came after the limit of RC connections */
	ZRNDV_EV_RDMA_READ,	/* a segment of a get went by RDMA read */
	ZRNDV_EV_RDMA_WRITE,	/* a segment of a put went by RDMA write */
	ZRNDV_EV_REG_HIT,	/* a registration was found in the cache, */
	ZRNDV_EV_REG_HINT,	/* through a descriptor at that, */
	ZRNDV_EV_REG_MISS,	/* or had to be made, */
	ZRNDV_EV_REG_FAILED,	/* or was refused */
	ZRNDV_EV_REG_EVICTED,	/* one left the cache to make room, */
	ZRNDV_EV_REG_STALE,	/* or because its pages were replaced */
	ZRNDV_EV_PACKED,	/* small IOVs shared a pack buffer */
	ZRNDV_EV_PACK_FAILED,	/* there was none for them */
	ZRNDV_EV_UD_RESENT,	/* a datagram was sent again */
	ZRNDV_EV_UD_DUPLICATE,	/* one came twice */
	ZRNDV_EV_UD_ZCOPY,	/* a window of a get over UD came in place, */
	ZRNDV_EV_UD_REPAIR,	/* or had to be mended by copy, */
	ZRNDV_EV_UD_POOL_EMPTY, /* or found no queue pair */
	ZRNDV_EVENTS
};

/* The names that users see, ending with NULL. */
extern const char *const zrndv_transport_names[ZRNDV_TRANSPORTS + 1];

struct zrndv_path_stats {
	uint64_t ops;
	uint64_t bytes;
};

struct zrndv_stats {
	struct zrndv_path_stats path[ZRNDV_TRANSPORTS][ZRNDV_PROTOCOLS];
	uint64_t event[ZRNDV_EVENTS];
	uint64_t nic_event[ZRNDV_TRANSPORTS_MAX][ZRNDV_NIC_EVENTS_MAX];
};

static inline void zrndv_stats_count(struct zrndv_path_stats *path, size_t bytes)
{
	path->ops++;
	path->bytes += bytes;
}

size_t zrndv_stats_paths(const struct zrndv_stats *stats, struct fi_zrndv_path *out, size_t count);
size_t zrndv_stats_events(const struct zrndv_stats *stats, struct fi_zrndv_event *out,
			  size_t count);
void zrndv_stats_print(const struct zrndv_stats *stats);

#endif
