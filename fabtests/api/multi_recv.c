/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_MULTI_RECV: one posted buffer that takes many messages, and when it is released. */
#include <sys/param.h>

#include "harness/xfer.h"

static void set_minimum(struct ft_node *node, size_t minimum)
{
	size_t got = 0, len = sizeof(got);

	FT_OK(fi_setopt(&node->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, len));
	FT_OK(fi_getopt(&node->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &got, &len));
	FT_EQ(got, minimum);
}

static struct xfer *post_buffer(struct ft_node *node, size_t len)
{
	return RECV(node, .len = len, .flags = FI_MULTI_RECV, .op.many = true);
}

/*
 * Reads a buffer's entries up to its release, which may be an entry of its own. Messages
 * lie in it in the order sent, and all of them have arrived when it is released.
 */
static void drain(struct xfer *buffer, struct xfer *const *send, size_t count)
{
	char *base = buffer->vec.iov[0].iov_base;
	struct ft_op seen = { 0 };
	size_t entries = 0;

	while (buffer->mine && !(seen.entry.flags & FI_MULTI_RECV)) {
		size_t at = 0, i = 0;

		ft_next(buffer->node, &seen);
		FT_TRUE(seen.entry.op_context == &buffer->op);
		if (!(seen.entry.flags & FI_RECV))
			continue;
		while (i < count && send[i]->data != seen.entry.data)
			at += send[i++]->len;
		FT_TRUE(i < count && seen.entry.buf == base + at);
		FT_EQ(seen.entry.len, MIN(send[i]->len, buffer->len - at));
		FT_EQ(seen.entry.olen, send[i]->len - seen.entry.len);
		FT_EQ(seen.entry.err, seen.entry.olen ? FI_ETRUNC : 0);
		ft_verify(seen.entry.buf, seen.entry.len, send[i]->seed);
		entries++;
	}
	FT_EQ(entries, buffer->mine ? count : 0);
	for (size_t i = 0; i < count; i++)
		DONE(send[i]);
	xfer_free(buffer);
}

static struct xfer *numbered(struct ft_node *node, size_t len, uint64_t number)
{
	return SEND(node, .len = len, .form = WITH_DATA, .data = number);
}

/* The last message is a short one, which is done long before the rendezvous ahead of it. */
FT_TEST(multi_recv, mixed_sizes, .on = FT_ANY)
{
	enum { EACH = 6, BUFFERS = 3, ROOM = 2 * (SMALL + MEDIUM + LARGE) };
	struct ft_node *node = ft_start(NULL);
	struct xfer *send[BUFFERS * EACH], *buffer[BUFFERS];

	set_minimum(node, SMALL);
	for (int i = 0; i < BUFFERS * EACH; i++)
		send[i] = numbered(node, xfer_classes[2 - i % 3], i);
	UNEXPECTED(node, 1, (uint64_t)BUFFERS * EACH);
	for (size_t i = 0; i < BUFFERS; i++)
		drain(post_buffer(node, ROOM), send + i * EACH, EACH);

	for (int i = 0; i < BUFFERS; i++)
		buffer[i] = post_buffer(node, ROOM);
	for (int i = 0; i < BUFFERS; i++) {
		ft_barrier();
		for (int j = 0; j < EACH; j++)
			send[j] = numbered(node, xfer_classes[2 - j % 3], j);
		drain(buffer[i], send, EACH);
	}
	ft_expect_rendezvous(node);
}

FT_TEST(multi_recv, released_below_minimum, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send[3], *buffer;

	set_minimum(node, 64);
	buffer = post_buffer(node, 128);
	send[0] = numbered(node, 64, 0);
	send[1] = numbered(node, 1, 1);
	send[2] = numbered(node, 1, 2);
	drain(buffer, send, 2);
	DELIVERED(send[2], RECV(node, .len = 1));
	ft_expect_path(node, "eager");
}

FT_TEST(multi_recv, truncated, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);

	set_minimum(node, 8);
	EACH_CLASS(len) {
		struct xfer *buffer = post_buffer(node, len + len / 2), *send[2];

		for (int i = 0; i < 2; i++)
			send[i] = numbered(node, len, i);
		drain(buffer, send, 2);
	}
	ft_expect_rendezvous(node);
}

FT_TEST(multi_recv, release_is_never_suppressed, .on = FT_ANY)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .selective = FI_RECV });
	struct xfer *buffer;
	struct ft_op seen;

	set_minimum(node, 8);
	buffer = post_buffer(node, 3 * (size_t)SMALL);
	for (int i = 0; i < 3; i++)
		DONE(SEND(node, .len = SMALL, .seed = i + 1));
	if (buffer->mine) {
		ft_next(node, &seen);
		FT_TRUE(seen.entry.flags & FI_MULTI_RECV);
		for (size_t i = 0; i < 3; i++)
			ft_verify((char *)buffer->vec.iov[0].iov_base + i * SMALL, SMALL, i + 1);
	}
	ft_expect_path(node, "eager");
}

FT_TEST(multi_recv, cancel, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *buffer = post_buffer(node, FT_MIB);
	struct ft_op seen;

	DONE(SEND(node, .len = SMALL));
	if (buffer->mine) {
		ft_next(node, &seen);
		FT_EQ(seen.entry.flags, FI_MSG | FI_RECV);
		FT_OK(fi_cancel(&node->ep->fid, &buffer->op));
		ft_next(node, &seen);
		FT_EQ(seen.entry.err, FI_ECANCELED);
		FT_TRUE(seen.entry.flags & FI_MULTI_RECV);
	}
	ft_barrier();
	USABLE(node);
}

FT_TEST(multi_recv, as_default_flag, .on = FT_ANY)
{
	struct fi_info *hints = ft_hints();
	struct xfer *buffer, *send[2];
	struct ft_node *node;

	hints->rx_attr->op_flags = FI_MULTI_RECV;
	node = ft_start(&(struct ft_setup){ .hints = hints });
	set_minimum(node, 8);
	buffer = RECV(node, .len = 2 * (size_t)SMALL, .op.many = true);
	for (int i = 0; i < 2; i++)
		send[i] = numbered(node, SMALL, i);
	drain(buffer, send, 2);
	ft_expect_path(node, "eager");
}
