/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One server, the root, and its clients: more than it has room for, or two that give the same name.
 */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fault/network.h"
#include "fault/traffic.h"
#include "harness/confine.h"
#include "harness/hook.h"
#include "harness/usage.h"

enum { ROOT, CLIENTS = 24 };
enum { OPENED = 1, WAITED, ENDED };

static struct ft_node *clients[CLIENTS];
static struct ft_op sends[CLIENTS];

/* Each send ends only once the root has it. */
static void send_to_root(void)
{
	for (size_t i = 0; i < CLIENTS; i++) {
		struct ft_node *node = clients[i] = ft_open(NULL);
		struct iovec iov = { ft_pattern(8, i), 8 };
		struct fi_msg_tagged msg = { .msg_iov = &iov,
					     .iov_count = 1,
					     .addr = fault_meet(node, ROOT),
					     .tag = i,
					     .context = &sends[i] };

		FT_POST(fi_tsendmsg(node->ep, &msg, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
	}
}

static void receive_all(struct ft_node *node)
{
	for (size_t i = 0; i < CLIENTS; i++)
		fault_receive(node, FI_ADDR_UNSPEC, 8, i);
	ft_expect_path(node, "eager");
}

static void compute_then_serve(unsigned int unused)
{
	struct ft_node *node = fault_open(ROOT, NULL);

	fault_step(OPENED);
	fault_await_idle(WAITED);
	receive_all(node);
	fault_await(ENDED);
	ft_close(node);
}

FT_TEST(clients, outlast_a_full_backlog, .ranks = 1, .on = FT_SHM | FT_TCP)
{
	pid_t root;
	int fd;

	ft_unshare(CLONE_NEWNET);
	ft_ip("link set lo up");
	fd = open("/proc/sys/net/core/somaxconn", O_WRONLY | O_CLOEXEC);
	if (fd < 0 || dprintf(fd, "4") < 0)
		ft_skip("cannot set somaxconn: %s", strerror(errno));
	close(fd);
	setenv("FI_ZRNDV_IFACE", "lo", true);
	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "400ms", true);
	root = fault_spawn(compute_then_serve, 0);
	fault_await_idle(OPENED);
	send_to_root();
	ft_progress_for(1.5);
	fault_step(WAITED);
	for (size_t i = 0; i < CLIENTS; i++)
		ft_done(&sends[i]);
	fault_step(ENDED);
	fault_join(root);
}

/* The root has room for a third of its clients. */
static struct ft_node *start_cramped(bool hard)
{
	struct ft_node *node = NULL;
	struct rlimit limit;

	if (ft_rank == ROOT) {
		node = fault_open(ROOT, NULL);
		FT_SYS(getrlimit(RLIMIT_NOFILE, &limit));
		limit.rlim_cur = ft_descriptors(NULL) + CLIENTS / 3;
		limit.rlim_max = hard ? limit.rlim_cur : limit.rlim_max;
		FT_SYS(setrlimit(RLIMIT_NOFILE, &limit));
	}
	ft_barrier();
	if (!node)
		send_to_root();
	return node;
}

FT_TEST(clients, raise_the_soft_limit_of_descriptors, .on = FT_SHM | FT_TCP)
{
	struct ft_node *node = start_cramped(false);

	if (node)
		receive_all(node);
	for (size_t i = 0; !node && i < CLIENTS; i++)
		ft_done(&sends[i]);
}

FT_TEST(clients, get_an_error_at_the_hard_limit, .on = FT_SHM | FT_TCP)
{
	struct ft_node *node = start_cramped(true);
	size_t failed = 0;

	for (size_t i = 0; !node && i < CLIENTS; i++) {
		if (!ft_wait(&sends[i]))
			continue;
		ft_failed(&sends[i], FI_ECONNREFUSED);
		FT_CHECK(strstr(sends[i].error, "descriptors"), "the error says \"%s\"",
			 sends[i].error);
		failed++;
	}
	ft_barrier();
	if (node) {
		ft_expect_path(node, "eager");
		return;
	}
	FT_TRUE(failed && failed < CLIENTS);
	FT_EQ(ft_output_count("ulimit -Hn"), 1);
}

/* The root then sees the address of the cable, as it would see a NAT's. */
static int bind_listeners_only(int sock, const struct sockaddr *addr, socklen_t len)
{
	bool outgoing = addr->sa_family == AF_INET && !((const struct sockaddr_in *)addr)->sin_port;

	return outgoing ? 0 : bind(sock, addr, len);
}

static void put_clients_behind_nats(void)
{
	fault_make_hosts();
	if (ft_rank)
		ft_ip("link add cable type veth peer name cable%d netns %d", ft_rank, ft_pid(ROOT));
	ft_barrier();
	for (int rank = 1; !ft_rank && rank < ft_ranks; rank++) {
		ft_ip("address add 198.18.%d.1/24 dev cable%d", rank, rank);
		ft_ip("link set cable%d up", rank);
	}
	if (ft_rank) {
		ft_ip("address add 198.18.%d.2/24 dev cable", ft_rank);
		ft_ip("address add 10.0.0.5/32 dev cable");
		ft_ip("link set cable up");
		ft_ip("route add default via 198.18.%d.1", ft_rank);
		FT_TRUE(ft_hook("bind", bind_listeners_only));
	}
	unsetenv("FI_ZRNDV_IFACE");
	ft_await_links();
}

/* Learns the sender's name from FI_SOURCE_ERR, as a server does. */
static fi_addr_t meet_client(struct ft_node *node, uint64_t tag)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_tagged_entry entry;
	struct ft_name name = { 0 };
	ssize_t ret;

	FT_POST(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
	while ((ret = fi_cq_read(node->cq, &entry, 1)) == -FI_EAGAIN)
		ft_relax();
	FT_CHECK(ret == -FI_EAVAIL, "a new client passes for a known one");
	error.err_data = name.bytes;
	error.err_data_size = sizeof(name.bytes);
	FT_RET(fi_cq_readerr(node->cq, &error, 0), 1);
	FT_EQ(error.err, FI_EADDRNOTAVAIL);
	return ft_insert(node, &name);
}

FT_TEST(clients, behind_two_nats_may_have_one_name, .ranks = 3, .on = FT_TCP)
{
	fi_addr_t client[3] = { 0 }, root = FI_ADDR_NOTAVAIL;
	struct ft_node *node;

	put_clients_behind_nats();
	node = ft_open(&(struct ft_setup){ .host = ft_rank ? "10.0.0.5" : "198.18.1.1",
					   .service = "4711",
					   .caps = ft_rank ? 0 : FI_SOURCE_ERR });
	if (ft_rank)
		root = ft_insert_service(node, "198.18.1.1", "4711");
	for (int rank = 1; rank < ft_ranks; rank++) {
		ft_barrier();
		if (ft_rank == rank)
			fault_send(node, root, 0, rank);
		else if (ft_rank == ROOT)
			client[rank] = meet_client(node, rank);
	}
	for (int rank = 1; rank < ft_ranks; rank++) {
		if (ft_rank == rank) {
			fault_receive(node, root, FAULT_LARGE, rank);
			fault_send(node, root, 8, rank);
		} else if (ft_rank == ROOT) {
			fault_send(node, client[rank], FAULT_LARGE, rank);
			fault_receive(node, client[rank], 8, rank);
		}
	}
	FT_EQ(ft_event(node, "peer_lost"), 0);
	ft_expect_path(node, "eager");
}

static size_t from_our_address, from_another;

static void count_source(int fd)
{
	struct sockaddr_in ours = { 0 }, theirs = { 0 };

	if (getpeername(fd, (struct sockaddr *)&theirs, &(socklen_t){ sizeof(theirs) }) ||
	    theirs.sin_family != AF_INET)
		return;
	FT_SYS(getsockname(fd, (struct sockaddr *)&ours, &(socklen_t){ sizeof(ours) }));
	++*(ntohl(ours.sin_addr.s_addr) % 256 == 77 ? &from_our_address : &from_another);
}

/* Rank 1's endpoint is on an address that the kernel would not choose. */
static void connect_from(const char *address)
{
	struct ft_node *node;

	fault_make_two_hosts();
	if (ft_rank)
		ft_ip("address add %s/32 dev cable", address);
	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "2s", true);
	node = ft_start(&(struct ft_setup){ .host = ft_rank ? address : NULL });
	(ft_rank ? fault_send : fault_receive)(node, node->peer[!ft_rank], FAULT_LARGE, 1);
	ft_descriptors(count_source);
	ft_expect_path(node, NULL);
}

FT_TEST(clients, leave_from_their_endpoints_address, .on = FT_TCP)
{
	connect_from("192.0.2.77");
	FT_TRUE(!ft_rank || (from_our_address == 1 && !from_another));
}

FT_TEST(clients, leave_from_another_if_theirs_has_no_route_back, .on = FT_TCP)
{
	connect_from("10.0.0.77");
	FT_TRUE(!ft_rank || (from_another == 1 && !from_our_address));
}
