/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A connection between two live endpoints breaks. The next one must hide no lost message; the
 * provider's cm/resync.h describes the check.
 */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fault/network.h"
#include "fault/traffic.h"
#include "harness/hook.h"

enum { SENDER, RECEIVER };
enum { LOST = 1, LATER, OTHER };

#define SOCKETS (FT_SHM | FT_TCP)

static fi_addr_t other(const struct ft_node *node)
{
	return node->peer[!ft_rank];
}

static struct ft_node *start_connected(void)
{
	struct ft_node *node;

	if (ft_opt.transport == FT_TCP)
		fault_make_two_hosts();
	node = fault_start(NULL);
	fault_connect(node, other(node));
	ft_drive_for(0.01);
	ft_barrier();
	return node;
}

static void await_loss(struct ft_node *node, uint64_t count)
{
	while (ft_event(node, "peer_lost") < count)
		ft_drive();
}

/*
 * Collective: breaks the connection so that only `noticer` knows, and the sender's next `lost`
 * sends complete and never arrive. Except over TCP, the receiver always knows.
 */
static void break_connection(struct ft_node *node, int noticer, int lost)
{
	bool tcp = ft_opt.transport == FT_TCP;

	ft_barrier_idle();
	if (tcp)
		fault_drop_packets(true);
	ft_barrier_idle();
	if (ft_rank == RECEIVER && (!tcp || noticer == RECEIVER)) {
		FT_TRUE(fault_reset_connections());
		await_loss(node, 1);
	}
	ft_barrier_idle();
	for (int i = 0; ft_rank == SENDER && i < lost; i++)
		FT_OK(fi_tinject(node->ep, "lost", 4, other(node), LOST));
	if (ft_rank == SENDER && noticer == SENDER) {
		FT_TRUE(!tcp || fault_reset_connections());
		await_loss(node, 1);
	}
	ft_barrier_idle();
	if (tcp)
		fault_drop_packets(false);
	ft_barrier_idle();
}

/* The first tries may meet the end of a handshake that the other side has refused. */
static void expect_gap(struct ft_node *node, fi_addr_t peer, bool sending)
{
	struct ft_op op;

	do {
		op = (struct ft_op){ 0 };
		FT_POST(sending ? fi_tsend(node->ep, NULL, 0, NULL, peer, LATER, &op) :
				  fi_trecv(node->ep, NULL, 0, NULL, peer, LATER, 0, &op));
	} while (ft_wait(&op) == FI_ECONNRESET);
	ft_failed(&op, FI_ECONNABORTED);
	FT_CHECK(strstr(op.error, "messages were lost"), "the error says \"%s\"", op.error);
}

static void expect_nothing_arrived(struct ft_node *node)
{
	struct ft_op op = { 0 };
	struct fi_msg_tagged peek = { .addr = FI_ADDR_UNSPEC,
				      .ignore = UINT64_MAX,
				      .context = &op };

	FT_POST(fi_trecvmsg(node->ep, &peek, FI_PEEK));
	ft_failed(&op, FI_ENOMSG);
}

static void reinsert(struct ft_node *node)
{
	fault_forget(node, other(node));
	node->peer[!ft_rank] = ft_insert(node, &node->name[!ft_rank]);
}

/* Collective: all fails on both sides, each has said why once, and the cure works. */
static void expect_refusal(struct ft_node *node)
{
	for (int i = 0; i < 3; i++) {
		expect_gap(node, other(node), true);
		expect_gap(node, other(node), false);
	}
	ft_barrier();
	expect_nothing_arrived(node);
	FT_EQ(ft_event(node, "messages_lost"), 1);
	FT_EQ(ft_output_count("were lost when their connection broke"), 2);
	ft_barrier();
	reinsert(node);
	ft_barrier();
	fault_exchange(node, other(node), 1);
	fault_expect_paths(node);
}

static void expect_to_carry_on(struct ft_node *node)
{
	fault_exchange(node, other(node), 1);
	FT_EQ(ft_event(node, "messages_lost"), 0);
	FT_EQ(ft_output_count("were lost"), 0);
	fault_expect_paths(node);
}

FT_TEST(reconnect, by_the_sender_shows_a_loss)
{
	struct ft_node *node = start_connected();

	break_connection(node, SENDER, 10);
	if (ft_rank == SENDER)
		expect_gap(node, other(node), true);
	ft_barrier();
	expect_refusal(node);
}

FT_TEST(reconnect, by_the_receiver_shows_a_loss)
{
	struct ft_node *node = start_connected();

	break_connection(node, RECEIVER, 1);
	if (ft_rank == RECEIVER)
		expect_gap(node, other(node), false);
	ft_barrier();
	expect_refusal(node);
}

/* Collective: both know of the loss, and each sends its request before it can read the other's. */
static void redial_at_once(struct ft_node *node, struct ft_op *op)
{
	if (ft_rank == RECEIVER)
		fault_reset_connections();
	await_loss(node, 1);
	FT_TRUE(ft_hook("accept4", fault_accept_nothing));
	ft_barrier();
	FT_POST(fi_tsend(node->ep, NULL, 0, NULL, other(node), LATER, op));
	ft_progress_for(0.02);
	FT_CHECK(!op->done, "a send ended before the counts were compared");
	ft_barrier();
	ft_hook("accept4", accept4);
}

FT_TEST(reconnect, by_both_shows_a_loss, .on = SOCKETS)
{
	struct ft_node *node = start_connected();
	struct ft_op op = { 0 };

	break_connection(node, SENDER, 1);
	redial_at_once(node, &op);
	FT_TRUE(ft_wait(&op));
	expect_refusal(node);
}

FT_TEST(reconnect, by_both_carries_on, .on = SOCKETS)
{
	struct ft_node *node = start_connected();
	struct ft_op op = { 0 };

	break_connection(node, SENDER, 0);
	redial_at_once(node, &op);
	fault_receive(node, other(node), 0, LATER);
	ft_done(&op);
	expect_to_carry_on(node);
}

static void carry_on_after(int noticer)
{
	struct ft_node *node = start_connected();

	break_connection(node, noticer, 0);
	(ft_rank == noticer ? fault_send : fault_receive)(
		node, ft_rank == noticer ? other(node) : FI_ADDR_UNSPEC, 8, LATER);
	ft_barrier();
	expect_to_carry_on(node);
}

FT_TEST(reconnect, by_the_sender_carries_on)
{
	carry_on_after(SENDER);
}

FT_TEST(reconnect, by_the_receiver_carries_on)
{
	carry_on_after(RECEIVER);
}

/* The receiver's program alone accepts the gap, which lets it send. The sender's sends still fail.
 */
FT_TEST(reconnect, needs_each_program_to_accept_a_loss, .on = SOCKETS)
{
	struct ft_node *node = start_connected();

	break_connection(node, SENDER, 1);
	if (ft_rank == SENDER)
		expect_gap(node, other(node), true);
	ft_barrier();
	if (ft_rank == RECEIVER) {
		ft_drive_for(0.01);
		reinsert(node);
		fault_send(node, other(node), 8, OTHER);
	} else {
		fault_receive(node, FI_ADDR_UNSPEC, 8, OTHER);
		expect_gap(node, other(node), true);
	}
	ft_barrier();
	expect_nothing_arrived(node);
	ft_expect_path(node, "eager");
}

/* A rendezvous that nobody had asked for, and a send that was never acknowledged. */
FT_TEST(reconnect, carries_on_past_operations_that_failed, .on = FT_TCP)
{
	struct ft_node *node = start_connected();
	struct ft_op large = { 0 }, unacked = { 0 };
	struct fi_msg_tagged msg = { .addr = other(node), .tag = LOST, .context = &unacked };

	if (ft_rank == SENDER) {
		FT_POST(fi_tsend(node->ep, ft_alloc(4 * FT_MIB), 4 * FT_MIB, NULL, other(node),
				 LOST, &large));
		fault_send(node, other(node), 8, OTHER);
	} else {
		fault_receive(node, other(node), 8, OTHER);
	}
	ft_barrier();
	if (ft_rank == SENDER) {
		fault_drop_packets(true);
		FT_POST(fi_tsendmsg(node->ep, &msg, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
		fault_reset_connections();
		ft_failed(&large, FI_ECONNRESET);
		ft_failed(&unacked, FI_ECONNRESET);
		fault_drop_packets(false);
		fault_send(node, other(node), 8, LATER);
	} else {
		fault_receive(node, FI_ADDR_UNSPEC, 8, LATER);
		expect_nothing_arrived(node);
	}
	ft_barrier();
	expect_to_carry_on(node);
}

/*
 * The receiver has ended the connection and never sees a long send, whose sender cancels it. That
 * leaves no gap, unless a send behind it has `completed`. FI_MATCH_COMPLETE makes any send long.
 */
static struct ft_node *lose_a_cancelled_send(bool completed)
{
	struct ft_node *node = start_connected();
	struct ft_op send = { 0 };

	ft_barrier_idle();
	if (ft_opt.transport == FT_TCP)
		fault_drop_packets(true);
	ft_barrier_idle();
	if (ft_rank == RECEIVER) {
		FT_TRUE(fault_reset_connections());
		await_loss(node, 1);
	}
	ft_barrier_idle();
	if (ft_rank == SENDER) {
		FT_OK(fi_tsendmsg(
			node->ep,
			&(struct fi_msg_tagged){ .msg_iov = &(struct iovec){ ft_alloc(8), 8 },
						 .iov_count = 1,
						 .addr = other(node),
						 .tag = LOST,
						 .context = &send },
			FI_COMPLETION | FI_MATCH_COMPLETE));
		FT_OK(fi_cancel(&node->ep->fid, &send));
		if (completed)
			FT_OK(fi_tinject(node->ep, "lost", 4, other(node), LOST));
		ft_failed(&send, FI_ECANCELED);
		fault_reset_connections();
		await_loss(node, 1);
	}
	ft_barrier_idle();
	if (ft_opt.transport == FT_TCP)
		fault_drop_packets(false);
	ft_barrier_idle();
	return node;
}

FT_TEST(reconnect, carries_on_past_a_cancelled_send, .on = SOCKETS)
{
	struct ft_node *node = lose_a_cancelled_send(false);

	if (ft_rank == SENDER)
		fault_send(node, other(node), 8, LATER);
	else
		fault_receive(node, FI_ADDR_UNSPEC, 8, LATER);
	expect_nothing_arrived(node);
	ft_barrier();
	expect_to_carry_on(node);
}

FT_TEST(reconnect, shows_a_loss_behind_a_cancelled_send, .on = SOCKETS)
{
	struct ft_node *node = lose_a_cancelled_send(true);

	if (ft_rank == SENDER)
		expect_gap(node, other(node), true);
	ft_barrier();
	expect_refusal(node);
}

FT_TEST(reconnect, shows_a_loss_after_failed_attempts, .on = FT_TCP)
{
	struct ft_node *node;

	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "300ms", true);
	node = start_connected();
	break_connection(node, SENDER, 1);
	if (ft_rank == SENDER) {
		fault_drop_packets(true);
		for (int i = 0; i < 2; i++) {
			struct ft_op op = { 0 };

			FT_POST(fi_tsend(node->ep, NULL, 0, NULL, other(node), LATER, &op));
			ft_failed(&op, FI_ECONNRESET);
		}
		fault_drop_packets(false);
		expect_gap(node, other(node), true);
	}
	ft_barrier();
	expect_refusal(node);
}

/* Lets the start of a long payload through, and claims to have sent it all. */
static ssize_t leaky_sendmsg(int sock, struct msghdr *msg, int flags)
{
	struct msghdr start = *msg;
	struct iovec iov[2] = { msg->msg_iov[0], { msg->msg_iov[1].iov_base, 100 } };

	start.msg_iov = iov;
	FT_EQ(msg->msg_iovlen, 2);
	FT_SYS(sendmsg(sock, &start, flags));
	return (ssize_t)(iov[0].iov_len + msg->msg_iov[1].iov_len);
}

static struct ft_node *lose_half_a_message(struct ft_op *receive)
{
	enum { LEN = 20000 };
	struct ft_node *node = start_connected();

	if (ft_rank == RECEIVER && receive)
		FT_POST(fi_trecv(node->ep, ft_alloc(LEN), LEN, NULL, FI_ADDR_UNSPEC, LOST, 0,
				 receive));
	ft_barrier();
	if (ft_rank == SENDER) {
		FT_TRUE(ft_hook("sendmsg", leaky_sendmsg));
		fault_send(node, other(node), LEN, LOST);
		ft_hook("sendmsg", sendmsg);
		fault_reset_connections();
	}
	await_loss(node, 1);
	ft_barrier();
	return node;
}

FT_TEST(reconnect, shows_half_an_unexpected_message, .on = FT_TCP)
{
	expect_refusal(lose_half_a_message(NULL));
}

FT_TEST(reconnect, carries_on_past_a_receive_that_failed, .on = FT_TCP)
{
	struct ft_op op = { 0 };
	struct ft_node *node = lose_half_a_message(&op);

	if (ft_rank == RECEIVER)
		ft_failed(&op, FI_ECONNRESET);
	expect_to_carry_on(node);
}

static int hang_up_on_client(int listener, struct sockaddr *addr, socklen_t *len, int flags)
{
	int fd = accept4(listener, addr, len, flags);

	if (fd >= 0) {
		close(fd);
		ft_hook("accept4", accept4);
		fault_step(1);
	}
	errno = EAGAIN;
	return -1;
}

/* Collective: a send completes behind the first request, which is never read. */
static void lose_first_connection(struct ft_node *node)
{
	ft_barrier_idle();
	if (ft_rank == SENDER)
		fault_send(node, other(node), 8, LOST);
	else
		FT_TRUE(ft_hook("accept4", hang_up_on_client));
	ft_barrier_idle();
	fault_await(1);
	ft_drive_for(0.01);
}

/* The receiver is on a named service, so nothing but its age shows that it has not restarted. */
FT_TEST(reconnect, shows_a_loss_behind_the_first_request, .on = SOCKETS)
{
	struct ft_setup named = { .host = ft_host(RECEIVER), .service = ft_service() };
	struct ft_node *node = fault_start(ft_rank == RECEIVER ? &named : NULL);

	lose_first_connection(node);
	if (ft_rank == SENDER)
		expect_gap(node, other(node), true);
	ft_barrier();
	expect_refusal(node);
}

static void restart_receiver(bool after_a_gap)
{
	struct ft_setup named = { .host = ft_host(RECEIVER), .service = ft_service() };
	struct ft_node *node = fault_start(ft_rank == RECEIVER ? &named : NULL);

	lose_first_connection(node);
	if (ft_rank == SENDER && after_a_gap)
		expect_gap(node, other(node), true);
	ft_barrier();
	if (ft_rank == RECEIVER) {
		ft_close(node);
		/*
		 * An endpoint that is not clearly younger than the request counts as the one it
		 * went to.
		 */
		ft_sleep(0.05);
		node = ft_open(&named);
	}
	ft_barrier();
	(ft_rank == SENDER ? fault_send : fault_receive)(
		node, ft_rank == SENDER ? other(node) : FI_ADDR_UNSPEC, 8, LATER);
	ft_expect_path(node, "eager");
}

FT_TEST(reconnect, carries_on_with_the_successor_of_one_that_never_answered, .on = SOCKETS)
{
	restart_receiver(false);
}

FT_TEST(reconnect, ends_a_gap_at_a_restart, .on = SOCKETS)
{
	restart_receiver(true);
}

/* The receiver frees its peer at each loss. The sender has two addresses for it. */
FT_TEST(reconnect, counts_for_aliases_and_for_senders_not_in_the_av, .on = SOCKETS)
{
	static const char *const hosts[] = { "127.0.0.1", "127.0.0.2" };
	struct ft_setup anywhere = { .host = "0.0.0.0", .service = ft_service() };
	struct ft_node *node = ft_open(ft_rank == RECEIVER ? &anywhere : NULL);
	fi_addr_t alias[2] = { FI_ADDR_UNSPEC, FI_ADDR_UNSPEC };

	for (int i = 0; i < 2 && ft_rank == SENDER; i++)
		alias[i] = ft_insert_service(node, hosts[i], anywhere.service);
	for (uint64_t round = 0; round < 3; round++) {
		ft_barrier();
		/* They take turns to come first, and carry different counts. */
		for (uint64_t i = 0; i < 3; i++)
			(ft_rank == SENDER ? fault_send :
					     fault_receive)(node, alias[(round + i) % 2], 8, OTHER);
		ft_barrier();
		ft_drive_for(0.01);
		ft_barrier_idle();
		if (ft_rank == RECEIVER) {
			FT_EQ(fault_reset_connections(), 2);
			await_loss(node, 2 * (round + 1));
		}
		ft_barrier_idle();
		if (ft_rank == SENDER && round == 2)
			FT_OK(fi_tinject(node->ep, NULL, 0, alias[1], LOST));
		await_loss(node, 2 * (round + 1));
	}
	(ft_rank == SENDER ? fault_send : fault_receive)(node, alias[0], 8, OTHER);
	if (ft_rank == SENDER)
		expect_gap(node, alias[1], true);
	ft_barrier();
	expect_nothing_arrived(node);
	ft_expect_path(node, "eager");
}
