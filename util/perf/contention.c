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
	struct node *node = &rank->node;

	rank_open(rank, 0, SHORT);
	node->kept = allocate(rank->n, sizeof(*node->kept));
	for (size_t i = 0; i < rank->n; i++) {
		ssize_t result = fi_trecv(node->rx, node->note, 0, node->desc, FI_ADDR_UNSPEC,
					  TAG_IDLE + i, NODE_IGNORE, &node->kept[i]);

		if (result == -FI_EAGAIN || result == -FI_ENOMEM)
			rank_unsupported(rank, "room for so many receives");
		node_check(result, "fi_trecv");
	}
	return measure_latency(rank, SHORT);
}

/* Opens an extra node, whose peer is the other rank's first. */
static void open_extra(struct rank *rank, struct node *node, size_t size)
{
	const char *lack = node_open(node, &rank->options, 0, size);

	if (lack)
		quit(OUTCOME_FAILED, "an extra endpoint lacks %s", lack);
	node->peer = node_insert(node, &rank->node.peer_address);
}

/* Returns once both ranks have called it and nothing is pending on either node. */
static void settle(struct rank *rank, struct node *extra)
{
	struct pollfd other = { rank->control, POLLIN, 0 };
	char done = 0;

	while (rank->node.pending || extra->pending) {
		node_poll(&rank->node);
		node_poll(extra);
	}
	rank_tell(rank, &done, sizeof(done));
	while (!poll(&other, 1, 0)) {
		node_poll(&rank->node);
		node_poll(extra);
	}
	rank_hear(rank, NULL, &done, sizeof(done));
}

/* Polls both of our nodes: the send may wait for the peer, whose own send waits for `other`. */
static void send_first(struct node *from, fi_addr_t to, struct node *other)
{
	void *context = node_context(from);
	ssize_t result;

	while ((result = fi_tsend(from->ep, from->note, SHORT, from->desc, to, TAG_CONNECT,
				  context)) == -FI_EAGAIN) {
		node_poll(from);
		node_poll(other);
	}
	node_check(result, "fi_tsend");
}

/* Connects each rank's extra node with the other's first, both ways; returns its address. */
static fi_addr_t connect_extra(struct rank *rank, struct node *extra)
{
	struct node *node = &rank->node;
	struct node_address remote;
	fi_addr_t address;

	rank_tell(rank, &extra->address, sizeof(remote));
	rank_hear(rank, node, &remote, sizeof(remote));
	address = node_insert(node, &remote);
	rank_agree(rank, 0);
	node_receive(node, node->note + 1, SHORT, TAG_CONNECT);
	send_first(extra, extra->peer, node);
	settle(rank, extra);
	node_receive(extra, extra->note + 1, SHORT, TAG_CONNECT);
	send_first(node, address, extra);
	settle(rank, extra);
	return address;
}

static double latency_among_idle(struct rank *rank)
{
	struct node *idle = allocate(rank->n, sizeof(*idle));
	double latency;

	for (size_t i = 0; i < rank->n; i++) {
		open_extra(rank, &idle[i], 0);
		connect_extra(rank, &idle[i]);
	}
	latency = measure_latency(rank, SHORT);
	for (size_t i = 0; i < rank->n; i++)
		node_close(&idle[i]);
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
	struct node *node = &rank->node;
	double latency;

	rank_open(rank, 0, SHORT);
	if (strcmp(node->info->fabric_attr->prov_name, "zrndv") || rank->options.remote)
		rank_unsupported(rank, "shared memory beside TCP here");
	/* zrndv reads its settings for each endpoint. */
	setenv("FI_ZRNDV_TRANSPORTS", "tcp", 1);
	latency = latency_among_idle(rank);
	if (!node_bytes_over(node, "shm") || (node_bytes_over(node, "tcp") > 0) != (rank->n > 0))
		quit(OUTCOME_FAILED, "the statistics do not show shared memory beside TCP");
	return latency;
}

static void post_bulk(struct node *node, bool sends, fi_addr_t to, size_t size)
{
	node->background_done = false;
	if (sends)
		NODE_POST(node, fi_tsend(node->ep, node->data, size, node->desc, to, TAG_BULK,
					 &node->background));
	else
		node_receive_as(node, node->data, size, TAG_BULK, &node->background);
}

static void finish_bulk(struct node *node)
{
	while (!node->background_done)
		node_poll(node);
}

/*
 * Rank 1 sends, and makes no further call until rank 0 reports the receive or the time is up. A
 * first transfer, during which it keeps polling, connects the two.
 */
double run_overlap(struct rank *rank)
{
	struct pollfd report = { rank->control, POLLIN, 0 };
	struct node *node = &rank->node;
	uint64_t start = 0, took = 0;

	rank_open(rank, 0, rank->n);
	for (uint64_t seed = 1; seed <= 2; seed++) {
		if (rank->id)
			pattern_fill(node->data, rank->n, seed);
		rank->sample.before = rank_distance(rank);
		start = zrndv_now();
		post_bulk(node, rank->id, node->peer, rank->n);
		while (rank->id && seed == 2 && zrndv_now() - start < AWAY &&
		       !poll(&report, 1, rank->options.yield ? 1 : 0))
			;
		finish_bulk(node);
		took = zrndv_now() - start;
		rank->sample.after = rank_distance(rank);
		rank_verify(node, rank->n, seed);
	}
	return (double)took / ZRNDV_MS;
}

/* Rank 0's part of one bulk transfer. Adds the round trips to `trips`; a ping of 0 is the last. */
static void ping_beside(struct node *node, struct node *bulk, double *trips, size_t *count)
{
	do {
		uint64_t start = zrndv_now();

		node->note[0] = bulk->background_done ? 0 : start;
		node_receive(node, node->note + 1, SHORT, TAG_PING);
		node_send(node, node->note, SHORT, TAG_PING);
		do {
			node_poll(bulk);
			node_poll(node);
		} while (node->pending);
		if (node->note[1] != node->note[0])
			quit(OUTCOME_FAILED, "wrong data in a short message");
		if (*count < TRIPS_MAX && (node->note[0] || !*count))
			trips[(*count)++] = (double)(zrndv_now() - start);
	} while (node->note[0]);
}

static void echo(struct node *node)
{
	do {
		node_receive(node, node->note, SHORT, TAG_PING);
		node_wait(node);
		node_send(node, node->note, SHORT, TAG_PING);
		node_wait(node);
	} while (node->note[0]);
}

/*
 * Rank 0's extra node moves the bulk to rank 1's first and back, while rank 0's first
 * node pings that same endpoint.
 */
double run_beside(struct rank *rank)
{
	struct node *extra = allocate(1, sizeof(*extra));
	struct node *bulk = rank->id ? &rank->node : extra;
	double *trips = allocate(TRIPS_MAX, sizeof(*trips)), result;
	fi_addr_t address;
	size_t count = 0;

	rank_open(rank, 0, rank->id ? zrndv_max(rank->n, SHORT) : SHORT);
	open_extra(rank, extra, rank->id ? 0 : rank->n);
	address = connect_extra(rank, extra);
	/* Connects the first nodes, and warms them up. */
	measure_latency(rank, SHORT);
	for (int sender = 0; sender < 2; sender++) {
		if (rank->id == sender)
			pattern_fill(bulk->data, rank->n, 1 + sender);
		rank->sample.before = rank_distance(rank);
		post_bulk(bulk, rank->id == sender, rank->id ? address : bulk->peer, rank->n);
		if (rank->id)
			echo(&rank->node);
		else
			ping_beside(&rank->node, bulk, trips, &count);
		finish_bulk(bulk);
		settle(rank, extra);
		rank->sample.after = rank_distance(rank);
		rank_verify(bulk, rank->n, 1 + sender);
	}
	result = count ? quantile(trips, count, 0.99) / ZRNDV_US : 0;
	node_close(extra);
	free(extra);
	free(trips);
	return result;
}
