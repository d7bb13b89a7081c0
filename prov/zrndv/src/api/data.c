/* SPDX-License-Identifier: BSD-2-Clause */
/* The slow paths of the data calls: they take the domain's lock around the protocols. */
#include "api/data.h"

#include "proto/post.h"

ssize_t zrndv_begin_slow(struct zrndv_ep *ep, const struct zrndv_op *op)
{
	int err;

	zrndv_domain_enter(ep->domain);
	err = zrndv_post(ep, op);
	zrndv_ep_leave(ep);
	return err;
}

ssize_t zrndv_receive_slow(struct zrndv_ep *ep, const struct zrndv_recv *recv)
{
	int err;

	zrndv_domain_enter(ep->domain);
	err = zrndv_receive_post(ep, recv);
	zrndv_ep_leave(ep);
	return err;
}

ssize_t zrndv_post_refuse(struct zrndv_ep *ep, ssize_t err)
{
	zrndv_domain_enter(ep->domain);
	zrndv_post_end_batch(ep);
	zrndv_ep_leave(ep);
	return err;
}
