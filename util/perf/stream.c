/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests that repeat one exchange: ping-pongs, windows of messages or RMA, and atomics. */
#include <inttypes.h>
#include <string.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "common/pattern.h"
#include "common/quit.h"
#include "perf/test.h"

enum { TAG_DATA = 1, TAG_SIGNAL = 2, PIECES = 4 };
#define WINDOW_BYTES (64 * ZRNDV_MIB)

struct stream {
	/* Makes `count` exchanges, after which rank 0's data is on both ranks. */
	void (*step)(struct rank *rank, struct stream *stream, uint64_t count);
	size_t size, window;
	bool touch;    /* write to the data before sending it */
	bool erase;    /* forget the data once it is sent, so that its return shows */
	bool trailing; /* the data may land after the step has ended */
	uint64_t sum;  /* of the additions so far */
};

/* Each side returns the buffer that it received. */
static void ping_pong(struct rank *rank, struct stream *stream, uint64_t count)
{
	struct node *node = &rank->node;
	size_t size = stream->size;

	for (uint64_t leg = 0; leg < 2 * count; leg++) {
		if (leg % 2 != (uint64_t)rank->id) {
			if (stream->erase)
				memset(node->data, 0, size);
			node_receive(node, node->data, size, TAG_DATA);
		} else {
			for (size_t at = 0; stream->touch && at < size; at += ZRNDV_LINE)
				node->data[at] ^= 1;
			node_send(node, node->data, size, TAG_DATA);
		}
		node_wait(node);
	}
}

static void ping_pong_pieces(struct rank *rank, struct stream *stream, uint64_t count)
{
	struct node *node = &rank->node;
	struct iovec iov[PIECES];
	void *desc[PIECES];

	for (size_t i = 0; i < PIECES; i++) {
		size_t from = stream->size * i / PIECES, to = stream->size * (i + 1) / PIECES;

		iov[i] = (struct iovec){ node->data + from, to - from };
		desc[i] = node->desc;
	}
	for (uint64_t leg = 0; leg < 2 * count; leg++) {
		void *context = node_context(node);

		if (leg % 2 == (uint64_t)rank->id) {
			NODE_POST(node, fi_tsendv(node->ep, iov, desc, PIECES, node->peer, TAG_DATA,
						  context));
		} else {
			if (stream->erase)
				memset(node->data, 0, stream->size);
			NODE_POST(node, fi_trecvv(node->rx, iov, desc, PIECES, FI_ADDR_UNSPEC,
						  TAG_DATA, NODE_IGNORE, context));
		}
		node_wait(node);
	}
}

/* Rank `from` tells the other that its operations have completed. */
static void signal_from(struct rank *rank, int from)
{
	struct node *node = &rank->node;

	if (rank->id == from) {
		node_wait(node);
		node_send(node, node->note, 1, TAG_SIGNAL);
	} else {
		node_receive(node, node->note + 1, 1, TAG_SIGNAL);
	}
	node_wait(node);
}

static void send_window(struct rank *rank, struct stream *stream, uint64_t count)
{
	struct node *node = &rank->node;
	size_t size = stream->size, window = stream->window;

	while (count--) {
		for (size_t i = 0; i < window; i++) {
			if (rank->id)
				node_receive(node, node->data + i * size, size, TAG_DATA);
			else
				node_send(node, node->data + i * size, size, TAG_DATA);
		}
		signal_from(rank, 1);
	}
}

static void write_window(struct rank *rank, struct stream *stream, uint64_t count)
{
	struct node *node = &rank->node;
	const struct node_address *remote = &node->peer_address;
	size_t size = stream->size;

	while (count--) {
		for (size_t at = 0; !rank->id && at < stream->window * size; at += size) {
			void *context = node_context(node);

			NODE_POST(node,
				  fi_write(node->ep, node->data + at, size, node->desc, node->peer,
					   remote->base + at, remote->key, context));
		}
		signal_from(rank, 0);
		signal_from(rank, 1);
	}
}

static void read_window(struct rank *rank, struct stream *stream, uint64_t count)
{
	struct node *node = &rank->node;
	const struct node_address *remote = &node->peer_address;
	size_t size = stream->size;

	/* A read may need nothing of rank 0, whose clock must be running by then. */
	signal_from(rank, 0);
	while (rank->id && count--) {
		for (size_t at = 0; at < stream->window * size; at += size) {
			void *context = node_context(node);

			NODE_POST(node,
				  fi_read(node->ep, node->data + at, size, node->desc, node->peer,
					  remote->base + at, remote->key, context));
		}
		node_wait(node);
	}
	signal_from(rank, 1);
}

static void fetch_add(struct rank *rank, struct stream *stream, uint64_t count)
{
	struct node *node = &rank->node;
	uint64_t *one = (uint64_t *)(void *)node->data, *old = one + 1;

	for (; !rank->id && count--; stream->sum++) {
		void *context = node_context(node);

		*one = 1;
		NODE_POST(node,
			  fi_fetch_atomic(node->ep, one, 1, node->desc, old, node->desc, node->peer,
					  node->peer_address.base, node->peer_address.key,
					  FI_UINT64, FI_SUM, context));
		node_wait(node);
		if (*old != stream->sum)
			quit(OUTCOME_FAILED, "wrong data: fetched %" PRIu64 ", not %" PRIu64, *old,
			     stream->sum);
	}
	signal_from(rank, 0);
}

static void take_steps(struct rank *rank, void *state, uint64_t count)
{
	struct stream *stream = state;

	stream->step(rank, stream, count);
}

static void load(struct rank *rank, size_t len, uint64_t seed)
{
	if (rank->id)
		memset(rank->node.data, 0, len);
	else
		pattern_fill(rank->node.data, len, seed);
	rank_agree(rank, 0);
}

static void verify(struct rank *rank, const struct stream *stream, size_t len, uint64_t seed)
{
	uint64_t deadline = zrndv_now() + ZRNDV_SEC;

	while (stream->trailing && pattern_check(rank->node.data, len, seed) < len &&
	       zrndv_now() < deadline)
		node_poll(&rank->node);
	rank_verify(&rank->node, len, seed);
	rank_agree(rank, 0);
}

/* One more exchange with new bytes follows the timed ones, so that a skipped copy shows. */
static double time_checked(struct rank *rank, struct stream stream)
{
	size_t len = stream.size * stream.window;
	double each;

	load(rank, len, 1);
	each = rank_time(rank, take_steps, &stream);
	verify(rank, &stream, len, 1);
	load(rank, len, 2);
	stream.erase = true;
	stream.step(rank, &stream, 1);
	verify(rank, &stream, len, 2);
	return each;
}

double measure_latency(struct rank *rank, size_t size)
{
	return time_checked(rank, (struct stream){ .step = ping_pong, .size = size, .window = 1 }) /
	       2;
}

double run_latency(struct rank *rank)
{
	rank_open(rank, 0, rank->n);
	return measure_latency(rank, rank->n);
}

static double megabytes_a_second(const struct rank *rank, double ns)
{
	return 1e3 * (double)rank->n / ns;
}

double run_ping_pong(struct rank *rank)
{
	return megabytes_a_second(rank, run_latency(rank));
}

double run_use(struct rank *rank)
{
	struct stream stream = { .step = ping_pong, .size = rank->n, .window = 1, .touch = true };

	rank_open(rank, 0, rank->n);
	return megabytes_a_second(rank, time_checked(rank, stream) / 2);
}

double run_iov(struct rank *rank)
{
	struct stream stream = { .step = ping_pong_pieces, .size = rank->n, .window = 1 };

	rank_open(rank, 0, rank->n);
	if (rank->node.info->tx_attr->iov_limit < PIECES ||
	    rank->node.info->rx_attr->iov_limit < PIECES)
		rank_unsupported(rank, "messages in four pieces");
	return megabytes_a_second(rank, time_checked(rank, stream) / 2);
}

/* Nanoseconds a message. */
static double time_window(struct rank *rank, uint64_t caps, struct stream stream)
{
	stream.size = rank->n;
	stream.window = zrndv_max(1, zrndv_min(NODE_WINDOW, WINDOW_BYTES / zrndv_max(1, rank->n)));
	rank_open(rank, caps, stream.size * stream.window);
	return time_checked(rank, stream) / (double)stream.window;
}

double run_rate(struct rank *rank)
{
	return 1e3 / time_window(rank, 0, (struct stream){ .step = send_window });
}

double run_bandwidth(struct rank *rank)
{
	return (double)rank->n * run_rate(rank);
}

double run_write(struct rank *rank)
{
	struct stream stream = { .step = write_window, .trailing = true };

	return megabytes_a_second(rank, time_window(rank, FI_RMA, stream));
}

double run_read(struct rank *rank)
{
	return megabytes_a_second(
		rank, time_window(rank, FI_RMA, (struct stream){ .step = read_window }));
}

double run_fetch_add(struct rank *rank)
{
	size_t count;

	rank_open(rank, FI_ATOMIC, 2 * sizeof(uint64_t));
	if (fi_fetch_atomicvalid(rank->node.ep, FI_UINT64, FI_SUM, &count))
		rank_unsupported(rank, "a 64-bit fetch-and-add");
	return rank_time(rank, take_steps, &(struct stream){ .step = fetch_add });
}
