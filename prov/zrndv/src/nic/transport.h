/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The contract between the connection manager and a transport: how its NIC is opened, and how its
 * links are made. What a link does once it exists is in nic/nic.h.
 *
 * Each transport's folder defines one zrndv_transport_desc, and nic/table.h lists them. There are
 * four kinds of transport, by how a peer is reached, and each kind has its own operations. The
 * table has any number of upgrades, all above TCP, and exactly one transport of each other kind.
 */
#ifndef ZRNDV_NIC_TRANSPORT_H
#define ZRNDV_NIC_TRANSPORT_H

#include <netinet/in.h>

#include "nic/nic.h"

enum zrndv_reach {
	ZRNDV_REACH_IN_PROCESS, /* the peer is the worker itself, so there is no handshake */
	ZRNDV_REACH_LOCAL,	/* by a handshake on a Unix socket, which passes descriptors */
	ZRNDV_REACH_UPGRADE,	/* by exchanging addresses over a TCP connection that exists */
	ZRNDV_REACH_TCP,	/* by a handshake on a TCP socket, which then carries the frames */
};

/*
 * Takes a control message: bytes that are for the connection manager and not for the protocols.
 * `len` obeys zrndv_header_len_is_valid. -FI_EAGAIN means that it must be offered again later.
 */
typedef int zrndv_control_fn(struct zrndv_link *link, const void *bytes, size_t len);

/* Takes a whole frame, to be sent on the link `to`. */
typedef int zrndv_frame_fn(struct zrndv_link *to, const void *header, size_t header_len,
			   const void *payload, size_t len);

struct zrndv_in_process_ops {
	/* The NIC's only link. */
	struct zrndv_link *(*link)(struct zrndv_nic *nic);
};

enum { ZRNDV_LOCAL_FDS = 2 };

/* Our end of a local link, in the transport's own format. It travels in the handshake message. */
struct zrndv_local_address {
	_Alignas(8) uint8_t bytes[32];
};

/* The connection manager lends the socket to the link, and closes the link first. */
struct zrndv_local_ops {
	/* False if no link could be made in this process, as under a seccomp filter. */
	bool (*possible)(void);
	/*
	 * Makes a link that can send at once. `pid` is the peer's, or 0 if it is not visible. The
	 * caller sends *address and `fds` to the peer, and then closes `fds`.
	 */
	int (*create_link)(struct zrndv_nic *nic, int sock, pid_t pid, struct zrndv_link **link,
			   struct zrndv_local_address *address, int fds[ZRNDV_LOCAL_FDS]);
	/*
	 * Starts to receive, given what the peer's create_link made. `fds` remain the caller's.
	 * -EPROTO if they are malformed; after any other error the connection falls back to TCP.
	 */
	int (*accept)(struct zrndv_link *link, const struct zrndv_local_address *address,
		      const int fds[ZRNDV_LOCAL_FDS]);
	/* The peer's NIC has written a zero byte to the socket, to say that frames are waiting. */
	void (*wake)(struct zrndv_link *link);
	/*
	 * Lends the link another socket to the same peer, or none with -1. While the link has none,
	 * or the peer has closed it, the NIC asks for the peer to be woken by calling the `control`
	 * of zrndv_transport_desc.open with no bytes.
	 */
	void (*move_socket)(struct zrndv_link *link, int sock);
	/* Whether the link has only its socket by which to tell that the peer is alive. */
	bool (*needs_socket)(struct zrndv_link *link);
	/*
	 * For a fallback: if the peer never accepted the link, passes each frame that we sent on it
	 * to `pass`, oldest first. Called only once the peer has said that it never will accept.
	 */
	int (*resend)(struct zrndv_link *link, zrndv_frame_fn *pass, struct zrndv_link *to);
	/*
	 * For a fallback: accept has failed, and the peer has gone without resending. Delivers its
	 * frames by reading `fds`. False if the deliver callback asked for a retry.
	 */
	bool (*salvage)(struct zrndv_link *link, const int fds[ZRNDV_LOCAL_FDS]);
};

enum { ZRNDV_URGENT_CONTROL_SIZE = 24 };

/* The connection manager lends sockets to the link, and closes the link first. */
struct zrndv_tcp_ops {
	/* The largest payload that we accept in one frame. The handshake tells it to the peer. */
	uint32_t frame_max;
	/* Makes a link that sends on `sock`. NULL if there is no memory. */
	struct zrndv_link *(*create_link)(struct zrndv_nic *nic, int sock);
	/* Starts to receive from `sock`. `frame_max` comes from the peer, and is not validated. */
	int (*accept)(struct zrndv_link *link, int sock, size_t frame_max);
	/*
	 * After a simultaneous connect each direction has its own socket, which costs a packet for
	 * each acknowledgement. Both sides call this once both handshakes are over, and the one
	 * that `yields` goes on sending on the socket from which it receives.
	 */
	void (*merge_sockets)(struct zrndv_link *link, bool yields);
	/* Sends a control message, in order with the frames. -FI_EAGAIN if there is no room. */
	zrndv_control_fn *send_control;
	/*
	 * Sends a control message of ZRNDV_URGENT_CONTROL_SIZE bytes, and cannot be refused: if
	 * there is no room, it is kept and goes before the next frame. At most once on a link.
	 */
	void (*send_urgent_control)(struct zrndv_link *link, const void *bytes);
	/* Queues a copy of a frame, however full the socket. Only before the link's first send. */
	zrndv_frame_fn *queue_frame;
	const struct zrndv_resume_ops *resume; /* see nic/resume.h */
};

/* Our end of an upgraded link, in the transport's own format. cm/upgrade.c sends it. */
struct zrndv_upgrade_address {
	_Alignas(8) uint8_t bytes[40];
};

/* The interface and source address of the IP route to a peer, by which a NIC picks its port. */
struct zrndv_route_source {
	unsigned int ifindex;
	struct in6_addr ip;
	/* Above 0 for a bulk rail, which takes that entry of FI_ZRNDV_DEVICE if it is set. */
	uint8_t rail;
	uint8_t attempt; /* see next_attempt */
	bool own_port;	 /* no port will do but the interface's own */
};

/* Attempts on one transport are numbered from 0, and stay below this. */
enum { ZRNDV_ATTEMPTS_MAX = 8 };

/* The most bytes in one out-of-band message. */
enum { ZRNDV_OOB_MAX = ZRNDV_HEADER_MAX - 8 };

/*
 * cm/upgrade.c takes a link through these calls, and may close it after any of them:
 *
 *	create_link -> connect -> probe -> probe_passed ... -> start_sending, start_receiving
 *
 * The last two come in either order. A link that fails sets link->err and link->why.
 */
struct zrndv_upgrade_ops {
	/* NULL if this host has a device for the NIC; otherwise a static text for the user. */
	const char *(*why_absent)(void);
	/*
	 * Makes our end of a link. On failure *why is a static text, and the next transport in the
	 * table is tried; after -FI_ENODEV, the next that belongs to another NIC.
	 */
	int (*create_link)(struct zrndv_nic *nic, const struct zrndv_route_source *source,
			   struct zrndv_link **link, struct zrndv_upgrade_address *address,
			   const char **why);
	/* Connects our end to the peer's. `peer` has not been validated. */
	int (*connect)(struct zrndv_link *link, const struct zrndv_upgrade_address *peer);
	/* Both ends are connected: tests the path. In a later poll the probe passes, or fails. */
	void (*probe)(struct zrndv_link *link);
	bool (*probe_passed)(struct zrndv_link *link);
	/*
	 * Optional. The link has failed before its probe passed at both ends. Returns a later
	 * attempt on the same transport that may work, as with a smaller MTU; or 0 if there is
	 * none.
	 */
	unsigned int (*next_attempt)(struct zrndv_link *link);
	/* Our frames go by this link from now on. Until now, a failure calls no NIC callback. */
	void (*start_sending)(struct zrndv_link *link);
	/* The peer's last frame by TCP has been delivered. Until now, the link delivers none. */
	void (*start_receiving)(struct zrndv_link *link);
	/* Takes what the peer's NIC has sent out of band; see zrndv_transport_desc.open. */
	zrndv_control_fn *receive_oob;
};

struct zrndv_transport_desc {
	/*
	 * Opens a worker's NIC, or returns NULL. Transports with the same `open` share one NIC.
	 *
	 * The TCP NIC calls `control` with each control message that arrives. An upgrade's NIC may
	 * call it to send up to ZRNDV_OOB_MAX bytes out of band, over the TCP connection, to the
	 * peer's receive_oob. Within a poll it may also call it with no bytes and a new link of the
	 * same owner, which then replaces the one that is sending; the NIC keeps the frames in
	 * order and closes the old link. For the other kinds it is NULL.
	 */
	struct zrndv_nic *(*open)(const struct zrndv_nic_env *env, zrndv_control_fn *control);
	/*
	 * The names that users see for the counters in zrndv_stats.nic_event[transport]. Where
	 * transports share a NIC, one of them lists the events of all.
	 */
	const char *event_names[ZRNDV_NIC_EVENTS_MAX];
	enum zrndv_reach reach; /* says which member of the union is in use */
	union {
		struct zrndv_in_process_ops in_process;
		struct zrndv_local_ops local;
		struct zrndv_upgrade_ops upgrade;
		struct zrndv_tcp_ops tcp;
	};
};

#define ZRNDV_ROW_DECLARATION(id, name, descriptor) \
	extern const struct zrndv_transport_desc descriptor;
ZRNDV_TRANSPORT_TABLE(ZRNDV_ROW_DECLARATION)

extern const struct zrndv_transport_desc *const zrndv_transports[ZRNDV_TRANSPORTS];

/* A mask with a bit for each transport of this kind. */
unsigned int zrndv_transport_mask(enum zrndv_reach reach);
/* The transport of a kind that has only one, which is any but ZRNDV_REACH_UPGRADE. */
enum zrndv_transport zrndv_transport_for(enum zrndv_reach reach);
/* A mask of the transports that share a NIC with this one, itself included. */
unsigned int zrndv_transports_of_nic(enum zrndv_transport transport);

/* A mask of the transports whose handshake goes over TCP. */
static inline unsigned int zrndv_network_mask(void)
{
	return zrndv_transport_mask(ZRNDV_REACH_UPGRADE) | zrndv_transport_mask(ZRNDV_REACH_TCP);
}

static inline const struct zrndv_local_ops *zrndv_ops_for_local(void)
{
	return &zrndv_transports[zrndv_transport_for(ZRNDV_REACH_LOCAL)]->local;
}

static inline const struct zrndv_tcp_ops *zrndv_ops_for_tcp(void)
{
	return &zrndv_transports[zrndv_transport_for(ZRNDV_REACH_TCP)]->tcp;
}

#endif
