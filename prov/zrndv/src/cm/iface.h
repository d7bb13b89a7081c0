/* SPDX-License-Identifier: BSD-2-Clause */
/* Choosing the network interface, and the IP address on it, that an endpoint listens on. */
#ifndef ZRNDV_CM_IFACE_H
#define ZRNDV_CM_IFACE_H

#include <net/if.h>

#include "cm/ip.h"

enum { ZRNDV_HARDWARE_TEXT_MAX = 64, ZRNDV_IFACE_ENTRIES_MAX = 4 };

/* What the kernel says of the link behind an interface. */
struct zrndv_hardware {
	char address[ZRNDV_HARDWARE_TEXT_MAX];
	unsigned int mtu;
	uint64_t speed;	 /* in bits a second; 0 if it is not known */
	bool carrier;	 /* its cable is plugged in */
	bool infiniband; /* it is IPoIB */
	bool has_device; /* sysfs shows an adapter of its own */
};

struct zrndv_iface {
	char name[IF_NAMESIZE];
	unsigned int index;
	struct in6_addr ip;
	const char *why; /* a static text that says why it was chosen */
	struct zrndv_hardware hardware;
	bool external; /* it may lead to other hosts */
	bool slower;   /* than the first of its list, or without the RDMA port which that has */
};

/* Free `iface` with free. */
struct zrndv_ifaces {
	struct zrndv_iface *iface;
	size_t count;
};

/* The interface for each entry of FI_ZRNDV_IFACE. Its index is 0 if the entry has no address. */
struct zrndv_iface_entries {
	size_t count;
	struct zrndv_iface iface[ZRNDV_IFACE_ENTRIES_MAX];
};

/* What the user and the program have said that bears on the choice. */
struct zrndv_iface_hints {
	const char *choice;	       /* FI_ZRNDV_IFACE: names and CIDR ranges, or "" */
	const char *name;	       /* domain_attr->name, which is an interface, or NULL */
	int family;		       /* AF_INET, AF_INET6 or AF_UNSPEC */
	bool local_only;	       /* the program will talk within this host alone */
	const struct in6_addr *source; /* the program's own choice of address, or NULL */
	const struct in6_addr *peer;   /* a peer that is known already, or NULL */
};

/*
 * -FI_EINVAL, with an alert, if `choice` is wrong or leads to a link-local IPv6 address;
 * -FI_ENODATA if the rest of the hints cannot be met.
 */
int zrndv_iface_choose(const struct zrndv_iface_hints *hints, struct zrndv_iface *iface);
/*
 * The same, but that choice is followed by each other interface that the hints allow and that could
 * serve as well, best first and each with its best address.
 */
int zrndv_iface_list(const struct zrndv_iface_hints *hints, struct zrndv_ifaces *list);
/* Gives no entries unless `choice` has several. Each has an address of `family` if it can. */
void zrndv_iface_entries(const char *choice, int family, struct zrndv_iface_entries *entries);

#endif
