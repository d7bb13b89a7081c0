/* SPDX-License-Identifier: BSD-2-Clause */
/* The ways to name an endpoint: host and service, socket addresses, IPv6 and wildcards. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "harness/confine.h"
#include "harness/usage.h"
#include "harness/xfer.h"

static struct ft_setup with_format(uint32_t format)
{
	struct ft_setup setup = { .hints = ft_hints() };

	setup.hints->addr_format = format;
	return setup;
}

static void join_rank_0(const char *namespace)
{
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/ns/%s", ft_pid(0), namespace);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || setns(fd, 0))
		ft_skip("cannot join a namespace: %s", strerror(errno));
	close(fd);
}

/* Collective: all ranks enter one new network namespace, in which no interface is up. */
static void enter_bare_network(void)
{
	if (ft_is(0))
		ft_unshare(CLONE_NEWNET);
	ft_barrier_idle();
	if (!ft_is(0)) {
		join_rank_0("user");
		join_rank_0("net");
	}
	ft_barrier_idle();
	unsetenv("FI_ZRNDV_IFACE");
}

/* Where a test may use any address and port. Collective. */
static void enter_own_network(void)
{
	enter_bare_network();
	if (ft_is(0))
		ft_ip("link set lo up");
	ft_barrier_idle();
	setenv("FI_ZRNDV_IFACE", "lo", true);
}

/* Rank 1 serves under a name that rank 0 knows only from fi_getinfo. */
static void client_and_server(uint32_t format, const char *host, const char *service)
{
	struct ft_setup setup = with_format(format);
	struct ft_node *node;
	struct fi_info *found;

	if (ft_is(1)) {
		setup.host = host;
		setup.service = service;
	}
	FT_OK(fi_getinfo(FT_API, host, service, 0, setup.hints, &found));
	if (ft_is(0)) {
		fi_freeinfo(setup.hints);
		setup.hints = fi_dupinfo(found);
	}
	node = ft_start_with_empty_av(&setup);
	if (ft_is(0))
		FT_RET(fi_av_insert(node->av, found->dest_addr, 1, &node->peer[1], 0, NULL), 1);
	else
		node->peer[0] = ft_insert(node, &node->name[0]);
	fi_freeinfo(found);
	FT_EQ(ft_port(&node->name[1]), strtol(service, NULL, 10));
	USABLE(node);
	ft_barrier();
	ft_close(node);
	ft_barrier();
}

FT_TEST(name, host_and_service)
{
	static const uint32_t formats[] = { FI_FORMAT_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IN };
	const char *service = ft_service();

	for (size_t i = 0; i < FT_COUNT(formats); i++) {
		ft_case("format %u", formats[i]);
		client_and_server(formats[i], ft_host(1), service);
	}
}

FT_TEST(name, ipv6, .on = FT_SHM | FT_TCP)
{
	static const uint32_t formats[] = { FI_FORMAT_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IN6 };

	enter_own_network();
	if (ft_is(0))
		ft_ip("-6 address replace ::1/128 dev lo");
	for (size_t i = 0; i < FT_COUNT(formats); i++) {
		ft_case("format %u", formats[i]);
		ft_barrier();
		client_and_server(formats[i], "::1", "4711");
	}
}

static fi_addr_t insert_as_printed(struct ft_node *node, const void *name)
{
	char text[FT_ERROR_MAX];

	fi_av_straddr(node->av, name, text, &(size_t){ sizeof(text) });
	return ft_insert_service(node, text, NULL);
}

/* Both ranks listen under a string, and know each other by what fi_av_straddr prints. */
FT_TEST(name, strings, .on = FT_SHM | FT_TCP)
{
	static const struct {
		uint32_t format;
		const char *node[2];
	} cases[] = {
		{ FI_FORMAT_UNSPEC, { "fi_sockaddr_in://127.0.0.1:4711", "zrndv://[::1]:4712" } },
		{ FI_SOCKADDR_IN, { "fi_sockaddr_in://127.0.0.2:4711", "fi_sockaddr_in://:4712" } },
		{ FI_SOCKADDR_IN6, { "fi_sockaddr_in6://[::1]:4711", "fi_sockaddr://[::1]:4712" } },
	};

	enter_own_network();
	if (ft_is(0))
		ft_ip("-6 address replace ::1/128 dev lo");
	for (size_t i = 0; i < FT_COUNT(cases); i++) {
		struct ft_setup setup = with_format(cases[i].format);
		struct ft_node *node;

		ft_case("case %zu", i);
		ft_barrier();
		setup.host = cases[i].node[ft_rank];
		node = ft_start_with_empty_av(&setup);
		FT_EQ(ft_port(&node->name[ft_rank]), 4711 + ft_rank);
		node->peer[!ft_rank] = insert_as_printed(node, node->name[!ft_rank].bytes);
		USABLE(node);
		ft_expect_path(node, "eager");
		ft_barrier();
		ft_close(node);
	}
}

FT_TEST(name, mapped_ipv4_stays_in_the_format, .on = FT_SHM)
{
	struct sockaddr_in6 mapped = { .sin6_family = AF_INET6, .sin6_port = htons(4711) }, found;
	struct ft_setup setup = with_format(FI_SOCKADDR_IN6);
	size_t len = sizeof(found);
	struct ft_node *node;
	fi_addr_t addr;

	enter_own_network();
	if (ft_is(0))
		ft_ip("-6 address replace ::1/128 dev lo");
	ft_barrier_idle();
	setup.host = "::1";
	node = ft_start_with_empty_av(&setup);
	FT_RET(inet_pton(AF_INET6, "::ffff:127.0.0.1", &mapped.sin6_addr), 1);
	FT_RET(fi_av_insert(node->av, &mapped, 1, &addr, 0, NULL), 1);
	FT_OK(fi_av_lookup(node->av, addr, &found, &len));
	FT_EQ(len, sizeof(mapped));
	FT_TRUE(!memcmp(&found, &mapped, sizeof(mapped)));

	addr = insert_as_printed(node, &mapped);
	FT_OK(fi_av_lookup(node->av, addr, &found, &len));
	FT_TRUE(!memcmp(&found, &mapped, sizeof(mapped)));
}

FT_TEST(name, sockaddr, .on = FT_ANY)
{
	struct ft_setup setup = with_format(FI_SOCKADDR);
	struct ft_node *node = ft_start(&setup);
	const struct sockaddr_in *mine = (const void *)node->name[ft_rank].bytes;

	FT_EQ(node->info->addr_format, FI_SOCKADDR_IN);
	FT_EQ(node->name[ft_rank].len, sizeof(*mine));
	FT_EQ(mine->sin_family, AF_INET);
	FT_EQ(mine->sin_addr.s_addr, inet_addr(ft_host(ft_rank)));
	FT_TRUE(mine->sin_port);
	USABLE(node);
}

/* A name from host and service, and the endpoint's own, are one peer with one order. */
FT_TEST(name, inserted_by_service)
{
	const char *service = ft_service();
	struct ft_node *node = ft_start(&(struct ft_setup){ .host = ft_is(1) ? ft_host(1) : NULL,
							    .service = ft_is(1) ? service : NULL });
	fi_addr_t other = ft_insert_service(node, ft_host(1), service), none;
	struct xfer *send[4];

	for (int i = 0; i < 4; i++)
		send[i] = SEND(node, .len = i ? SMALL : LARGE, .addr = i % 2 ? NULL : &other);
	for (int i = 0; i < 4; i++)
		DELIVERED(send[i], RECV(node, .len = LARGE, .directed = true));
	FT_TRUE(fi_av_insertsvc(node->av, ft_host(1), "70000", &none, 0, NULL) <= 0);
	ft_expect_rendezvous(node);
}

FT_TEST(name, set_by_the_program)
{
	struct sockaddr_in wanted = { .sin_family = AF_INET };
	struct ft_setup setup = with_format(FI_SOCKADDR_IN);
	struct ft_node *node;

	wanted.sin_port = htons(strtol(ft_service(), NULL, 10));
	wanted.sin_addr.s_addr = inet_addr(ft_host(1));
	setup.disabled = true;
	node = ft_open(&setup);
	FT_RET(fi_setname(&node->ep->fid, &wanted, sizeof(wanted) - 1), -FI_EINVAL);
	if (ft_is(1))
		FT_OK(fi_setname(&node->ep->fid, &wanted, sizeof(wanted)));
	ft_barrier_idle();
	if (ft_is(0))
		FT_RET(fi_setname(&node->ep->fid, &wanted, sizeof(wanted)), -FI_EADDRINUSE);
	FT_OK(fi_enable(node->ep));
	FT_RET(fi_setname(&node->ep->fid, &wanted, sizeof(wanted)), -FI_EOPBADSTATE);
	ft_connect(node);
	FT_TRUE(!memcmp(node->name[1].bytes, &wanted, sizeof(wanted)));
	USABLE(node);
}

FT_TEST(name, port_in_use, .on = FT_SELF)
{
	const char *service = ft_service();
	struct ft_node *node =
		ft_start(&(struct ft_setup){ .host = ft_host(0), .service = service });
	struct fid_ep *second;

	FT_RET(fi_endpoint(node->domain, node->info, &second, NULL), -FI_EADDRINUSE);
	USABLE(node);
}

/* A server on every address answers under each, and its answers come from the one known. */
FT_TEST(name, wildcard, .on = FT_SHM | FT_TCP)
{
	static const char *const hosts[] = { "127.0.0.1", "127.0.0.2" };

	enter_own_network();
	for (size_t i = 0; i < 2 * FT_COUNT(hosts); i++) {
		struct ft_node *node = ft_start_with_empty_av(
			&(struct ft_setup){ .service = ft_is(1) ? "4711" : NULL });

		ft_case("case %zu", i);
		if (ft_is(0))
			node->peer[1] = ft_insert_service(node, hosts[i % 2], "4711");
		else
			node->peer[0] = ft_insert(node, &node->name[0]);
		ft_barrier();
		/*
		 * In the later rounds the server connects first, under the one name that it knows.
		 */
		if (i == FT_COUNT(hosts)) {
			struct xfer *send = SEND(node, .from = 1, .len = SMALL);

			DELIVERED(send, RECV(node, .from = 1, .len = SMALL, .directed = true));
		}
		USABLE(node);
		ft_barrier();
		ft_close(node);
		ft_barrier();
	}
}

/* Rank 0 sends before anyone listens, when the network refuses every connection at once. */
static void send_to_a_late_server(void)
{
	const bool client = ft_is(0);
	struct ft_node *node = client ? ft_open(NULL) : NULL;
	struct ft_op op = { 0 };
	char *buf = client ? ft_pattern(SMALL, 1) : ft_alloc(SMALL);

	if (client) {
		fi_addr_t server = ft_insert_service(node, "127.0.0.1", "4712");

		FT_POST(fi_send(node->ep, buf, SMALL, NULL, server, &op));
		ft_drive_for(0.02);
	}
	ft_barrier();
	if (!client) {
		node = ft_open(&(struct ft_setup){ .service = "4712" });
		FT_POST(fi_recv(node->ep, buf, SMALL, NULL, FI_ADDR_UNSPEC, &op));
	}
	ft_done(&op);
	ft_verify(buf, SMALL, 1);
	ft_expect_path(node, "eager");
}

FT_TEST(name, no_interface_is_up, .on = FT_SHM)
{
	enter_bare_network();
	unsetenv("FI_ZRNDV_TRANSPORTS");
	for (int round = 0; round < 2; round++) {
		struct ft_node *node;

		ft_case("round %d", round);
		node = ft_start(NULL);
		USABLE(node);
		ft_expect_path(node, "eager");
		ft_barrier();
		ft_close(node);
		client_and_server(FI_FORMAT_UNSPEC, "127.0.0.1", "4711");
		client_and_server(FI_SOCKADDR_IN, NULL, "4711");
		/* The kernel lets a socket bind to any address until the first is configured. */
		if (ft_is(0) && !round) {
			ft_ip("link set lo up");
			ft_ip("address flush dev lo");
			ft_ip("link set lo down");
		}
		ft_barrier();
	}
	send_to_a_late_server();
}

/* Collective: ranks 0 and 1 share a host, and a cable leads to rank 2's. */
static void join_hosts_by_link_local_ipv6(void)
{
	enter_bare_network();
	if (ft_is(2)) {
		FT_SYS(unshare(CLONE_NEWNET));
		ft_ip("link add cable type veth peer name cable netns %d", ft_pid(0));
	}
	ft_barrier_idle();
	if (!ft_is(1)) {
		ft_ip("link set lo up");
		ft_ip("address add fe80::%d/64 dev cable nodad", ft_rank + 1);
		ft_ip("link set cable up");
	}
	ft_await_links();
}

FT_TEST(name, loopback_of_another_host, .on = FT_SHM | FT_TCP, .ranks = 3)
{
	struct ft_node *node;

	join_hosts_by_link_local_ipv6();
	node = ft_start_with_empty_av(&(struct ft_setup){ .caps = FI_LOCAL_COMM | FI_REMOTE_COMM });
	for (int rank = 0; rank < ft_ranks; rank++) {
		bool same_host = (rank == 2) == (ft_rank == 2);
		int err;

		FT_RET(fi_av_insert(node->av, node->name[rank].bytes, 1, &node->peer[rank],
				    FI_SYNC_ERR, &err),
		       same_host);
		FT_EQ(err, same_host ? 0 : FI_EHOSTUNREACH);
	}
	ft_barrier();
	FT_EQ(ft_output_count("link-local IPv6"), ft_ranks);
	USABLE(node);
	if (!ft_is(2))
		ft_expect_path(node, "eager");
}

static void expect_send_to_rank_2_to_fail(struct ft_node *node, int err, const char *cause)
{
	struct ft_op op = { 0 };

	if (!ft_is(0))
		return;
	FT_POST(fi_send(node->ep, NULL, 0, NULL, node->peer[2], &op));
	ft_failed(&op, err);
	FT_TRUE(ft_output_count(cause));
}

/* A program that talks within its host may insert every name of the job. */
FT_TEST(name, local_program_sends_to_another_host, .on = FT_SHM | FT_TCP, .ranks = 3)
{
	struct ft_node *node;

	join_hosts_by_link_local_ipv6();
	node = ft_start(&(struct ft_setup){ .caps = FI_LOCAL_COMM });
	expect_send_to_rank_2_to_fail(node, FI_EHOSTUNREACH, "loopback address");
	USABLE(node);
}

/* As when every host of a job has chosen its docker0. */
FT_TEST(name, same_address_on_another_host, .on = FT_TCP, .ranks = 3)
{
	join_hosts_by_link_local_ipv6();
	if (!ft_is(1))
		ft_ip("address add 172.17.0.1/16 dev cable");
	ft_barrier_idle();
	setenv("FI_ZRNDV_IFACE", "cable", true);
	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "100ms", true);
	expect_send_to_rank_2_to_fail(ft_start(NULL), FI_ETIMEDOUT, "also one of this host's");
}

static unsigned int backlog;

/* For a listener, the kernel reports its backlog in tcpi_sacked. */
static void note_backlog(int fd)
{
	struct tcp_info tcp;

	if (!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &tcp, &(socklen_t){ sizeof(tcp) }) &&
	    tcp.tcpi_state == TCP_LISTEN)
		backlog = tcp.tcpi_sacked;
}

FT_TEST(name, largest_backlog, .on = FT_SELF)
{
	int fd;

	enter_own_network();
	fd = open("/proc/sys/net/core/somaxconn", O_WRONLY | O_CLOEXEC);
	if (fd < 0 || dprintf(fd, "%d", SOMAXCONN + 1000) < 0)
		ft_skip("cannot set net.core.somaxconn: %s", strerror(errno));
	close(fd);
	ft_open(NULL);
	ft_descriptors(note_backlog);
	FT_EQ(backlog, SOMAXCONN + 1000);
}

/* As fi_rdm_stress does. The names are inserted in one call, so each must fill its place exactly.
 */
FT_TEST(name, in_32_bytes, .on = FT_SHM | FT_TCP)
{
	struct ft_node *node = ft_start_with_empty_av(NULL);
	char mine[40], all[2][32], whole[40];
	size_t len = sizeof(mine) - 1;

	FT_EQ(node->name[0].len, sizeof(mine));
	FT_RET(fi_getname(&node->ep->fid, mine, &len), -FI_ETOOSMALL);
	len = sizeof(all[0]);
	FT_OK(fi_getname(&node->ep->fid, mine, &len));
	FT_EQ(len, sizeof(all[0]));
	ft_allgather(mine, len, all);
	FT_RET(fi_av_insert(node->av, all, 2, node->peer, 0, NULL), 2);
	len = sizeof(whole);
	FT_OK(fi_av_lookup(node->av, node->peer[1], whole, &len));
	FT_TRUE(len == sizeof(whole) && !memcmp(whole, node->name[1].bytes, len));
	USABLE(node);
	ft_expect_path(node, "eager");
}
