/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening, introducing and closing nodes. */
#include "harness/node.h"

#include <stdlib.h>

#include "harness/board.h"
#include "harness/connected.h"

struct ft_region {
	struct fid_mr *mr;
	LIST_ENTRY(ft_region) link;
};

_Thread_local struct ft_node_list ft_nodes;

struct fi_info *ft_hints(void)
{
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		ft_fail("cannot allocate hints");
	hints->caps = FT_CAPS;
	hints->ep_attr->type = ft_opt.type;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	return hints;
}

static void open_domain(struct ft_node *node)
{
	struct ft_setup *setup = &node->setup;
	struct fi_info *hints = setup->hints ? setup->hints : ft_hints();

	if (setup->type)
		hints->ep_attr->type = setup->type;
	if (setup->type == FI_EP_DGRAM)
		hints->caps &= ~(FI_RMA | FI_ATOMIC);
	hints->caps |= setup->caps;
	if (setup->threading)
		hints->domain_attr->threading = setup->threading;
	if (setup->progress)
		hints->domain_attr->data_progress = setup->progress;
	MUST(fi_getinfo(FT_API, setup->host, setup->service,
			setup->host || setup->service ? FI_SOURCE : 0, hints, &node->info));
	fi_freeinfo(hints);
	setup->hints = NULL;

	if (setup->sibling) {
		node->fabric = setup->sibling->fabric;
		node->domain = setup->sibling->domain;
		return;
	}
	MUST(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	MUST(fi_domain(node->fabric, node->info, &node->domain, NULL));
}

static void bind_av(struct ft_node *node)
{
	const struct ft_setup *setup = &node->setup;
	struct fi_av_attr attr = { .type = setup->av_type ? setup->av_type : FI_AV_TABLE };

	if (setup->share_av)
		node->av = setup->sibling->av;
	else if (!node->av)
		MUST(fi_av_open(node->domain, &attr, &node->av, NULL));
	MUST(fi_ep_bind(node->ep, &node->av->fid, 0));
}

static void bind_cq(struct ft_node *node)
{
	static const uint64_t directions[] = { FI_TRANSMIT, FI_RECV };
	const struct ft_setup *setup = &node->setup;
	struct fi_cq_attr attr = { .size = setup->cq_size,
				   .format = setup->format ? setup->format : FI_CQ_FORMAT_TAGGED,
				   .wait_obj = setup->wait };

	if (setup->share_cq)
		node->cq = setup->sibling->cq;
	else if (!node->cq)
		MUST(fi_cq_open(node->domain, &attr, &node->cq, NULL));
	for (size_t i = 0; i < FT_COUNT(directions); i++) {
		uint64_t selective = setup->selective & directions[i] ? FI_SELECTIVE_COMPLETION : 0;

		MUST(fi_ep_bind(node->ep, &node->cq->fid, directions[i] | selective));
	}
}

static void bind_counters(struct ft_node *node)
{
	static const uint64_t events[] = { FI_SEND,  FI_RECV,	     FI_READ,
					   FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE };
	struct fi_cntr_attr attr = { .events = FI_CNTR_EVENTS_COMP, .wait_obj = node->setup.wait };
	int count = node->setup.caps & FI_RMA_EVENT ? FT_CNTRS : FT_REMOTE_READ;

	for (int i = 0; i < count; i++) {
		if (!node->cntr[i])
			MUST(fi_cntr_open(node->domain, &attr, &node->cntr[i], NULL));
		MUST(fi_ep_bind(node->ep, &node->cntr[i]->fid, events[i]));
	}
}

void ft_open_endpoint(struct ft_node *node, struct fi_info *info)
{
	MUST(fi_endpoint(node->domain, info, &node->ep, NULL));
	if (node->eq)
		MUST(fi_ep_bind(node->ep, &node->eq->fid, 0));
	else
		bind_av(node);
	if (!node->setup.no_cq)
		bind_cq(node);
	if (node->setup.counters)
		bind_counters(node);
	if (!node->setup.disabled)
		MUST(fi_enable(node->ep));
}

struct ft_node *ft_open(const struct ft_setup *setup)
{
	struct ft_node *node = calloc(1, sizeof(*node));

	if (!node)
		ft_fail("cannot allocate a node");
	if (setup)
		node->setup = *setup;
	if (ft_opt.sleep && !node->setup.wait && !node->setup.no_cq) {
		node->setup.wait = FI_WAIT_FD;
		node->setup.waiting = FT_IN_POLL;
	}
	STAILQ_INIT(&node->unclaimed);
	open_domain(node);
	if (node->info->ep_attr->type == FI_EP_MSG)
		MUST(fi_eq_open(node->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_FD },
				&node->eq, NULL));
	else
		ft_open_endpoint(node, node->info);
	LIST_INSERT_HEAD(&ft_nodes, node, link);
	return node;
}

struct ft_name ft_name_of(struct ft_node *node)
{
	struct ft_name name = { .len = sizeof(name.bytes) };

	MUST(fi_getname(&node->ep->fid, name.bytes, &name.len));
	return name;
}

fi_addr_t ft_insert(struct ft_node *node, const struct ft_name *name)
{
	fi_addr_t addr;

	ft_check_return(fi_av_insert(node->av, name->bytes, 1, &addr, 0, NULL), 1, "fi_av_insert");
	return addr;
}

fi_addr_t ft_insert_service(struct ft_node *node, const char *host, const char *service)
{
	fi_addr_t addr;

	ft_check_return(fi_av_insertsvc(node->av, host, service, &addr, 0, NULL), 1,
			"fi_av_insertsvc");
	return addr;
}

in_port_t ft_port(const struct ft_name *name)
{
	return ntohs(((const struct sockaddr_in *)name->bytes)->sin_port);
}

static void gather_names(struct ft_node *node)
{
	struct ft_name mine = ft_name_of(node);

	ft_allgather(&mine, sizeof(mine), node->name);
}

void ft_connect(struct ft_node *node)
{
	if (node->eq) {
		ft_connect_pair(node);
		return;
	}
	gather_names(node);
	for (int rank = 0; rank < ft_ranks; rank++)
		node->peer[rank] = ft_insert(node, &node->name[rank]);
	for (int rank = 1; rank < FT_RANKS_MAX && ft_opt.transport == FT_SELF; rank++) {
		node->name[rank] = node->name[0];
		node->peer[rank] = node->peer[0];
	}
}

struct ft_node *ft_start(const struct ft_setup *setup)
{
	struct ft_node *node = ft_open(setup);

	ft_connect(node);
	return node;
}

struct ft_node *ft_start_with_empty_av(const struct ft_setup *setup)
{
	struct ft_node *node = ft_open(setup);

	gather_names(node);
	for (int rank = 0; rank < ft_ranks; rank++)
		node->peer[rank] = FI_ADDR_NOTAVAIL;
	return node;
}

struct fid_mr *ft_expose(struct ft_node *node, void *buf, size_t len, uint64_t access, uint64_t key)
{
	struct ft_region *region = ft_alloc(sizeof(*region));

	MUST(fi_mr_reg(node->domain, buf, len, access, 0, key, 0, &region->mr, NULL));
	LIST_INSERT_HEAD(&node->regions, region, link);
	return region->mr;
}

void ft_close(struct ft_node *node)
{
	const struct ft_setup *setup = &node->setup;
	struct ft_region *region;

	LIST_REMOVE(node, link);
	if (node->ep && !setup->any_path)
		ft_check_transports(node);
	if (node->ep)
		MUST(fi_close(&node->ep->fid));
	LIST_FOREACH(region, &node->regions, link)
		MUST(fi_close(&region->mr->fid));
	for (int i = 0; i < FT_CNTRS; i++)
		if (node->cntr[i])
			MUST(fi_close(&node->cntr[i]->fid));
	if (node->cq && !setup->share_cq)
		MUST(fi_close(&node->cq->fid));
	if (node->av && !setup->share_av)
		MUST(fi_close(&node->av->fid));
	if (node->pep)
		MUST(fi_close(&node->pep->fid));
	if (node->eq)
		MUST(fi_close(&node->eq->fid));
	if (!setup->sibling) {
		MUST(fi_close(&node->domain->fid));
		MUST(fi_close(&node->fabric->fid));
	}
	fi_freeinfo(node->info);
	free(node);
}

void ft_detach(struct ft_node *node)
{
	LIST_REMOVE(node, link);
	node->link.le_next = NULL;
	node->link.le_prev = &node->link.le_next;
}

void ft_nodes_close(void)
{
	for (struct ft_node *node = LIST_FIRST(&ft_nodes), *next; node; node = next) {
		next = LIST_NEXT(node, link);
		ft_close(node);
	}
}
