/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A node is what the tools send and receive through: an RDM or connected endpoint of any provider,
 * with a domain, a CQ and a registered buffer of its own.
 */
#ifndef COMMON_NODE_H
#define COMMON_NODE_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_zrndv.h>
#include <rdma/fi_tagged.h>

#include "base/base.h"

enum { NODE_WINDOW = 64, NODE_CONTEXTS = 4 * NODE_WINDOW };

/* MPI libraries always mask some bits of a tag. */
#define NODE_IGNORE (UINT64_C(1) << 62)

struct node_options {
	const char *provider;
	bool remote;	/* the peer is on another host */
	bool yield;	/* the peer needs our core */
	int control;	/* when this socket closes, the peer has gone */
	bool connected; /* FI_EP_MSG. The node then has no endpoint until node_connect */
};

/* What a peer needs in order to reach a node. */
struct node_address {
	char name[256];
	uint64_t key, base;
};

struct node {
	struct fid_ep *ep;
	struct fid_ep *rx; /* where receives are posted: `ep`, or else a shared context */
	struct fid_cq *cq;
	void *desc;
	char *data;
	uint64_t *note; /* two more registered words, for short messages */
	size_t inject;	/* messages up to this size are injected */
	fi_addr_t peer;
	size_t pending; /* completions to come, apart from those of `background` */
	bool background_done;
	unsigned int turn, empty;
	struct node_options options;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_eq *eq;
	struct fid_pep *pep;
	struct fid_mr *mr;
	struct node_address address, peer_address;
	struct fi_context2 *kept;      /* of receives that never complete; freed with the node */
	struct fi_context2 background; /* for one operation that outlasts many others */
	struct fi_context2 contexts[NODE_CONTEXTS];
};

/* Quits if it fails. Returns what the provider lacks for `caps` and `size`, or NULL once open. */
const char *node_open(struct node *node, const struct node_options *options, uint64_t caps,
		      size_t size);
void node_close(struct node *node);
fi_addr_t node_insert(struct node *node, const struct node_address *remote);
/* For a connected node: connects to `server`, or accepts one connection if that is NULL. */
void node_connect(struct node *node, const struct node_address *server);

/* These two are for zrndv alone. */
const struct fi_zrndv_ops_stats *node_stats(struct node *node);
uint64_t node_bytes_over(struct node *node, const char *transport);

void node_check(ssize_t result, const char *call);
void node_poll(struct node *node);

#define NODE_POST(node, call) \
	do { \
		ssize_t result_; \
		while ((result_ = (call)) == -FI_EAGAIN) \
			node_poll(node); \
		if (result_) \
			node_check(result_, #call); \
	} while (0)

/* For an operation that node_wait is to wait for. */
static inline void *node_context(struct node *node)
{
	node->pending++;
	return &node->contexts[node->turn++ % NODE_CONTEXTS];
}

static inline void node_wait(struct node *node)
{
	while (node->pending)
		node_poll(node);
}

static inline void node_send(struct node *node, const void *data, size_t len, uint64_t tag)
{
	void *context;

	if (len <= node->inject) {
		NODE_POST(node, fi_tinject(node->ep, data, len, node->peer, tag));
		return;
	}
	context = node_context(node);
	NODE_POST(node, fi_tsend(node->ep, data, len, node->desc, node->peer, tag, context));
}

static inline void node_receive_as(struct node *node, void *data, size_t len, uint64_t tag,
				   void *context)
{
	NODE_POST(node, fi_trecv(node->rx, data, len, node->desc, FI_ADDR_UNSPEC, tag, NODE_IGNORE,
				 context));
}

static inline void node_receive(struct node *node, void *data, size_t len, uint64_t tag)
{
	node_receive_as(node, data, len, tag, node_context(node));
}

#endif
