/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the verbs NIC's two transports, RC and UD, have in common: a port of an RDMA device, its
 * completion queues, and the part of a link that keeps credits and delivers frames.
 *
 *	NIC --> port --+--> protection domain, registration cache, pack buffers, table of links
 *		       +--> RC (rc.h): receive buffers, and two QPs for each link
 *		       +--> UD (ud.h): one QP for all links, and a pool of zero-copy QPs
 *
 * All of it belongs to one worker, which never overlaps its calls, so nothing here has a lock. Only
 * the memory monitor (monitor.h) is shared between workers.
 */
#ifndef ZRNDV_NIC_VERBS_PORT_H
#define ZRNDV_NIC_VERBS_PORT_H

#include "base/pool.h"
#include "nic/verbs/pool.h"
#include "nic/verbs/verbs.h"

enum {
	/*
	 * The most frames that a sender may have sent and the receiving NIC not yet delivered to
	 * its protocols. This bounds the memory for deferred frames.
	 */
	ZRNDV_VERBS_CREDITS = 64,
	ZRNDV_VERBS_DEFERRED_SIZES = 6, /* deferred frames take 256 bytes, 512, and so on */
	ZRNDV_VERBS_BATCH = 16, /* work requests posted, or completions fetched, in one call */
	/* Traffic counts a unit for each frame and each RDMA, and one for this many registered
	   bytes. */
	ZRNDV_VERBS_BYTES_PER_UNIT = 8192,
	ZRNDV_VERBS_LAP = 1024,
};

/* The bits of an attempt's number; see next_attempt in nic/transport.h. */
enum { ZRNDV_VERBS_SMALL_MTU = 1, ZRNDV_VERBS_SECOND_PORT = 2 };
/* A flag in an address's gid_type: this end has another port to try. */
enum { ZRNDV_VERBS_HAS_SECOND_PORT = 0x80 };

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

/* A completion queue, and the last batch fetched from it. wc[next] to wc[count - 1] are unread. */
struct zrndv_verbs_cq {
	struct ibv_cq *cq;
	struct zrndv_verbs_port *port;
	int next, count;
	struct ibv_wc wc[ZRNDV_VERBS_BATCH];
};

struct zrndv_verbs_nic {
	struct zrndv_nic nic; /* its fd is an epoll set of the ports' event channels */
	zrndv_control_fn *send_oob;
	struct zrndv_verbs_port *ports;
	uint64_t swept_at;

	/* The RC links that count towards FI_ZRNDV_RC_LIMIT, which are all but bulk rails. */
	LIST_HEAD(, zrndv_verbs_link) rc_links;
	size_t rc_peers;
	/* The UD link with the shortest lap of those that have ended since the last review; or
	 * NULL. */
	struct zrndv_verbs_link *busiest;
	uint64_t reviewed_at;
	TAILQ_HEAD(, zrndv_verbs_migration) migrations; /* that have more to do; see migrate.h */
	bool migration_due;				/* a step has come since the last poll */
};

/* Opened for the first link whose IP route starts at `source`, and kept while it can be used. */
struct zrndv_verbs_port {
	struct zrndv_verbs_port *next;
	struct zrndv_nic *nic;
	const struct zrndv_params *params;
	uint64_t *event;	    /* indexed by zrndv_verbs_event */
	zrndv_control_fn *send_oob; /* sends to the peer's NIC over the bootstrap link */
	struct zrndv_route_source source;

	struct ibv_context *context;
	struct ibv_device_attr limits;
	struct ibv_port_attr attr;
	struct ibv_gid_entry gid;  /* it has the port's number too */
	uint16_t pkey_index, pkey; /* 0 on RoCE */
	uint8_t traffic_class;
	/* The first choice is the fastest port. If that is another, the second is the interface's.
	 */
	bool has_second_choice, is_second_choice;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;

	const char *fatal; /* NULL, or the error that has made the port unusable */
	bool abandoned;	   /* its links have been failed for that error */
	bool down;	   /* it is not active just now, so it gets no new link */

	struct zrndv_mr_cache cache;
	struct zrndv_verbs_pool pack_pool; /* see memh.h */
	/* All that a peer sends names one of our links by its index in this table. */
	struct zrndv_verbs_link **links;
	size_t link_count;
	size_t link_capacity, first_free_link; /* no element below first_free_link is NULL */
	TAILQ_HEAD(, zrndv_verbs_link)
	deferring; /* links that have deferred frames and are `receiving` */
	struct zrndv_pool deferred_pools[ZRNDV_VERBS_DEFERRED_SIZES]; /* see link.c */

	/* Each is NULL until the port gets its first link of that transport. */
	struct zrndv_rc *rc;
	struct zrndv_ud *ud;
};

struct zrndv_verbs_link {
	struct zrndv_link link;
	struct zrndv_verbs_port *port;
	uint32_t index, peer_index; /* in our port's table, and in the peer's */
	uint32_t nonce;		    /* as in our zrndv_verbs_link_address */
	unsigned int attempt;
	enum ibv_mtu mtu;	 /* the most that both ends allow */
	bool second_port;	 /* one of the ends has another port to try */
	bool leaving;		 /* the peer is moving to another link, so no new RDMA may begin */
	bool path_exists;	 /* a short packet of ours has been acknowledged */
	bool probe_passed;	 /* so has one of the full MTU */
	bool sending, receiving; /* start_sending and start_receiving have been called */
	bool rx_stopped;	 /* a frame was bad or lost, so no later one may be delivered */

	unsigned int credits;	   /* frames that we may still send */
	unsigned int window;	   /* the most credits that the peer can have */
	unsigned int credits_owed; /* frames delivered since we last returned credits */
	/*
	 * Frames that came before start_receiving, or that the deliver callback has put off. They
	 * are copies, so that they hold no receive buffer, which all links share.
	 */
	STAILQ_HEAD(, zrndv_verbs_deferred) deferred;
	unsigned int deferred_count;
	TAILQ_ENTRY(zrndv_verbs_link) deferring;

	/* How busy it is: `lap` is the time that the last ZRNDV_VERBS_LAP units of traffic took. */
	size_t traffic; /* since lap_began */
	uint64_t lap, lap_began;
	size_t memhs;				 /* that exist for this link */
	struct zrndv_verbs_migration *migration; /* NULL until the peer's first */
	uint64_t migrate_after;
	LIST_ENTRY(zrndv_verbs_link) rc_entry;
};

static inline struct zrndv_verbs_nic *zrndv_verbs_nic_of(struct zrndv_nic *nic)
{
	return zrndv_container(nic, struct zrndv_verbs_nic, nic);
}

static inline struct zrndv_verbs_link *zrndv_verbs_link_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct zrndv_verbs_link, link);
}

/* The link with this index and transport, or NULL. `index` may come from a peer, unchecked. */
static inline struct zrndv_verbs_link *
zrndv_verbs_link_at(struct zrndv_verbs_port *port, enum zrndv_transport transport, size_t index)
{
	struct zrndv_verbs_link *link = index < port->link_capacity ? port->links[index] : NULL;

	return link && link->link.transport == transport ? link : NULL;
}

/* Credits normally return with a frame. This says if so many are owed that they must go alone. */
static inline bool zrndv_verbs_credits_due(const struct zrndv_verbs_link *link)
{
	return link->credits_owed >= link->window / 2;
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

/* How many receive buffers FI_ZRNDV_VERBS_BUFFERS allows; `usual` if it is not set. */
static inline size_t zrndv_verbs_buffers(const struct zrndv_verbs_port *port, size_t usual)
{
	return port->params->verbs_buffers == ZRNDV_UNSET ? usual : port->params->verbs_buffers;
}

/* connect.c */
int zrndv_verbs_create_link(struct zrndv_verbs_port *port, enum zrndv_transport transport,
			    unsigned int attempt, struct zrndv_link **made,
			    struct zrndv_verbs_link_address *address, const char **why);
/* The operations of the same names in zrndv_upgrade_ops. */
int zrndv_verbs_connect(struct zrndv_link *base, const struct zrndv_upgrade_address *opaque);
void zrndv_verbs_probe(struct zrndv_link *link);
unsigned int zrndv_verbs_next_attempt(struct zrndv_link *base);

/* port.c */
/* Finds the port for `source`, and opens it if this is its first link. */
int zrndv_verbs_port_find(struct zrndv_verbs_nic *verbs, const struct zrndv_route_source *source,
			  struct zrndv_verbs_port **found, const char **why);
/* Empties the port's two descriptors, and fails its links if it has become unusable. */
void zrndv_verbs_port_read_events(struct zrndv_verbs_port *port);
void zrndv_verbs_port_close(struct zrndv_verbs_port *port);

/* device.c */
/*
 * Opens the device that serves port->source, and fills in what describes the port. Returns NULL, or
 * why there is none.
 */
const char *zrndv_verbs_device_open(struct zrndv_verbs_port *port);

/* path.c */
struct zrndv_verbs_partition {
	uint16_t index, pkey;
};

/* Whether the interface is IP over this InfiniBand port. */
bool zrndv_verbs_is_ipoib_on(struct ibv_device *device, unsigned int port, unsigned int ifindex);
/*
 * Finds the P_Key that `port` would use with this GID, which with `ipoib` is under its interface.
 * False if the GID's port is not a member of the partition.
 */
bool zrndv_verbs_find_partition(const struct zrndv_verbs_port *port, struct ibv_context *context,
				const struct ibv_gid_entry *gid, const struct ibv_port_attr *attr,
				bool ipoib, struct zrndv_verbs_partition *found);
uint8_t zrndv_verbs_traffic_class(const struct zrndv_verbs_port *port);
struct ibv_ah_attr zrndv_verbs_ah_attr(const struct zrndv_verbs_port *port,
				       const struct zrndv_verbs_link_address *peer);

/* queue.c */
/* With `wakes`, the queue reports to port->channel, so that a sleeper can wait for it. */
bool zrndv_verbs_cq_open(struct zrndv_verbs_port *port, struct zrndv_verbs_cq *cq, size_t size,
			 bool wakes);
void zrndv_verbs_cq_close(struct zrndv_verbs_cq *cq);
/* Whether a completion is ready at cq->wc[cq->next]. */
bool zrndv_verbs_cq_peek(struct zrndv_verbs_cq *cq);
/* Discards every completion. */
void zrndv_verbs_cq_clear(struct zrndv_verbs_cq *cq);
/* Asks for an event at the next completion. False if there is a completion already. */
bool zrndv_verbs_cq_arm(struct zrndv_verbs_cq *cq);
/* Makes a queue pair with as much inline data as the device allows, and says so in attr->cap. */
struct ibv_qp *zrndv_verbs_qp_open(struct zrndv_verbs_port *port, struct ibv_qp_init_attr *attr);
void zrndv_verbs_qp_close(struct ibv_qp **qp);
int zrndv_verbs_qp_set_state(struct ibv_qp *qp, enum ibv_qp_state state);
/*
 * Fills a transport's pools, whose buf_size and bufs_left the caller has set. `tx` gets one slab
 * and grows on demand. `rx` gets all its buffers now, within a quarter of the limit on locked
 * memory.
 */
bool zrndv_verbs_pools_open(struct zrndv_verbs_port *port, struct zrndv_verbs_pool *tx,
			    struct zrndv_verbs_pool *rx);
/*
 * Posts at most so many free buffers of `rx` as receives, to `srq` if there is one and else to
 * `qp`. Returns how many.
 */
size_t zrndv_verbs_post_receives(struct zrndv_verbs_pool *rx, struct ibv_srq *srq,
				 struct ibv_qp *qp, size_t most);

static inline void zrndv_verbs_refill(struct zrndv_verbs_pool *rx, struct ibv_srq *srq,
				      struct ibv_qp *qp)
{
	if (rx->free)
		zrndv_verbs_post_receives(rx, srq, qp, SIZE_MAX);
}

/* The buffer of a completed receive that zrndv_verbs_refill posted. */
static inline struct zrndv_verbs_buf *zrndv_verbs_buf_of(const struct ibv_wc *wc)
{
	return (struct zrndv_verbs_buf *)(uintptr_t)wc->wr_id;
}

/* link.c */
void zrndv_verbs_deferred_pools_init(struct zrndv_verbs_port *port);
/* Fills in the common part of a zeroed link, and of its address. */
int zrndv_verbs_link_init(struct zrndv_verbs_link *link, struct zrndv_verbs_port *port,
			  struct zrndv_verbs_link_address *address);
/*
 * The first step of a close: drops the deferred frames, and ensures that the link makes no more
 * callbacks. It keeps its index.
 */
void zrndv_verbs_link_shutdown(struct zrndv_verbs_link *link);
/* Takes the link out of the port's table, so that its index can be used again. */
void zrndv_verbs_link_remove(struct zrndv_verbs_link *link);
/* Sets link->err. Only after start_sending does it also make the `failed` callback. */
void zrndv_verbs_fail(struct zrndv_verbs_link *link, int err, const char *why);
/* Fails the port's links on the transports in `mask`. */
void zrndv_verbs_fail_all(struct zrndv_verbs_port *port, unsigned int mask, const char *why);
/* Fails the link and delivers no more from it, because a frame was bad or has been lost. */
void zrndv_verbs_fail_rx(struct zrndv_verbs_link *link, int err, const char *why);
void zrndv_verbs_fail_malformed(struct zrndv_verbs_link *link);
void zrndv_verbs_end_lap(struct zrndv_verbs_link *link);
/* Takes credits that the peer has returned. More than it could owe fail the link. */
void zrndv_verbs_add_credits(struct zrndv_verbs_link *link, unsigned int credits);
/* Delivers or defers a frame of `len` bytes, header included. It validates both lengths. */
void zrndv_verbs_receive(struct zrndv_verbs_link *link, const char *frame, size_t header_len,
			 size_t len);
/* Offers the deferred frames to the deliver callback again. True if any has left the queue. */
bool zrndv_verbs_deliver_deferred(struct zrndv_verbs_link *link);
/* The same, but true if no frame is left that a later call could deliver. */
bool zrndv_verbs_drain_deferred(struct zrndv_verbs_link *link);
/* The operations of the same names in zrndv_upgrade_ops. */
bool zrndv_verbs_probe_passed(struct zrndv_link *link);
void zrndv_verbs_start_sending(struct zrndv_link *link);
void zrndv_verbs_start_receiving(struct zrndv_link *base);

static inline void zrndv_verbs_count_traffic(struct zrndv_verbs_link *link, size_t units)
{
	link->traffic += units;
	if (zrndv_unlikely(link->traffic >= ZRNDV_VERBS_LAP))
		zrndv_verbs_end_lap(link);
}

/* The time of the link's last lap, or of the present one if that is longer already. */
static inline uint64_t zrndv_verbs_lap(const struct zrndv_verbs_link *link, uint64_t now)
{
	return zrndv_max(link->lap, now - zrndv_min(now, link->lap_began));
}

#endif
