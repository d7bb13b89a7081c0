/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the two processes of a sample do outside the timed part: open their nodes, exchange
 * addresses, agree on counts and verify data.
 */
#include <sys/socket.h>

#include "common/pattern.h"
#include "common/quit.h"
#include "perf/test.h"

void rank_tell(struct rank *rank, const void *mine, size_t len)
{
	if (send(rank->control, mine, len, MSG_NOSIGNAL) != (ssize_t)len)
		quit(OUTCOME_PEER_LEFT, NULL);
}

void rank_hear(struct rank *rank, struct node *node, void *theirs, size_t len)
{
	for (size_t have = 0; have < len;) {
		ssize_t got = recv(rank->control, (char *)theirs + have, len - have,
				   node ? MSG_DONTWAIT : 0);

		if (got > 0)
			have += got;
		else if (!got || (errno != EAGAIN && errno != EINTR))
			quit(OUTCOME_PEER_LEFT, NULL);
		else if (node)
			node_poll(node);
	}
}

uint64_t rank_agree(struct rank *rank, uint64_t value)
{
	uint64_t theirs;

	rank_tell(rank, &value, sizeof(value));
	rank_hear(rank, &rank->node, &theirs, sizeof(theirs));
	return rank->id ? theirs : value;
}

void rank_open(struct rank *rank, uint64_t caps, size_t size)
{
	struct node *node = &rank->node;
	const char *lack = node_open(node, &rank->options, caps, size);

	if (lack)
		rank_unsupported(rank, lack);
	rank_tell(rank, &node->address, sizeof(node->address));
	rank_hear(rank, NULL, &node->peer_address, sizeof(node->peer_address));
	if (rank->options.connected)
		node_connect(node, rank->id ? &node->peer_address : NULL);
	else
		node->peer = node_insert(node, &node->peer_address);
	rank_agree(rank, 0);
}

void rank_unsupported(struct rank *rank, const char *lack)
{
	if (rank->node.ep)
		node_close(&rank->node);
	if (rank->id && !rank->options.remote)
		quit(OUTCOME_UNSUPPORTED, NULL);
	quit(OUTCOME_UNSUPPORTED, "left out, as the provider lacks %s", lack);
}

double rank_distance(struct rank *rank)
{
	rank_agree(rank, 0);
	return rank->probe ? distance_measure(rank->probe, rank->id) : 0;
}

void rank_verify(const struct node *node, size_t len, uint64_t seed)
{
	size_t at = pattern_check(node->data, len, seed);

	if (at < len)
		quit(OUTCOME_FAILED, "wrong data at byte %zu of %zu", at, len);
}

/* Each batch is sized from the one before; all but the last warm up. */
double rank_time(struct rank *rank, void (*run)(struct rank *rank, void *state, uint64_t count),
		 void *state)
{
	static const double shares[] = { 0, 0.1, 0.2, 1 };
	double each = 1;

	for (size_t i = 0; i < ZRNDV_COUNT(shares); i++) {
		uint64_t count = rank_agree(rank, (uint64_t)(shares[i] * rank->time / each) + 2);
		uint64_t start;

		rank->sample.before = rank_distance(rank);
		start = zrndv_now();
		run(rank, state, count);
		each = (double)(zrndv_now() - start) / count;
	}
	rank->sample.after = rank_distance(rank);
	return each;
}
