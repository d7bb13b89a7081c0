/* SPDX-License-Identifier: BSD-2-Clause */
/* When an operation completes, and whether it says so: levels, fences and selective completion. */
#include "harness/rma.h"
#include "harness/xfer.h"

/* Rank 1 makes no call until the next barrier, while rank 0 sees `xfer` stay incomplete. */
static void pending_while_target_is_away(struct xfer *xfer)
{
	if (ft_is(0)) {
		ft_progress_for(0.03);
		FT_CHECK(!xfer->op.done, "completed before the target could process it");
	}
}

FT_TEST(completion, inject_level)
{
	struct ft_node *node = ft_start(NULL);

	USABLE(node);
	for (int i = 0; i < 4; i++) {
		struct xfer *send;

		ft_barrier_idle();
		send = SEND(node, .len = xfer_classes[i % 2],
			    .flags = i / 2 ? FI_INJECT_COMPLETE : 0);
		if (send->mine)
			ft_done(&send->op);
		ft_barrier_idle();
		DELIVERED(send, RECV(node, .len = MEDIUM));
	}
}

/* Once the sender has its completion, the data gets there with no more help from it. */
FT_TEST(completion, transmit_level)
{
	struct ft_node *node = ft_start(NULL);
	atomic_int *completed = ft_shared();
	int round = 0;

	EACH_CLASS(len) {
		struct xfer *recv = RECV(node, .len = len);
		struct xfer *send = SEND(node, .len = len, .flags = FI_TRANSMIT_COMPLETE);

		round++;
		if (send->mine) {
			ft_done(&send->op);
			*completed = round;
		}
		FT_UNTIL(*completed == round);
		RECEIVED(recv, send);
		ft_barrier_idle();
		DONE(send);
	}
	ft_expect_rendezvous(node);
}

/* A local socket that has taken the bytes is not the peer. */
FT_TEST(completion, transmit_level_needs_a_peer, .on = FT_TCP)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send;

	USABLE(node);
	ft_barrier_idle();
	send = SEND(node, .len = SMALL, .flags = FI_TRANSMIT_COMPLETE);
	pending_while_target_is_away(send);
	ft_barrier_idle();
	DELIVERED(send, RECV(node, .len = SMALL));
}

/* The target looks at its memory without a call, as soon as the initiator has its completion. */
FT_TEST(completion, delivery_level)
{
	struct ft_node *node = (ft_rma_by_frames(), ft_start(NULL));
	char *buf = xfer_window(node, LARGE);
	atomic_int *completed = ft_shared();

	for (int i = 0; i < 6; i++) {
		struct xfer plan = { .kind = i / 3 ? XFER_WRITE : XFER_SEND,
				     .len = xfer_classes[i % 3],
				     .key = KEY,
				     .flags = FI_DELIVERY_COMPLETE };
		struct xfer *recv = i / 3 ? NULL : RECV(node, .len = plan.len), *out;

		ft_barrier_idle();
		out = FT_AT(xfer_post(xfer_new(node, &plan)));
		pending_while_target_is_away(out);
		ft_barrier_idle();
		if (out->mine) {
			ft_done(&out->op);
			*completed = i + 1;
		}
		while (*completed <= i)
			ft_drive();
		if (ft_is(1))
			ft_verify(recv ? recv->vec.iov[0].iov_base : buf, out->len, out->seed);
		if (recv)
			RECEIVED(recv, out);
		DONE(out);
	}
	ft_expect_rendezvous(node);
}

FT_TEST(completion, eager_is_delivered_once_buffered, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send = SEND(node, .len = MEDIUM, .flags = FI_DELIVERY_COMPLETE);

	if (send->mine)
		ft_done(&send->op);
	ft_barrier();
	DELIVERED(send, RECV(node, .len = MEDIUM));
	ft_expect_path(node, "eager");
}

/* A receive ends the wait, though it be too short, and so does a discard. A peek does not. */
FT_TEST(completion, match_level, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);

	for (int i = 0; i < 9; i++) {
		size_t len = xfer_classes[i % 3];
		struct xfer *send, *look;

		ft_case("%zu bytes, ending %d", len, i / 3);
		send = TSEND(node, .len = len, .flags = FI_MATCH_COMPLETE);
		UNEXPECTED(node, 1, i + 1);
		DONE(TRECV(node, .flags = FI_PEEK));
		PENDING(send);
		if (i / 3 < 2) {
			DELIVERED(send, TRECV(node, .len = len >> i / 3));
		} else {
			look = TRECV(node, .flags = FI_PEEK | FI_DISCARD);
			DONE(send);
			DONE(look);
		}
	}
	ft_expect_rendezvous(node);
}

/* The fenced message, and all behind it, waits for a rendezvous that has no receive yet. */
FT_TEST(completion, fence_holds_back, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *fenced_recv = TRECV(node, .len = SMALL, .tag = 2);
	struct xfer *later_recv = TRECV(node, .len = SMALL, .tag = 3);
	struct xfer *first = TSEND(node, .len = LARGE, .tag = 1);
	struct xfer *fenced = TSEND(node, .len = SMALL, .tag = 2, .flags = FI_FENCE);
	struct xfer *later = TSEND(node, .len = SMALL, .tag = 3, .form = INJECT);

	PENDING(fenced_recv);
	PENDING(later_recv);
	DELIVERED(first, TRECV(node, .len = LARGE, .tag = 1));
	DELIVERED(fenced, fenced_recv);
	DELIVERED(later, later_recv);
	ft_expect_rendezvous(node);
}

FT_TEST(completion, fence_spares_other_peers, .ranks = 3)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *first = SEND(node, .len = LARGE);
	struct xfer *fenced = SEND(node, .len = SMALL, .flags = FI_FENCE);
	struct xfer *other = SEND(node, .to = 2, .len = LARGE, .flags = FI_FENCE);

	DELIVERED(other, RECV(node, .to = 2, .len = LARGE));
	ft_barrier();
	DELIVERED(first, RECV(node, .len = LARGE));
	DELIVERED(fenced, RECV(node, .len = SMALL));
	ft_expect_rendezvous(node);
}

FT_TEST(completion, fence_lifts_earlier_writes)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .selective = FI_TRANSMIT });
	char *buf = xfer_window(node, LARGE + SMALL);
	atomic_bool *completed = ft_shared();

	WRITE(node, .len = LARGE, .key = KEY, .seed = 1);
	WRITE(node, .len = SMALL, .key = KEY, .seed = 2, .offset = LARGE, .form = INJECT);
	DONE(WRITE(node, .key = KEY, .flags = FI_FENCE | FI_DELIVERY_COMPLETE | FI_COMPLETION));
	if (ft_is(0))
		*completed = true;
	FT_UNTIL(*completed);
	if (ft_is(1)) {
		ft_verify(buf, LARGE, 1);
		ft_verify(buf + LARGE, SMALL, 2);
	}
	ft_expect_long_rma(node);
}

/* Waits on the counters, which miss nothing, and then sees which entries there are. */
static void expect_entries(struct xfer *send, bool send_entry, struct xfer *recv, bool recv_entry,
			   uint64_t count)
{
	struct ft_node *node = send->node;

	FT_UNTIL(!send->mine || fi_cntr_read(node->cntr[FT_SEND]) == count);
	FT_UNTIL(!recv->mine || fi_cntr_read(node->cntr[FT_RECV]) == count);
	ft_progress();
	FT_EQ(send->op.done, send->mine && send_entry);
	FT_EQ(recv->op.done, recv->mine && recv_entry);
	if (recv->mine)
		ft_vec_verify(&recv->vec, send->len, send->seed);
}

static void selective(uint64_t directions, uint64_t op_flags)
{
	struct ft_setup setup = { .hints = ft_hints(), .selective = directions, .counters = true };
	struct ft_node *node;

	setup.hints->tx_attr->op_flags = setup.hints->rx_attr->op_flags = op_flags;
	node = ft_start(&setup);
	for (int i = 0; i < 18; i++) {
		/* Without a flags argument, the endpoint's flags apply; with one, they do not. */
		enum xfer_form form = i % 3 ? MESSAGE : PLAIN;
		uint64_t flags = i % 3 == 2 ? FI_COMPLETION : 0;
		bool asked = form == PLAIN ? op_flags : flags;
		size_t len = xfer_classes[i / 3 % 3];
		struct xfer *send =
			SEND(node, .len = len, .tagged = i / 9, .form = form, .flags = flags);
		struct xfer *recv =
			RECV(node, .len = len, .tagged = i / 9, .form = form, .flags = flags);

		ft_case("%zu bytes, form %d, flags %d", len, form, !!flags);
		expect_entries(send, asked || !(directions & FI_TRANSMIT), recv,
			       asked || !(directions & FI_RECV), i + 1);
	}
	ft_expect_rendezvous(node);
}

FT_TEST(completion, selective_per_direction, .on = FT_ANY)
{
	selective(FI_TRANSMIT, 0);
	selective(FI_RECV, 0);
}

FT_TEST(completion, selective_with_default_flags, .on = FT_ANY)
{
	selective(FI_TRANSMIT | FI_RECV, FI_COMPLETION);
}

FT_TEST(completion, errors_are_never_suppressed, .on = FT_ANY)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .selective = FI_TRANSMIT | FI_RECV });

	EACH_CLASS(len) {
		struct xfer *send = SEND(node, .len = len, .flags = FI_COMPLETION);
		struct ft_op seen;

		DELIVERED(send, RECV(node, .len = len - 1));
		/* fi_cq(3) lets such an error come without its context. */
		WRITE(node, .len = len, .key = KEY, .op.many = true);
		if (ft_is(0)) {
			ft_next(node, &seen);
			FT_EQ(seen.entry.err, FI_EKEYREJECTED);
			FT_EQ(seen.entry.flags, FI_RMA | FI_WRITE);
		}
		FAILED(READ(node, .len = len, .key = KEY), FI_EKEYREJECTED);
	}
	ft_expect_rendezvous(node);
}

/* The level may be the endpoint's default, which fi_control reads and changes. */
FT_TEST(completion, default_level, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	uint64_t flags = FI_TRANSMIT | FI_MATCH_COMPLETE;
	struct xfer *send;

	FT_OK(fi_control(&node->ep->fid, FI_SETOPSFLAG, &flags));
	flags = FI_TRANSMIT;
	FT_OK(fi_control(&node->ep->fid, FI_GETOPSFLAG, &flags));
	FT_EQ(flags & ~FI_TRANSMIT, FI_MATCH_COMPLETE);
	flags = FI_TRANSMIT | FI_RECV;
	FT_RET(fi_control(&node->ep->fid, FI_GETOPSFLAG, &flags), -FI_EINVAL);

	send = TSEND(node, .len = SMALL);
	PENDING(send);
	DELIVERED(send, TRECV(node, .len = SMALL));
	DONE(TSEND(node, .len = SMALL, .form = MESSAGE));
	ft_barrier();
	ft_expect_path(node, "eager");
}
