/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the local listener that serves a name. */
#include "cm/local.h"

#include "base/fd.h"
#include "cm/route.h"

static int connect_local(const struct zrndv_name *name)
{
	struct sockaddr_un addr;
	socklen_t len = zrndv_local_sockaddr(name, &addr);
	int fd = zrndv_socket(AF_UNIX), err;

	if (fd < 0 || !connect(fd, (struct sockaddr *)&addr, len))
		return fd;
	err = -errno;
	zrndv_fd_close(&fd);
	return err;
}

/*
 * A worker that listens on every address has its local socket under the wildcard address. It serves
 * `name` only if that is one of this host's addresses.
 */
static int connect_wildcard(const struct zrndv_name *name)
{
	struct zrndv_name any = *name;
	struct zrndv_route route;
	int fd = -FI_ECONNREFUSED;

	if (zrndv_route_find(&name->ip, &route) || !route.local)
		return fd;
	if (zrndv_name_family(name) == AF_INET) {
		any.ip = zrndv_ip_wildcard(AF_INET);
		fd = connect_local(&any);
	}
	any.ip = zrndv_ip_wildcard(AF_INET6);
	return fd == -FI_ECONNREFUSED ? connect_local(&any) : fd;
}

static int connect_any(const struct zrndv_name *name)
{
	int fd = connect_local(name);

	return fd == -FI_ECONNREFUSED ? connect_wildcard(name) : fd;
}

int zrndv_local_connect(const struct zrndv_name *name)
{
	struct zrndv_name first = *name;
	int fd = connect_any(name);

	/* The endpoint may lack that context, which its first worker can tell us. */
	first.context = 0;
	return fd == -FI_ECONNREFUSED && name->context ? connect_any(&first) : fd;
}
