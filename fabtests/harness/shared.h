/* SPDX-License-Identifier: BSD-2-Clause */
/* Endpoints that share a transmit and a receive context, and an AV. Each has its own CQ. */
#ifndef FT_SHARED_H
#define FT_SHARED_H

#include "harness/node.h"

enum { FT_MEMBERS = 3 };

struct ft_sharing {
	/* The `peer` of member[i] names each rank's member i. */
	struct ft_node *member[FT_MEMBERS];
	struct fid_stx *stx;
	/* Its `ep` is the shared receive context, and its `peer` that of the first member. */
	struct ft_node srx;
};

/* Collective. `setup` may be NULL. */
struct ft_sharing *ft_sharing_start(const struct ft_setup *setup);
/* Collective. It skips the members that the test has closed and set to NULL, except the first. */
void ft_sharing_close(struct ft_sharing *sharing);

#endif
