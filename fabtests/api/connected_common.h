/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps that the tests of FI_EP_MSG have in common. */
#ifndef FT_CONNECTED_COMMON_H
#define FT_CONNECTED_COMMON_H

#include "harness/connected.h"
#include "harness/xfer.h"

#define MSG(...) (&(struct ft_setup){ .type = FI_EP_MSG, __VA_ARGS__ })

enum { SERVER, CLIENT };

/* Collective: rank 0 listens, and node->name[SERVER] is its name. */
static inline struct ft_node *start_listening(const struct ft_setup *setup)
{
	struct ft_node *node = ft_open(setup);
	struct ft_name mine = { 0 };

	if (ft_rank == SERVER)
		mine = ft_listen(node);
	ft_allgather(&mine, sizeof(mine), node->name);
	for (int rank = 0; rank < ft_ranks; rank++)
		node->peer[rank] = FI_ADDR_NOTAVAIL;
	return node;
}

static inline void close_endpoint(struct ft_node *node)
{
	ft_check_transports(node);
	FT_OK(fi_close(&node->ep->fid));
	node->ep = NULL;
}

static inline void expect_no_event(struct ft_node *node)
{
	struct ft_cm_event event;

	FT_CHECK(!ft_cm_read(node, &event, 20), "event %u with error %d", event.type, event.err);
}

#endif
