/* SPDX-License-Identifier: BSD-2-Clause */
/* Choosing the network interface, and the IP address on it, that an endpoint listens on. */
#ifndef ZRNDV_CM_IFACE_H
#define ZRNDV_CM_IFACE_H

#include <net/if.h>

#include "cm/ip.h"

struct zrndv_iface {
	char name[IF_NAMESIZE];
	unsigned int index;
	struct in6_addr ip;
	const char *why; /* a static text that says why it was chosen */
};

/* What the user and the program have said that bears on the choice. */
struct zrndv_iface_hints {
	const char *choice;	       /* FI_ZRNDV_IFACE: a name or a CIDR range, or "" */
	const char *name;	       /* domain_attr->name, which is an interface, or NULL */
	int family;		       /* AF_INET, AF_INET6 or AF_UNSPEC */
	bool local_only;	       /* the program will talk within this host alone */
	const struct in6_addr *source; /* the program's own choice of address, or NULL */
	const struct in6_addr *peer;   /* a peer that is known already, or NULL */
};

/*
 * -FI_EINVAL, with an alert, if `choice` fits no interface or leads to a link-local IPv6 address;
 * -FI_ENODATA if the rest of the hints cannot be met.
 */
int zrndv_iface_choose(const struct zrndv_iface_hints *hints, struct zrndv_iface *iface);

#endif
