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
	struct port *port = &rank->port;
	size_t size = stream->size;

	for (uint64_t leg = 0; leg < 2 * count; leg++) {
		if (leg % 2 != (uint64_t)rank->id) {
			if (stream->erase)
				memset(port->data, 0, size);
			port_receive(port, port->data, size, TAG_DATA);
		} else {
			for (size_t at = 0; stream->touch && at < size; at += ZRNDV_LINE)
				port->data[at] ^= 1;
			port_send(port, port->data, size, TAG_DATA);
		}
		port_wait(port);
	}
}

static void ping_pong_pieces(struct rank *rank, struct stream *stream, uint64_t count)
{
	struct port *port = &rank->port;
	struct iovec iov[PIECES];
	void *desc[PIECES];

	for (size_t i = 0; i < PIECES; i++) {
		size_t from = stream->size * i / PIECES, to = stream->size * (i + 1) / PIECES;

		iov[i] = (struct iovec){ port->data + from, to - from };
		desc[i] = port->desc;
	}
	for (uint64_t leg = 0; leg < 2 * count; leg++) {
		void *context = port_context(port);

		if (leg % 2 == (uint64_t)rank->id) {
			PORT_POST(port, fi_tsendv(port->ep, iov, desc, PIECES, port->peer, TAG_DATA,
						  context));
		} else {
			if (stream->erase)
				memset(port->data, 0, stream->size);
			PORT_POST(port, fi_trecvv(port->ep, iov, desc, PIECES, FI_ADDR_UNSPEC,
						  TAG_DATA, PORT_IGNORE, context));
		}
		port_wait(port);
	}
}

/* Rank `from` tells the other that its operations have completed. */
static void signal_from(struct rank *rank, int from)
{
	struct port *port = &rank->port;

	if (rank->id == from) {
		port_wait(port);
		port_send(port, port->note, 1, TAG_SIGNAL);
	} else {
		port_receive(port, port->note + 1, 1, TAG_SIGNAL);
	}
	port_wait(port);
}

static void send_window(struct rank *rank, struct stream *stream, uint64_t count)
{
	struct port *port = &rank->port;
	size_t size = stream->size, window = stream->window;

	while (count--) {
		for (size_t i = 0; i < window; i++) {
			if (rank->id)
				port_receive(port, port->data + i * size, size, TAG_DATA);
			else
				port_send(port, port->data + i * size, size, TAG_DATA);
		}
		signal_from(rank, 1);
	}
}

static void write_window(struct rank *rank, struct stream *stream, uint64_t count)
{
	struct port *port = &rank->port;
	const struct port_address *remote = &port->peer_address;
	size_t size = stream->size;

	while (count--) {
		for (size_t at = 0; !rank->id && at < stream->window * size; at += size) {
			void *context = port_context(port);

			PORT_POST(port,
				  fi_write(port->ep, port->data + at, size, port->desc, port->peer,
					   remote->base + at, remote->key, context));
		}
		signal_from(rank, 0);
		signal_from(rank, 1);
	}
}

static void read_window(struct rank *rank, struct stream *stream, uint64_t count)
{
	struct port *port = &rank->port;
	const struct port_address *remote = &port->peer_address;
	size_t size = stream->size;

	/* A read may need nothing of rank 0, whose clock must be running by then. */
	signal_from(rank, 0);
	while (rank->id && count--) {
		for (size_t at = 0; at < stream->window * size; at += size) {
			void *context = port_context(port);

			PORT_POST(port,
				  fi_read(port->ep, port->data + at, size, port->desc, port->peer,
					  remote->base + at, remote->key, context));
		}
		port_wait(port);
	}
	signal_from(rank, 1);
}

static void fetch_add(struct rank *rank, struct stream *stream, uint64_t count)
{
	struct port *port = &rank->port;
	uint64_t *one = (uint64_t *)(void *)port->data, *old = one + 1;

	for (; !rank->id && count--; stream->sum++) {
		void *context = port_context(port);

		*one = 1;
		PORT_POST(port,
			  fi_fetch_atomic(port->ep, one, 1, port->desc, old, port->desc, port->peer,
					  port->peer_address.base, port->peer_address.key,
					  FI_UINT64, FI_SUM, context));
		port_wait(port);
		if (*old != stream->sum)
			quit(OUTCOME_FAILED, "wrong data: fetched %" PRIu64 ", not %" PRIu64, *old,
			     stream->sum);
	}
	signal_from(rank, 0);
}

/* Each batch is sized from the one before; all but the last warm up. Nanoseconds an exchange. */
static double time_steps(struct rank *rank, struct stream *stream)
{
	static const double shares[] = { 0, 0.1, 0.2, 1 };
	double each = 1;

	for (size_t i = 0; i < ZRNDV_COUNT(shares); i++) {
		uint64_t count = rank_agree(rank, (uint64_t)(shares[i] * rank->time / each) + 2);
		uint64_t start;

		rank->sample.before = rank_distance(rank);
		start = zrndv_now();
		stream->step(rank, stream, count);
		each = (double)(zrndv_now() - start) / count;
	}
	rank->sample.after = rank_distance(rank);
	return each;
}

static void load(struct rank *rank, size_t len, uint64_t seed)
{
	if (rank->id)
		memset(rank->port.data, 0, len);
	else
		pattern_fill(rank->port.data, len, seed);
	rank_agree(rank, 0);
}

static void verify(struct rank *rank, const struct stream *stream, size_t len, uint64_t seed)
{
	uint64_t deadline = zrndv_now() + ZRNDV_SEC;

	while (stream->trailing && pattern_check(rank->port.data, len, seed) < len &&
	       zrndv_now() < deadline)
		port_poll(&rank->port);
	rank_verify(&rank->port, len, seed);
	rank_agree(rank, 0);
}

/* One more exchange with new bytes follows the timed ones, so that a skipped copy shows. */
static double time_checked(struct rank *rank, struct stream stream)
{
	size_t len = stream.size * stream.window;
	double each;

	load(rank, len, 1);
	each = time_steps(rank, &stream);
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
	if (rank->port.info->tx_attr->iov_limit < PIECES ||
	    rank->port.info->rx_attr->iov_limit < PIECES)
		rank_unsupported(rank, "messages in four pieces");
	return megabytes_a_second(rank, time_checked(rank, stream) / 2);
}

/* Nanoseconds a message. */
static double time_window(struct rank *rank, uint64_t caps, struct stream stream)
{
	stream.size = rank->n;
	stream.window = zrndv_max(1, zrndv_min(PORT_WINDOW, WINDOW_BYTES / zrndv_max(1, rank->n)));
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
	if (fi_fetch_atomicvalid(rank->port.ep, FI_UINT64, FI_SUM, &count))
		rank_unsupported(rank, "a 64-bit fetch-and-add");
	return time_steps(rank, &(struct stream){ .step = fetch_add });
}
