/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's connection manager. It owns the name, the sockets and the NICs, and its
 * engine accepts, dials, shakes hands, and notices deaths and timeouts.
 */
#ifndef ZRNDV_CM_CM_H
#define ZRNDV_CM_CM_H

#include "cm/peer.h"
#include "cm/upgrade.h"

/* The transports whose handshake goes over TCP. */
#define ZRNDV_NETWORK (1U << ZRNDV_RC | 1U << ZRNDV_UD | 1U << ZRNDV_TCP)

enum { ZRNDV_LISTEN_LOCAL, ZRNDV_LISTEN_TCP, ZRNDV_LISTENERS };

/* How far the operations of a lost connection had come. They are numbered from 1 in each direction.
 */
struct zrndv_tally {
	uint64_t completed; /* the last of ours that does not end in an error */
	uint64_t accounted; /* how many of the peer's have taken effect, or failed a receive */
	bool used;	    /* an operation has gone one way or the other */
};

struct zrndv_cm_callbacks {
	/* Memory for a peer, within the host's own state for it. */
	struct zrndv_peer *(*create)(struct zrndv_cm *cm);
	void (*destroy)(struct zrndv_peer *peer);
	/* `tx` has changed. */
	void (*ready)(struct zrndv_peer *peer);
	/* `canonical` has changed. */
	void (*aliased)(struct zrndv_peer *peer);
	/* Called just before `lost`. */
	struct zrndv_tally (*tally)(struct zrndv_peer *peer);
	/* The links are about to close, for the peer's `err`: end all work on them. */
	void (*lost)(struct zrndv_peer *peer);
};

struct zrndv_cm {
	struct zrndv_nic *nic[ZRNDV_TRANSPORTS]; /* each opened on first use */
	unsigned int nics;			 /* a bit for each that is open */
	uint64_t turn_at;			 /* when a caller that polls should give a turn */
	uint64_t timer_at;			 /* when one that sleeps must */

	struct zrndv_nic_env env;
	const struct zrndv_cm_callbacks *callbacks;
	uint64_t id;
	struct zrndv_name name;
	bool wildcard;
	uid_t first_uid; /* when the endpoint was opened */
	size_t key_len;
	uint8_t key[ZRNDV_AUTH_KEY_MAX];

	int epoll; /* readable when a turn, or an armed NIC, has work */
	struct zrndv_watch listener[ZRNDV_LISTENERS], nic_watch[ZRNDV_TRANSPORTS], timer;
	uint64_t timer_set;   /* when `timer` expires */
	uint64_t listen_at;   /* when paused listeners resume */
	int spare_fd;	      /* closed to make room for a caller that must be refused */
	uint64_t short_since; /* when accept first found no free descriptor; or 0 */
	uint64_t check_at;    /* when to look for silent hosts */

	struct zrndv_peers peers, dialling, failed;
	struct zrndv_named *by_name;
	struct zrndv_peer *by_id;
	struct zrndv_channels strangers, closed;
	size_t stranger_count;
	struct zrndv_upgrades upgrades;
	struct zrndv_ledgers ledgers;
};

/* Runs the body for each open NIC among the transports in `mask`. */
#define ZRNDV_FOREACH_NIC(item, cm, mask) \
	for (unsigned int left_ = (cm)->nics & (mask); \
	     left_ && ((item) = (cm)->nic[__builtin_ctz(left_)]); left_ &= left_ - 1)

/* Call zrndv_cm_close whatever this returns. `key` has at most ZRNDV_AUTH_KEY_MAX bytes. */
int zrndv_cm_open(struct zrndv_cm *cm, const struct zrndv_cm_callbacks *host,
		  const struct zrndv_nic_env *env, const void *key, size_t key_len);

/*
 * Takes a name, in place of any other. `shown` is the address that peers are told, which differs
 * only for a wildcard. If `with_token` is set and we choose the port, the name gets a token.
 */
int zrndv_cm_listen(struct zrndv_cm *cm, const struct zrndv_name *wanted,
		    const struct in6_addr *shown, bool with_token);

/* Prepares for zrndv_cm_arm. Call it before the first turn. */
int zrndv_cm_allow_sleep(struct zrndv_cm *cm);

/* Opens that NIC if need be; RC's serves UD too. NULL if it cannot. */
struct zrndv_nic *zrndv_cm_nic(struct zrndv_cm *cm, enum zrndv_transport transport);

/* One turn of the engine; says if anything happened. Never call it from within a NIC's poll. */
bool zrndv_cm_turn(struct zrndv_cm *cm, uint64_t now);

/* Makes any new work show on `epoll`. False if there is work already. */
bool zrndv_cm_arm(struct zrndv_cm *cm);
void zrndv_cm_disarm(struct zrndv_cm *cm);
/* Makes `epoll` readable, no later than then. */
void zrndv_cm_wake_at(struct zrndv_cm *cm, uint64_t when);

/* No more frames follow. Call it until it says that closing would lose none. */
bool zrndv_cm_finish(struct zrndv_peer *peer);
/* Destroys every peer, whatever its references. */
void zrndv_cm_close(struct zrndv_cm *cm);

#endif
