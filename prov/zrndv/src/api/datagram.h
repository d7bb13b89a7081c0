/* SPDX-License-Identifier: BSD-2-Clause */
/* Datagram endpoints: FI_EP_DGRAM. */
#ifndef ZRNDV_API_DATAGRAM_H
#define ZRNDV_API_DATAGRAM_H

#include <rdma/fi_endpoint.h>

int zrndv_datagram_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
			void *context);

#endif
