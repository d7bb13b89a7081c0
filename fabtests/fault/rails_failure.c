/* SPDX-License-Identifier: BSD-2-Clause */
/* A TCP rail that fails, or whose peer does. */
#include <arpa/inet.h>

#include "fault/cables.h"
#include "harness/confine.h"
#include "harness/usage.h"
#include "harness/watch.h"

static void pull_cable(void)
{
	ft_ip("link set cable1 down");
}

static void drop_on_cable(void)
{
	fault_silence_cable(1);
}

static void reset_if_on_cable(int fd)
{
	struct sockaddr_in peer = { 0 };

	if (!getpeername(fd, (void *)&peer, &(socklen_t){ sizeof(peer) }) &&
	    peer.sin_family == AF_INET &&
	    peer.sin_addr.s_addr == inet_addr(ft_rank ? "198.18.1.1" : "198.18.1.2"))
		FT_SYS(connect(fd, &(struct sockaddr){ .sa_family = AF_UNSPEC },
			       sizeof(struct sockaddr)));
}

static void reset_socket(void)
{
	ft_descriptors(reset_if_on_cable);
}

/* Rank `by` breaks rail 1 in the middle of a write from rank 0, which a send follows. */
static struct ft_node *outlast(void (*fault)(void), int by)
{
	struct ft_node *node;

	fault_make_cables(2, "cable0,cable1");
	fault_limit_rate(0, 400);
	fault_limit_rate(1, 400);
	node = fault_start_with_rails(1, NULL);
	ft_write_watched(node, HUGE, ft_is(by) ? fault : NULL);
	FT_UNTIL(ft_event(node, "rail_lost"));
	FT_TRUE(ft_rank || ft_event(node, "rail_resent"));
	USABLE(node);
	FT_EQ(ft_event(node, "peer_lost"), 0);
	ft_expect_path(node, "copy");
	return node;
}

FT_TEST(rails, outlast_a_pulled_cable_and_come_back, .on = FT_TCP)
{
	struct ft_node *node = outlast(pull_cable, 0);

	ft_ip("link set cable1 up");
	FT_UNTIL(ft_event(node, "rail_opened") == 2);
	ft_barrier();
	FT_TRUE(fault_bulk_percentage(node, HUGE / 4) || ft_rank);
}

/* Only acknowledgements are lost, so the sender stalls within a stripe, and repeats all of it. */
FT_TEST(rails, outlast_silence, .on = FT_TCP)
{
	outlast(drop_on_cable, 1);
}

FT_TEST(rails, outlast_a_reset, .on = FT_TCP)
{
	outlast(reset_socket, 1);
}

FT_TEST(rails, start_while_one_is_down, .on = FT_TCP)
{
	struct ft_node *node;

	fault_make_cables(3, "cable0,cable1,cable2");
	ft_ip("link set cable1 down");
	node = fault_start_with_rails(1, NULL);
	FT_TRUE(fault_bulk_percentage(node, 4 * LARGE) || ft_rank);
}

FT_TEST(rails, end_with_their_peer, .on = FT_TCP)
{
	struct ft_node *node;
	struct xfer *recv;

	fault_make_cables(2, "cable0,cable1");
	fault_limit_rate(0, 100);
	fault_limit_rate(1, 100);
	node = fault_start_with_rails(1, NULL);
	SEND(node, .len = HUGE);
	recv = RECV(node, .len = HUGE);
	if (ft_is(0)) {
		FT_UNTIL(ft_event(node, "rail_bytes") > FT_MIB);
		ft_kill(0);
	}
	ft_failed(&recv->op, FI_ECONNRESET);
}
