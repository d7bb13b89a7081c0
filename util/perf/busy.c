/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of one read or write at a time, while rank 1, the target, computes between rare polls. */
#include <poll.h>
#include <string.h>

#include <rdma/fi_rma.h>

#include "common/pattern.h"
#include "perf/test.h"

#define POLL_GAP ZRNDV_MS

/* Where the two share a core, the target sleeps in place of computing. */
static void compute_until_told(struct rank *rank)
{
	struct pollfd told = { rank->control, POLLIN, 0 };

	while (!poll(&told, 1, rank->options.yield ? (int)(POLL_GAP / ZRNDV_MS) : 0)) {
		for (uint64_t end = zrndv_now() + POLL_GAP;
		     !rank->options.yield && zrndv_now() < end;)
			;
		node_poll(&rank->node);
	}
	rank_hear(rank, NULL, &(char){ 0 }, 1);
}

static void take_steps(struct rank *rank, void *state, uint64_t count)
{
	struct node *node = &rank->node;
	struct iovec iov = { node->data, rank->n };
	struct fi_rma_iov range = { node->peer_address.base, rank->n, node->peer_address.key };
	struct fi_msg_rma msg = { &iov, &node->desc, 1, node->peer, &range, 1, NULL, 0 };
	const bool *writes = state;

	if (rank->id) {
		compute_until_told(rank);
		return;
	}
	while (count--) {
		msg.context = node_context(node);
		if (*writes)
			NODE_POST(node, fi_writemsg(node->ep, &msg,
						    FI_COMPLETION | FI_DELIVERY_COMPLETE));
		else
			NODE_POST(node, fi_readmsg(node->ep, &msg, FI_COMPLETION));
		node_wait(node);
	}
	rank_tell(rank, "", 1);
}

/* The rank that has the bytes takes a pattern, and the other forgets its own. */
static void load(struct rank *rank, bool writes, uint64_t seed)
{
	if (rank->id == !writes)
		pattern_fill(rank->node.data, rank->n, seed);
	else
		memset(rank->node.data, 0, rank->n);
	rank_agree(rank, 0);
}

/* One more operation with new bytes follows the timed ones, so that a skipped copy shows. */
static double run_busy(struct rank *rank, bool writes)
{
	double each;

	rank_open(rank, FI_RMA, rank->n);
	load(rank, writes, 1);
	each = rank_time(rank, take_steps, &writes);
	rank_verify(&rank->node, rank->n, 1);
	load(rank, writes, 2);
	take_steps(rank, &writes, 1);
	rank_verify(&rank->node, rank->n, 2);
	return each / ZRNDV_US;
}

double run_busy_write(struct rank *rank)
{
	return run_busy(rank, true);
}

double run_busy_read(struct rank *rank)
{
	return run_busy(rank, false);
}
