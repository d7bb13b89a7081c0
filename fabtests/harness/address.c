/* SPDX-License-Identifier: BSD-2-Clause */
/* Each rank's interface and address, and ports for servers. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>

#include "harness/board.h"
#include "harness/data.h"

enum { SERVICE_MAX = 8 };

const char *ft_iface(int rank)
{
	static char name[IF_NAMESIZE];
	const char *at = ft_opt.ifaces;

	while (rank--)
		at = strchr(at, ',') ? strchr(at, ',') + 1 : ft_opt.ifaces;
	snprintf(name, sizeof(name), "%.*s", (int)strcspn(at, ","), at);
	return name;
}

const char *ft_host(int rank)
{
	static char text[INET_ADDRSTRLEN];
	const char *name = ft_iface(rank);
	struct ifaddrs *all, *one;

	if (getifaddrs(&all))
		ft_fail("getifaddrs: %s", strerror(errno));
	for (one = all; one; one = one->ifa_next)
		if (one->ifa_addr && one->ifa_addr->sa_family == AF_INET &&
		    !strcmp(one->ifa_name, name))
			break;
	if (!one)
		ft_fail("%s has no IPv4 address", name);
	inet_ntop(AF_INET, &((struct sockaddr_in *)one->ifa_addr)->sin_addr, text, sizeof(text));
	freeifaddrs(all);
	return text;
}

/*
 * Binding reserves the port. Since we do not listen, an endpoint can still bind it with
 * SO_REUSEADDR.
 */
static unsigned int hold_port(void)
{
	struct sockaddr_in addr = { .sin_family = AF_INET };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
	socklen_t len = sizeof(addr);

	inet_pton(AF_INET, ft_host(0), &addr.sin_addr);
	if (fd < 0 || bind(fd, (struct sockaddr *)&addr, len) ||
	    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    getsockname(fd, (struct sockaddr *)&addr, &len))
		ft_fail("cannot reserve a port: %s", strerror(errno));
	return ntohs(addr.sin_port);
}

const char *ft_service(void)
{
	char mine[SERVICE_MAX] = "", *all = ft_alloc(ft_ranks * sizeof(mine));

	if (ft_rank == 0)
		snprintf(mine, sizeof(mine), "%u", hold_port());
	ft_allgather(mine, sizeof(mine), all);
	return all;
}
