/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and closing a scalable endpoint and its contexts. */
#include "harness/scalable.h"

#include <stdlib.h>

#include "harness/board.h"

struct ft_scalable *ft_scalable_open(const struct ft_setup *setup, size_t tx_count, size_t rx_count)
{
	struct ft_scalable *scalable = ft_zeroed(sizeof(*scalable));
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE, .rx_ctx_bits = FT_RX_CTX_BITS };
	struct ft_node *whole = &scalable->whole;
	struct fi_info *hints = ft_hints();

	whole->setup = setup ? *setup : (struct ft_setup){ 0 };
	setup = &whole->setup;
	if (ft_opt.sleep && !setup->wait) {
		whole->setup.wait = FI_WAIT_FD;
		whole->setup.waiting = FT_IN_POLL;
	}
	hints->caps |= FI_NAMED_RX_CTX | setup->caps;
	hints->ep_attr->tx_ctx_cnt = tx_count;
	hints->ep_attr->rx_ctx_cnt = rx_count;
	if (setup->threading)
		hints->domain_attr->threading = setup->threading;
	hints->domain_attr->data_progress = setup->progress;
	MUST(fi_getinfo(FT_API, setup->host, setup->service,
			setup->host || setup->service ? FI_SOURCE : 0, hints, &whole->info));
	fi_freeinfo(hints);
	MUST(fi_fabric(whole->info->fabric_attr, &whole->fabric, NULL));
	MUST(fi_domain(whole->fabric, whole->info, &whole->domain, NULL));
	MUST(fi_av_open(whole->domain, &av_attr, &whole->av, NULL));
	MUST(fi_scalable_ep(whole->domain, whole->info, &whole->ep, NULL));
	MUST(fi_scalable_ep_bind(whole->ep, &whole->av->fid, 0));
	MUST(fi_enable(whole->ep));
	return scalable;
}

static struct ft_node *context_open(struct ft_scalable *scalable, int index, uint64_t side)
{
	struct ft_node *whole = &scalable->whole, *node = malloc(sizeof(*node));
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = whole->setup.wait };

	if (!node)
		ft_fail("cannot allocate a node");
	*node = *whole;
	node->info = fi_dupinfo(whole->info);
	node->setup.sibling = whole;
	node->setup.share_av = true;
	STAILQ_INIT(&node->unclaimed);
	LIST_INIT(&node->regions);
	if (side == FI_RECV)
		MUST(fi_rx_context(whole->ep, index, NULL, &node->ep, NULL));
	else
		MUST(fi_tx_context(whole->ep, index, NULL, &node->ep, NULL));
	MUST(fi_cq_open(node->domain, &attr, &node->cq, NULL));
	MUST(fi_ep_bind(node->ep, &node->cq->fid, side));
	MUST(fi_enable(node->ep));
	LIST_INSERT_HEAD(&ft_nodes, node, link);
	return node;
}

struct ft_node *ft_tx_open(struct ft_scalable *scalable, int index)
{
	struct ft_node *node = scalable->tx[index] = context_open(scalable, index, FI_TRANSMIT);

	for (int rank = 0; rank < FT_RANKS_MAX; rank++)
		node->peer[rank] = ft_rx_addr(scalable, rank, index);
	return node;
}

struct ft_node *ft_rx_open(struct ft_scalable *scalable, int index)
{
	return scalable->rx[index] = context_open(scalable, index, FI_RECV);
}

void ft_context_close(struct ft_node **place)
{
	if (*place)
		ft_close(*place);
	*place = NULL;
}

struct ft_scalable *ft_scalable_start(const struct ft_setup *setup, int count)
{
	struct ft_scalable *scalable = ft_scalable_open(setup, (size_t)count, (size_t)count);

	ft_connect(&scalable->whole);
	for (int i = 0; i < count; i++) {
		ft_tx_open(scalable, i);
		ft_rx_open(scalable, i);
	}
	return scalable;
}

void ft_scalable_close(struct ft_scalable *scalable, bool alone)
{
	struct ft_node *whole = &scalable->whole;

	if (!alone)
		ft_barrier_wait(true);
	for (int i = 0; i < FT_CONTEXTS_MAX; i++) {
		ft_context_close(&scalable->tx[i]);
		ft_context_close(&scalable->rx[i]);
	}
	MUST(fi_close(&whole->ep->fid));
	MUST(fi_close(&whole->av->fid));
	MUST(fi_close(&whole->domain->fid));
	MUST(fi_close(&whole->fabric->fid));
	fi_freeinfo(whole->info);
}
