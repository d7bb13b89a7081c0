/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The socket of a bulk rail on TCP. The follower connects to the address that the leader has
 * offered, and sends a join: a handshake message that names the connection and the rail. It gets no
 * reply, and frames follow in both directions.
 */
#ifndef ZRNDV_CM_RAIL_TCP_H
#define ZRNDV_CM_RAIL_TCP_H

#include "cm/rail.h"

/* What a join has in place of a local address. */
struct zrndv_rail_join {
	uint32_t epoch, rail;
};

/* Starts to connect rail->sock from `source` to the address in rail->theirs. */
int zrndv_rail_dial(struct zrndv_rail *rail, const struct in6_addr *source);
/* Once that has connected, sends the join and makes rail->link. -FI_EAGAIN until then. */
int zrndv_rail_send_join(struct zrndv_rail *rail);
/* Makes rail->link on a pending socket that has brought a join, and takes the socket over. */
int zrndv_rail_take_join(struct zrndv_rail *rail, struct zrndv_sock *sock);

#endif
