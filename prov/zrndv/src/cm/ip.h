/* SPDX-License-Identifier: BSD-2-Clause */
/* IP addresses of either family, held as a struct in6_addr. IPv4 is mapped: ::ffff:a.b.c.d. */
#ifndef ZRNDV_CM_IP_H
#define ZRNDV_CM_IP_H

#include <netinet/in.h>
#include <string.h>

#include "base/base.h"

static inline int zrndv_ip_family(const struct in6_addr *ip)
{
	return IN6_IS_ADDR_V4MAPPED(ip) ? AF_INET : AF_INET6;
}

/* The size of an unmapped address, as sockets and netlink take it: 4 or 16 bytes. */
static inline size_t zrndv_ip_size(int family)
{
	return family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

/* The bytes of the unmapped address. */
static inline const uint8_t *zrndv_ip_bytes(const struct in6_addr *ip)
{
	return ip->s6_addr + sizeof(*ip) - zrndv_ip_size(zrndv_ip_family(ip));
}

/* What mapping adds to the length of a subnet's prefix: 96 bits for IPv4, and 0 for IPv6. */
static inline unsigned int zrndv_ip_mapping_bits(int family)
{
	return 8 * (sizeof(struct in6_addr) - zrndv_ip_size(family));
}

/* From the bytes of an unmapped address. */
static inline struct in6_addr zrndv_ip_make(int family, const void *bytes)
{
	struct in6_addr ip = { .s6_addr = { [10] = 0xff, [11] = 0xff } };
	size_t size = zrndv_ip_size(family);

	memcpy(ip.s6_addr + sizeof(ip) - size, bytes, size);
	return ip;
}

static inline struct in6_addr zrndv_ip_wildcard(int family)
{
	return zrndv_ip_make(family, &in6addr_any);
}

static inline bool zrndv_ip_is_wildcard(const struct in6_addr *ip)
{
	return zrndv_ip_family(ip) == AF_INET ? !ip->s6_addr32[3] : IN6_IS_ADDR_UNSPECIFIED(ip);
}

static inline bool zrndv_ip_is_loopback(const struct in6_addr *ip)
{
	return zrndv_ip_family(ip) == AF_INET ? ip->s6_addr[12] == IN_LOOPBACKNET :
						IN6_IS_ADDR_LOOPBACK(ip);
}

/* 127.0.0.1 or ::1. */
static inline struct in6_addr zrndv_ip_loopback(int family)
{
	return family == AF_INET ? zrndv_ip_make(AF_INET, (uint8_t[]){ IN_LOOPBACKNET, 0, 0, 1 }) :
				   in6addr_loopback;
}

#endif
