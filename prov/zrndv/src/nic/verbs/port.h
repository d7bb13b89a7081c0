/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What RC and UD share: a port of a device, its completion queues, and the part of a link
 * that meters frames and hands them to the host.
 *
 *	NIC --> port --+--> cache, pack buffers, table of links
 *		       +--> RC: shared receive queue; two queue pairs for each link
 *		       +--> UD: one queue pair for all links; a pool of them for zero copy
 */
#ifndef ZRNDV_NIC_VERBS_PORT_H
#define ZRNDV_NIC_VERBS_PORT_H

#include "nic/verbs/pool.h"
#include "nic/verbs/verbs.h"

enum {
	/* Frames that a sender may have out before the peer's host takes them. */
	ZRNDV_VERBS_CREDITS = 64,
	ZRNDV_VERBS_BATCH = 16,
};

/* One end of a link, as it travels to the peer in a zrndv_upgrade_address. */
struct zrndv_verbs_link_address {
	uint8_t gid[16];
	uint16_t lid;
	uint8_t gid_type; /* enum ibv_gid_type */
	uint8_t mtu;	  /* enum ibv_mtu */
	uint32_t index;	  /* of the link in its port's table */
	uint32_t qpn;
	uint32_t nonce; /* random. RC: the first PSN. UD: the peer puts it in each packet */
	union {
		struct { /* RC */
			uint32_t rdma_qpn;
			uint32_t max_reads; /* RDMA reads that this end serves at once */
		};
		struct { /* UD */
			uint32_t qkey;
			uint32_t segment_packets; /* the most packets in one segment of a get */
		};
	};
};

_Static_assert(sizeof(struct zrndv_verbs_link_address) == sizeof(struct zrndv_upgrade_address),
	       "part of the wire format");

/* Completions are fetched a batch at a time. */
struct zrndv_verbs_cq {
	struct ibv_cq *cq;
	struct zrndv_verbs_port *port;
	int next, count;
	struct ibv_wc wc[ZRNDV_VERBS_BATCH];
};

struct zrndv_verbs_port {
	struct zrndv_verbs_port *next;
	struct zrndv_nic *nic;
	const struct zrndv_params *params;
	uint64_t *event;
	zrndv_control_fn *send_oob;
	struct zrndv_route_source source;

	struct ibv_context *context;
	struct ibv_device_attr limits;
	struct ibv_port_attr attr;
	struct ibv_gid_entry gid; /* it has the port's number too */
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;

	const char *fatal; /* why the port is of no more use */

	struct zrndv_mr_cache cache;
	struct zrndv_verbs_pool pack_pool;
	struct zrndv_verbs_link **links;
	size_t link_capacity, first_free_link;	  /* no slot below the second is empty */
	TAILQ_HEAD(, zrndv_verbs_link) deferring; /* admitted links with frames to hand over */

	/* Each is made for its first link. */
	struct zrndv_rc *rc;
	struct zrndv_ud *ud;
};

struct zrndv_verbs_link {
	struct zrndv_link link;
	struct zrndv_verbs_port *port;
	uint32_t index, peer_index;
	uint32_t nonce;
	bool probe_passed, sending, receiving;
	bool rx_stopped; /* a frame was bad or lost, so none that follows may reach the host */

	unsigned int credits;	   /* frames that we may send */
	unsigned int credits_owed; /* credits that the peer has yet to be told of */
	/* Frames that the host has not taken, copied out so that they starve no other link. */
	STAILQ_HEAD(, zrndv_verbs_deferred) deferred;
	unsigned int deferred_count;
	TAILQ_ENTRY(zrndv_verbs_link) deferring;
};

static inline struct zrndv_verbs_link *zrndv_verbs_link_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct zrndv_verbs_link, link);
}

/* `index` is the peer's word. */
static inline struct zrndv_verbs_link *
zrndv_verbs_link_at(struct zrndv_verbs_port *port, enum zrndv_transport transport, size_t index)
{
	struct zrndv_verbs_link *link = index < port->link_capacity ? port->links[index] : NULL;

	return link && link->link.transport == transport ? link : NULL;
}

/* Credits ride on frames, and travel alone only once there are this many. */
static inline bool zrndv_verbs_credits_due(const struct zrndv_verbs_link *link)
{
	return link->credits_owed >= ZRNDV_VERBS_CREDITS / 2;
}

/* The error of a verb that has returned NULL; not every driver sets errno. */
static inline int zrndv_verbs_errno(void)
{
	return errno ? -errno : -FI_EIO;
}

static inline unsigned int zrndv_verbs_mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

/* device.c */
/* Opens the device that serves port->origin, and fills in context, limits, attr and gid. */
int zrndv_verbs_device_open(struct zrndv_verbs_port *port);
struct ibv_ah_attr zrndv_verbs_ah_attr(const struct zrndv_verbs_port *port,
				       const struct zrndv_verbs_link_address *peer);

/* queue.c */
bool zrndv_verbs_cq_open(struct zrndv_verbs_port *port, struct zrndv_verbs_cq *cq, size_t size,
			 bool wakes);
void zrndv_verbs_cq_close(struct zrndv_verbs_cq *cq);
/* Whether a completion is ready at cq->wc[cq->next]. */
bool zrndv_verbs_cq_peek(struct zrndv_verbs_cq *cq);
void zrndv_verbs_cq_clear(struct zrndv_verbs_cq *cq);
/* False if there is a completion already. */
bool zrndv_verbs_cq_arm(struct zrndv_verbs_cq *cq);
/* Makes a queue pair with as much inline data as the device allows, and says so in attr->cap. */
struct ibv_qp *zrndv_verbs_qp_open(struct zrndv_verbs_port *port, struct ibv_qp_init_attr *attr);
void zrndv_verbs_qp_close(struct ibv_qp **qp);
int zrndv_verbs_qp_set_state(struct ibv_qp *qp, enum ibv_qp_state state);
/* Makes the pools of a transport. Their sizes are set; `rx` gets as many slots as it can. */
bool zrndv_verbs_pools_open(struct zrndv_verbs_port *port, struct zrndv_verbs_pool *tx,
			    struct zrndv_verbs_pool *rx);
/* Posts the free slots of `rx`, to `srq` if there is one and else to `qp`. */
void zrndv_verbs_refill(struct zrndv_verbs_pool *rx, struct ibv_srq *srq, struct ibv_qp *qp);

/* The slot of a receive that zrndv_verbs_refill posted. */
static inline struct zrndv_verbs_buf *zrndv_verbs_buf_of(const struct ibv_wc *wc)
{
	return (struct zrndv_verbs_buf *)(uintptr_t)wc->wr_id;
}

/* link.c */
/* Fills in the common part of a zeroed link, and of its address. */
int zrndv_verbs_link_init(struct zrndv_verbs_link *link, struct zrndv_verbs_port *port,
			  struct zrndv_verbs_link_address *address);
/* Silences the link and drops its frames. It stays in the table. */
void zrndv_verbs_link_shutdown(struct zrndv_verbs_link *link);
/* Gives up its place in the table. */
void zrndv_verbs_link_remove(struct zrndv_verbs_link *link);
void zrndv_verbs_fail(struct zrndv_verbs_link *link, int err, const char *why);
/* Fails the port's links on the transports in `mask`. */
void zrndv_verbs_fail_all(struct zrndv_verbs_port *port, unsigned int mask, const char *why);
/* Fails the link for a frame that was bad or lost. */
void zrndv_verbs_fail_rx(struct zrndv_verbs_link *link, int err, const char *why);
void zrndv_verbs_fail_malformed(struct zrndv_verbs_link *link);
void zrndv_verbs_add_credits(struct zrndv_verbs_link *link, unsigned int credits);
/* Takes a frame of `len` bytes in all. Both lengths are the peer's word. */
void zrndv_verbs_receive(struct zrndv_verbs_link *link, const char *frame, size_t header_len,
			 size_t len);
/* Offers the held frames to the host again, and says if it took one. */
bool zrndv_verbs_deliver_deferred(struct zrndv_verbs_link *link);
/* The same, but says if none is left that the host could take. */
bool zrndv_verbs_drain_deferred(struct zrndv_verbs_link *link);
/* The operations of the same names in zrndv_upgrade_ops. */
bool zrndv_verbs_probe_passed(struct zrndv_link *link);
void zrndv_verbs_start_sending(struct zrndv_link *link);
void zrndv_verbs_start_receiving(struct zrndv_link *base);

#endif
