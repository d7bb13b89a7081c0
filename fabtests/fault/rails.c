/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two hosts with several cables between them: striping over TCP rails, a rail's failure, and the
 * choice among a host's interfaces and addresses. Cable N joins 198.18.N.1 and 198.18.N.2.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fault/network.h"
#include "fault/traffic.h"
#include "harness/confine.h"
#include "harness/scalable.h"
#include "harness/usage.h"
#include "harness/watch.h"

#define HUGE (16 * FT_MIB)

static void make_cables(int count, const char *choice)
{
	fault_make_hosts();
	for (int i = 0; i < count && ft_rank == 1; i++)
		ft_ip("link add cable%d type veth peer name cable%d netns %d", i, i, ft_pid(0));
	ft_barrier();
	for (int i = 0; i < count; i++) {
		ft_ip("address add 198.18.%d.%d/24 dev cable%d", i, ft_rank + 1, i);
		ft_ip("link set cable%d up", i);
	}
	setenv("FI_ZRNDV_IFACE", choice, true);
	ft_await_links();
}

static void limit_rate(int cable, int megabits)
{
	char command[128];

	snprintf(command, sizeof(command),
		 "tc qdisc replace dev cable%d root tbf rate %dmbit burst 128kb latency 50ms",
		 cable, megabits);
	if (system(command)) /* NOLINT(cert-env33-c): the command is our own */
		ft_skip("`%s` failed", command);
}

/* What this rank sends on the cable goes to a hardware address that nobody has. */
static void drop_packets(int cable)
{
	ft_ip("neighbour replace 198.18.%d.%d lladdr 02:00:00:00:00:99 dev cable%d", cable,
	      2 - ft_rank, cable);
}

static struct ft_node *start_with_rails(uint64_t bulk_rails, const struct ft_setup *setup)
{
	struct ft_node *node = ft_start(setup);
	struct xfer *send = SEND(node, .len = SMALL);

	DELIVERED(send, RECV(node, .len = SMALL));
	FT_UNTIL(ft_event(node, "rail_opened") == bulk_rails);
	ft_barrier();
	return node;
}

/* Collective: sends a message from rank 0, which learns the percentage that bulk rails carried. */
static uint64_t bulk_percentage(struct ft_node *node, size_t len)
{
	uint64_t before = ft_event(node, "rail_bytes");
	struct xfer *send = SEND(node, .len = len);

	DELIVERED(send, RECV(node, .len = len));
	return (ft_event(node, "rail_bytes") - before) * 100 / len;
}

FT_TEST(rails, carry_every_kind_of_transfer, .on = FT_TCP)
{
	struct ft_node *node;
	void *window;

	make_cables(4, " CABLE0, cable1,198.18.2.0/24 ,cable3,");
	node = start_with_rails(3, &(struct ft_setup){ .waiting = FT_IN_POLL });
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

	make_cables(2, "cable0,cable1");
	node = start_with_rails(1, &(struct ft_setup){ .waiting = FT_IN_POLL });
	for (size_t i = 0; i < FT_COUNT(cases); i++) {
		uint64_t share;

		limit_rate(0, cases[i].megabits[0]);
		limit_rate(1, cases[i].megabits[1]);
		ft_barrier();
		share = bulk_percentage(node, HUGE);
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

	make_cables(2, "cable0,cable1");
	limit_rate(0, 100);
	limit_rate(1, 300);
	node = start_with_rails(1, &(struct ft_setup){ .waiting = FT_IN_POLL });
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
	node = start_with_rails(strchr(choice, ',') != NULL,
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

	make_cables(2, "");
	for (size_t i = 0; i < FT_COUNT(cases); i++) {
		const int *megabits = cases[i].megabits;
		double one, both;

		limit_rate(0, megabits[0]);
		limit_rate(1, megabits[1]);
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
	make_cables(2, "cable0,cable1");
	limit_rate(0, 200);
	limit_rate(1, 200);
	/* Which side leads is random. */
	for (int round = 0; round < 3; round++) {
		struct ft_node *node = ft_start(&(struct ft_setup){ .waiting = FT_IN_POLL });

		FT_TRUE(bulk_percentage(node, HUGE / 2) >= (ft_rank ? 0 : 25));
		ft_barrier();
		ft_close(node);
	}
}

FT_TEST(rails, are_declined_by_a_peer_with_fewer, .on = FT_TCP)
{
	make_cables(3, "");
	for (int round = 0; round < 4; round++) {
		struct ft_node *node;

		setenv("FI_ZRNDV_IFACE",
		       ft_rank != round % 2 ? "cable0,cable1,cable2" :
		       round < 2	    ? "cable0" :
					      "cable0,cable1",
		       true);
		node = start_with_rails(round >= 2, NULL);
		FT_EQ(bulk_percentage(node, 4 * LARGE) > 0, round >= 2 && !ft_rank);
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
	make_cables(2, "cable0,cable1");
	for (int i = 0; i < 2; i++)
		ft_ip("address add 2001:db8:%d::%d/64 dev cable%d nodad", i, ft_rank + 1, i);
	ft_barrier();
	setup.hints->addr_format = FI_SOCKADDR_IN6;
	FT_TRUE(bulk_percentage(start_with_rails(1, &setup), 4 * LARGE) || ft_rank);
}

/* A join arrives at the endpoint's one port, and must find the context that it is for. */
FT_TEST(rails, serve_each_context_of_a_scalable_endpoint, .on = FT_TCP)
{
	struct ft_scalable *scalable;

	make_cables(2, "cable0,cable1");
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

static void pull_cable(void)
{
	ft_ip("link set cable1 down");
}

static void drop_on_cable(void)
{
	drop_packets(1);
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

	make_cables(2, "cable0,cable1");
	limit_rate(0, 400);
	limit_rate(1, 400);
	node = start_with_rails(1, NULL);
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
	FT_TRUE(bulk_percentage(node, HUGE / 4) || ft_rank);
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

	make_cables(3, "cable0,cable1,cable2");
	ft_ip("link set cable1 down");
	node = start_with_rails(1, NULL);
	FT_TRUE(bulk_percentage(node, 4 * LARGE) || ft_rank);
}

FT_TEST(rails, end_with_their_peer, .on = FT_TCP)
{
	struct ft_node *node;
	struct xfer *recv;

	make_cables(2, "cable0,cable1");
	limit_rate(0, 100);
	limit_rate(1, 100);
	node = start_with_rails(1, NULL);
	SEND(node, .len = HUGE);
	recv = RECV(node, .len = HUGE);
	if (ft_is(0)) {
		FT_UNTIL(ft_event(node, "rail_bytes") > FT_MIB);
		ft_kill(0);
	}
	ft_failed(&recv->op, FI_ECONNRESET);
}

/* Their sockets are never parked, so a connect that waited for them to close would wait for ever.
 */
FT_TEST(rails, hold_no_connect_back_when_descriptors_are_short, .on = FT_TCP, .seconds = 20)
{
	enum { WITH_RAILS = 3, PEERS = 6, SPARE = 3 };
	struct ft_node *node = NULL;

	make_cables(4, "cable0,cable1,cable2,cable3");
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

/* ---- Several addresses ---- */

/* Each host has the default route on a management link, which does not lead to the other. */
static void add_management_link(const char *address, bool silent)
{
	ft_ip("link add mgmt type veth peer name switch");
	ft_ip("address add %s/24 dev mgmt", address);
	ft_ip("link set switch up");
	ft_ip("link set mgmt up");
	ft_ip("route add default via 203.0.113.254 dev mgmt onlink");
	if (silent)
		ft_ip("neighbour add 203.0.113.254 lladdr 02:00:00:00:00:99 dev mgmt");
	else
		ft_ip("route add unreachable 10.%d.0.0/24", !ft_rank);
	ft_await_links();
}

static void expect_other_address(void)
{
	struct ft_node *node = ft_start(NULL);

	FT_TRUE(!strcmp(node->info->domain_attr->name, "mgmt"));
	USABLE(node);
	ft_expect_path(node, "eager");
	FT_TRUE(ft_event(node, "other_address"));
	/* A lost peer gets a single attempt, which must go to the address that works. */
	ft_barrier();
	if (ft_is(0))
		FT_TRUE(fault_reset_connections());
	FT_UNTIL(ft_event(node, "peer_lost"));
	ft_barrier();
	USABLE(node);
}

FT_TEST(addresses, first_has_no_route, .on = FT_TCP)
{
	make_cables(1, "");
	add_management_link(ft_rank ? "10.1.0.1" : "10.0.0.1", false);
	expect_other_address();
}

FT_TEST(addresses, first_two_do_not_answer, .on = FT_TCP)
{
	make_cables(2, "");
	drop_packets(0);
	/* Shorter than the first two take together. */
	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "800ms", true);
	add_management_link(ft_rank ? "10.1.0.1" : "10.0.0.1", true);
	expect_other_address();
}

/* As when each host is a virtual machine behind its own NAT. */
FT_TEST(addresses, first_is_the_same_on_both_hosts, .on = FT_TCP)
{
	make_cables(1, "");
	add_management_link("10.0.2.15", true);
	expect_other_address();
}

static size_t connected;

static void count_connected(int fd)
{
	struct sockaddr_in peer = { 0 };

	connected += !getpeername(fd, (void *)&peer, &(socklen_t){ sizeof(peer) }) &&
		     peer.sin_family == AF_INET;
}

static size_t connected_sockets(void)
{
	connected = 0;
	ft_descriptors(count_connected);
	return connected;
}

/* A dial to the first address would be refused by our own host, as if the peer were dead. */
FT_TEST(addresses, of_our_own_host_are_not_dialled_to_resume, .on = FT_TCP, .seconds = 20)
{
	struct xfer *send, *recv;
	struct ft_node *node;

	make_cables(1, "");
	add_management_link("10.0.2.15", true);
	setenv("FI_ZRNDV_SOCKET_LIMIT", "0", true);
	node = ft_start(NULL);
	USABLE(node);
	ft_barrier();
	FT_UNTIL(!connected_sockets());
	ft_barrier();
	if (ft_is(0))
		ft_ip("route add unreachable 198.18.0.2");
	send = SEND(node, .len = SMALL);
	ft_drive_for(0.05);
	if (ft_is(0))
		ft_ip("route del unreachable 198.18.0.2");
	recv = RECV(node, .len = SMALL);
	DELIVERED(send, recv);
	ft_barrier();
	FT_TRUE(ft_event(node, "resumed") && !ft_event(node, "peer_lost"));
	ft_expect_path(node, "eager");
	ft_barrier();
}

static size_t listeners;

static void count_listener(int fd)
{
	int listens = 0, family = 0;

	getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){ sizeof(int) });
	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(int) });
	listeners += listens && family == AF_INET;
}

static size_t listeners_of(const struct ft_setup *setup)
{
	struct ft_node *node = ft_open(setup);

	listeners = 0;
	ft_descriptors(count_listener);
	ft_close(node);
	return listeners;
}

FT_TEST(addresses, are_only_those_that_nobody_has_ruled_out, .on = FT_TCP)
{
	struct ft_setup by_sockaddr = { .hints = ft_hints() };

	make_cables(3, "");
	FT_EQ(listeners_of(NULL), 3);
	FT_EQ(listeners_of(&(struct ft_setup){ .host = ft_rank ? "198.18.1.2" : "198.18.1.1" }), 1);
	FT_EQ(listeners_of(&(struct ft_setup){ .caps = FI_LOCAL_COMM }), 1);
	by_sockaddr.hints->addr_format = FI_SOCKADDR_IN;
	FT_EQ(listeners_of(&by_sockaddr), 1);
	setenv("FI_ZRNDV_IFACE", "cable1", true);
	FT_EQ(listeners_of(NULL), 1);
}

static void check_nic(const struct fi_info *info, const char *name)
{
	const struct fid_nic *nic = info->nic;

	FT_TRUE(!strcmp(info->domain_attr->name, name) && !strcmp(nic->device_attr->name, name));
	FT_TRUE(nic->link_attr->state == FI_LINK_UP && nic->link_attr->mtu == 1500);
	FT_TRUE(!strcmp(nic->link_attr->network_type, "Ethernet"));
	FT_EQ(strlen(nic->link_attr->address), strlen("02:00:00:00:00:99"));
	FT_TRUE(strstr(fi_tostr(info, FI_TYPE_INFO), nic->link_attr->address));
	FT_TRUE(strstr(fi_tostr(info, FI_TYPE_INFO), "FI_EP_RDM"));
}

/* MPI libraries deal the entries of fi_getinfo out to their ranks. */
FT_TEST(addresses, ranks_take_different_entries, .on = FT_TCP)
{
	static const char *const names[] = { "cable1", "cable0" };
	struct fi_info *hints = ft_hints(), *all, *copy;
	struct ft_node *node;

	make_cables(2, "");
	ft_ip("route add default via 198.18.1.254");
	FT_OK(fi_getinfo(FT_API, NULL, NULL, 0, hints, &all));
	FT_TRUE(all->next && !all->next->next);
	check_nic(all, names[0]);
	check_nic(all->next, names[1]);
	copy = fi_dupinfo(ft_rank ? all->next : all);
	fi_freeinfo(all);
	fi_freeinfo(hints);
	check_nic(copy, names[ft_rank]);
	node = ft_start(&(struct ft_setup){ .hints = copy });
	check_nic(node->info, names[ft_rank]);
	USABLE(node);
	ft_expect_path(node, "eager");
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

	make_cables(2, "cable0,cable1");
	hints->tx_attr->tclass = FI_TC_LABEL + 99;
	FT_RET(fi_getinfo(FT_API, NULL, NULL, 0, hints, &none), -FI_ENODATA);
	fi_freeinfo(hints);
	for (int round = 0; round < 2; round++) {
		struct ft_setup setup = { .hints = ft_hints() };
		struct ft_node *node;

		setup.hints->domain_attr->tclass = fi_tc_dscp_set(10);
		setup.hints->tx_attr->tclass = round ? fi_tc_dscp_set(26) : FI_TC_UNSPEC;
		class_wanted = round ? 26 : 10;
		node = start_with_rails(1, &setup);
		classed = 0;
		ft_descriptors(check_class);
		FT_EQ(classed, 2);
		ft_barrier();
		ft_close(node);
	}
}
