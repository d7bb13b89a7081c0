/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/name.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

enum { MAGIC = 'z', VERSION = 1 };

_Static_assert(sizeof(struct zrndv_name) == 40, "programs store and exchange names");

struct zrndv_name zrndv_name_make(const struct in6_addr *ip, in_port_t port)
{
	return (struct zrndv_name){ .magic = MAGIC, .version = VERSION, .port = port, .ip = *ip };
}

int zrndv_name_family(const struct zrndv_name *name)
{
	return zrndv_ip_family(&name->ip);
}

bool zrndv_name_has_token(const struct zrndv_name *name)
{
	static const uint8_t none[ZRNDV_TOKEN_SIZE];

	return memcmp(name->token, none, sizeof(none)) != 0;
}

bool zrndv_name_same_port(const struct zrndv_name *a, const struct zrndv_name *b)
{
	return a->port == b->port && IN6_ARE_ADDR_EQUAL(&a->ip, &b->ip);
}

bool zrndv_name_same(const struct zrndv_name *a, const struct zrndv_name *b)
{
	return zrndv_name_same_port(a, b) && (!memcmp(a->token, b->token, sizeof(a->token)) ||
					      !zrndv_name_has_token(a) || !zrndv_name_has_token(b));
}

static socklen_t sockaddr_of(const struct zrndv_name *name, int family, union zrndv_sockaddr *addr)
{
	memset(addr, 0, sizeof(*addr));
	addr->any.sa_family = (sa_family_t)family;
	if (family == AF_INET) {
		addr->in.sin_port = name->port;
		memcpy(&addr->in.sin_addr, zrndv_ip_bytes(&name->ip), sizeof(addr->in.sin_addr));
		return sizeof(addr->in);
	}
	addr->in6.sin6_port = name->port;
	addr->in6.sin6_addr = name->ip;
	return sizeof(addr->in6);
}

socklen_t zrndv_name_sockaddr(const struct zrndv_name *name, union zrndv_sockaddr *addr)
{
	return sockaddr_of(name, zrndv_name_family(name), addr);
}

size_t zrndv_name_size(uint32_t format, const void *addr)
{
	sa_family_t family;

	if (format == FI_FORMAT_UNSPEC)
		return sizeof(struct zrndv_name);
	memcpy(&family, addr, sizeof(family));
	return format == FI_SOCKADDR_IN6 || (format == FI_SOCKADDR && family == AF_INET6) ?
		       sizeof(struct sockaddr_in6) :
		       sizeof(struct sockaddr_in);
}

int zrndv_name_read(uint32_t format, const void *addr, size_t len, struct zrndv_name *name)
{
	union zrndv_sockaddr copy;
	struct in6_addr ip;
	size_t size;

	if (!addr || len < sizeof(sa_family_t))
		return -FI_EINVAL;
	size = zrndv_name_size(format, addr);
	if (len < size)
		return -FI_EINVAL;
	if (format == FI_FORMAT_UNSPEC) {
		memcpy(name, addr, size);
		return name->magic == MAGIC && name->version == VERSION ? 0 : -FI_EINVAL;
	}
	memcpy(&copy, addr, size);
	if (copy.any.sa_family != (size == sizeof(copy.in) ? AF_INET : AF_INET6))
		return -FI_EINVAL;
	if (copy.any.sa_family == AF_INET)
		ip = zrndv_ip_make(AF_INET, &copy.in.sin_addr);
	else
		ip = copy.in6.sin6_addr;
	*name = zrndv_name_make(&ip, copy.in.sin_port);
	return 0;
}

size_t zrndv_name_write(uint32_t format, const struct zrndv_name *name, void *addr, size_t len)
{
	int family = format == FI_SOCKADDR_IN6 ? AF_INET6 : zrndv_name_family(name);
	union zrndv_sockaddr sockaddr;
	size_t size =
		format == FI_FORMAT_UNSPEC ? sizeof(*name) : sockaddr_of(name, family, &sockaddr);

	if (addr)
		memcpy(addr, format == FI_FORMAT_UNSPEC ? (const void *)name : &sockaddr,
		       zrndv_min(len, size));
	return size;
}

const char *zrndv_name_text(const struct zrndv_name *name, char text[ZRNDV_NAME_TEXT_MAX])
{
	bool v4 = zrndv_name_family(name) == AF_INET;
	char ip[INET6_ADDRSTRLEN];

	inet_ntop(zrndv_name_family(name), zrndv_ip_bytes(&name->ip), ip, sizeof(ip));
	snprintf(text, ZRNDV_NAME_TEXT_MAX, v4 ? "%s:%u" : "[%s]:%u", ip, ntohs(name->port));
	return text;
}

int zrndv_name_resolve(const char *node, const char *service, int family, int flags,
		       struct zrndv_name *name)
{
	struct addrinfo hints = { .ai_flags = flags,
				  .ai_family = family,
				  .ai_socktype = SOCK_STREAM };
	struct addrinfo *found, *best;
	/* getaddrinfo would wrap a larger number round. */
	int err = service && strtoul(service, NULL, 10) > UINT16_MAX ?
			  EAI_SERVICE :
			  getaddrinfo(node, service, &hints, &found);

	if (err) {
		zrndv_info("cannot resolve node '%s', service '%s': %s", node ? node : "",
			   service ? service : "", gai_strerror(err));
		return -FI_ENODATA;
	}
	for (best = found; best->ai_family != AF_INET && best->ai_next;)
		best = best->ai_next;
	best = best->ai_family == AF_INET ? best : found;
	err = zrndv_name_read(FI_SOCKADDR, best->ai_addr, best->ai_addrlen, name);
	freeaddrinfo(found);
	return err;
}
