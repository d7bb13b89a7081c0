/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_stx_context and fi_srx_context. */
#ifndef ZRNDV_API_SHARED_H
#define ZRNDV_API_SHARED_H

#include <rdma/fi_endpoint.h>

int zrndv_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **fid,
		   void *context);
int zrndv_srx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **fid,
		   void *context);

#endif
