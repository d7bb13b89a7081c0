/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's name, and its conversion to and from libfabric's address formats and text.
 *
 * A name is the IP address and port of the endpoint's listener. In zrndv's own format it may also
 * have a token: a random secret that a peer must present in order to connect. A name that comes
 * from a sockaddr, or from a host and a service, has none, and still means the same endpoint.
 *
 * An IPv4 name in that format may also list other addresses at which the same port listens, for a
 * peer that cannot reach the first. zrndv_wire(7) has the layouts that programs exchange.
 */
#ifndef ZRNDV_CM_NAME_H
#define ZRNDV_CM_NAME_H

#include "cm/ip.h"

enum { ZRNDV_TOKEN_SIZE = 16, ZRNDV_NAME_TEXT_MAX = 72, ZRNDV_OTHER_ADDRESSES_MAX = 3 };
/* The sizes of a name as programs see it under FI_FORMAT_UNSPEC. */
enum { ZRNDV_NAME_SIZE = 40, ZRNDV_SHORT_NAME_SIZE = 32 };

/* A name as the provider keeps it, and as the handshake carries it. */
struct zrndv_name {
	uint8_t magic, version;
	in_port_t port; /* in network byte order */
	uint32_t host;	/* see zrndv_name_set_host; 0 if it is not known */
	struct in6_addr ip;
	uint8_t token[ZRNDV_TOKEN_SIZE]; /* zero if there is none, or it is not known */
	/* Best first, and then zeros. They play no part in comparing names. */
	struct in_addr other[ZRNDV_OTHER_ADDRESSES_MAX];
	uint8_t context; /* which worker of a scalable endpoint; programs see only the first */
	uint8_t reserved[3];
};

union zrndv_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* A name with no token and no `host`. */
struct zrndv_name zrndv_name_make(const struct in6_addr *ip, in_port_t port);
int zrndv_name_family(const struct zrndv_name *name);
bool zrndv_name_has_token(const struct zrndv_name *name);
/* How many addresses the name has, and the name with its i-th address in place of the first. */
size_t zrndv_name_addresses(const struct zrndv_name *name);
struct zrndv_name zrndv_name_at(const struct zrndv_name *name, size_t i);
/* Whether the first IP addresses, the ports and the contexts are equal. */
bool zrndv_name_same_port(const struct zrndv_name *a, const struct zrndv_name *b);
/* The same, and the tokens are equal too unless one of the names has none. */
bool zrndv_name_same(const struct zrndv_name *a, const struct zrndv_name *b);

/*
 * Sets `host` in our own name to a hash of this boot and network namespace. By it a peer can tell
 * that we are on another host, even if it has the same IP address itself. A name with neither a
 * token nor a loopback address gets 0, since a program may keep such a name across a reboot.
 */
void zrndv_name_set_host(struct zrndv_name *name);
/* True only if the name is certain to come from another host or network namespace. */
bool zrndv_name_is_foreign(const struct zrndv_name *name);

socklen_t zrndv_name_sockaddr(const struct zrndv_name *name, union zrndv_sockaddr *addr);

/*
 * The size of the address at `addr`. Here and below `format` is an addr_format of libfabric's, and
 * FI_FORMAT_UNSPEC stands for zrndv's own format.
 */
size_t zrndv_name_size(uint32_t format, const void *addr);
/* Reads at most `len` bytes. -FI_EINVAL if they are not a name in that format. */
int zrndv_name_read(uint32_t format, const void *addr, size_t len, struct zrndv_name *name);
/* Writes as much as fits in `len` bytes, and returns the whole size. */
size_t zrndv_name_write(uint32_t format, const struct zrndv_name *name, void *addr, size_t len);
/*
 * Writes the short form of zrndv's own format, which keeps the whole token but only one other
 * address. False for an IPv6 name, which has no such form.
 */
bool zrndv_name_write_short(const struct zrndv_name *name, void *addr);

/* Writes ADDRESS:PORT to `text` and returns it. The token is a secret, and is never shown. */
const char *zrndv_name_text(const struct zrndv_name *name, char text[ZRNDV_NAME_TEXT_MAX]);
/* `family` is the name's own, or AF_INET6 to show an IPv4 address in its mapped form. */
const char *zrndv_name_text_as(const struct zrndv_name *name, int family,
			       char text[ZRNDV_NAME_TEXT_MAX]);

/*
 * `node` is a host, or an FI_ADDR_STR string such as fi_sockaddr_in://192.0.2.1:4711. `flags` are
 * getaddrinfo's. Prefers IPv4 if `family` is AF_UNSPEC. -FI_ENODATA if there is no such address.
 */
int zrndv_name_resolve(const char *node, const char *service, int family, int flags,
		       struct zrndv_name *name);

#endif
