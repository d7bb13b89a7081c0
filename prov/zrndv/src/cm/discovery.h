/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Interface discovery: the list of this host's IP addresses, each with what the kernel knows of its
 * interface. cm/iface.c chooses among them.
 */
#ifndef ZRNDV_CM_DISCOVERY_H
#define ZRNDV_CM_DISCOVERY_H

#include "cm/iface.h"

/* How likely an interface is to be the right one for reaching other hosts, best first. */
enum zrndv_iface_kind {
	ZRNDV_IFACE_RDMA,	   /* it belongs to an InfiniBand or RoCE port */
	ZRNDV_IFACE_DEFAULT_ROUTE, /* it has a default route */
	ZRNDV_IFACE_EXTERNAL,	   /* any other that may lead to other hosts */
	ZRNDV_IFACE_HOST_ONLY,	   /* a dummy, or a bridge like docker0 that only has guests */
	ZRNDV_IFACE_LOOPBACK,
};

/* One address that an endpoint could listen on. An interface may have several. */
struct zrndv_candidate {
	struct zrndv_iface iface;
	char label[IF_NAMESIZE]; /* an alias such as eth0:1, or "" */
	unsigned int prefix;	 /* the subnet's, in bits of the IPv6-mapped form */
	enum zrndv_iface_kind kind;
	bool physical;	  /* its speed is that of a wire, and not a number that a driver made up */
	bool short_lived; /* a temporary or deprecated address */
	uint64_t metric;  /* of the interface's default route in this family, or UINT64_MAX */
};

/* In the kernel's order. */
struct zrndv_candidates {
	struct zrndv_candidate *candidate;
	size_t count;
};

/*
 * Lists the addresses of loopback and of the interfaces that are up. On success the caller frees
 * candidates->candidate.
 */
int zrndv_discover_addresses(struct zrndv_candidates *candidates);

#endif
