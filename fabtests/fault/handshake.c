/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection is held up, or breaks, before both sides have finished making it. */
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "fault/traffic.h"
#include "harness/confine.h"
#include "harness/hook.h"
#include "harness/usage.h"

static enum { ACCEPT_ALL, ACCEPT_NONE, DROP_ONE } accepting;

static int choosy_accept4(int listener, struct sockaddr *addr, socklen_t *len, int flags)
{
	int fd = accepting == ACCEPT_NONE ? -1 : accept4(listener, addr, len, flags);

	if (fd >= 0 && accepting == ACCEPT_ALL)
		return fd;
	if (fd >= 0) {
		close(fd);
		accepting = ACCEPT_ALL;
	}
	errno = EAGAIN;
	return -1;
}

/*
 * Both connect at once. Rank 1 accepts rank 0's request, and its responses follow its own request,
 * which gets lost.
 */
FT_TEST(handshake, loses_one_of_two_requests)
{
	struct ft_node *node = fault_start(NULL);
	struct fault_round round = { .node = node,
				     .peer = node->peer[!ft_rank],
				     .undirected = true };

	FT_TRUE(ft_hook("accept4", choosy_accept4));
	accepting = ACCEPT_NONE;
	ft_barrier();
	fault_round_post(&round);
	FT_UNTIL(ft_path_ops(node, ft_opt.transport_name, "eager"));
	ft_barrier();
	if (ft_rank == 1) {
		accepting = ACCEPT_ALL;
		FT_UNTIL(ft_path_ops(node, ft_opt.transport_name, "atomic") == 2);
	}
	ft_barrier();
	ft_drive_for(0.02);
	if (ft_rank == 0)
		accepting = DROP_ONE;
	FT_UNTIL(fault_round_sent(&round));
	fault_round_cancel(&round);
	FT_TRUE(fault_round_finish(&round));
	ft_barrier();
	/* Sends had completed behind the lost request, so both programs have to accept the gap. */
	fault_forget(node, round.peer);
	round.peer = ft_insert(node, &node->name[!ft_rank]);
	ft_barrier();
	fault_exchange(node, round.peer, 1);
}

static int unacknowledged_ioctl(int fd, unsigned long request, int *count)
{
	int ret = ioctl(fd, request, count);

	*count += request == SIOCOUTQ && !fault_board->step;
	return ret;
}

/* A full backlog may drop a connection that its client takes for made. No send may go into it. */
FT_TEST(handshake, sends_nothing_behind_an_unacknowledged_request, .on = FT_TCP)
{
	struct ft_node *node = fault_start(NULL);
	struct ft_op op = { 0 };

	ft_barrier_idle();
	if (ft_rank == 1) {
		FT_TRUE(ft_hook("ioctl", unacknowledged_ioctl));
		FT_POST(fi_tsend(node->ep, ft_pattern(8, 1), 8, NULL, node->peer[0], 1, &op));
		ft_progress_for(0.02);
		FT_TRUE(!op.done);
	}
	ft_barrier_idle();
	if (ft_rank == 1) {
		ft_done(&op);
	} else {
		FT_TRUE(ft_hook("accept4", choosy_accept4));
		accepting = DROP_ONE;
		fault_receive(node, node->peer[1], 8, 1);
		fault_step(1);
	}
	ft_expect_path(node, "eager");
}

static time_t skipped;

static int hasty_clock_gettime(clockid_t clock, struct timespec *now)
{
	int ret = clock_gettime(clock, now);

	now->tv_sec += skipped;
	return ret;
}

static int deaf_epoll_wait(void)
{
	return 0;
}

/* The client computes for an hour between its connect and its request, so the listener hangs up. */
FT_TEST(handshake, outlasts_a_client_that_computes, .on = FT_TCP)
{
	struct ft_node *node = fault_start(NULL);
	struct ft_op op = { 0 };

	FT_TRUE(ft_hook("clock_gettime", hasty_clock_gettime));
	if (ft_rank == 1) {
		FT_TRUE(ft_hook("epoll_wait", deaf_epoll_wait));
		FT_POST(fi_tsend(node->ep, ft_pattern(8, 1), 8, NULL, node->peer[0], 1, &op));
		ft_hook("epoll_wait", epoll_wait);
	}
	ft_barrier_idle();
	while (ft_rank == 0 && !ft_event(node, "peer_refused")) {
		ft_drive_for(0.001);
		skipped += 3600;
	}
	ft_barrier_idle();
	if (ft_rank == 1) {
		skipped = 3600;
		ft_done(&op);
	} else {
		fault_receive(node, node->peer[1], 8, 1);
	}
	ft_expect_path(node, "eager");
}

/* The kernel lets a user have RLIMIT_NOFILE descriptors in sockets' queues. These use that up. */
static void fill_queues(int pair[2])
{
	int fds[64] = { 0 };
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(fds))];
	} rights = { .header = { CMSG_LEN(sizeof(fds)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr msg = { .msg_control = &rights, .msg_controllen = sizeof(rights) };

	FT_SYS(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair));
	for (size_t i = 0; i < FT_COUNT(fds); i++)
		fds[i] = STDERR_FILENO;
	memcpy(CMSG_DATA(&rights.header), fds, sizeof(fds));
	while (sendmsg(pair[0], &msg, 0) >= 0)
		;
	if (errno != ETOOMANYREFS)
		ft_skip("descriptors in flight have no limit here: %s", strerror(errno));
}

static void wait_for_room_in_flight(int clogged_rank)
{
	struct ft_op op = { 0 };
	struct ft_node *node;
	int pair[2] = { -1, -1 };

	/* Root is exempt, but not in a user namespace. */
	if (ft_rank == clogged_rank) {
		ft_unshare(0);
		FT_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 256, 256 }));
	}
	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "10ms", true);
	node = fault_start(NULL);
	if (ft_rank == clogged_rank)
		fill_queues(pair);
	ft_barrier();
	if (ft_rank == 1)
		FT_POST(fi_tsend(node->ep, ft_pattern(8, 1), 8, NULL, node->peer[0], 1, &op));
	ft_barrier();
	ft_drive_for(0.8);
	if (ft_rank == clogged_rank) {
		while (!ft_output_count("RLIMIT_NOFILE"))
			ft_drive_for(0.01);
		FT_EQ(ft_output_count("RLIMIT_NOFILE"), 1);
		close(pair[0]);
		close(pair[1]);
	}
	if (ft_rank == 1)
		ft_done(&op);
	else
		fault_receive(node, node->peer[1], 8, 1);
	fault_exchange(node, node->peer[!ft_rank], 0);
	fault_expect_paths(node);
}

FT_TEST(handshake, waits_to_pass_the_clients_descriptors, .on = FT_SHM)
{
	wait_for_room_in_flight(1);
}

FT_TEST(handshake, waits_to_pass_the_listeners_descriptors, .on = FT_SHM)
{
	wait_for_room_in_flight(0);
}

static int slow_close(int fd)
{
	struct stat stat;

	while (!fault_board->step && !fstat(fd, &stat) && S_ISSOCK(stat.st_mode))
		ft_sleep(0.001);
	return close(fd);
}

/* The client has filled chunks for a listener that will never read them, and is still there. */
FT_TEST(handshake, refused_keeps_no_shared_memory, .ranks = 3, .on = FT_SHM)
{
	enum { CLIENT, FRIEND, REFUSER };
	struct ft_op op = { 0 };
	struct ft_node *node;

	if (ft_rank == REFUSER)
		setenv("FI_ZRNDV_AUTH_KEY", "another", true);
	node = fault_start(NULL);
	if (ft_rank == REFUSER)
		FT_TRUE(ft_hook("close", slow_close));
	else
		fault_connect(node, node->peer[!ft_rank]);
	ft_barrier();
	if (ft_rank == CLIENT) {
		FT_POST(fi_write(node->ep, ft_alloc(20000), 20000, NULL, node->peer[REFUSER], 0, 0,
				 &op));
		ft_failed(&op, FI_EACCES);
		fault_step(1);
	}
	/* The refuser is in the first already, and reaches the second once its close is over. */
	ft_barrier();
	ft_barrier();
	if (ft_rank != CLIENT)
		return;
	ft_kill(FRIEND);
	FT_UNTIL(ft_event(node, "peer_lost"));
	/* The endpoint's own. */
	FT_EQ(ft_segments(NULL), 1);
	ft_expect_path(node, "eager");
}
