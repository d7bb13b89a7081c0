/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Another endpoint, and our connection to it. The layers above embed a peer in their own
 * state, send on `tx`, and hear through zrndv_cm_callbacks when that changes.
 *
 *	IDLE --connect--> DIALLING --hello sent--> GREETED --answer or hello--> CONNECTED
 *	  ^  `------------------------ its hello, and our welcome -----------------^  |
 *	  `---------------------- failed, drained and closed --------------------------'
 */
#ifndef ZRNDV_CM_PEER_H
#define ZRNDV_CM_PEER_H

#include "cm/channel.h"
#include "cm/directory.h"
#include "cm/ledger.h"

enum zrndv_peer_state {
	ZRNDV_PEER_IDLE,
	ZRNDV_PEER_DIALLING,
	ZRNDV_PEER_GREETED,
	ZRNDV_PEER_CONNECTED,
};

/* The attempts to reach a peer's listener. */
struct zrndv_dial {
	uint64_t began_at, deadline;
	uint64_t retry_at, pause;
	uint64_t probe_at; /* when to look into a TCP listener that does not answer */
	int err;	   /* of the last attempt that failed */
	bool backlogged;   /* its host has answered a probe */
	bool any_source;   /* the kernel chooses our address */
	/* GREETED, but its host has not acknowledged the hello: a full backlog may have dropped us.
	 */
	bool unconfirmed;
};

/* The links over which one transfer may be spread. Rail 0 is `tx`, which also has every header. */
enum { ZRNDV_RAILS_MAX = 2 };

struct zrndv_peer {
	struct zrndv_link *tx;	      /* NULL while frames cannot be sent */
	struct zrndv_peer *canonical; /* itself, or another peer that is the same endpoint */
	size_t refs;		      /* a state other than idle holds one */
	int lost;		      /* how the last connection ended, if none has begun since */

	enum zrndv_peer_state state;
	struct zrndv_cm *cm;
	struct zrndv_link *bootstrap;  /* the link that the handshake made */
	struct zrndv_upgrade *upgrade; /* once connected by TCP */
	/* Links for payload alone, or NULL. The connection manager opens none; only tests do. */
	struct zrndv_link *extra_rail[ZRNDV_RAILS_MAX - 1];
	struct zrndv_channel *dialled, *accepted;
	uint64_t id;

	struct zrndv_fallback *fallback; /* once shared memory has failed */
	struct zrndv_ledger ledger;
	struct zrndv_dial dial;
	int err; /* why it is failing */
	const char *why;

	struct zrndv_named named;
	UT_hash_handle hh; /* by id */
	TAILQ_ENTRY(zrndv_peer) entry, dial_entry, fail_entry;
};

TAILQ_HEAD(zrndv_peers, zrndv_peer);

/* NULL if the peer has no such rail just now. */
static inline struct zrndv_link *zrndv_peer_rail(const struct zrndv_peer *peer, size_t rail)
{
	return rail ? peer->extra_rail[rail - 1] : peer->tx;
}

/* The peer of this name, made if need be, with a reference for the caller. */
struct zrndv_peer *zrndv_peer_get(struct zrndv_cm *cm, const struct zrndv_name *name);
void zrndv_peer_free(struct zrndv_peer *peer);

static inline void zrndv_peer_hold(struct zrndv_peer *peer)
{
	peer->refs++;
}

static inline void zrndv_peer_put(struct zrndv_peer *peer)
{
	if (zrndv_unlikely(!--peer->refs))
		zrndv_peer_free(peer);
}

/* The program has removed the peer's address from its AV. Drops the AV's reference. */
void zrndv_peer_forget(struct zrndv_peer *peer);

/* Starts to connect, if it is idle. Never waits. */
void zrndv_peer_connect(struct zrndv_peer *peer);

/* Only takes note, so it may be called from anywhere. `why` is a static text or NULL. */
void zrndv_peer_fail(struct zrndv_peer *peer, int err, const char *why);
/* For zrndv_nic_callbacks. */
void zrndv_peer_link_failed(struct zrndv_link *link);

/* The rest is for the connection manager's own files. */

/* One that no name finds, for a second connection with the same endpoint. */
struct zrndv_peer *zrndv_peer_new(struct zrndv_cm *cm, const struct zrndv_name *name);
void zrndv_peer_enter(struct zrndv_peer *peer, enum zrndv_peer_state state);
/* Whether it is on the endpoint's list of those that are dialling. */
static inline bool zrndv_peer_is_dialling(const struct zrndv_peer *peer)
{
	return peer->state == ZRNDV_PEER_DIALLING || peer->dial.unconfirmed;
}

/* Its host has our hello, so frames may follow. */
void zrndv_peer_confirm(struct zrndv_peer *peer);
/* Sets `tx`, unless something still holds our frames back. */
void zrndv_peer_start_sending(struct zrndv_peer *peer);
/* Like zrndv_peer_fail, for a cause that explains any failure noted before it, such as a reset. */
void zrndv_peer_fail_for(struct zrndv_peer *peer, int err, const char *why);
/* Makes our half of a link on the channel, and sends the greeting that goes with it. */
int zrndv_peer_greet(struct zrndv_peer *peer, struct zrndv_channel *channel,
		     enum zrndv_greeting_kind kind);
/* Makes it connected, even on failure, and starts reading the frames behind the greeting. */
int zrndv_peer_establish(struct zrndv_peer *peer, struct zrndv_channel *channel);
/* After a simultaneous connect: each side calls this for the hello and for the answer. */
void zrndv_peer_converge(struct zrndv_peer *peer);
/* Delivers what a failed peer left, and ends its connection. False if that must be tried again. */
bool zrndv_peer_end(struct zrndv_peer *peer);
/* Closes its links and sockets, with no word to the host. */
void zrndv_peer_close(struct zrndv_peer *peer);

#endif
