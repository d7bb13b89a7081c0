/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's name: its listener's address and a token, in each format that users may ask for. */
#ifndef ZRNDV_CM_NAME_H
#define ZRNDV_CM_NAME_H

#include "cm/ip.h"

enum { ZRNDV_TOKEN_SIZE = 16, ZRNDV_NAME_TEXT_MAX = 72 };

/* As fi_getname gives it by default. */
struct zrndv_name {
	uint8_t magic, version;
	in_port_t port;
	uint32_t reserved;
	struct in6_addr ip;
	uint8_t token[ZRNDV_TOKEN_SIZE]; /* zero if there is none, or it is not known */
};

union zrndv_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

struct zrndv_name zrndv_name_make(const struct in6_addr *ip, in_port_t port);
int zrndv_name_family(const struct zrndv_name *name);
bool zrndv_name_has_token(const struct zrndv_name *name);
bool zrndv_name_same_port(const struct zrndv_name *a, const struct zrndv_name *b);
/* The same address and port, and no two different tokens. */
bool zrndv_name_same(const struct zrndv_name *a, const struct zrndv_name *b);

socklen_t zrndv_name_sockaddr(const struct zrndv_name *name, union zrndv_sockaddr *addr);

/* `format` is one of libfabric's; FI_FORMAT_UNSPEC stands for our own. */
size_t zrndv_name_size(uint32_t format, const void *addr);
/* Reads at most `len` bytes. -FI_EINVAL if they are not a name in that format. */
int zrndv_name_read(uint32_t format, const void *addr, size_t len, struct zrndv_name *name);
/* Writes as much as fits in `len` bytes, and returns the whole size. */
size_t zrndv_name_write(uint32_t format, const struct zrndv_name *name, void *addr, size_t len);

/* Address and port, never the token. */
const char *zrndv_name_text(const struct zrndv_name *name, char text[ZRNDV_NAME_TEXT_MAX]);

/* `flags` are getaddrinfo's. Prefers IPv4 if the family is open. -FI_ENODATA if there is none. */
int zrndv_name_resolve(const char *node, const char *service, int family, int flags,
		       struct zrndv_name *name);

#endif
