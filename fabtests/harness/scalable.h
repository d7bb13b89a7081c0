/* SPDX-License-Identifier: BSD-2-Clause */
/* A scalable endpoint whose contexts are nodes, each with a CQ of its own. */
#ifndef FT_SCALABLE_H
#define FT_SCALABLE_H

#include "harness/node.h"

enum { FT_CONTEXTS_MAX = 64, FT_RX_CTX_BITS = 8 };

struct ft_scalable {
	struct ft_node whole; /* has the endpoint, its domain and its AV, but no CQ */
	/*
	 * The `peer` of tx[i] names each rank's receive context i. That of rx[i] names each rank's
	 * endpoint, as a message's source does. NULL for a context that is not open.
	 */
	struct ft_node *tx[FT_CONTEXTS_MAX], *rx[FT_CONTEXTS_MAX];
};

/* Of `setup`, which may be NULL, it heeds what is not about siblings or counters. */
struct ft_scalable *ft_scalable_open(const struct ft_setup *setup, size_t tx_count,
				     size_t rx_count);
/* Opens, binds and enables a context, whose node belongs to the calling thread. */
struct ft_node *ft_tx_open(struct ft_scalable *scalable, int index);
struct ft_node *ft_rx_open(struct ft_scalable *scalable, int index);
/* Closes a context, and clears its place in `tx` or `rx`. */
void ft_context_close(struct ft_node **place);
/* Collective: opens the endpoint, connects it, and opens `count` contexts of each kind. */
struct ft_scalable *ft_scalable_start(const struct ft_setup *setup, int count);
/* Collective, unless `alone`. */
void ft_scalable_close(struct ft_scalable *scalable, bool alone);

static inline fi_addr_t ft_rx_addr(const struct ft_scalable *scalable, int rank, int index)
{
	return fi_rx_addr(scalable->whole.peer[rank], index, FT_RX_CTX_BITS);
}

#endif
