/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps of the handshake that the active and the passive side share. */
#ifndef ZRNDV_CM_ESTABLISH_H
#define ZRNDV_CM_ESTABLISH_H

#include "cm/cm.h"

/*
 * Makes the bootstrap link on `sock`, sends a CONN_REQ or a CONN_ACCEPT, and leaves the peer in
 * REQ_SENT. After a CONN_ACCEPT the caller goes straight on to zrndv_connect_complete.
 */
int zrndv_establish_send(struct zrndv_peer *peer, struct zrndv_sock *sock,
			 enum zrndv_handshake_kind kind);
/*
 * Starts to receive the frames that follow sock->msg. It leaves the peer CONNECTED, even after an
 * error, unless it begins a fallback, which leaves it CONNECTING.
 */
int zrndv_establish_receive(struct zrndv_peer *peer, struct zrndv_sock *sock);
/*
 * Merges the two sockets of a simultaneous connect. Call it after the peer's request, after its
 * reply, and at the end of a loan: only the last call acts.
 */
void zrndv_establish_merge(struct zrndv_peer *peer);

#endif
