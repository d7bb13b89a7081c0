/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Moving a remote peer from TCP to verbs. Both sides say the same things, in control frames:
 *
 *	OFFER   a transport, and our end of a link on it
 *	READY   the offers agree, and our end is connected
 *	PROVEN  our probe has crossed the link
 *	MOVED   both probes have: this was our last frame by TCP
 *
 * A side that cannot go on offers the next transport: UD after RC, and TCP, which ends the
 * talk, after UD. The other follows it down. TCP carries the data meanwhile, if it may.
 */
#ifndef ZRNDV_CM_UPGRADE_H
#define ZRNDV_CM_UPGRADE_H

#include "nic/nic.h"

struct zrndv_cm;
struct zrndv_peer;

/* An endpoint's share of the state. Zero is a good start. */
struct zrndv_upgrades {
	LIST_HEAD(, zrndv_upgrade) talking;
	size_t rc_links;
	bool no_device; /* found once, and said once */
};

/* The one NIC of both RC and UD. */
struct zrndv_nic *zrndv_upgrade_open_nic(const struct zrndv_nic_env *env);

/* The peer has been connected by TCP. */
int zrndv_upgrade_begin(struct zrndv_peer *peer);
/* For the TCP NIC. */
int zrndv_upgrade_control(struct zrndv_link *tcp, const void *bytes, size_t len);

/* Takes each talk as far as it can go, and returns when to try again if nothing else happens. */
uint64_t zrndv_upgrade_turn(struct zrndv_cm *cm, uint64_t now);
/* Whether a probe has ended, which calls for a turn. */
bool zrndv_upgrade_due(const struct zrndv_cm *cm);

/* A link's operations, for the peer's verbs link if any. Drain TCP first, and finish it last. */
bool zrndv_upgrade_drain(struct zrndv_peer *peer);
bool zrndv_upgrade_finish(struct zrndv_peer *peer);
void zrndv_upgrade_close(struct zrndv_peer *peer);

#endif
