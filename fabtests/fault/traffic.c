/* SPDX-License-Identifier: BSD-2-Clause */
/* Posts and checks the rounds of operations during which the fault tests cause their faults. */
#include "fault/traffic.h"

#include <stdio.h>
#include <stdlib.h>

enum kind { RECEIVE, SEND, READ, FETCH, WRITE, READ_BACK };

/* The window is a constant pattern, and then an area for each of the first ranks to write. */
enum { KEY = 0x5eed, WRITERS = 3, GUARD = 64, TAG_CONNECT = 0x7fffffff };

static const struct {
	enum kind kind;
	size_t len;
} plan[FAULT_ITEMS] = {
	{ RECEIVE, 8 },		  { RECEIVE, FAULT_LARGE },   { SEND, 8 },
	{ SEND, FAULT_LARGE },	  { SEND, FAULT_SMALL },      { SEND, 20000 },
	{ READ, FAULT_SMALL },	  { READ, FAULT_LARGE },      { FETCH, 8 },
	{ RECEIVE, FAULT_SMALL }, { RECEIVE, 20000 },	      { READ, 8 },
	{ WRITE, FAULT_LARGE },	  { READ_BACK, FAULT_LARGE },
};

void fault_settings(void)
{
	setenv("FI_ZRNDV_RNDV_THRESHOLD", "32k", true);
}

static void expose_window(struct ft_node *node)
{
	static char *window;

	if (!window)
		window = ft_pattern((1 + WRITERS) * FAULT_LARGE, KEY);
	ft_expose(node, window, (1 + WRITERS) * FAULT_LARGE, FI_REMOTE_READ | FI_REMOTE_WRITE, KEY);
}

struct ft_node *fault_prepare(const struct ft_setup *setup)
{
	struct ft_node *node;

	fault_settings();
	node = ft_open(setup);
	expose_window(node);
	return node;
}

struct ft_node *fault_start(const struct ft_setup *setup)
{
	struct ft_node *node = fault_prepare(setup);

	ft_connect(node);
	return node;
}

struct ft_node *fault_serve(int slot, const struct ft_setup *setup)
{
	struct ft_node *node;

	fault_settings();
	node = fault_open(slot, setup);
	expose_window(node);
	return node;
}

static uint64_t tag_of(const struct fault_round *round, size_t len)
{
	return round->number << 24 | len;
}

/* Differs by rank, so that a process that reads its own memory by mistake is found out. */
static uint64_t seed_of(const struct fault_round *round, size_t len)
{
	return tag_of(round, len) << 8 | ft_rank;
}

static ssize_t post(struct fault_round *round, size_t i)
{
	static const uint64_t unused;
	struct fid_ep *ep = round->node->ep;
	struct fault_item *item = &round->item[i];
	struct iovec local = { item->buf, plan[i].len };
	struct fi_rma_iov mine = { (1 + ft_rank % WRITERS) * FAULT_LARGE, local.iov_len, KEY };
	struct fi_msg_rma rma = { &local, NULL, 1, round->peer, &mine, 1, &item->op, 0 };
	size_t len = local.iov_len;

	switch (plan[i].kind) {
	case RECEIVE:
		return fi_trecv(ep, item->buf, len, NULL,
				round->undirected ? FI_ADDR_UNSPEC : round->peer,
				tag_of(round, len), 0, &item->op);
	case SEND:
		return fi_tsenddata(ep, item->buf, len, NULL, seed_of(round, len), round->peer,
				    tag_of(round, len), &item->op);
	case READ:
		return fi_read(ep, item->buf, len, NULL, round->peer, 0, KEY, &item->op);
	case FETCH:
		return fi_fetch_atomic(ep, &unused, 1, NULL, item->buf, NULL, round->peer, 0, KEY,
				       FI_UINT64, FI_ATOMIC_READ, &item->op);
	case WRITE:
		return fi_writemsg(ep, &rma, FI_COMPLETION);
	default:
		return fi_readmsg(ep, &rma, FI_COMPLETION | FI_FENCE);
	}
}

void fault_round_post(struct fault_round *round)
{
	for (size_t i = 0; i < FAULT_ITEMS; i++) {
		struct fault_item *item = &round->item[i];
		ssize_t ret;

		*item = (struct fault_item){ .buf = ft_alloc(plan[i].len + GUARD) };
		if (plan[i].kind == SEND || plan[i].kind == WRITE)
			ft_fill(item->buf, plan[i].len, seed_of(round, plan[i].len));
		while ((ret = post(round, i)) == -FI_EAGAIN || ret == -FI_ENOMEM)
			ft_progress();
		if (ret) {
			item->op.entry.err = (int)-ret;
			item->op.done = true;
			strcpy(item->op.error, "refused");
		}
	}
}

bool fault_round_sent(const struct fault_round *round)
{
	for (size_t i = 0; i < FAULT_ITEMS; i++)
		if (plan[i].kind != RECEIVE && !round->item[i].op.done)
			return false;
	return true;
}

bool fault_round_ended(const struct fault_round *round)
{
	for (size_t i = 0; i < FAULT_ITEMS; i++)
		if (!round->item[i].op.done)
			return false;
	return true;
}

void fault_round_cancel(struct fault_round *round)
{
	for (size_t i = 0; i < FAULT_ITEMS; i++)
		if (plan[i].kind == RECEIVE && !round->item[i].op.done)
			fi_cancel(&round->node->ep->fid, &round->item[i].op);
}

static void verify(const struct fault_round *round, size_t i)
{
	const struct fault_item *item = &round->item[i];
	size_t len = plan[i].len;

	if (plan[i].kind == RECEIVE) {
		FT_EQ(item->op.entry.len, len);
		FT_EQ(item->op.entry.data >> 8, tag_of(round, len));
		ft_verify(item->buf, len, item->op.entry.data);
	} else if (plan[i].kind == READ || plan[i].kind == FETCH) {
		ft_verify(item->buf, len, KEY);
	} else if (plan[i].kind != READ_BACK || !item[-1].op.entry.err) {
		ft_verify(item->buf, len, seed_of(round, len));
	}
}

unsigned int fault_round_finish(struct fault_round *round)
{
	round->errors = 0;
	for (size_t i = 0; i < FAULT_ITEMS; i++) {
		struct fault_item *item = &round->item[i];
		int err = ft_wait(&item->op);

		if (err) {
			FT_CHECK(*item->op.error, "error %d has no text", err);
			round->errors++;
			round->err = err;
			memcpy(round->error, item->op.error, sizeof(round->error));
		} else if (!round->unchecked) {
			verify(round, i);
		}
		ft_verify_blank(item->buf + plan[i].len, GUARD);
		ft_free(item->buf);
	}
	return round->errors;
}

void fault_exchange(struct ft_node *node, fi_addr_t peer, uint64_t number)
{
	struct fault_round round = { .node = node, .peer = peer, .number = number };

	fault_round_post(&round);
	if (fault_round_finish(&round))
		ft_fail("%u operations failed, the last with %s: %s", round.errors,
			fi_strerror(round.err), round.error);
}

void fault_expect_paths(struct ft_node *node)
{
	ft_expect_path(node, "eager");
	ft_expect_rendezvous(node);
}

void fault_send(struct ft_node *node, fi_addr_t peer, size_t len, uint64_t tag)
{
	char *buf = ft_pattern(len, tag);
	struct ft_op op = { 0 };

	FT_POST(fi_tsend(node->ep, buf, len, NULL, peer, tag, &op));
	ft_done(&op);
	ft_free(buf);
}

void fault_receive(struct ft_node *node, fi_addr_t peer, size_t len, uint64_t tag)
{
	char *buf = ft_alloc(len);
	struct ft_op op = { 0 };

	FT_POST(fi_trecv(node->ep, buf, len, NULL, peer, tag, 0, &op));
	ft_done(&op);
	FT_EQ(op.entry.len, len);
	ft_verify(buf, len, tag);
	ft_free(buf);
}

void fault_connect(struct ft_node *node, fi_addr_t peer)
{
	fault_send(node, peer, 8, TAG_CONNECT);
	fault_receive(node, peer, 8, TAG_CONNECT);
}
