/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes hosts out of network namespaces, joins them by a veth pair, and breaks their connections.
 */
#include "fault/network.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "harness/confine.h"
#include "harness/usage.h"

void fault_make_hosts(void)
{
	char path[64];
	int fd;

	if (ft_rank == 0)
		ft_unshare(CLONE_NEWNET);
	ft_barrier();
	if (ft_rank) {
		snprintf(path, sizeof(path), "/proc/%d/ns/user", ft_pid(0));
		FT_SYS(fd = open(path, O_RDONLY | O_CLOEXEC));
		FT_SYS(setns(fd, CLONE_NEWUSER));
		FT_SYS(unshare(CLONE_NEWNET));
		close(fd);
	}
	ft_ip("link set lo up");
	ft_barrier();
}

void fault_make_two_hosts(void)
{
	fault_make_hosts();
	if (ft_rank == 1)
		ft_ip("link add cable type veth peer name cable netns %d", ft_pid(0));
	ft_barrier();
	if (ft_rank < 2) {
		ft_ip("address add 192.0.2.%d/24 dev cable", ft_rank + 1);
		ft_ip("link set cable up");
		setenv("FI_ZRNDV_IFACE", "cable", true);
	}
	ft_await_links();
}

/* The packets go to a hardware address that nobody has. */
void fault_drop_packets(bool drop)
{
	if (drop)
		ft_ip("neighbour replace 192.0.2.%d lladdr 02:00:00:00:00:99 dev cable",
		      2 - ft_rank);
	else
		ft_ip("neighbour delete 192.0.2.%d dev cable", 2 - ft_rank);
}

static size_t resets;

static void reset_if_connected(int fd)
{
	union {
		struct sockaddr any;
		struct sockaddr_un un;
	} ours = { 0 }, theirs = { 0 };

	if (fd <= STDERR_FILENO || getpeername(fd, &theirs.any, &(socklen_t){ sizeof(theirs) }) ||
	    getsockname(fd, &ours.any, &(socklen_t){ sizeof(ours) }))
		return;
	if (ours.any.sa_family != AF_UNIX)
		resets += !connect(fd, &(struct sockaddr){ .sa_family = AF_UNSPEC },
				   sizeof(struct sockaddr));
	else if (!memcmp(ours.un.sun_path, "\0zrndv/", 7) ||
		 !memcmp(theirs.un.sun_path, "\0zrndv/", 7))
		resets += !shutdown(fd, SHUT_RDWR);
}

size_t fault_reset_connections(void)
{
	resets = 0;
	ft_descriptors(reset_if_connected);
	return resets;
}

int fault_accept_nothing(void)
{
	errno = EAGAIN;
	return -1;
}
