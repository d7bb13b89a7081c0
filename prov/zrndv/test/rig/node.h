/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A node is an endpoint on loopback with its fabric, domain, AV and CQ. The provider is linked into
 * the test, not loaded by libfabric, so a test can also look at the endpoint's worker.
 */
#ifndef ZRNDV_TEST_RIG_NODE_H
#define ZRNDV_TEST_RIG_NODE_H

#include "api/calls.h"
#include "api/object.h"
#include "rig/rig.h"

/* Transfers go by rendezvous from this size, so that short tests reach every protocol. */
enum { NODE_THRESHOLD = 9000 };

/* How to open a node. A field that is zero means the provider's default. */
struct node_plan {
	const char *transports;
	enum zrndv_mover mover;
	bool orders_rma, sleeps, locks, reports_source;
	bool tokenless;
	in_port_t port;
	const char *key;
};

struct node {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct zrndv_worker *inner;
	struct side *pool; /* its multi-receive buffer; see job.c */
};

/* Defines the provider's settings. Opening a node does it too. */
void provider_load(void);

struct node *node_open(struct node_plan plan);
/* Does not linger. The provider asserts that every request has come back. */
void node_close(struct node *node);

/* The address of `other` in the AV of `node`. */
fi_addr_t node_address(struct node *node, const struct node *other);
/* Makes progress once, and gives the next completion of either kind, if there is one. */
bool node_read(struct node *node, struct fi_cq_err_entry *entry);
/* Whether fi_trywait would let a program sleep now. The node's plan must have `sleeps`. */
bool node_may_sleep(struct node *node);

static inline uint64_t node_event(const struct node *node, enum zrndv_event event)
{
	return node->inner->stats.event[event];
}

#endif
