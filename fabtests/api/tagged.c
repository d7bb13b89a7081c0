/* SPDX-License-Identifier: BSD-2-Clause */
/* Which receive a message matches: tags, masks, sources, peeks, claims and cancellation. */
#include "harness/xfer.h"

#define TOP_BIT (UINT64_C(1) << 63)

FT_TEST(tagged, ignore_mask, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *recv = TRECV(node, .len = SMALL, .tag = 0x12a4, .ignore = 0xf0);
	struct xfer *miss = TSEND(node, .len = SMALL, .tag = 0x12a5);
	struct xfer *high = TSEND(node, .len = SMALL, .tag = 0x12a4 | TOP_BIT);
	struct xfer *hit;

	UNEXPECTED(node, 1, 2);
	PENDING(recv);
	hit = TSEND(node, .len = SMALL, .tag = 0x1254);
	DELIVERED(hit, recv);
	DELIVERED(high, TRECV(node, .len = SMALL, .tag = 0x12a4, .ignore = TOP_BIT));
	DELIVERED(miss, TRECV(node, .len = SMALL, .tag = 99, .ignore = UINT64_MAX));
	ft_expect_path(node, "eager");
}

FT_TEST(tagged, apart_from_untagged, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);

	for (int tagged = 0; tagged < 2; tagged++) {
		struct xfer *recv =
			RECV(node, .len = SMALL, .tagged = tagged, .ignore = UINT64_MAX);
		struct xfer *other = SEND(node, .len = SMALL, .tagged = !tagged), *own;

		PENDING(recv);
		own = SEND(node, .len = SMALL, .tagged = tagged);
		DELIVERED(own, recv);
		DELIVERED(other, RECV(node, .len = SMALL, .tagged = !tagged));
	}
	ft_expect_path(node, "eager");
}

/* Of the receives that fit, the oldest wins, whatever their masks and sources. */
FT_TEST(tagged, oldest_receive_wins, .on = FT_ANY)
{
	enum { COUNT = 40, TAG = 0x5555 };
	struct ft_node *node = ft_start(NULL);
	struct xfer *recv[COUNT];

	for (int i = 0; i < COUNT; i++)
		recv[i] = TRECV(node, .len = SMALL, .tag = TAG, .directed = i % 3 == 1,
				.ignore = (UINT64_C(1) << (i * 7 % 20)) - 1);
	ft_barrier();
	for (int i = 0; i < COUNT; i++)
		DELIVERED(TSEND(node, .len = SMALL, .tag = TAG), recv[i]);
	ft_expect_path(node, "eager");
}

static void from_two_senders(struct ft_node *node, bool tagged, size_t len)
{
	struct xfer *first = RECV(node, .from = 1, .len = len, .tagged = tagged, .directed = true);
	struct xfer *from2 = SEND(node, .from = 2, .len = len, .tagged = tagged), *from1;

	if (!(node->info->caps & FI_DIRECTED_RECV)) {
		DELIVERED(from2, first);
		return;
	}
	PENDING(first);
	from1 = SEND(node, .from = 1, .len = len, .tagged = tagged);
	DELIVERED(from1, first);
	from1 = SEND(node, .from = 1, .len = len, .tagged = tagged);
	DELIVERED(from1, RECV(node, .from = 1, .len = len, .tagged = tagged, .directed = true));
	DELIVERED(from2, RECV(node, .from = 2, .len = len, .tagged = tagged, .directed = true));
}

FT_TEST(tagged, directed, .ranks = 3)
{
	struct ft_node *node = ft_start(NULL);

	for (int i = 0; i < 4; i++)
		from_two_senders(node, i % 2, i / 2 ? LARGE : SMALL);
	ft_expect_rendezvous(node);
}

FT_TEST(tagged, source_ignored_unless_directed, .ranks = 3)
{
	struct fi_info *hints = ft_hints();
	struct ft_node *node;

	hints->caps &= ~FI_DIRECTED_RECV;
	node = ft_start(&(struct ft_setup){ .hints = hints });
	FT_EQ(node->info->caps & FI_DIRECTED_RECV, 0);
	from_two_senders(node, false, SMALL);
	from_two_senders(node, true, SMALL);
	if (!ft_is(1))
		ft_expect_path(node, "eager");
}

/* Looks for `tag` at rank 1. It must find `send`, or nothing if that is NULL. */
static struct xfer *peek(struct ft_node *node, uint64_t tag, uint64_t flags,
			 const struct xfer *send)
{
	struct xfer *look = TRECV(node, .tag = tag ^ 0xf00, .ignore = 0xf00, .directed = tag % 2,
				  .flags = FI_PEEK | flags);
	const struct fi_cq_err_entry *entry = &look->op.entry;

	if (!look->mine)
		return look;
	ft_failed(&look->op, send ? 0 : FI_ENOMSG);
	if (send) {
		FT_EQ(entry->flags & ~FI_CLAIM, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
		FT_EQ(entry->len, send->len);
		FT_EQ(entry->tag, send->tag);
		FT_EQ(entry->data, send->data);
		FT_EQ(look->op.source, node->peer[0]);
	}
	return look;
}

/* Sends a message and waits until it lies at rank 1. */
static struct xfer *leave(struct ft_node *node, size_t len, uint64_t tag)
{
	uint64_t before = ft_event(node, "unexpected");
	struct xfer *send;

	ft_case("%zu bytes", len);
	ft_barrier();
	send = TSEND(node, .len = len, .tag = tag, .form = WITH_DATA, .data = len ^ TOP_BIT);
	UNEXPECTED(node, 1, before + 1);
	return send;
}

/* Turns a peek that claimed into the receive that fetches, under the same context. */
static struct xfer *fetch(struct xfer *claim, size_t len, uint64_t flags)
{
	uint64_t cuts = len;

	claim->op.done = false;
	claim->flags = FI_CLAIM | flags;
	claim->len = len;
	claim->pieces = 3;
	claim->vec = ft_vec_cut(len, claim->pieces, &cuts);
	return FT_AT(xfer_post(claim));
}

FT_TEST(tagged, peek, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);

	EACH_CLASS(len) {
		struct xfer *send;

		peek(node, len, 0, NULL);
		send = leave(node, len, len);
		peek(node, len + 1, 0, NULL);
		peek(node, len, 0, send);
		peek(node, len, 0, send);
		DELIVERED(send, TRECV(node, .len = len, .tag = len));
		peek(node, len, 0, NULL);
	}
	ft_expect_rendezvous(node);
}

/* Peeking and reading its result is all the progress that a message needs to arrive. */
FT_TEST(tagged, peek_until_found)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send = TSEND(node, .len = LARGE, .tag = 3);

	for (int err = FI_ENOMSG; err && ft_is(1);) {
		struct xfer *look = TRECV(node, .tag = 3, .flags = FI_PEEK);

		err = ft_wait(&look->op);
		FT_TRUE(!err || err == FI_ENOMSG);
		xfer_free(look);
	}
	DELIVERED(send, TRECV(node, .len = LARGE, .tag = 3));
	ft_expect_rendezvous(node);
}

FT_TEST(tagged, claim, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);

	EACH_CLASS(len) {
		struct xfer *send[3], *claim[2];

		for (int i = 0; i < 3; i++)
			send[i] = leave(node, len + i, 7);
		claim[0] = peek(node, 7, FI_CLAIM, send[0]);
		claim[1] = peek(node, 7, FI_CLAIM, send[1]);
		peek(node, 7, 0, send[2]);
		DELIVERED(send[2], TRECV(node, .len = len + 2, .ignore = UINT64_MAX));
		peek(node, 7, FI_CLAIM, NULL);
		DELIVERED(send[1], fetch(claim[1], len + 1, 0));
		DELIVERED(send[0], fetch(claim[0], len / 2, 0));
	}
	ft_expect_rendezvous(node);
}

FT_TEST(tagged, discard, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);

	EACH_CLASS(len) {
		struct xfer *send = leave(node, len, 8), *claim;

		peek(node, 8, FI_DISCARD, send);
		DONE(send);
		peek(node, 8, FI_DISCARD, NULL);

		send = leave(node, len, 9);
		claim = fetch(peek(node, 9, FI_CLAIM, send), len, FI_DISCARD);
		if (claim->mine) {
			ft_done(&claim->op);
			ft_vec_verify(&claim->vec, 0, 0);
		}
		DONE(send);
		peek(node, 9, 0, NULL);
	}
	USABLE(node);
}

FT_TEST(tagged, claim_of_nothing, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *claim = XFER(node, XFER_RECV, .tagged = true, .len = SMALL, .flags = FI_CLAIM);
	struct xfer *discard = XFER(node, XFER_RECV, .tagged = true, .flags = FI_DISCARD);

	if (claim->mine) {
		FT_RET(xfer_try(claim), -FI_EINVAL);
		FT_TRUE(xfer_try(discard) < 0);
	}
	USABLE(node);
}

static void cancel(struct xfer *xfer)
{
	if (xfer->mine)
		FT_OK(fi_cancel(&xfer->node->ep->fid, &xfer->op));
}

FT_TEST(tagged, cancel, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);

	for (int i = 0; i < 4; i++) {
		struct xfer *recv[3];

		for (int j = 0; j < 3; j++)
			recv[j] = RECV(node, .len = SMALL, .tagged = i % 2, .directed = i / 2);
		cancel(recv[1]);
		FAILED(recv[1], FI_ECANCELED);
		ft_barrier();
		DELIVERED(SEND(node, .len = SMALL, .tagged = i % 2), recv[0]);
		DELIVERED(SEND(node, .len = SMALL, .tagged = i % 2), recv[2]);
	}
	FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
	ft_expect_path(node, "eager");
}

/* One call ends one operation, and a call that finds none writes no entry. */
FT_TEST(tagged, cancel_one_of_two, .on = FT_SELF)
{
	struct ft_node *node = ft_start(NULL);
	struct ft_op shared = { .many = true }, entry;

	for (int i = 0; i < 2; i++)
		FT_POST(fi_trecv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, &shared));
	FT_OK(fi_cancel(&node->ep->fid, &shared));
	ft_next(node, &entry);
	FT_EQ(entry.entry.err, FI_ECANCELED);
	FT_POST(fi_tinject(node->ep, NULL, 0, node->peer[0], 1));
	ft_next(node, &entry);
	FT_EQ(entry.entry.err, 0);
	fi_cancel(&node->ep->fid, &shared);
	ft_progress();
	FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
	ft_expect_path(node, "eager");
}

/* A receive that has matched is past cancelling, and ends once, with its data. */
FT_TEST(tagged, cancel_too_late, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send = leave(node, LARGE, 1), *recv = TRECV(node, .len = LARGE, .tag = 1);

	if (recv->mine)
		fi_cancel(&node->ep->fid, &recv->op);
	DELIVERED(send, recv);
	ft_expect_rendezvous(node);
}

/* No queue depth is a limit, and a search from the far end stays cheap. */
FT_TEST(tagged, deep_queues, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	size_t count = ft_scale(50000, 5000);
	struct xfer **waiting = ft_alloc(count * sizeof(*waiting));

	for (size_t i = 0; i < count; i++)
		waiting[i] = TSEND(node, .len = 8, .tag = i, .form = INJECT);
	UNEXPECTED(node, 1, count);
	for (size_t i = count; i--;)
		DELIVERED(waiting[i], TRECV(node, .len = 8, .tag = i, .ignore = TOP_BIT));
	for (size_t i = 0; i < count; i++)
		waiting[i] = TRECV(node, .len = 8, .tag = i, .ignore = TOP_BIT);
	ft_barrier();
	for (size_t i = count; i--;)
		DELIVERED(TSEND(node, .len = 8, .tag = i, .form = INJECT), waiting[i]);
	ft_expect_path(node, "eager");
}

FT_TEST(tagged, discard_ignores_its_buffers, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *sends[] = { TSEND(node, .len = SMALL), TSEND(node, .len = LARGE) };
	static const uint64_t steps[] = { FI_PEEK | FI_DISCARD, FI_PEEK | FI_CLAIM,
					  FI_CLAIM | FI_DISCARD };
	struct ft_op op;
	struct fi_msg_tagged msg = { .msg_iov = (void *)1,
				     .desc = (void *)1,
				     .iov_count = 3,
				     .addr = FI_ADDR_UNSPEC,
				     .context = &op };

	UNEXPECTED(node, 1, 2);
	for (size_t i = 0; i < FT_COUNT(steps) && ft_is(1); i++) {
		op = (struct ft_op){ 0 };
		FT_POST(fi_trecvmsg(node->ep, &msg, steps[i]));
		ft_done(&op);
		FT_EQ(op.entry.len, i ? LARGE : SMALL);
	}
	for (size_t i = 0; i < FT_COUNT(sends); i++)
		DONE(sends[i]);
	FAILED(TRECV(node, .flags = FI_PEEK), FI_ENOMSG);
	ft_expect_path(node, "eager");
}
