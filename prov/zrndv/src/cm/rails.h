/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Bulk rails: further links to a connected peer, which carry only the bytes of large transfers.
 * There is one for each further entry of FI_ZRNDV_IFACE, or on RC of FI_ZRNDV_DEVICE, and it joins
 * the entries that have the same place in the two sides' lists.
 *
 * The side with the smaller id is the leader. Once the upgrade has settled, it offers each rail on
 * the transport that carries the headers, in a control message:
 *
 *	TCP   ADDRESS ->      the follower connects to that address, and joins (cm/rail_tcp.h)
 *	RC    ADDRESS, CONNECTED and PROBED from both sides, as in an upgrade (cm/upgrade.h)
 *
 * A rail's failure does not end the connection. The side that sees it closes its link and then says
 * CLOSED, and the leader offers the rail again after a pause, with the next epoch.
 */
#ifndef ZRNDV_CM_RAILS_H
#define ZRNDV_CM_RAILS_H

#include "cm/iface.h"
#include "nic/transport.h"

struct zrndv_cm;
struct zrndv_peer;
struct zrndv_sock;

/* The type of a control message about a rail. The lower ones are cm/upgrade.c's. */
enum { ZRNDV_RAIL_CONTROL = 6 };

/* A worker's part of the state. All zero is its initial value. */
struct zrndv_rail_set {
	LIST_HEAD(, zrndv_rails) active; /* of the peers that have a step or a timer to come */
	uint64_t due_at;		 /* when the first of those is due */
	bool has_entries;		 /* `entries` is read when the first peer needs it */
	struct zrndv_iface_entries entries;
};

/* The peer has just been connected by TCP. It gets `rails` only if the user has listed several. */
void zrndv_rails_begin(struct zrndv_peer *peer);
/* Our headers go by this transport from now on. */
void zrndv_rails_start(struct zrndv_peer *peer, enum zrndv_transport transport);
/* Closes them all. The protocols have ended their work on the connection. */
void zrndv_rails_close(struct zrndv_peer *peer);
/* We are closing in good order: tells the peer that this is no failure of its rails. */
void zrndv_rails_finish(struct zrndv_peer *peer);

int zrndv_rails_on_control(struct zrndv_peer *peer, const void *bytes, size_t len);
/* Takes or drops a pending socket whose join has passed zrndv_handshake_check_request. */
void zrndv_rails_on_join(struct zrndv_cm *cm, struct zrndv_sock *sock);
/* The `failed` of zrndv_nic_callbacks: a bulk rail fails alone, and any other link its peer. */
void zrndv_rails_link_failed(struct zrndv_link *link);

/* Whether frames are on their way on bulk rails, so that a rail's silence must be looked out for.
 */
void zrndv_rails_watch(struct zrndv_peer *peer, bool watch);
/* Whether a control message waits for room on rail 0, which stripes would otherwise keep full. */
bool zrndv_rails_need_room(const struct zrndv_peer *peer);

/* Does what is due. Returns when to call again if nothing else happens. */
uint64_t zrndv_rails_turn(struct zrndv_cm *cm, uint64_t now);

#endif
