/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of closing an endpoint that still has sends queued, input unread or transfers in flight. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "fault/traffic.h"

enum { CLOSED = 1, LOOKED };

static void close_and_exit(struct ft_node *node)
{
	ft_close(node);
	ft_kill(ft_rank);
}

FT_TEST(close, after_a_first_inject)
{
	struct ft_node *node = fault_start(NULL);

	ft_barrier_idle();
	if (ft_rank == 1) {
		FT_POST(fi_tinject(node->ep, ft_pattern(FAULT_SMALL, 1), FAULT_SMALL, node->peer[0],
				   1));
		close_and_exit(node);
	}
	ft_await_gone(1);
	fault_receive(node, node->peer[1], FAULT_SMALL, 1);
	ft_expect_path(node, "eager");
}

FT_TEST(close, after_a_first_send)
{
	struct ft_node *node = fault_start(NULL);

	ft_barrier_idle();
	if (ft_rank == 1) {
		fault_send(node, node->peer[0], 20000, 1);
		close_and_exit(node);
	}
	ft_await_gone(1);
	fault_receive(node, node->peer[1], 20000, 1);
	ft_expect_path(node, "eager");
}

/* Unread input makes TCP reset the connection, which could drop the output. */
FT_TEST(close, with_input_unread)
{
	struct ft_node *node = fault_start(NULL);

	fault_connect(node, node->peer[!ft_rank]);
	ft_barrier();
	ft_barrier_idle();
	if (ft_rank == 0)
		fault_send(node, node->peer[1], FAULT_SMALL, 0);
	ft_barrier_idle();
	for (uint64_t tag = 1; ft_rank == 1 && tag <= 5; tag++)
		FT_POST(fi_tinject(node->ep, ft_pattern(FAULT_SMALL, tag), FAULT_SMALL,
				   node->peer[0], tag));
	if (ft_rank == 1)
		close_and_exit(node);
	ft_await_gone(1);
	FT_POST(fi_tinject(node->ep, NULL, 0, node->peer[1], 0));
	for (uint64_t tag = 1; tag <= 5; tag++)
		fault_receive(node, node->peer[1], FAULT_SMALL, tag);
	ft_expect_path(node, "eager");
}

/* Injects more than a ring or a socket holds, so that the rest waits in the send queue. */
static void inject_past_the_link(struct ft_node *node)
{
	atomic_uint *sent = (atomic_uint *)fault_board->rest;
	char buf[FAULT_SMALL];

	for (ssize_t ret = 0; !ret && *sent < 5000; *sent += !ret) {
		ft_fill(buf, sizeof(buf), *sent);
		ret = fi_tinject(node->ep, buf, sizeof(buf), node->peer[0], *sent);
		FT_TRUE(!ret || ret == -FI_EAGAIN);
	}
	ft_expect_path(node, "eager");
}

FT_TEST(close, lingers_for_queued_sends)
{
	atomic_uint *sent = (atomic_uint *)fault_board->rest;
	struct ft_node *node;

	setenv("FI_ZRNDV_LINGER", "30min", true);
	node = fault_start(NULL);
	ft_barrier_idle();
	if (ft_rank == 1) {
		inject_past_the_link(node);
		fault_step(CLOSED);
		close_and_exit(node);
	}
	fault_await_idle(CLOSED);
	ft_sleep(0.2);
	for (uint64_t tag = 0; tag < *sent; tag++)
		fault_receive(node, node->peer[1], FAULT_SMALL, tag);
	FT_EQ(ft_output_count("FI_ZRNDV_LINGER"), 0);
}

FT_TEST(close, warns_when_it_gives_up)
{
	struct ft_node *node;

	setenv("FI_ZRNDV_LINGER", "100ms", true);
	node = fault_start(NULL);
	ft_barrier_idle();
	if (ft_rank == 1) {
		inject_past_the_link(node);
		close_and_exit(node);
	}
	ft_await_gone(1);
	FT_EQ(ft_output_count("FI_ZRNDV_LINGER"), 1);
	fault_receive(node, node->peer[1], FAULT_SMALL, 0);
}

FT_TEST(close, on_both_sides_at_once)
{
	struct ft_node *node;

	setenv("FI_ZRNDV_LINGER", "30min", true);
	node = fault_start(NULL);
	ft_barrier_idle();
	for (int i = 0; i < 5000; i++)
		if (fi_tinject(node->ep, fault_board->rest, FAULT_SMALL, node->peer[!ft_rank], 0))
			break;
	ft_expect_path(node, "eager");
	ft_barrier_idle();
	ft_close(node);
}

FT_TEST(close, leaves_posted_receives_alone)
{
	struct ft_node *node = fault_start(NULL);
	struct ft_op recv = { 0 }, read = { 0 };
	char word[8];

	fault_connect(node, node->peer[!ft_rank]);
	if (ft_rank == 0)
		FT_POST(fi_trecv(node->ep, NULL, 0, NULL, node->peer[1], 0, 0, &recv));
	ft_barrier();
	if (ft_rank == 1)
		close_and_exit(node);
	ft_await_gone(1);
	FT_POST(fi_read(node->ep, word, sizeof(word), NULL, node->peer[1], 0, 0, &read));
	FT_TRUE(ft_wait(&read));
	ft_progress_for(0.1);
	FT_OK(fi_cancel(&node->ep->fid, &recv));
	ft_failed(&recv, FI_ECANCELED);
	ft_expect_path(node, "eager");
}

/*
 * Rank 1 closes in the middle of a transfer each way, and then reuses both buffers. The
 * other side must not write to the one, nor succeed with what is now in the other.
 */
static void close_in_mid_transfer(unsigned int turns)
{
	const size_t len = 4 * FT_MIB;
	struct ft_node *node = fault_start(NULL);
	char *send_buf = ft_pattern(len, ft_rank), *recv_buf = ft_alloc(len);
	struct ft_op send = { 0 }, recv = { 0 };
	fi_addr_t peer = node->peer[!ft_rank];

	fault_exchange(node, peer, 0);
	fault_expect_paths(node);
	FT_POST(fi_trecv(node->ep, recv_buf, len, NULL, FI_ADDR_UNSPEC, 1, 0, &recv));
	ft_barrier();
	FT_POST(fi_tsend(node->ep, send_buf, len, NULL, peer, 1, &send));
	if (ft_rank == 1) {
		while (turns-- && !(send.done && recv.done)) {
			ft_progress();
			ft_sleep(0.0001);
		}
		ft_close(node);
		memset(recv_buf, FT_BLANK, len);
		memset(send_buf, 0, len);
		ft_barrier_idle();
		ft_barrier_idle();
		ft_verify_blank(recv_buf, len);
	} else {
		ft_barrier();
		ft_wait(&send);
		fi_cancel(&node->ep->fid, &recv);
		if (!ft_wait(&recv))
			ft_verify(recv_buf, len, 1);
		ft_barrier();
		ft_close(node);
	}
	ft_free(send_buf);
	ft_free(recv_buf);
}

FT_TEST(close, takes_its_buffers_back)
{
	for (unsigned int turns = 0; turns < 24; turns += 1 + turns / 4) {
		ft_case("after %u turns", turns);
		close_in_mid_transfer(turns);
	}
}

enum { READING = 1, OWNER_CLOSED };
#define STALLED_LEN FT_MIB

static char *stalled_buf;

/* Holds the copy at its first byte, for as long as the owner would take to close. */
static void stall(int signal)
{
	/* NOLINTBEGIN(bugprone-signal-handler): the fault is in memcpy, which holds no lock */
	double until = ft_now() + (double)ft_scale(1, 15) / 5;

	fault_step(READING);
	while (fault_board->step < OWNER_CLOSED && ft_now() < until)
		ft_sleep(0.001);
	mprotect(stalled_buf, STALLED_LEN, PROT_READ | PROT_WRITE);
	/* NOLINTEND(bugprone-signal-handler) */
}

/* XPMEM reads through a mapping, which must not go away under the reader. */
FT_TEST(close, while_a_peer_reads_its_memory, .on = FT_SHM)
{
	struct ft_op op = { 0 };
	struct ft_node *node;

	if (strcmp(ft_opt.single_copy, "xpmem") || strcmp(ft_opt.mover, "get"))
		ft_skip("it takes XPMEM and the mover get");
	node = fault_start(NULL);
	fault_exchange(node, node->peer[!ft_rank], 0);
	fault_expect_paths(node);
	if (ft_rank == 1) {
		FT_POST(fi_tsend(node->ep, ft_pattern(STALLED_LEN, 1), STALLED_LEN, NULL,
				 node->peer[0], 1, &op));
		fault_await(READING);
		ft_close(node);
		fault_step(OWNER_CLOSED);
		return;
	}
	stalled_buf = mmap(NULL, STALLED_LEN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	FT_TRUE(stalled_buf != MAP_FAILED && signal(SIGSEGV, stall) != SIG_ERR);
	FT_POST(fi_trecv(node->ep, stalled_buf, STALLED_LEN, NULL, node->peer[1], 1, 0, &op));
	if (!ft_wait(&op))
		ft_verify(stalled_buf, STALLED_LEN, 1);
	FT_TRUE(fault_board->step >= READING);
}
