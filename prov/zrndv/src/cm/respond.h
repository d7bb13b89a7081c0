/* SPDX-License-Identifier: BSD-2-Clause */
/* Replying to a connection request that has passed zrndv_handshake_check_request. */
#ifndef ZRNDV_CM_RESPOND_H
#define ZRNDV_CM_RESPOND_H

#include "cm/cm.h"

/* Gives the pending socket to a peer, or else rejects, drops or defers it. */
void zrndv_respond(struct zrndv_cm *cm, struct zrndv_sock *sock);

#endif
