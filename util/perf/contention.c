/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of a transfer beside idle receives, idle peers, an absent sender or a larger transfer. */
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "common/pattern.h"
#include "common/quit.h"
#include "perf/quantile.h"
#include "perf/test.h"

enum { TAG_CONNECT = 10, TAG_BULK, TAG_PING, TAG_IDLE = 1000, SHORT = 8, TRIPS_MAX = 1 << 22 };
#define AWAY (500 * ZRNDV_MS)

static void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count + 1, size);

	if (!memory)
		quit(OUTCOME_FAILED, "out of memory");
	return memory;
}

double run_match(struct rank *rank)
{
	struct port *port = &rank->port;

	rank_open(rank, 0, SHORT);
	port->kept = allocate(rank->n, sizeof(*port->kept));
	for (size_t i = 0; i < rank->n; i++) {
		ssize_t result = fi_trecv(port->ep, port->note, 0, port->desc, FI_ADDR_UNSPEC,
					  TAG_IDLE + i, PORT_IGNORE, &port->kept[i]);

		if (result == -FI_EAGAIN || result == -FI_ENOMEM)
			rank_unsupported(rank, "room for so many receives");
		port_check(result, "fi_trecv");
	}
	return measure_latency(rank, SHORT);
}

/* Opens a further port, whose peer is the other rank's first. */
static void open_further(struct rank *rank, struct port *port, size_t size)
{
	const char *lack = port_open(port, &rank->options, 0, size);

	if (lack)
		quit(OUTCOME_FAILED, "a further endpoint lacks %s", lack);
	port->peer = port_insert(port, &rank->port.peer_address);
}

/* Returns once both ranks have called it and nothing is pending on either port. */
static void settle(struct rank *rank, struct port *further)
{
	struct pollfd other = { rank->control, POLLIN, 0 };
	char done = 0;

	while (rank->port.pending || further->pending) {
		port_poll(&rank->port);
		port_poll(further);
	}
	rank_tell(rank, &done, sizeof(done));
	while (!poll(&other, 1, 0)) {
		port_poll(&rank->port);
		port_poll(further);
	}
	rank_hear(rank, NULL, &done, sizeof(done));
}

/* A post may have to wait for the peer's other port, and so for ours. */
static void send_first(struct port *from, fi_addr_t to, struct port *other)
{
	void *context = port_context(from);
	ssize_t result;

	while ((result = fi_tsend(from->ep, from->note, SHORT, from->desc, to, TAG_CONNECT,
				  context)) == -FI_EAGAIN) {
		port_poll(from);
		port_poll(other);
	}
	port_check(result, "fi_tsend");
}

/* Connects each rank's further port with the other's first, both ways; returns its address. */
static fi_addr_t connect_further(struct rank *rank, struct port *further)
{
	struct port *port = &rank->port;
	struct port_address remote;
	fi_addr_t address;

	rank_tell(rank, &further->address, sizeof(remote));
	rank_hear(rank, port, &remote, sizeof(remote));
	address = port_insert(port, &remote);
	rank_agree(rank, 0);
	port_receive(port, port->note + 1, SHORT, TAG_CONNECT);
	send_first(further, further->peer, port);
	settle(rank, further);
	port_receive(further, further->note + 1, SHORT, TAG_CONNECT);
	send_first(port, address, further);
	settle(rank, further);
	return address;
}

static double latency_among_idle(struct rank *rank)
{
	struct port *idle = allocate(rank->n, sizeof(*idle));
	double latency;

	for (size_t i = 0; i < rank->n; i++) {
		open_further(rank, &idle[i], 0);
		connect_further(rank, &idle[i]);
	}
	latency = measure_latency(rank, SHORT);
	for (size_t i = 0; i < rank->n; i++)
		port_close(&idle[i]);
	free(idle);
	return latency;
}

double run_idle(struct rank *rank)
{
	rank_open(rank, 0, SHORT);
	return latency_among_idle(rank);
}

double run_tcp_idle(struct rank *rank)
{
	struct port *port = &rank->port;
	double latency;

	rank_open(rank, 0, SHORT);
	if (strcmp(port->info->fabric_attr->prov_name, "zrndv") || rank->options.remote)
		rank_unsupported(rank, "shared memory beside TCP here");
	/* zrndv reads its settings for each endpoint. */
	setenv("FI_ZRNDV_TRANSPORTS", "tcp", 1);
	latency = latency_among_idle(rank);
	if (!port_bytes_over(port, "shm") || (port_bytes_over(port, "tcp") > 0) != (rank->n > 0))
		quit(OUTCOME_FAILED, "the statistics do not show shared memory beside TCP");
	return latency;
}

static void post_bulk(struct port *port, bool sends, fi_addr_t to, size_t size)
{
	port->background_done = false;
	if (sends)
		PORT_POST(port, fi_tsend(port->ep, port->data, size, port->desc, to, TAG_BULK,
					 &port->background));
	else
		port_receive_as(port, port->data, size, TAG_BULK, &port->background);
}

static void finish_bulk(struct port *port)
{
	while (!port->background_done)
		port_poll(port);
}

/*
 * Rank 1 sends, and makes no further call until rank 0 reports the receive or the time
 * is up. The first transfer, for which it stays, connects the two.
 */
double run_overlap(struct rank *rank)
{
	struct pollfd report = { rank->control, POLLIN, 0 };
	struct port *port = &rank->port;
	uint64_t start = 0, took = 0;

	rank_open(rank, 0, rank->n);
	for (uint64_t seed = 1; seed <= 2; seed++) {
		if (rank->id)
			pattern_fill(port->data, rank->n, seed);
		rank->sample.before = rank_distance(rank);
		start = zrndv_now();
		post_bulk(port, rank->id, port->peer, rank->n);
		while (rank->id && seed == 2 && zrndv_now() - start < AWAY &&
		       !poll(&report, 1, rank->options.yield ? 1 : 0))
			;
		finish_bulk(port);
		took = zrndv_now() - start;
		rank->sample.after = rank_distance(rank);
		rank_verify(port, rank->n, seed);
	}
	return (double)took / ZRNDV_MS;
}

/* Rank 0's part of one bulk transfer. Adds the round trips to `trips`; a ping of 0 is the last. */
static void ping_beside(struct port *port, struct port *bulk, double *trips, size_t *count)
{
	do {
		uint64_t start = zrndv_now();

		port->note[0] = bulk->background_done ? 0 : start;
		port_receive(port, port->note + 1, SHORT, TAG_PING);
		port_send(port, port->note, SHORT, TAG_PING);
		do {
			port_poll(bulk);
			port_poll(port);
		} while (port->pending);
		if (port->note[1] != port->note[0])
			quit(OUTCOME_FAILED, "wrong data in a short message");
		if (*count < TRIPS_MAX && (port->note[0] || !*count))
			trips[(*count)++] = (double)(zrndv_now() - start);
	} while (port->note[0]);
}

static void echo(struct port *port)
{
	do {
		port_receive(port, port->note, SHORT, TAG_PING);
		port_wait(port);
		port_send(port, port->note, SHORT, TAG_PING);
		port_wait(port);
	} while (port->note[0]);
}

/*
 * Rank 0's further port moves the bulk to rank 1's first and back, while rank 0's first
 * port pings that same endpoint.
 */
double run_beside(struct rank *rank)
{
	struct port *further = allocate(1, sizeof(*further));
	struct port *bulk = rank->id ? &rank->port : further;
	double *trips = allocate(TRIPS_MAX, sizeof(*trips)), result;
	fi_addr_t address;
	size_t count = 0;

	rank_open(rank, 0, rank->id ? zrndv_max(rank->n, SHORT) : SHORT);
	open_further(rank, further, rank->id ? 0 : rank->n);
	address = connect_further(rank, further);
	/* Connects the first ports, and warms them up. */
	measure_latency(rank, SHORT);
	for (int sender = 0; sender < 2; sender++) {
		if (rank->id == sender)
			pattern_fill(bulk->data, rank->n, 1 + sender);
		rank->sample.before = rank_distance(rank);
		post_bulk(bulk, rank->id == sender, rank->id ? address : bulk->peer, rank->n);
		if (rank->id)
			echo(&rank->port);
		else
			ping_beside(&rank->port, bulk, trips, &count);
		finish_bulk(bulk);
		settle(rank, further);
		rank->sample.after = rank_distance(rank);
		rank_verify(bulk, rank->n, 1 + sender);
	}
	result = count ? quantile(trips, count, 0.99) / ZRNDV_US : 0;
	port_close(further);
	free(further);
	free(trips);
	return result;
}
