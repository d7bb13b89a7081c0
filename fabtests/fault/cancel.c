/* SPDX-License-Identifier: BSD-2-Clause */
/* Multi-receive buffers are released exactly once, and cancel races with arrival. */
#include <stdlib.h>

#include "fault/traffic.h"

#define BUFFER (256 * FT_KIB)

enum { LONGEST = 80000, WINDOW = 16 };

struct inbox {
	struct ft_node *node;
	struct ft_op op;
	char *buf;
	bool posted;
	size_t (*len_of)(uint64_t number);
	uint64_t received, releases;
	bool *seen;
};

static size_t mixed_len(uint64_t number)
{
	uint64_t random = ft_opt.seed + number;

	return ft_below(&random, 4) ? 1 + ft_below(&random, 5000) :
				      LONGEST - ft_below(&random, 40000);
}

/* Eager and rendezvous in turn; four fill a buffer to its last byte. */
static size_t exact_len(uint64_t number)
{
	return number % 2 ? 1000 : BUFFER / 2 - 1000;
}

/* Several at a time, so that a short message ends before a long one that began first. */
static void send_all(struct ft_node *node, uint64_t count, size_t (*len_of)(uint64_t))
{
	struct ft_op ops[WINDOW];
	char *bufs[WINDOW];

	for (uint64_t n = 0; n < count + WINDOW; n++) {
		size_t i = n % WINDOW;

		if (n >= WINDOW) {
			ft_done(&ops[i]);
			ft_free(bufs[i]);
		}
		if (n >= count)
			continue;
		ops[i] = (struct ft_op){ 0 };
		bufs[i] = ft_pattern(len_of(n), n);
		FT_POST(fi_senddata(node->ep, bufs[i], len_of(n), NULL, n, node->peer[0], &ops[i]));
	}
}

static struct inbox open_inbox(uint64_t count, size_t (*len_of)(uint64_t), size_t min_free)
{
	struct inbox inbox = { .node = fault_start(NULL), .len_of = len_of };

	inbox.buf = ft_alloc(BUFFER);
	inbox.seen = ft_zeroed(count);
	FT_OK(fi_setopt(&inbox.node->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &min_free,
			sizeof(min_free)));
	if (ft_rank == 1)
		send_all(inbox.node, count, len_of);
	return inbox;
}

static void post(struct inbox *inbox, uint64_t flags)
{
	struct iovec iov = { memset(inbox->buf, FT_BLANK, BUFFER), BUFFER };
	struct fi_msg msg = { &iov, NULL, 1, FI_ADDR_UNSPEC, &inbox->op, 0 };

	inbox->op = (struct ft_op){ .many = true };
	inbox->posted = true;
	FT_POST(fi_recvmsg(inbox->node->ep, &msg, FI_COMPLETION | flags));
}

static void take(struct inbox *inbox, bool multi)
{
	struct ft_op op;

	ft_next(inbox->node, &op);
	FT_CHECK(inbox->posted, "a completion came after its buffer's release");
	FT_CHECK(!op.entry.err || op.entry.err == FI_ECANCELED, "%s", op.error);
	if (!op.entry.err && op.entry.flags & FI_REMOTE_CQ_DATA) {
		FT_CHECK(!inbox->seen[op.entry.data], "a message came twice");
		inbox->seen[op.entry.data] = true;
		inbox->received++;
		FT_EQ(op.entry.len, inbox->len_of(op.entry.data));
		ft_verify(multi ? op.entry.buf : inbox->buf, op.entry.len, op.entry.data);
	}
	if (!multi || op.entry.flags & FI_MULTI_RECV) {
		inbox->posted = false;
		inbox->releases++;
	}
}

static void expect_no_more(struct inbox *inbox)
{
	ft_progress_for(0.02);
	FT_TRUE(STAILQ_EMPTY(&inbox->node->unclaimed));
	fault_expect_paths(inbox->node);
}

FT_TEST(multi_recv, exact_fill)
{
	enum { BUFFERS = 50 };
	struct inbox inbox = open_inbox(4 * BUFFERS, exact_len, 0);

	for (uint64_t buffer = 1; ft_rank == 0 && buffer <= BUFFERS; buffer++) {
		/* Every other buffer finds its messages waiting. */
		if (buffer % 2)
			ft_drive_for(0.001);
		post(&inbox, FI_MULTI_RECV);
		while (inbox.posted)
			take(&inbox, true);
		FT_EQ(inbox.received, 4 * buffer);
	}
	expect_no_more(&inbox);
}

/* Cancels each buffer after a random wait, unless `cancels` is false. */
static void receive_mixed(bool multi, bool cancels)
{
	const uint64_t count = ft_scale(5000, 1500);
	struct inbox inbox = open_inbox(count, mixed_len, LONGEST);
	uint64_t random = ft_opt.seed;

	while (ft_rank == 0 && inbox.received < count) {
		post(&inbox, multi ? FI_MULTI_RECV : 0);
		for (uint64_t turns = cancels ? ft_below(&random, 4) : 0; turns; turns--)
			ft_drive();
		while (!cancels && inbox.posted && inbox.received < count)
			take(&inbox, multi);
		fi_cancel(&inbox.node->ep->fid, &inbox.op);
		while (inbox.posted)
			take(&inbox, multi);
	}
	expect_no_more(&inbox);
}

FT_TEST(multi_recv, eager_and_rendezvous_mixed)
{
	receive_mixed(true, false);
}

FT_TEST(multi_recv, cancel_races_with_arrival)
{
	receive_mixed(true, true);
}

FT_TEST(cancel, races_with_arrival)
{
	receive_mixed(false, true);
}

FT_TEST(multi_recv, is_released_once_when_a_sender_dies)
{
	struct inbox inbox = { .node = fault_start(NULL), .buf = ft_alloc(BUFFER) };
	struct ft_op op = { 0 };
	unsigned int releases = 0, errors = 0;

	fault_connect(inbox.node, inbox.node->peer[!ft_rank]);
	if (ft_rank == 0)
		post(&inbox, FI_MULTI_RECV);
	ft_barrier();
	ft_barrier_idle();
	if (ft_rank == 1) {
		FT_POST(fi_send(inbox.node->ep, ft_alloc(4 * FT_MIB), 4 * FT_MIB, NULL,
				inbox.node->peer[0], &op));
		ft_kill(1);
	}
	ft_await_gone(1);
	FT_UNTIL(ft_event(inbox.node, "peer_lost"));
	fi_cancel(&inbox.node->ep->fid, &inbox.op);
	ft_progress_for(0.02);
	while (!releases || !STAILQ_EMPTY(&inbox.node->unclaimed)) {
		ft_next(inbox.node, &op);
		FT_CHECK(!releases, "a completion came after its buffer's release");
		releases += !!(op.entry.flags & FI_MULTI_RECV);
		errors += !!op.entry.err;
	}
	FT_TRUE(errors);
	ft_expect_path(inbox.node, "eager");
}
