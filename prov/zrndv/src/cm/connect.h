/* SPDX-License-Identifier: BSD-2-Clause */
/* The active side of the handshake. zrndv_peer_connect, in cm/cm.h, sets it going. */
#ifndef ZRNDV_CM_CONNECT_H
#define ZRNDV_CM_CONNECT_H

#include "cm/cm.h"

/* Makes the first attempt for a peer in the state CONNECTING. */
void zrndv_connect_start(struct zrndv_peer *peer);
/* The TCP connect on peer->outgoing has ended, well or badly. */
void zrndv_connect_on_writable(struct zrndv_peer *peer);
/* Whether we have sent a request, and have yet to read its reply. */
bool zrndv_connect_awaits_reply(const struct zrndv_peer *peer);
void zrndv_connect_read_reply(struct zrndv_peer *peer);
/*
 * For either side: zrndv_establish_receive, and then a connect by TCP if that has begun a fallback.
 */
int zrndv_connect_complete(struct zrndv_peer *peer, struct zrndv_sock *sock);
/* Runs the retries, probes and timeouts of cm->connecting. Returns when it is next due. */
uint64_t zrndv_connect_timers(struct zrndv_cm *cm, uint64_t now);

#endif
