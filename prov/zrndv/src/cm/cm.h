/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker's connection manager (CM). It owns the worker's name, its listeners, its sockets, its
 * peers and its NICs. It makes a connection when one is first needed, and notices when one ends.
 * zrndv_wire(7) specifies the messages.
 *
 * The CM has no thread. It works in "turns": the worker calls zrndv_cm_turn from progress, with its
 * lock held. The files, each of which calls only those in the rows below its own:
 *
 *	cm.c          a turn: dispatches epoll events and timers
 *	disconnect.c  ends a connection that has failed
 *	accept.c      accepts sockets, and reads their connection requests
 *	respond.c     finds the peer that a request belongs to, and replies
 *	siblings.c    passes sockets between the workers of a scalable endpoint
 *	connect.c     connects to a peer's listener, with retries, and reads its reply
 *	establish.c   the steps that both sides share: making the link, starting to receive
 *	confirm.c     the optional third message of the handshake
 *	park.c        closes idle sockets, and keeps their connections
 *	resume.c      gives such a connection a new socket
 *	tx.c          when frames may begin to leave
 *	upgrade.c, fallback.c    moving from TCP to a faster transport, or from local to TCP
 *	parking.c, room.c        which connections may be parked, and when there is need
 *	loan.c        shares memory when descriptors cannot be passed
 *	resync.c      detects messages lost between one connection and the next
 *	pending.c, listen.c, local.c, nics.c, peer.c    the objects,
 *	departed.c, rx_record.c, handshake.c, sock.c    and their parts
 */
#ifndef ZRNDV_CM_CM_H
#define ZRNDV_CM_CM_H

#include "cm/peer.h"
#include "cm/room.h"
#include "cm/upgrade.h"

enum {
	ZRNDV_LISTEN_LOCAL,
	ZRNDV_LISTEN_TCP,
	ZRNDV_LISTEN_OTHER, /* the first of those on the worker's other addresses */
	ZRNDV_LISTENERS = ZRNDV_LISTEN_OTHER + ZRNDV_OTHER_ADDRESSES_MAX
};

/* How far a lost connection had come. Operations are numbered from 1 in each direction. */
struct zrndv_op_counts {
	uint64_t completed; /* the last of ours that does not end in an error */
	uint64_t accounted; /* how many of the peer's have taken effect, or failed a receive */
	bool used;	    /* an operation has gone one way or the other */
};

/* What the CM wants to know of a peer before it parks it, and while it is parked. */
struct zrndv_activity {
	uint64_t count; /* grows with each operation in either direction */
	bool awaited;	/* the peer's death would fail an operation or a receive */
};

/* How the CM calls the protocols, which embed each zrndv_peer in a VC. */
struct zrndv_cm_callbacks {
	/* Allocates a VC, and returns its uninitialised peer. NULL if there is no memory. */
	struct zrndv_peer *(*create)(struct zrndv_cm *cm);
	void (*destroy)(struct zrndv_peer *peer);
	/* peer->tx has changed, perhaps to NULL. */
	void (*ready)(struct zrndv_peer *peer);
	/* peer->canonical has changed. */
	void (*aliased)(struct zrndv_peer *peer);
	/* Called once a failed connection has been drained, before `lost`. */
	struct zrndv_op_counts (*count_ops)(struct zrndv_peer *peer);
	struct zrndv_activity (*activity)(struct zrndv_peer *peer);
	/* The links are about to close because of peer->err: end all work on them. */
	void (*lost)(struct zrndv_peer *peer);
	/* A bulk rail has left peer->extra_rail, and is about to close: move its work to others. */
	void (*rail_lost)(struct zrndv_peer *peer, struct zrndv_link *link);
};

/* Times are those of zrndv_now. */
struct zrndv_cm {
	/* Each is opened on first use. A shared NIC is under the first of its transports only. */
	struct zrndv_nic *nic[ZRNDV_TRANSPORTS];
	unsigned int nics; /* a bit for each entry of `nic` that is open */
	uint64_t turn_at;  /* when a worker that polls should give the next turn; 0: at once */
	uint64_t timer_at; /* when a worker that sleeps must wake for a turn */

	struct zrndv_nic_env env;
	const struct zrndv_cm_callbacks *callbacks;
	uint64_t id; /* random, so it tells this worker from an earlier one of the same name */
	struct zrndv_name name;
	bool wildcard;	 /* it listens on every address of the host */
	bool datagram;	 /* it serves FI_EP_DGRAM, and connects only with others that do */
	bool pinned;	 /* none of its connections may be parked */
	uid_t first_uid; /* the effective uid when the CM was opened */
	size_t key_len;
	uint8_t key[ZRNDV_AUTH_KEY_MAX]; /* the auth key */
	struct zrndv_features features;	 /* ours */

	int epoll; /* readable when a turn, or an armed NIC, has work */
	struct zrndv_watch listener[ZRNDV_LISTENERS], nic_watch[ZRNDV_TRANSPORTS], timer;
	uint64_t timer_set;	     /* when `timer` expires */
	uint64_t listen_at;	     /* when paused listeners resume */
	int spare_fd;		     /* closed at the descriptor limit, to accept and reject with */
	uint64_t short_since;	     /* when accept first found no free descriptor; or 0 */
	uint64_t check_at;	     /* when to look for hosts that have stopped answering */
	struct zrndv_peer *to_check; /* where in `peers` that goes on; NULL between two rounds */

	struct zrndv_peers peers;      /* all of them */
	struct zrndv_peers connecting; /* those for which zrndv_peer_is_connecting holds */
	struct zrndv_peers failed;     /* those with an `err`, which the next turn disconnects */
	size_t connecting_count;
	size_t requests_sent; /* how many peers are in the state REQ_SENT */
	struct zrndv_named *by_name;
	struct zrndv_named *departed; /* see cm/departed.h */
	struct zrndv_peer *by_id;     /* the connected peers that are their own `canonical` */
	struct zrndv_socks pending;   /* see cm/pending.h */
	size_t pending_count;
	struct zrndv_socks closed;	 /* to be freed when the turn ends */
	struct zrndv_siblings *siblings; /* NULL unless the worker has any; see cm/siblings.h */
	struct zrndv_watch inbox;
	struct zrndv_upgrades upgrades;
	struct zrndv_resync_state resync;
	struct zrndv_room room;
	struct zrndv_parking_state parking;
};

/* Runs the body for each open NIC among the transports in `mask`. */
#define ZRNDV_FOREACH_NIC(item, cm, mask) \
	for (unsigned int left_ = (cm)->nics & (mask); \
	     left_ && ((item) = (cm)->nic[__builtin_ctz(left_)]); left_ &= left_ - 1)

/* Whether FI_ZRNDV_TRANSPORTS allows any transport of this kind. */
static inline bool zrndv_cm_allows(const struct zrndv_cm *cm, enum zrndv_reach reach)
{
	return cm->env.params->transports & zrndv_transport_mask(reach);
}

/* Whether it allows any transport whose handshake goes over TCP. */
static inline bool zrndv_cm_allows_network(const struct zrndv_cm *cm)
{
	return cm->env.params->transports & zrndv_network_mask();
}

/* Call zrndv_cm_close whatever this returns. `key` has at most ZRNDV_AUTH_KEY_MAX bytes. */
int zrndv_cm_open(struct zrndv_cm *cm, const struct zrndv_cm_callbacks *callbacks,
		  const struct zrndv_nic_env *env, const void *key, size_t key_len);

/*
 * Listens on `wanted`, in place of any earlier name. `shown` is the IP address that peers are told,
 * which differs only for a wildcard. If `with_token` is set and `wanted` leaves the port to us, the
 * name gets a random token, which peers must present.
 */
int zrndv_cm_listen(struct zrndv_cm *cm, const struct zrndv_name *wanted,
		    const struct in6_addr *shown, bool with_token);

/* Makes the timer that zrndv_cm_arm needs. Call it before the first turn. */
int zrndv_cm_allow_sleep(struct zrndv_cm *cm);

/*
 * Handles the events and timers that are due, and says if anything happened. It may close links, so
 * never call it from within a NIC's poll.
 */
bool zrndv_cm_turn(struct zrndv_cm *cm, uint64_t now);

/* Before sleeping: makes any new work show on cm->epoll. False if there is work already. */
bool zrndv_cm_arm(struct zrndv_cm *cm);
void zrndv_cm_disarm(struct zrndv_cm *cm);
/* Makes cm->epoll readable no later than `when`. */
void zrndv_cm_wake_at(struct zrndv_cm *cm, uint64_t when);

/* Starts to connect, if the peer is idle. Never waits. */
void zrndv_peer_connect(struct zrndv_peer *peer);
/*
 * For the two ends of a TCP socket that is connected already (cm/introduction.h). Each takes the
 * descriptor over. The first sends its request, by the local socket if that answers and else on
 * `fd`, and dials nothing. The second treats `fd` as if its listener had accepted it.
 */
void zrndv_peer_connect_over(struct zrndv_peer *peer, int fd);
void zrndv_cm_adopt_socket(struct zrndv_cm *cm, int fd);
/*
 * The program has removed the peer's address from its AV, which is also how it accepts a gap (see
 * cm/resync.h). Drops the AV's reference.
 */
void zrndv_peer_forget(struct zrndv_peer *peer);

/* No more frames follow for this peer. Call it until it says that closing would lose none. */
bool zrndv_cm_finish(struct zrndv_peer *peer);
/* Destroys every peer, whatever its references. */
void zrndv_cm_close(struct zrndv_cm *cm);

#endif
