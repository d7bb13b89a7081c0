/* SPDX-License-Identifier: BSD-2-Clause */
/* Comparing names, converting them to and from sockaddrs and text, and resolving host names. */
#include "cm/name.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <netdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"

enum { MAGIC = 'z' };

/* The second byte of a name in zrndv's own format says which of these follows. */
enum form {
	PLAIN = 1, /* the first ZRNDV_NAME_SIZE bytes of struct zrndv_name */
	LIST,	   /* the same, with `other` in place of the bytes that map the IPv4 address */
	SHORT,
};

struct short_name {
	uint8_t magic, form;
	in_port_t port;
	uint32_t host;
	struct in_addr other, ip;
	uint8_t token[ZRNDV_TOKEN_SIZE];
};

_Static_assert(offsetof(struct zrndv_name, other) == ZRNDV_NAME_SIZE &&
		       sizeof(struct short_name) == ZRNDV_SHORT_NAME_SIZE,
	       "programs store and exchange names");
_Static_assert(sizeof(struct zrndv_name) == 56, "part of the wire format");

struct zrndv_name zrndv_name_make(const struct in6_addr *ip, in_port_t port)
{
	return (struct zrndv_name){ .magic = MAGIC, .version = PLAIN, .port = port, .ip = *ip };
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

size_t zrndv_name_addresses(const struct zrndv_name *name)
{
	size_t others = 0;

	while (others < ZRNDV_OTHER_ADDRESSES_MAX && name->other[others].s_addr)
		others++;
	return 1 + others;
}

struct zrndv_name zrndv_name_at(const struct zrndv_name *name, size_t i)
{
	struct zrndv_name at = *name;

	if (i && i < zrndv_name_addresses(name))
		at.ip = zrndv_ip_make(AF_INET, &name->other[i - 1]);
	return at;
}

bool zrndv_name_same_port(const struct zrndv_name *a, const struct zrndv_name *b)
{
	return a->port == b->port && a->context == b->context && IN6_ARE_ADDR_EQUAL(&a->ip, &b->ip);
}

bool zrndv_name_same(const struct zrndv_name *a, const struct zrndv_name *b)
{
	return zrndv_name_same_port(a, b) && (!memcmp(a->token, b->token, sizeof(a->token)) ||
					      !zrndv_name_has_token(a) || !zrndv_name_has_token(b));
}

/* The first 32 bits of the kernel's random boot id, or 0. */
static uint32_t boot_id(void)
{
	static _Atomic uint32_t known;
	char digits[2 * sizeof(uint32_t) + 1] = "";
	struct statfs fs;
	int fd;

	if (known)
		return known;
	fd = ZRNDV_FD_OPEN(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
	/*
	 * Trust only the kernel's own file. LXC and systemd-nspawn mount another id over it, which
	 * would make a container that shares the host's network look like another host.
	 */
	if (fd >= 0 && !fstatfs(fd, &fs) && fs.f_type == PROC_SUPER_MAGIC &&
	    read(fd, digits, sizeof(digits) - 1) > 0)
		known = (uint32_t)strtoul(digits, NULL, 16);
	zrndv_fd_close(&fd);
	return known;
}

/*
 * A hash of the boot and the network namespace, or 0 if /proc does not tell. It is not cached,
 * since a thread may change its namespace.
 */
static uint32_t this_host(void)
{
	uint32_t boot = boot_id();
	struct stat namespace;

	if (!boot || stat("/proc/thread-self/ns/net", &namespace))
		return 0;
	return boot ^ (uint32_t) namespace.st_ino;
}

void zrndv_name_set_host(struct zrndv_name *name)
{
	name->host =
		zrndv_name_has_token(name) || zrndv_ip_is_loopback(&name->ip) ? this_host() : 0;
}

bool zrndv_name_is_foreign(const struct zrndv_name *name)
{
	uint32_t ours = name->host ? this_host() : 0;

	return ours && ours != name->host;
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
		return ((const uint8_t *)addr)[0] == MAGIC && ((const uint8_t *)addr)[1] == SHORT ?
			       ZRNDV_SHORT_NAME_SIZE :
			       ZRNDV_NAME_SIZE;
	memcpy(&family, addr, sizeof(family));
	return format == FI_SOCKADDR_IN6 || (format == FI_SOCKADDR && family == AF_INET6) ?
		       sizeof(struct sockaddr_in6) :
		       sizeof(struct sockaddr_in);
}

static int read_own_format(const void *addr, size_t size, struct zrndv_name *name)
{
	struct short_name brief;

	if (size == sizeof(brief)) {
		memcpy(&brief, addr, size);
		*name = (struct zrndv_name){ MAGIC,
					     PLAIN,
					     brief.port,
					     brief.host,
					     zrndv_ip_make(AF_INET, &brief.ip),
					     .other = { brief.other } };
		memcpy(name->token, brief.token, sizeof(name->token));
		return 0;
	}
	*name = (struct zrndv_name){ 0 };
	memcpy(name, addr, size);
	if (name->version == LIST) {
		memcpy(name->other, &name->ip, sizeof(name->other));
		name->ip = zrndv_ip_make(AF_INET, &name->ip.s6_addr32[3]);
		name->version = PLAIN;
	}
	return name->magic == MAGIC && name->version == PLAIN ? 0 : -FI_EINVAL;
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
	if (format == FI_FORMAT_UNSPEC)
		return read_own_format(addr, size, name);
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
	struct zrndv_name own = *name;
	size_t size =
		format == FI_FORMAT_UNSPEC ? ZRNDV_NAME_SIZE : sockaddr_of(name, family, &sockaddr);

	if (family == AF_INET && zrndv_name_addresses(name) > 1) {
		own.version = LIST;
		memcpy(&own.ip, name->other, sizeof(name->other));
	}
	if (addr)
		memcpy(addr, format == FI_FORMAT_UNSPEC ? (const void *)&own : &sockaddr,
		       zrndv_min(len, size));
	return size;
}

bool zrndv_name_write_short(const struct zrndv_name *name, void *addr)
{
	struct short_name brief = { MAGIC,	SHORT,		name->port,
				    name->host, name->other[0], .ip = { name->ip.s6_addr32[3] } };

	if (zrndv_name_family(name) != AF_INET)
		return false;
	memcpy(brief.token, name->token, sizeof(brief.token));
	memcpy(addr, &brief, sizeof(brief));
	return true;
}

const char *zrndv_name_text_as(const struct zrndv_name *name, int family,
			       char text[ZRNDV_NAME_TEXT_MAX])
{
	bool v4 = family == AF_INET;
	char ip[INET6_ADDRSTRLEN];

	inet_ntop(family, v4 ? zrndv_ip_bytes(&name->ip) : name->ip.s6_addr, ip, sizeof(ip));
	snprintf(text, ZRNDV_NAME_TEXT_MAX, v4 ? "%s:%u" : "[%s]:%u", ip, ntohs(name->port));
	return text;
}

const char *zrndv_name_text(const struct zrndv_name *name, char text[ZRNDV_NAME_TEXT_MAX])
{
	return zrndv_name_text_as(name, zrndv_name_family(name), text);
}

static int resolve(const char *node, const char *service, int family, int flags,
		   struct zrndv_name *name)
{
	struct addrinfo hints = { .ai_flags = flags,
				  .ai_family = family,
				  .ai_socktype = SOCK_STREAM };
	struct addrinfo *found, *best;
	int err = EAI_SERVICE;

	/* getaddrinfo would wrap a larger number round. */
	if (!service || strtoul(service, NULL, 10) <= UINT16_MAX) {
		do {
			errno = 0;
			err = getaddrinfo(node, service, &hints, &found);
		} while (err && errno == EMFILE && zrndv_fd_raise_limit());
	}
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

/* The address family of an FI_ADDR_STR scheme, or -1 if its addresses are not ours. */
static int scheme_family(const char *scheme)
{
	static const struct {
		const char *scheme;
		int family;
	} schemes[] = {
		{ "fi_sockaddr_in", AF_INET }, { "fi_sockaddr_in6", AF_INET6 },
		{ "fi_sockaddr", AF_UNSPEC },  { "fi_sockaddr_ip", AF_UNSPEC },
		{ "zrndv", AF_UNSPEC },
	};

	for (size_t i = 0; i < ZRNDV_COUNT(schemes); i++)
		if (!strcasecmp(scheme, schemes[i].scheme))
			return schemes[i].family;
	return -1;
}

/*
 * Cuts up scheme://[node][:[service]][/field...][?key=value...] in place, and narrows `family`.
 * Returns NULL, or what is wrong with the text.
 */
static const char *split_uri(char *text, const char **node, const char **service, int *family)
{
	char *rest = strstr(text, "://");
	int own_family;

	*rest = '\0';
	rest += strlen("://");
	rest[strcspn(rest, "/?")] = '\0';
	own_family = scheme_family(text);
	if (own_family < 0)
		return "zrndv does not know the scheme";
	if (*family != AF_UNSPEC && own_family != AF_UNSPEC && *family != own_family)
		return "its family is not that of addr_format";
	if (own_family != AF_UNSPEC)
		*family = own_family;
	if (*rest == '[') {
		*node = strsep(&rest, "]") + 1;
		if (!rest || *strsep(&rest, ":"))
			return "the brackets are misplaced";
	} else {
		*node = strsep(&rest, ":");
	}
	if (!**node)
		*node = NULL;
	if (!rest || !*rest)
		return NULL;
	if (*service)
		return "it has a port, so the service must be NULL";
	*service = rest;
	return NULL;
}

int zrndv_name_resolve(const char *node, const char *service, int family, int flags,
		       struct zrndv_name *name)
{
	const char *host = NULL, *reason;
	char *text;
	int err = -FI_ENODATA;

	if (!node || !strstr(node, "://"))
		return resolve(node, service, family, flags, name);
	text = strdup(node);
	if (!text)
		return -FI_ENOMEM;
	reason = split_uri(text, &host, &service, &family);
	if (reason)
		zrndv_info("cannot resolve '%s': %s", node, reason);
	else
		err = resolve(host, service, family, flags, name);
	free(text);
	return err;
}
