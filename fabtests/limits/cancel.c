/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests that fi_cancel of a send needs nothing from the peer, that the peer never takes a cancelled
 * message for a whole one, and that cancelling many operations takes linear time.
 */
#include <signal.h>

#include "limits/memory.h"

/* More than a socket or a pool of shared memory takes. */
#define HUGE (24 * FT_MIB)

static void cancel(struct xfer *xfer)
{
	if (xfer->mine)
		FT_OK(fi_cancel(&xfer->node->ep->fid, &xfer->op));
	FAILED(xfer, FI_ECANCELED);
}

/* Each kind of operation, in each state: sent, in mid-transfer, and queued behind a fence. */
static void post_and_cancel(struct ft_node *node)
{
	struct xfer *xfers[] = {
		WRITE(node, .len = SMALL, .key = KEY),
		WRITE(node, .len = SMALL, .key = KEY + 1),
		READ(node, .len = SMALL, .key = KEY),
		READ(node, .len = LARGE, .key = KEY),
		TSEND(node, .len = HUGE, .tag = 1),
		TSEND(node, .len = HUGE, .tag = 2),
		WRITE(node, .len = HUGE, .key = KEY),
		TSEND(node, .len = SMALL, .tag = 2, .flags = FI_FENCE),
		TSEND(node, .len = SMALL, .tag = 2),
	};

	if (ft_rank == 0)
		ft_drive_for(0.02);
	for (size_t i = FT_COUNT(xfers); i--;)
		cancel(xfers[i]);
}

FT_TEST(cancel, to_a_stopped_peer)
{
	struct ft_node *node = start_with_rma_by_frames();
	struct xfer *posted = TRECV(node, .len = HUGE, .tag = 1);

	xfer_window(node, HUGE);
	USABLE(node);
	ft_barrier_idle();
	if (ft_rank == 0)
		FT_SYS(kill(ft_pid(1), SIGSTOP));
	post_and_cancel(node);
	if (ft_rank == 0)
		FT_SYS(kill(ft_pid(1), SIGCONT));
	ft_barrier_idle();

	/* A receive that has been matched is told. No other meets a cancelled message. */
	if (posted->mine)
		ft_failed(&posted->op, FI_ENODATA);
	USABLE(node);
	posted = TRECV(node, .len = LARGE, .tag = 2);
	DELIVERED(TSEND(node, .len = LARGE, .tag = 2), posted);
	FT_CHECK(STAILQ_EMPTY(&node->unclaimed), "a cancelled operation was reported twice");
	ft_expect_path(node, "eager");
}

FT_TEST(cancel, to_an_absent_peer)
{
	struct ft_node *node = ft_start(NULL);

	ft_barrier_idle();
	if (ft_rank == 1)
		ft_kill(1);
	ft_await_gone(1);
	post_and_cancel(node);
	FT_EQ(ft_path_ops(node, NULL, NULL), 0);
}

FT_TEST(cancel, leaves_injected_operations_alone)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *first = SEND(node, .len = LARGE);
	struct xfer *fenced = SEND(node, .len = SMALL, .flags = FI_FENCE);
	struct xfer *injected = SEND(node, .len = SMALL, .form = INJECT);

	FT_OK(fi_cancel(&node->ep->fid, NULL));
	cancel(fenced);
	/* An earlier receive could finish the first send, and so let the fenced one go. */
	ft_barrier();
	DELIVERED(first, RECV(node, .len = LARGE));
	DELIVERED(injected, RECV(node, .len = SMALL));
	ft_expect_rendezvous(node);
}

/* A search from either end would take quadratic time, and meet the watchdog. */
static void cancel_in_any_order(struct ft_node *node, char *contexts, uint64_t count)
{
	for (uint64_t i = 0; i < count; i++) {
		char *context = contexts + (count - 1 - i * 611953 % count);
		struct fi_cq_err_entry entry;

		FT_OK(fi_cancel(&node->ep->fid, context));
		entry = next_entry(node);
		FT_TRUE(entry.err == FI_ECANCELED && entry.op_context == context);
		/* This one finds nothing. */
		FT_OK(fi_cancel(&node->ep->fid, context));
	}
}

enum { MANY = 100000 };

FT_TEST(cancel, many_receives, .ranks = 1, .seconds = 20)
{
	struct ft_node *node = ft_start(NULL);
	char *contexts = ft_alloc(MANY);

	for (uint64_t n = 0; n < MANY; n++)
		FT_POST(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, n, 0, contexts + n));
	cancel_in_any_order(node, contexts, MANY);
}

FT_TEST(cancel, many_sends, .seconds = 20)
{
	struct ft_node *node = ft_start(NULL);
	struct fi_msg_tagged msg = { .addr = node->peer[1] };
	char *contexts = ft_alloc(MANY);
	struct xfer *receive;

	for (uint64_t n = 0; ft_rank == 0 && n < MANY; n++) {
		msg.context = contexts + n;
		FT_POST(fi_tsendmsg(node->ep, &msg, FI_COMPLETION | FI_MATCH_COMPLETE));
	}
	UNEXPECTED(node, 1, MANY);
	if (ft_rank == 0)
		cancel_in_any_order(node, contexts, MANY);
	USABLE(node);
	receive = TRECV(node, .len = SMALL);
	DELIVERED(TSEND(node, .len = SMALL), receive);
	ft_expect_path(node, "eager");
}
