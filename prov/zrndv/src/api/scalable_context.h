/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A scalable endpoint is several endpoints under one name. The i-th, a context pair, has transmit
 * context i, receive context i, and a worker and a lock of its own (cm/siblings.h). The two
 * contexts are opened, bound, enabled and closed apart, but polling either makes progress for both.
 */
#ifndef ZRNDV_API_SCALABLE_CONTEXT_H
#define ZRNDV_API_SCALABLE_CONTEXT_H

#include <rdma/fi_cm.h>

#include "api/alias.h"
#include "api/calls.h"

struct zrndv_context_pair {
	struct zrndv_ep ep;	   /* its fid is the transmit context's */
	struct zrndv_alias rx_fid; /* the receive context's */
	struct fid_ep *scalable;
	bool tx_open, rx_open;
	struct zrndv_cq *tx_cq, *rx_cq; /* the last that each was bound to; see api/cq_keep.h */

	/* The scalable endpoint's attributes, with which a context begins. */
	uint64_t caps, tx_flags, rx_flags, order;
	/* The endpoint's tables, less the calls that are not for such a context. */
	struct fi_ops_msg tx_msg;
	struct fi_ops_tagged tx_tagged;
	struct fi_ops_tagged *tagged; /* the whole one */
	struct fi_ops_ep tx_ops, rx_ops;
	struct fi_ops_cm tx_cm;
};

/* For a pair whose `ep` has just been made. */
void zrndv_context_pair_init(struct zrndv_context_pair *pair, struct fid_ep *scalable);

/* fi_tx_context and fi_rx_context. The caller holds the domain's locks. */
int zrndv_tx_context_open(struct zrndv_context_pair *pair, struct fi_tx_attr *attr,
			  struct fid_ep **fid, void *context);
int zrndv_rx_context_open(struct zrndv_context_pair *pair, struct fi_rx_attr *attr,
			  struct fid_ep **fid, void *context);

/* The data calls of a scalable endpoint itself, all of which fail. */
extern struct fi_ops_msg zrndv_refused_msg_ops;
extern struct fi_ops_tagged zrndv_refused_tagged_ops;
extern struct fi_ops_rma zrndv_refused_rma_ops;
extern struct fi_ops_atomic zrndv_refused_atomic_ops; /* it does say which atomics are valid */

#endif
