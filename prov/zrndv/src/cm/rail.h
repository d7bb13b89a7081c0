/* SPDX-License-Identifier: BSD-2-Clause */
/* The state of one bulk rail, which cm/rails.c and cm/rail_tcp.c share. */
#ifndef ZRNDV_CM_RAIL_H
#define ZRNDV_CM_RAIL_H

#include "cm/cm.h"

/* In order, so the last one that a side has sent tells how far it has come. */
enum zrndv_rail_step {
	ZRNDV_RAIL_NOTHING,
	ZRNDV_RAIL_ADDRESS,
	ZRNDV_RAIL_CONNECTED,
	ZRNDV_RAIL_PROBED,
	ZRNDV_RAIL_CLOSED,   /* the rail has failed, and may be tried again */
	ZRNDV_RAIL_DECLINED, /* the sender has no such rail */
};

/* The control message about a rail. */
struct zrndv_rail_message {
	uint32_t type; /* ZRNDV_RAIL_CONTROL */
	uint32_t epoch;
	uint8_t rail, step, transport;
	uint8_t entry;	 /* of FI_ZRNDV_IFACE or FI_ZRNDV_DEVICE, at both ends */
	uint8_t attempt; /* as in an upgrade; with ZRNDV_RAIL_CLOSED, the one to make next */
	uint8_t reserved[3];
	struct zrndv_upgrade_address address; /* for TCP, an IP address */
};

_Static_assert(sizeof(struct zrndv_rail_message) == 56, "part of the wire format");

struct zrndv_rail {
	struct zrndv_peer *peer;
	struct zrndv_rail_message ours, theirs; /* the last of each side */
	bool unsent;				/* `ours` has found no room yet */
	bool probing, was_up;
	struct zrndv_link *link; /* in peer->extra_rail once it may be used */
	struct zrndv_sock *sock; /* on TCP */
	uint64_t retry_at, pause;
};

#endif
