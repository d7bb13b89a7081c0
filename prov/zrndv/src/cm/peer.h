/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer: another worker, and the state of our connection to it. The protocols embed a peer in a
 * VC, send on peer->tx, and hear through zrndv_cm_callbacks when that changes.
 *
 *	IDLE --connect--> CONNECTING --we send CONN_REQ--> REQ_SENT --its CONN_ACCEPT--> CONNECTED
 *	 ^ |                  |                                       or its CONN_REQ      ^  |
 *	 | `------------------+--------- its CONN_REQ, and our CONN_ACCEPT ----------------'  |
 *	 `------------------------------ failed, drained and closed --------------------------'
 *
 * A peer can fail in any state but IDLE. A fallback (cm/fallback.h) takes it back to CONNECTING.
 */
#ifndef ZRNDV_CM_PEER_H
#define ZRNDV_CM_PEER_H

#include "cm/directory.h"
#include "cm/parking.h"
#include "cm/resync.h"

enum zrndv_peer_state {
	ZRNDV_PEER_IDLE,
	ZRNDV_PEER_CONNECTING,
	ZRNDV_PEER_REQ_SENT,
	ZRNDV_PEER_CONNECTED,
};

/* The state of cm/connect.c's attempts to reach the peer's listener. */
struct zrndv_connect_state {
	uint64_t began_at, deadline;
	uint64_t retry_at, pause; /* the next attempt, and the back-off after that one */
	uint64_t probe_at;	  /* when to probe a host whose listener is silent; see cm/inet.h */
	int err;		  /* of the last attempt that failed */
	bool backlogged;  /* the host has answered a probe, so the listen backlog must be full */
	bool never_dials; /* see zrndv_peer_connect_over */
	uint8_t addresses_passed; /* how many of the name's have been tried in vain */
	bool any_source;	  /* let the kernel choose our source address */
	/*
	 * The state is REQ_SENT, but the peer's kernel has not acknowledged the request. A full
	 * listen backlog may yet drop the connection, so no frame follows the request until then.
	 */
	bool req_unacked;
};

/* The links over which one transfer may be spread. Rail 0 is `tx`, which also has every header. */
enum { ZRNDV_RAILS_MAX = 4 };

struct zrndv_peer {
	struct zrndv_link *tx; /* NULL while frames cannot be sent */
	/*
	 * A worker may be known by several addresses, each with a peer of its own. This points to
	 * the one among them that stands for all, which is usually the peer itself.
	 */
	struct zrndv_peer *canonical;
	size_t refs; /* a state other than IDLE holds one */
	int lost;    /* the error that ended the last connection; 0 once a new one is made */

	enum zrndv_peer_state state;
	struct zrndv_cm *cm;
	struct zrndv_link *bootstrap;  /* the link that the handshake made */
	struct zrndv_upgrade *upgrade; /* set while connected by TCP */
	/* The bulk rails that are up, or NULL. cm/rails.c keeps them, with its state in `rails`. */
	struct zrndv_link *extra_rail[ZRNDV_RAILS_MAX - 1];
	struct zrndv_rails *rails;
	uint8_t address;	/* which of its name's addresses we dial; see cm/inet.h */
	uint8_t proven_address; /* at which the connected peer itself last answered */
	/*
	 * The socket that we connected and the one that we accepted. Only a simultaneous connect
	 * has both, and a parked connection has neither.
	 */
	struct zrndv_sock *outgoing, *incoming;
	uint64_t id; /* the other worker's zrndv_cm.id, once it has been connected */
	/*
	 * The features that frames may use now, in either direction; see cm/handshake.h. While a
	 * connection lasts, bits are only added.
	 */
	uint64_t features;

	struct zrndv_fallback *fallback; /* set once the local transport has failed */
	bool parkable; /* the connection may outlive its sockets; see cm/parking.h */
	struct zrndv_parking parking;
	bool said_goodbye; /* so the peer may close its end with none of its own */
	struct zrndv_resync resync;
	struct zrndv_connect_state connect;
	int err;	 /* not 0 while the peer is on cm->failed */
	const char *why; /* a static text that explains `err`, or NULL */

	/*
	 * A further context of a scalable endpoint holds a reference to the peer for context 0,
	 * which lists it and stands for the whole endpoint. It always has that one's `canonical`.
	 */
	struct zrndv_peer *endpoint;
	LIST_HEAD(, zrndv_peer) contexts;
	LIST_ENTRY(zrndv_peer) context_entry;

	struct zrndv_named named; /* its name, and its entry in cm->by_name */
	UT_hash_handle hh;	  /* in cm->by_id */
	TAILQ_ENTRY(zrndv_peer) entry, connecting_entry, fail_entry;
};

TAILQ_HEAD(zrndv_peers, zrndv_peer);

/* NULL if the peer has no such rail just now. */
static inline struct zrndv_link *zrndv_peer_rail(const struct zrndv_peer *peer, size_t rail)
{
	return rail ? peer->extra_rail[rail - 1] : peer->tx;
}

/* The peer of this name, made if need be, with a reference for the caller. NULL: no memory. */
struct zrndv_peer *zrndv_peer_get(struct zrndv_cm *cm, const struct zrndv_name *name);
void zrndv_peer_free(struct zrndv_peer *peer);

static inline void zrndv_peer_hold(struct zrndv_peer *peer)
{
	peer->refs++;
}

static inline void zrndv_peer_put(struct zrndv_peer *peer)
{
	assert(peer->refs);
	if (zrndv_unlikely(!--peer->refs))
		zrndv_peer_free(peer);
}

/*
 * Marks the connection as failed; the next turn ends it. It closes and frees nothing, so it may be
 * called from anywhere. The first error wins. `why` is a static text or NULL.
 */
void zrndv_peer_fail(struct zrndv_peer *peer, int err, const char *why);
/* For zrndv_nic_callbacks.failed. */
void zrndv_peer_link_failed(struct zrndv_link *link);

/* ---- The rest is for the connection manager's own files ---- */

/* A peer that is not in cm->by_name, for a second connection with the same worker. */
struct zrndv_peer *zrndv_peer_new(struct zrndv_cm *cm, const struct zrndv_name *name);
/* Changes the state. Going to IDLE drops a reference, and so may free the peer. */
void zrndv_peer_enter(struct zrndv_peer *peer, enum zrndv_peer_state state);
/* Sets connect.req_unacked, which the next change of state clears. */
void zrndv_peer_await_ack(struct zrndv_peer *peer);
/* Whether it is on cm->connecting, where cm/connect.c runs its timers. */
static inline bool zrndv_peer_is_connecting(const struct zrndv_peer *peer)
{
	return peer->state == ZRNDV_PEER_CONNECTING || peer->connect.req_unacked;
}

/*
 * Like zrndv_peer_fail, but replaces an earlier error: a rejection, say, explains the reset that
 * was seen first.
 */
void zrndv_peer_fail_for(struct zrndv_peer *peer, int err, const char *why);
void zrndv_peer_set_canonical(struct zrndv_peer *peer, struct zrndv_peer *canonical);
/* Records the id from a handshake. If another peer has the same, that one becomes `canonical`. */
int zrndv_peer_identify(struct zrndv_peer *peer, uint64_t id);

#endif
