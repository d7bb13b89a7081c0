/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice among a host's interfaces, and among the addresses in a peer's name. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "fault/cables.h"
#include "fault/network.h"
#include "fault/traffic.h"
#include "harness/confine.h"
#include "harness/usage.h"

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
	fault_make_cables(1, "");
	add_management_link(ft_rank ? "10.1.0.1" : "10.0.0.1", false);
	expect_other_address();
}

FT_TEST(addresses, first_two_do_not_answer, .on = FT_TCP)
{
	fault_make_cables(2, "");
	fault_silence_cable(0);
	/* Shorter than the first two take together. */
	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "800ms", true);
	add_management_link(ft_rank ? "10.1.0.1" : "10.0.0.1", true);
	expect_other_address();
}

/* As when each host is a virtual machine behind its own NAT. */
FT_TEST(addresses, first_is_the_same_on_both_hosts, .on = FT_TCP)
{
	fault_make_cables(1, "");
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

	fault_make_cables(1, "");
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

/* Collective: connects ranks 0 and 1 on cable 0, parks them, and takes rank 0's route away. */
static struct ft_node *park_and_cut(void)
{
	struct ft_node *node;

	setenv("FI_ZRNDV_SOCKET_LIMIT", "0", true);
	node = ft_start(NULL);
	if (ft_rank < 2)
		fault_connect(node, node->peer[!ft_rank]);
	ft_barrier();
	FT_UNTIL(!connected_sockets());
	ft_barrier();
	if (ft_is(0))
		ft_ip("route add unreachable 198.18.0.2");
	return node;
}

static void expect_resumed(struct ft_node *node, struct xfer *send)
{
	DELIVERED(send, RECV(node, .len = SMALL));
	FT_TRUE(ft_event(node, "resumed") && !ft_event(node, "peer_lost"));
	ft_expect_path(node, "eager");
}

FT_TEST(addresses, serve_to_resume_when_the_first_fails, .on = FT_TCP, .seconds = 20)
{
	struct ft_node *node;

	fault_make_cables(2, "cable0,cable1");
	node = park_and_cut();
	expect_resumed(node, SEND(node, .len = SMALL));
}

/* Rank 1's second address is on a network of its own, and rank 0 finds rank 2 under it. */
static void give_other_address_to_third_host(void)
{
	fault_make_hosts();
	if (ft_rank == 1) {
		ft_ip("link add cable0 type veth peer name cable0 netns %d", ft_pid(0));
		ft_ip("link add cable1 type veth peer name switch");
		ft_ip("link set switch up");
	} else if (ft_rank == 2) {
		ft_ip("link add cable1 type veth peer name cable1 netns %d", ft_pid(0));
	}
	ft_barrier();
	for (int i = ft_rank == 2; i < 2; i++) {
		ft_ip("address add 198.18.%d.%d/24 dev cable%d", i, ft_rank ? 2 : 1, i);
		ft_ip("link set cable%d up", i);
	}
	setenv("FI_ZRNDV_IFACE",
	       ft_rank == 1 ? "cable0,cable1" :
	       ft_rank	    ? "cable1" :
			      "cable0",
	       true);
	ft_await_links();
}

/* How many segments with RST this host has sent. */
static unsigned long resets_sent(void)
{
	enum { FIELD = 14 };
	FILE *file = fopen("/proc/self/net/snmp", "re");
	char line[1024], *at = NULL;

	FT_TRUE(file);
	/* The first line that begins so has the names of the fields. */
	for (int seen = 0; seen < 2 && (at = fgets(line, sizeof(line), file));)
		seen += !strncmp(line, "Tcp:", 4);
	fclose(file);
	for (int i = 0; at && i < FIELD; i++)
		at = strchr(at + 1, ' ');
	FT_TRUE(at);
	return strtoul(at, NULL, 10);
}

/* The kernel of one that listens would acknowledge the message, and the sender drop its copy. */
enum third_host { REFUSES, HAS_AN_ENDPOINT, NEVER_ANSWERS, THIRD_HOSTS };

/* Meets the other ranks at a barrier once it is ready, and returns when it has been dialled. */
static void be_third_host(enum third_host kind, in_port_t port)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct pollfd listener = { .events = POLLIN };
	unsigned long resets = resets_sent();
	struct ft_node *node = NULL;
	char service[8];

	snprintf(service, sizeof(service), "%u", port);
	if (kind == HAS_AN_ENDPOINT) {
		node = ft_open(&(struct ft_setup){ .host = "198.18.1.2", .service = service });
	} else if (kind == NEVER_ANSWERS) {
		FT_SYS(listener.fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
		FT_SYS(setsockopt(listener.fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
		FT_SYS(bind(listener.fd, (void *)&addr, sizeof(addr)));
		FT_SYS(listen(listener.fd, 8));
	}
	ft_barrier();
	if (kind == HAS_AN_ENDPOINT) {
		FT_UNTIL(ft_event(node, "peer_refused"));
		ft_close(node);
	} else {
		FT_UNTIL(kind == REFUSES ? resets_sent() > resets : poll(&listener, 1, 0) > 0);
	}
}

FT_TEST(addresses, of_a_third_host_do_no_harm_to_a_resume, .on = FT_TCP, .ranks = 3, .seconds = 30)
{
	give_other_address_to_third_host();
	for (enum third_host kind = REFUSES; kind < THIRD_HOSTS; kind++) {
		struct ft_node *node = park_and_cut();
		in_port_t port = ft_port(&node->name[1]);
		struct xfer *send = NULL;

		ft_case("third host %d", kind);
		if (ft_rank == 2) {
			ft_close(node);
			be_third_host(kind, port);
		} else {
			ft_barrier();
			send = SEND(node, .len = SMALL);
		}
		ft_barrier();
		if (ft_is(0))
			ft_ip("route del unreachable 198.18.0.2");
		if (send)
			expect_resumed(node, send);
		ft_barrier();
		if (send)
			ft_close(node);
	}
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

	fault_make_cables(3, "");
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

	fault_make_cables(2, "");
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
