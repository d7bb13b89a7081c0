/* SPDX-License-Identifier: BSD-2-Clause */
/* The kernel's route to an address. */
#ifndef ZRNDV_CM_ROUTE_H
#define ZRNDV_CM_ROUTE_H

#include "cm/name.h"

struct zrndv_route {
	unsigned int index; /* of the outgoing interface */
	struct in6_addr source;
	bool local; /* the peer's address is one of this host's */
};

int zrndv_route_find(const struct in6_addr *peer, struct zrndv_route *route);

/*
 * If a connection to this name would end on our own host although the peer is certain to be
 * elsewhere, a static text with the cause and the cure. Otherwise NULL.
 */
const char *zrndv_route_objection(const struct zrndv_name *peer);

#endif
