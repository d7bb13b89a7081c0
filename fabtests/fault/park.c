/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Idle sockets close and reopen without the program's noticing. Under a socket limit of 0 a rank
 * parks every connection as soon as it can. crowd.c has the tests with many peers.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "fault/network.h"
#include "fault/traffic.h"
#include "harness/confine.h"
#include "harness/hook.h"
#include "harness/shared.h"
#include "harness/usage.h"

enum { PARKER, OTHER, BOTH };

static const struct ft_setup sleeper = { .wait = FI_WAIT_UNSPEC, .waiting = FT_IN_SREAD };

static struct ft_node *start(int parker, const struct ft_setup *setup)
{
	setenv("FI_ZRNDV_SOCKET_LIMIT", parker == BOTH || parker == ft_rank ? "0" : "", true);
	return fault_start(setup);
}

static size_t connected;

static void count_if_connected(int fd)
{
	int listens = 1;

	getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){ sizeof(listens) });
	connected += !listens && fd > 2;
}

static size_t connected_sockets(void)
{
	connected = 0;
	ft_descriptors(count_if_connected);
	return connected;
}

/* Gives a node that is connected to the other rank, whose socket PARKER has closed. */
static struct ft_node *start_parked(const struct ft_setup *setup)
{
	struct ft_node *node = start(PARKER, setup);
	size_t before = connected_sockets();

	ft_barrier_idle();
	fault_connect(node, node->peer[!ft_rank]);
	ft_drive_for(0.01);
	ft_barrier();
	if (ft_rank == PARKER)
		FT_UNTIL(connected_sockets() <= before && ft_event(node, "parked"));
	ft_barrier_idle();
	return node;
}

/* A receive for any tag shows the order. */
static void receive_next(struct ft_node *node, size_t len, uint64_t tag)
{
	char *buf = ft_alloc(len + 1);
	struct ft_op op = { 0 };

	FT_POST(fi_trecv(node->ep, buf, len + 1, NULL, node->peer[!ft_rank], 0, UINT64_MAX, &op));
	ft_done(&op);
	FT_EQ(op.entry.tag, tag);
	FT_EQ(op.entry.len, len);
	ft_verify(buf, len, tag);
	ft_free(buf);
}

/* Collective. */
static uint64_t times_parked(struct ft_node *node)
{
	uint64_t parked[2];

	ft_allgather(&(uint64_t){ ft_event(node, "parked") }, sizeof(*parked), parked);
	return parked[0] + parked[1];
}

static void expect_unseen(struct ft_node *node)
{
	FT_EQ(ft_event(node, "peer_lost"), 0);
	FT_EQ(ft_event(node, "peer_refused"), 0);
	ft_expect_path(node, "eager");
}

FT_TEST(park, between_rounds_of_every_operation)
{
	for (int parker = PARKER; parker <= BOTH; parker++) {
		struct ft_node *node = start(parker, NULL);

		ft_case("parker %d", parker);
		for (uint64_t round = 0; round < 8; round++) {
			fault_exchange(node, node->peer[!ft_rank], round);
			ft_drive_for(0.001 * (double)round);
		}
		while (!times_parked(node))
			ft_drive_for(0.002);
		fault_exchange(node, node->peer[!ft_rank], 8);
		fault_expect_paths(node);
		ft_barrier();
		expect_unseen(node);
		ft_barrier();
		ft_close(node);
	}
}

/* The gaps are about as long as it takes to be parked, so that sends meet every step of closing. */
FT_TEST(park, keeps_the_order_of_crossing_messages)
{
	static const size_t lens[] = { 8, 0, 3000, 200, 12000, 8, 5000 };
	struct ft_node *node = start(BOTH, NULL);
	unsigned int seed = (unsigned int)ft_opt.seed + (unsigned int)ft_rank;
	uint64_t count = ft_scale(300, 100);

	for (uint64_t tag = 0; tag < count; tag++) {
		double gap = rand_r(&seed) % 2500 * 1e-6;

		fault_send(node, node->peer[!ft_rank], lens[tag % FT_COUNT(lens)], tag);
		(rand_r(&seed) % 2 ? ft_sleep : ft_drive_for)(gap);
		if (tag % 4 == 3)
			for (uint64_t next = tag - 3; next <= tag; next++)
				receive_next(node, lens[next % FT_COUNT(lens)], next);
	}
	FT_TRUE(times_parked(node));
	expect_unseen(node);
	ft_barrier();
}

/* Over TCP each message has a socket of its own, which is closed before the peer has accepted it.
 */
FT_TEST(park, needs_no_help_from_a_peer_that_computes)
{
	enum { MESSAGES = 8 };
	struct ft_node *node = start_parked(NULL);
	size_t idle = connected_sockets();

	for (uint64_t tag = 0; ft_rank == PARKER && tag < MESSAGES; tag++) {
		fault_send(node, node->peer[OTHER], 1000 * tag, tag);
		FT_UNTIL(connected_sockets() <= idle);
	}
	ft_barrier_idle();
	for (uint64_t tag = 0; ft_rank == OTHER && tag < MESSAGES; tag++)
		receive_next(node, 1000 * tag, tag);
	if (ft_opt.transport == FT_TCP)
		FT_TRUE(ft_event(node, "resumed") >= MESSAGES);
	ft_barrier();
	fault_exchange(node, node->peer[!ft_rank], 0);
	expect_unseen(node);
	ft_barrier();
}

/* The sender has closed the socket and dropped its copy, so a rejection would lose the message. */
FT_TEST(park, keeps_a_message_that_comes_while_no_descriptor_is_free, .on = FT_TCP, .seconds = 20)
{
	enum { LIMIT = 128 };
	struct ft_node *node = start_parked(NULL);
	size_t idle = connected_sockets(), count = 0;
	int held[LIMIT];

	if (ft_rank == OTHER) {
		/* This closes our end too. */
		ft_drive_for(0.02);
		FT_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LIMIT, LIMIT }));
		while ((held[count] = dup(STDERR_FILENO)) >= 0)
			count++;
	}
	ft_barrier_idle();
	if (ft_rank == PARKER) {
		fault_send(node, node->peer[OTHER], 8, 1);
		FT_UNTIL(connected_sockets() <= idle);
	}
	ft_barrier_idle();
	if (ft_rank == OTHER) {
		/* Longer than the second after which a full process rejects its callers. */
		ft_drive_for(1.2);
		while (count)
			close(held[--count]);
		fault_receive(node, FI_ADDR_UNSPEC, 8, 1);
	}
	ft_barrier();
	expect_unseen(node);
	ft_barrier();
}

/* The client has not even read the reply that makes its connection parkable. */
FT_TEST(park, a_client_that_has_only_sent)
{
	struct ft_node *node = start(PARKER, &sleeper);
	size_t idle = connected_sockets();

	ft_barrier_idle();
	if (ft_rank == OTHER)
		fault_send(node, node->peer[PARKER], 8, 0);
	ft_barrier_idle();
	if (ft_rank == PARKER) {
		receive_next(node, 8, 0);
		FT_UNTIL(connected_sockets() <= idle);
	}
	ft_barrier_idle();
	if (ft_rank == OTHER) {
		ft_sleep(0.02);
		fault_send(node, node->peer[PARKER], 8, 1);
	} else {
		receive_next(node, 8, 1);
	}
	ft_barrier();
	expect_unseen(node);
	ft_barrier();
}

static int poll_blindly(struct pollfd *fds, nfds_t count, int timeout)
{
	return fds->events == POLLRDHUP ? 0 : poll(fds, count, timeout);
}

/* As if the socket closed just after the sender had looked. */
FT_TEST(park, sends_again_what_met_a_closed_socket, .on = FT_TCP)
{
	enum { MESSAGES = 3 };
	struct ft_node *node = start_parked(NULL);

	if (ft_rank == OTHER)
		FT_TRUE(ft_hook("poll", poll_blindly));
	for (uint64_t tag = 0; ft_rank == OTHER && tag < MESSAGES; tag++)
		FT_OK(fi_tinject(node->ep, ft_pattern(100, tag), 100, node->peer[PARKER], tag));
	ft_hook("poll", poll);
	for (uint64_t tag = 0; ft_rank == PARKER && tag < MESSAGES; tag++)
		receive_next(node, 100, tag);
	ft_barrier();
	expect_unseen(node);
	ft_barrier();
}

static ssize_t sendmsg_few_bytes(int sock, const struct msghdr *msg, int flags)
{
	/* A marker is the only write of a frame's prefix and 16 bytes. */
	if (msg->msg_iov->iov_len == 8 + 16)
		return send(sock, msg->msg_iov->iov_base, 5, flags);
	return sendmsg(sock, msg, flags);
}

FT_TEST(park, writes_the_whole_marker_before_it_closes, .on = FT_TCP)
{
	struct ft_node *node;

	FT_TRUE(ft_hook("sendmsg", sendmsg_few_bytes));
	node = start_parked(NULL);
	fault_exchange(node, node->peer[!ft_rank], 0);
	ft_barrier();
	expect_unseen(node);
	ft_barrier();
}

static ssize_t sendmsg_without_buffers(int sock, const struct msghdr *msg, int flags)
{
	ft_hook("sendmsg", sendmsg);
	errno = ENOBUFS;
	return -1;
}

/* Under a limit of 1 the connection is parkable, and neither side ever closes its socket. */
FT_TEST(park, is_not_awaited_after_an_error_on_a_sound_socket, .on = FT_TCP, .seconds = 20)
{
	struct ft_op op = { 0 };
	struct ft_node *node;

	setenv("FI_ZRNDV_SOCKET_LIMIT", "1", true);
	node = fault_start(NULL);
	for (int sender = 0; sender < 2; sender++)
		(ft_rank == sender ? fault_send : fault_receive)(node, node->peer[!ft_rank], 8, 1);
	ft_barrier();
	if (ft_rank == 0) {
		FT_TRUE(ft_hook("sendmsg", sendmsg_without_buffers));
		FT_POST(fi_tsend(node->ep, ft_pattern(FAULT_LARGE, 2), FAULT_LARGE, NULL,
				 node->peer[1], 2, &op));
		ft_failed(&op, ENOBUFS);
	}
	FT_UNTIL(ft_event(node, "peer_lost"));
	ft_expect_path(node, "eager");
}

/* A receive from any source does not make its rank check on the peer, so only the sender can act.
 */
FT_TEST(park, wakes_a_sleeper, .seconds = 20)
{
	for (int sender = PARKER; sender <= OTHER; sender++) {
		struct ft_node *node = start_parked(&sleeper);

		if (ft_rank == sender) {
			ft_sleep(0.05);
			fault_send(node, node->peer[!ft_rank], 8, 1);
		} else {
			fault_receive(node, FI_ADDR_UNSPEC, 8, 1);
		}
		ft_barrier_idle();
		ft_expect_path(node, "eager");
		ft_close(node);
	}
}

static void outlive(int survivor)
{
	struct ft_node *node = start_parked(&sleeper);
	struct fi_cq_tagged_entry entry;
	struct ft_op op = { 0 };

	/* The survivor learns of the parking first, and so has no socket to see the death by. */
	if (ft_rank == survivor)
		ft_drive_for(0.02);
	ft_barrier_idle();
	if (ft_rank != survivor)
		fault_wait_for_death();
	FT_POST(fi_trecv(node->ep, NULL, 0, NULL, node->peer[!ft_rank], 1, 0, &op));
	ft_kill(!ft_rank);
	FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, -1), -FI_EAVAIL);
	ft_failed(&op, FI_ECONNRESET);
	FT_CHECK(strstr(op.error, "parked"), "the error is \"%s\"", op.error);
	FT_EQ(ft_event(node, "peer_lost"), 1);
	ft_expect_path(node, "eager");
}

FT_TEST(park, tells_a_receive_of_a_death, .seconds = 20)
{
	outlive(PARKER);
}

FT_TEST(park, tells_a_receive_of_the_parkers_death, .seconds = 20)
{
	outlive(OTHER);
}

/* The receive is posted to no endpoint that has a connection to its source. */
FT_TEST(park, tells_a_shared_receive_of_a_death, .seconds = 20)
{
	struct ft_sharing *sharing;
	struct ft_op hello = { 0 }, op = { 0 };
	struct ft_node *first;
	size_t idle;

	setenv("FI_ZRNDV_SOCKET_LIMIT", ft_rank == PARKER ? "0" : "", true);
	sharing = ft_sharing_start(NULL);
	first = sharing->member[0];
	idle = connected_sockets();
	ft_barrier_idle();
	if (ft_rank == OTHER) {
		fault_send(first, first->peer[PARKER], 0, 1);
		fault_wait_for_death();
	}
	FT_POST(fi_trecv(sharing->srx.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, &hello));
	ft_done(&hello);
	FT_UNTIL(ft_event(first, "parked") && connected_sockets() <= idle);
	ft_kill(OTHER);
	FT_POST(fi_trecv(sharing->srx.ep, NULL, 0, NULL, first->peer[OTHER], 2, 0, &op));
	ft_failed(&op, FI_ECONNRESET);
	ft_expect_path(first, "eager");
	ft_sharing_close(sharing);
}

/* By the time that the receiver polls, the sender has gone, and its frames wait in the backlog. */
FT_TEST(park, delivers_the_last_messages_of_a_peer_that_closes)
{
	for (int closer = PARKER; closer <= OTHER; closer++) {
		struct ft_node *node = start_parked(NULL);
		struct ft_op stays = { 0 };

		ft_case("closer %d", closer);
		if (ft_rank == closer) {
			fault_send(node, node->peer[!ft_rank], 8, 1);
			ft_drive_for(0.06);
			FT_OK(fi_tinject(node->ep, ft_pattern(8, 2), 8, node->peer[!ft_rank], 2));
			ft_close(node);
		}
		ft_barrier_idle();
		if (ft_rank == closer)
			continue;
		FT_POST(fi_trecv(node->ep, NULL, 0, NULL, node->peer[closer], 3, 0, &stays));
		receive_next(node, 8, 1);
		receive_next(node, 8, 2);
		ft_progress_for(0.02);
		FT_TRUE(!stays.done);
		expect_unseen(node);
		ft_close(node);
	}
}

/* Opens at step `tag` - 1, and takes one message. */
static void serve_once(unsigned int tag)
{
	struct ft_node *node;

	fault_await_idle(tag - 1);
	node = fault_serve(1,
			   &(struct ft_setup){ .host = ft_host(0), .service = fault_board->rest });
	fault_step(tag);
	fault_receive(node, FI_ADDR_UNSPEC, 8, tag);
	if (tag > 1)
		fault_step(tag + 1);
	fault_wait_for_death();
}

/* The new process knows nothing of the parked connection, and must not be given its bytes. */
FT_TEST(park, is_not_resumed_with_a_successor, .ranks = 1)
{
	struct ft_op op = { 0 };
	struct ft_node *node;
	fi_addr_t server;
	pid_t first, second;
	size_t idle;

	snprintf(fault_board->rest, FT_NAME_MAX, "%s", ft_service());
	first = fault_spawn(serve_once, 1);
	second = fault_spawn(serve_once, 3);
	fault_await_idle(1);
	setenv("FI_ZRNDV_SOCKET_LIMIT", "0", true);
	node = fault_serve(0, NULL);
	idle = connected_sockets();
	server = fault_meet(node, 1);
	fault_send(node, server, 8, 1);
	FT_UNTIL(ft_event(node, "parked") && connected_sockets() <= idle);
	fault_kill(first);
	fault_step(2);
	fault_await_idle(3);
	FT_POST(fi_trecv(node->ep, NULL, 0, NULL, server, 0, 0, &op));
	ft_failed(&op, FI_ECONNRESET);
	fault_send(node, server, 8, 3);
	fault_await(4);
	fault_kill(second);
	ft_expect_path(node, "eager");
}

FT_TEST(park, tells_a_receive_of_a_silent_host, .on = FT_TCP)
{
	struct ft_op op = { 0 };
	struct ft_node *node;

	fault_make_two_hosts();
	setenv("FI_ZRNDV_PEER_TIMEOUT", "1s", true);
	node = start_parked(&sleeper);
	if (ft_rank == OTHER)
		ft_ip("address flush dev cable");
	ft_barrier_idle();
	if (ft_rank == OTHER)
		fault_wait_for_death();
	FT_POST(fi_trecv(node->ep, NULL, 0, NULL, node->peer[OTHER], 1, 0, &op));
	FT_RET(fi_cq_sread(node->cq, &(struct fi_cq_tagged_entry){ 0 }, 1, NULL, -1), -FI_EAVAIL);
	ft_failed(&op, FI_ETIMEDOUT);
	ft_expect_path(node, "eager");
	ft_kill(OTHER);
}

/* The marker and the frames that cross it must wait out the outage, and not be taken for lost. */
FT_TEST(park, loses_nothing_to_dropped_packets, .on = FT_TCP)
{
	struct ft_node *node;

	fault_make_two_hosts();
	node = start(PARKER, NULL);
	fault_connect(node, node->peer[!ft_rank]);
	for (int dropper = PARKER; dropper <= OTHER; dropper++) {
		ft_case("dropper %d", dropper);
		ft_barrier();
		if (ft_rank == dropper)
			fault_drop_packets(true);
		ft_barrier_idle();
		for (uint64_t tag = 0; tag < 4; tag++) {
			ft_drive_for(0.01);
			FT_POST(fi_tinject(node->ep, ft_pattern(99, tag), 99, node->peer[!ft_rank],
					   tag));
		}
		if (ft_rank == dropper)
			fault_drop_packets(false);
		for (uint64_t tag = 0; tag < 4; tag++)
			receive_next(node, 99, tag);
	}
	ft_barrier();
	FT_EQ(ft_event(node, "peer_lost"), 0);
	ft_expect_path(node, "eager");
	ft_barrier();
}

FT_TEST(park, leaves_one_socket_after_a_simultaneous_connect, .on = FT_SHM)
{
	struct ft_node *node = fault_start(&sleeper);
	size_t idle = connected_sockets();

	FT_TRUE(ft_hook("accept4", fault_accept_nothing));
	ft_barrier_idle();
	fault_send(node, node->peer[!ft_rank], 8, 1);
	ft_barrier_idle();
	ft_hook("accept4", accept4);
	receive_next(node, 8, 1);
	FT_UNTIL(connected_sockets() == idle + 1);
	ft_barrier();
	for (int sender = 0; sender < 2; sender++) {
		ft_sleep(ft_rank == sender ? 0.02 : 0);
		(ft_rank == sender ? fault_send : fault_receive)(node, node->peer[!ft_rank], 8, 2);
	}
	fault_exchange(node, node->peer[!ft_rank], 0);
	FT_EQ(ft_event(node, "peer_lost") + ft_event(node, "parked"), 0);
	fault_expect_paths(node);
	ft_barrier();
}
