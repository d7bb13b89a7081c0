/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/cancel.h"

#include "proto/receive.h"

void zrndv_cancel(struct zrndv_ep *ep, void *context)
{
	struct zrndv_request *request;

	for (size_t i = 0; i < ZRNDV_COUNT(ep->inbox); i++) {
		TAILQ_FOREACH(request, &ep->inbox[i].posted.order, entry) {
			if (request->result.op_context == context) {
				zrndv_receive_fail(ep, request, -FI_ECANCELED, NULL);
				return;
			}
		}
	}
}
