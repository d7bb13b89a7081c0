/* SPDX-License-Identifier: BSD-2-Clause */
/* Asking the kernel for its route to a peer, as `ip route get` does. */
#ifndef ZRNDV_CM_ROUTE_H
#define ZRNDV_CM_ROUTE_H

#include "cm/name.h"

struct zrndv_route {
	unsigned int index;	/* of the outgoing interface */
	struct in6_addr source; /* the address that the kernel would send from */
	bool local;		/* the peer's address is one of this host's */
};

/* -FI_ENETUNREACH if there is no route. */
int zrndv_route_find(const struct in6_addr *peer, struct zrndv_route *route);

/*
 * Detects a peer that is certainly on another host, but whose address this host has too, as happens
 * with loopback and docker0. A connection to it would come back to this host. Returns a static text
 * with the cause and the cure, or NULL if that is not the case.
 */
const char *zrndv_route_loops_back(const struct zrndv_name *peer);

#endif
