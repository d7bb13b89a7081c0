/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/domain.h"

#include "api/av.h"
#include "api/calls.h"
#include "api/counter.h"
#include "api/cq.h"
#include "api/declined.h"
#include "api/endpoint.h"
#include "api/eq.h"
#include "api/fabric.h"
#include "api/mr.h"
#include "api/place.h"
#include "api/thread.h"

static int domain_close(struct fid *fid)
{
	struct zrndv_domain *domain = zrndv_container(fid, struct zrndv_domain, fid.fid);

	if (zrndv_domain_is_inherited(domain))
		return 0;
	if (domain->users)
		return -FI_EBUSY;
	if (domain->thread)
		zrndv_thread_stop(domain);
	zrndv_eq_unbind(domain->eq);
	zrndv_request_pool_free(&domain->requests);
	domain->fabric->users--;
	free(domain);
	return 0;
}

/* The one flag, FI_REG_MR, would make registration asynchronous. */
static int domain_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
	struct zrndv_domain *domain = zrndv_container(fid, struct zrndv_domain, fid.fid);

	return flags ? -FI_ENOSYS : zrndv_eq_bind(&domain->eq, eq);
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = ZRNDV_DECLINE(fi_control),
	.ops_open = ZRNDV_DECLINE(fi_open_ops),
};

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = zrndv_av_open,
	.cq_open = zrndv_cq_open,
	.endpoint = zrndv_ep_open,
	.scalable_ep = ZRNDV_DECLINE(fi_scalable_ep),
	.cntr_open = zrndv_counter_open,
	.poll_open = ZRNDV_DECLINE(fi_poll_open),
	.stx_ctx = ZRNDV_DECLINE(fi_stx_context),
	.srx_ctx = ZRNDV_DECLINE(fi_srx_context),
	.query_atomic = zrndv_atomic_query,
	.query_collective = ZRNDV_DECLINE(fi_query_collective),
	.endpoint2 = ZRNDV_DECLINE(fi_endpoint2),
};

int zrndv_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		      void *context)
{
	struct zrndv_wish wish = zrndv_wish_of(info);
	struct zrndv_domain *domain;
	struct zrndv_params params;
	bool automatic;
	int err;

	if (!info || !zrndv_offer_meets(&wish) || zrndv_params_read(&params))
		return -FI_EINVAL;
	automatic = params.auto_progress || wish.domain->data_progress == FI_PROGRESS_AUTO;
	domain = malloc(sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	*domain = (struct zrndv_domain){
		.fid = { { FI_CLASS_DOMAIN, context, &fid_ops }, &domain_ops, &zrndv_mr_ops },
		.threaded = automatic || wish.domain->threading != FI_THREAD_DOMAIN,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.endpoints = TAILQ_HEAD_INITIALIZER(domain->endpoints),
		.waits = TAILQ_HEAD_INITIALIZER(domain->waits),
		.fork_generation = zrndv_fork_generation(),
		.fabric = zrndv_container(fabric, struct zrndv_fabric, fid),
		.addr_format = zrndv_format_plain(info->addr_format),
		.mr_mode = wish.domain->mr_mode,
		.key_len = wish.domain->auth_key ? wish.domain->auth_key_size : 0,
	};
	zrndv_copy(domain->key, wish.domain->auth_key, domain->key_len);
	err = automatic ? zrndv_thread_start(domain) : 0;
	if (err) {
		free(domain);
		return err;
	}
	domain->fabric->users++;
	*fid = &domain->fid;
	return 0;
}
