/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests in which both ranks work at once: each writes its data, swaps it, and reads what came. */
#include <inttypes.h>

#include "common/pattern.h"
#include "common/quit.h"
#include "perf/test.h"

enum { TAG_DATA = 1, HALO_MESSAGES = 4 };

struct exchange {
	size_t size, messages;
	uint64_t steps; /* so far */
};

static void swap(struct rank *rank, void *state, uint64_t count)
{
	struct exchange *exchange = state;
	struct node *node = &rank->node;
	size_t size = exchange->size, len = size * exchange->messages;
	char *out = node->data, *in = node->data + len;

	while (count--) {
		uint64_t stamp = 2 * ++exchange->steps;

		pattern_stamp(out, len, stamp + (uint64_t)rank->id);
		for (size_t at = 0; at < len; at += size)
			node_receive(node, in + at, size, TAG_DATA);
		for (size_t at = 0; at < len; at += size)
			node_send(node, out + at, size, TAG_DATA);
		node_wait(node);
		if (!pattern_has_stamp(in, len, stamp + !rank->id))
			quit(OUTCOME_FAILED, "wrong data in step %" PRIu64, exchange->steps);
	}
}

static double time_exchange(struct rank *rank, size_t messages)
{
	rank_open(rank, 0, 2 * messages * rank->n);
	return rank_time(rank, swap, &(struct exchange){ rank->n, messages, 0 }) / 1e3;
}

double run_exchange(struct rank *rank)
{
	return time_exchange(rank, 1);
}

double run_halo(struct rank *rank)
{
	return time_exchange(rank, HALO_MESSAGES);
}
