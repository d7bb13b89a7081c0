/* SPDX-License-Identifier: BSD-2-Clause */
/* For tests of reads and writes, which have two paths: in frames, or directly from the initiator.
 */
#ifndef FT_RMA_H
#define FT_RMA_H

#include <stdlib.h>

#include "harness/node.h"

/*
 * For a test of what the target does; call it before opening a node. Naming a mover rules the
 * direct path out.
 */
static inline void ft_rma_by_frames(void)
{
	if (strcmp(ft_opt.mover, "auto") || !(ft_opt.transport & (FT_SHM | FT_RC)))
		return;
	ft_opt.mover = "get";
	setenv("FI_ZRNDV_RNDV", ft_opt.mover, true);
}

/* Collective: whether rank 0 or 1 has moved at least `bytes` directly. Only an initiator counts. */
static inline bool ft_went_directly(struct ft_node *node, uint64_t bytes)
{
	uint64_t mine, all[FT_RANKS_MAX] = { 0 };

	ft_barrier();
	mine = ft_path_bytes(node, ft_opt.transport_name, "direct");
	FT_TRUE(!mine || !strcmp(ft_opt.mover, "auto"));
	ft_allgather(&mine, sizeof(mine), all);
	return all[0] >= bytes || all[1] >= bytes;
}

/* Collective: a read or a write of a MiB went directly, or else by rendezvous. */
#define ft_expect_long_rma(node) \
	(ft_went_directly(node, FT_MIB) ? (void)0 : ft_expect_rendezvous(node))

#endif
