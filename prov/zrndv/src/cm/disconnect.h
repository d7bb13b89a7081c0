/* SPDX-License-Identifier: BSD-2-Clause */
/* Ending a connection. */
#ifndef ZRNDV_CM_DISCONNECT_H
#define ZRNDV_CM_DISCONNECT_H

#include "cm/cm.h"

/*
 * Delivers the frames that a failed peer left, tells the protocols, and closes the connection. It
 * may free the peer. False if the frames cannot all be delivered yet, and a later turn must call
 * again.
 */
bool zrndv_disconnect_failed(struct zrndv_peer *peer);
/* Closes the peer's links and sockets, without telling the protocols. */
void zrndv_disconnect_close(struct zrndv_peer *peer);

#endif
