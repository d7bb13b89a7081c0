/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and closing endpoints with shared contexts. */
#include "harness/shared.h"

#include "harness/board.h"

struct ft_sharing *ft_sharing_start(const struct ft_setup *given)
{
	struct ft_sharing *sharing = ft_zeroed(sizeof(*sharing));

	for (int i = 0; i < FT_MEMBERS; i++) {
		struct ft_setup setup = given ? *given : (struct ft_setup){ 0 };
		struct ft_node *node;

		setup.hints = ft_hints();
		setup.hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
		setup.hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
		setup.sibling = sharing->member[0];
		setup.share_av = i;
		setup.disabled = true;
		node = sharing->member[i] = ft_open(&setup);
		if (!i) {
			sharing->srx.info = node->info;
			MUST(fi_stx_context(node->domain, node->info->tx_attr, &sharing->stx,
					    NULL));
			MUST(fi_srx_context(node->domain, node->info->rx_attr, &sharing->srx.ep,
					    NULL));
		}
		MUST(fi_ep_bind(node->ep, &sharing->stx->fid, 0));
		MUST(fi_ep_bind(node->ep, &sharing->srx.ep->fid, 0));
		MUST(fi_enable(node->ep));
		ft_connect(node);
	}
	memcpy(sharing->srx.peer, sharing->member[0]->peer, sizeof(sharing->srx.peer));
	return sharing;
}

void ft_sharing_close(struct ft_sharing *sharing)
{
	struct ft_node *first = sharing->member[0];

	ft_barrier_wait(true);
	/* As Sandia OpenSHMEM does, with endpoints still bound. */
	MUST(fi_close(&sharing->stx->fid));
	for (int i = 1; i < FT_MEMBERS; i++)
		if (sharing->member[i])
			ft_close(sharing->member[i]);
	ft_check_transports(first);
	MUST(fi_close(&first->ep->fid));
	first->ep = NULL;
	MUST(fi_close(&sharing->srx.ep->fid));
	ft_close(first);
}
