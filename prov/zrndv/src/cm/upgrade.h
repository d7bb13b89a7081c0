/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The upgrade: moving a peer from TCP to a faster transport, such as RDMA. It tries the
 * ZRNDV_REACH_UPGRADE transports in the order of nic/table.h. Both sides send the same control
 * messages over TCP, and each sends a step only once the other has caught up with its last:
 *
 *	ADDRESS    the transport that we are trying, and our end of a link on it
 *	CONNECTED  both are trying the same transport, and our end is connected to yours
 *	PROBED     our probe has crossed the link
 *	SWITCHED   both probes have: this was our last frame by TCP
 *
 * A side that cannot go on sends an ADDRESS for a later attempt on the same transport, or for the
 * next transport in the table, and the other follows it there. An ADDRESS for TCP ends the upgrade.
 * Meanwhile TCP carries the data, if FI_ZRNDV_TRANSPORTS allows.
 */
#ifndef ZRNDV_CM_UPGRADE_H
#define ZRNDV_CM_UPGRADE_H

#include "cm/rails.h"

struct zrndv_cm;
struct zrndv_peer;

/* A worker's part of the state. All zero is its initial value. */
struct zrndv_upgrades {
	LIST_HEAD(, zrndv_upgrade) active; /* those that have more to send */
	/*
	 * A bit for each transport that this host has no device for. It is looked for, and logged,
	 * only once.
	 */
	unsigned int absent;
	struct zrndv_rail_set rails; /* which are opened when an upgrade has ended */
};

/* The peer has just been connected by TCP. */
int zrndv_upgrade_begin(struct zrndv_peer *peer);
/* Takes one of the messages above. */
int zrndv_upgrade_on_control(struct zrndv_link *tcp, const void *bytes, size_t len);

/* Takes each upgrade as far as it can go. Returns when to try again if nothing else happens. */
uint64_t zrndv_upgrade_turn(struct zrndv_cm *cm, uint64_t now);
/* Whether a probe has ended, so that the worker needs a turn and must not sleep. */
bool zrndv_upgrade_due(const struct zrndv_cm *cm);

/*
 * The zrndv_nic_ops of the same names, for the upgraded link if there is one. The TCP link has the
 * older frames and the goodbye, so drain it before this one, and finish it after.
 */
bool zrndv_upgrade_drain(struct zrndv_peer *peer);
bool zrndv_upgrade_finish(struct zrndv_peer *peer);
void zrndv_upgrade_close(struct zrndv_peer *peer);

#endif
