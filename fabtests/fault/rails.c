/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening TCP rails between two hosts, and striping over them. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fault/cables.h"
#include "fault/traffic.h"
#include "harness/confine.h"
#include "harness/scalable.h"
#include "harness/usage.h"

FT_TEST(rails, carry_every_kind_of_transfer, .on = FT_TCP)
{
	struct ft_node *node;
	void *window;

	fault_make_cables(4, " CABLE0, cable1,198.18.2.0/24 ,cable3,");
	node = fault_start_with_rails(3, &(struct ft_setup){ .waiting = FT_IN_POLL });
	window = xfer_window(node, 4 * LARGE);
	for (int from = 0; from < 2; from++) {
		uint64_t before = ft_event(node, "rail_bytes");
		struct xfer *send =
			SEND(node, .from = from, .to = !from, .len = 4 * LARGE, .form = VECTOR);

		DELIVERED(send,
			  RECV(node, .from = from, .to = !from, .len = 3 * LARGE, .form = VECTOR));
		DONE(WRITE(node, .from = from, .to = !from, .len = 4 * LARGE, .key = KEY,
			   .seed = 7));
		READ_AS(READ(node, .from = from, .to = !from, .len = 4 * LARGE, .key = KEY), 7);
		ft_barrier();
		FT_TRUE(ft_event(node, "rail_bytes") > before);
	}
	ft_verify(window, 4 * LARGE, 7);
	ft_expect_path(node, "copy");
	FT_EQ(ft_event(node, "rail_lost"), 0);
}

FT_TEST(rails, share_by_speed, .on = FT_TCP)
{
	static const struct {
		int megabits[2];
		uint64_t least, most;
	} cases[] = { { { 200, 200 }, 40, 60 },
		      { { 100, 300 }, 65, 85 },
		      { { 300, 100 }, 15, 35 } };
	struct ft_node *node;

	fault_make_cables(2, "cable0,cable1");
	node = fault_start_with_rails(1, &(struct ft_setup){ .waiting = FT_IN_POLL });
	for (size_t i = 0; i < FT_COUNT(cases); i++) {
		uint64_t share;

		fault_limit_rate(0, cases[i].megabits[0]);
		fault_limit_rate(1, cases[i].megabits[1]);
		ft_barrier();
		share = fault_bulk_percentage(node, HUGE);
		FT_CHECK(ft_rank || (cases[i].least <= share && share <= cases[i].most),
			 "case %zu: rail 1 carried %d%%", i, (int)share);
	}
}

/* Receipts then share rail 0 with the peer's own stripes, and several transfers share the rails. */
FT_TEST(rails, share_by_speed_in_an_exchange, .on = FT_TCP)
{
	enum { COUNT = 8, LEN = 2 * FT_MIB };
	struct xfer *send[2 * COUNT], *recv[2 * COUNT];
	struct ft_node *node;
	uint64_t share;

	fault_make_cables(2, "cable0,cable1");
	fault_limit_rate(0, 100);
	fault_limit_rate(1, 300);
	node = fault_start_with_rails(1, &(struct ft_setup){ .waiting = FT_IN_POLL });
	for (int i = 0; i < 2 * COUNT; i++) {
		recv[i] = RECV(node, .from = i % 2, .to = !(i % 2), .len = LEN);
		send[i] = SEND(node, .from = i % 2, .to = !(i % 2), .len = LEN);
	}
	for (int i = 0; i < 2 * COUNT; i++)
		DELIVERED(send[i], recv[i]);
	share = ft_event(node, "rail_bytes") * 100 / COUNT / LEN;
	FT_CHECK(share >= 50 && share <= 90, "rail 1 carried %d%%", (int)share);
}

/* Collective: the seconds that 64 MiB take on a new connection, in so many messages. */
static double time_messages(const char *choice, size_t count, bool both_ways)
{
	const size_t total = 64 * FT_MIB, len = total / count;
	char *out = ft_pattern(total, 1), *in = ft_alloc(total);
	struct ft_op *send = ft_zeroed(count * sizeof(*send)),
		     *recv = ft_zeroed(count * sizeof(*recv));
	bool sends = both_ways || ft_is(0), receives = both_ways || ft_is(1);
	struct ft_node *node;
	double seconds;

	setenv("FI_ZRNDV_IFACE", choice, true);
	node = fault_start_with_rails(strchr(choice, ',') != NULL,
				      &(struct ft_setup){ .waiting = FT_IN_POLL });
	seconds = ft_now();
	for (size_t i = 0; i < count && receives; i++)
		FT_POST(fi_recv(node->ep, in + i * len, len, NULL, node->peer[!ft_rank], &recv[i]));
	for (size_t i = 0; i < count && sends; i++)
		FT_POST(fi_send(node->ep, out + i * len, len, NULL, node->peer[!ft_rank],
				&send[i]));
	for (size_t i = 0; i < count && receives; i++)
		ft_done(&recv[i]);
	seconds = ft_now() - seconds;
	for (size_t i = 0; i < count && sends; i++)
		ft_done(&send[i]);
	ft_barrier();
	ft_verify(in, receives ? total : 0, 1);
	ft_expect_path(node, "copy");
	ft_close(node);
	ft_free(out);
	ft_free(in);
	return seconds;
}

/* Prints the figures of zrndv_rails(7) under --verbose. It checks the data, and not the times. */
FT_TEST(rails, figures, .on = FT_TCP, .by_name = true)
{
	static const struct {
		int megabits[2];
		size_t count;
		bool both_ways;
	} cases[] = { { { 1000, 1000 }, 1, false },
		      { { 300, 900 }, 1, false },
		      { { 900, 300 }, 1, false },
		      { { 1000, 1000 }, 16, true },
		      { { 300, 900 }, 16, true } };

	fault_make_cables(2, "");
	for (size_t i = 0; i < FT_COUNT(cases); i++) {
		const int *megabits = cases[i].megabits;
		double one, both;

		fault_limit_rate(0, megabits[0]);
		fault_limit_rate(1, megabits[1]);
		one = time_messages(megabits[0] >= megabits[1] ? "cable0" : "cable1",
				    cases[i].count, cases[i].both_ways);
		both = time_messages("cable0,cable1", cases[i].count, cases[i].both_ways);
		if (ft_is(1))
			printf("%d and %d Mbit/s, %zu %s: %.0f ms on the faster, %.0f ms on both, "
			       "%.2f times\n",
			       megabits[0], megabits[1], cases[i].count,
			       cases[i].both_ways ? "each way" : "one way", one * 1e3, both * 1e3,
			       one / both);
	}
}

/* The sender's first operation is a large one, so the rail is opened while rail 0 is full. */
FT_TEST(rails, open_during_the_first_transfer, .on = FT_TCP)
{
	fault_make_cables(2, "cable0,cable1");
	fault_limit_rate(0, 200);
	fault_limit_rate(1, 200);
	/* Which side leads is random. */
	for (int round = 0; round < 3; round++) {
		struct ft_node *node = ft_start(&(struct ft_setup){ .waiting = FT_IN_POLL });

		FT_TRUE(fault_bulk_percentage(node, HUGE / 2) >= (ft_rank ? 0 : 25));
		ft_barrier();
		ft_close(node);
	}
}

FT_TEST(rails, are_declined_by_a_peer_with_fewer, .on = FT_TCP)
{
	fault_make_cables(3, "");
	for (int round = 0; round < 4; round++) {
		struct ft_node *node;

		setenv("FI_ZRNDV_IFACE",
		       ft_rank != round % 2 ? "cable0,cable1,cable2" :
		       round < 2	    ? "cable0" :
					      "cable0,cable1",
		       true);
		node = fault_start_with_rails(round >= 2, NULL);
		FT_EQ(fault_bulk_percentage(node, 4 * LARGE) > 0, round >= 2 && !ft_rank);
		FT_EQ(ft_event(node, "rail_opened"), round >= 2);
		ft_barrier();
		ft_close(node);
	}
}

/* Rails need nothing of the name, which here has no room for a second address. */
FT_TEST(rails, serve_an_ipv6_sockaddr, .on = FT_TCP)
{
	struct ft_setup setup = { .hints = ft_hints() };

	if (access("/proc/net/if_inet6", F_OK))
		ft_skip("the kernel has no IPv6");
	fault_make_cables(2, "cable0,cable1");
	for (int i = 0; i < 2; i++)
		ft_ip("address add 2001:db8:%d::%d/64 dev cable%d nodad", i, ft_rank + 1, i);
	ft_barrier();
	setup.hints->addr_format = FI_SOCKADDR_IN6;
	FT_TRUE(fault_bulk_percentage(fault_start_with_rails(1, &setup), 4 * LARGE) || ft_rank);
}

/* A join arrives at the endpoint's one port, and must find the context that it is for. */
FT_TEST(rails, serve_each_context_of_a_scalable_endpoint, .on = FT_TCP)
{
	struct ft_scalable *scalable;

	fault_make_cables(2, "cable0,cable1");
	scalable = ft_scalable_start(NULL, 3);
	for (int i = 0; i < 3; i++) {
		struct ft_node *tx = scalable->tx[i];
		uint64_t before = ft_event(tx, "rail_bytes");
		struct xfer *send = SEND(tx, .len = SMALL);

		DELIVERED(send, RECV(scalable->rx[i], .len = SMALL));
		FT_UNTIL(ft_event(tx, "rail_opened"));
		ft_barrier();
		send = SEND(tx, .len = 4 * LARGE);
		DELIVERED(send, RECV(scalable->rx[i], .len = 4 * LARGE));
		FT_TRUE(ft_rank || ft_event(tx, "rail_bytes") > before);
	}
	ft_scalable_close(scalable, false);
}

/* Their sockets are never parked, so a connect that waited for them to close would wait for ever.
 */
FT_TEST(rails, hold_no_connect_back_when_descriptors_are_short, .on = FT_TCP, .seconds = 20)
{
	enum { WITH_RAILS = 3, PEERS = 6, SPARE = 3 };
	struct ft_node *node = NULL;

	fault_make_cables(4, "cable0,cable1,cable2,cable3");
	for (uint64_t i = 0; i < PEERS; i++) {
		struct ft_name mine, names[2];

		/* Rank 0 has one endpoint, and rank 1 a new one each time. */
		node = ft_is(0) && node ? node : ft_open(NULL);
		mine = ft_name_of(node);
		ft_allgather(&mine, sizeof(mine), names);
		if (ft_is(0) && i == WITH_RAILS) {
			rlim_t limit = ft_usage().descriptors + SPARE;

			FT_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit, limit }));
		}
		if (ft_is(0))
			fault_send(node, ft_insert(node, &names[1]), 8, i);
		else
			fault_receive(node, FI_ADDR_UNSPEC, 8, i);
		if (ft_is(0) && i < WITH_RAILS)
			FT_UNTIL(ft_event(node, "rail_opened") == 3 * (i + 1));
		ft_barrier();
	}
	FT_TRUE(ft_rank || ft_event(node, "parked"));
	ft_expect_path(node, "eager");
	ft_barrier();
}

/* ---- Traffic class ---- */

static int class_wanted;
static size_t classed;

static void check_class(int fd)
{
	struct sockaddr_in peer = { 0 };
	int class = 0;

	if (getpeername(fd, (void *)&peer, &(socklen_t){ sizeof(peer) }) ||
	    peer.sin_family != AF_INET)
		return;
	FT_SYS(getsockopt(fd, IPPROTO_IP, IP_TOS, &class, &(socklen_t){ sizeof(class) }));
	FT_EQ(class >> 2, class_wanted);
	classed++;
}

/* Both the sockets that connect and those that are accepted, on both rails. */
FT_TEST(rails, have_the_traffic_class, .on = FT_TCP)
{
	struct fi_info *hints = ft_hints(), *none;

	fault_make_cables(2, "cable0,cable1");
	hints->tx_attr->tclass = FI_TC_LABEL + 99;
	FT_RET(fi_getinfo(FT_API, NULL, NULL, 0, hints, &none), -FI_ENODATA);
	fi_freeinfo(hints);
	for (int round = 0; round < 2; round++) {
		struct ft_setup setup = { .hints = ft_hints() };
		struct ft_node *node;

		setup.hints->domain_attr->tclass = fi_tc_dscp_set(10);
		setup.hints->tx_attr->tclass = round ? fi_tc_dscp_set(26) : FI_TC_UNSPEC;
		class_wanted = round ? 26 : 10;
		node = fault_start_with_rails(1, &setup);
		classed = 0;
		ft_descriptors(check_class);
		FT_EQ(classed, 2);
		ft_barrier();
		ft_close(node);
	}
}
