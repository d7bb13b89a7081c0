/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opening and closing a domain. This is where the threading level and the progress model decide how
 * its objects are locked (core/lock.h), and whether it has a progress thread.
 */
#include "api/domain.h"

#include "api/addresses.h"
#include "api/av.h"
#include "api/calls.h"
#include "api/counter.h"
#include "api/cq.h"
#include "api/endpoint.h"
#include "api/enosys.h"
#include "api/ep_type.h"
#include "api/eq.h"
#include "api/fabric.h"
#include "api/mr.h"
#include "api/raw_key.h"
#include "api/scalable.h"
#include "api/shared.h"
#include "api/thread.h"
#include "api/trigger.h"

static int domain_close(struct fid *fid)
{
	struct zrndv_domain *domain = zrndv_container(fid, struct zrndv_domain, fid.fid);
	size_t users;

	if (zrndv_domain_is_inherited(domain))
		return 0;
	zrndv_domain_lock(domain);
	users = domain->users;
	zrndv_domain_unlock(domain);
	if (users)
		return zrndv_refuse(-FI_EBUSY, "fi_close: the domain has %zu objects open", users);
	zrndv_fabric_remove_domain(&domain->fid);
	if (domain->thread)
		zrndv_thread_stop(domain);
	zrndv_eq_unbind(domain->eq);
	zrndv_locks_close(&domain->lock);
	zrndv_region_table_destroy(&domain->regions.table);
	domain->fabric->users--;
	free(domain);
	return 0;
}

/* The one flag, FI_REG_MR, would make registration asynchronous. */
static int domain_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
	struct zrndv_domain *domain = zrndv_container(fid, struct zrndv_domain, fid.fid);
	int err = zrndv_domain_check(domain, "fi_domain_bind");

	if (err)
		return err;
	if (flags)
		return zrndv_refuse(-FI_ENOSYS, "fi_domain_bind: flags %#" PRIx64, flags);
	zrndv_domain_lock(domain);
	err = zrndv_eq_bind(&domain->eq, eq, "fi_domain_bind");
	zrndv_domain_unlock(domain);
	return err;
}

static int domain_control(struct fid *fid, int command, void *arg)
{
	if (command == FI_QUEUE_WORK || command == FI_CANCEL_WORK || command == FI_FLUSH_WORK)
		return zrndv_work_control(fid, command, arg);
	return zrndv_raw_key_control(fid, command, arg);
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = domain_control,
	.ops_open = ZRNDV_ENOSYS(fi_open_ops),
};

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = zrndv_av_open,
	.cq_open = zrndv_cq_open,
	.endpoint = zrndv_typed_ep_open,
	.scalable_ep = zrndv_scalable_open,
	.cntr_open = zrndv_counter_open,
	.poll_open = ZRNDV_ENOSYS(fi_poll_open),
	.stx_ctx = zrndv_stx_open,
	.srx_ctx = zrndv_srx_open,
	.query_atomic = zrndv_atomic_query,
	.query_collective = ZRNDV_ENOSYS(fi_query_collective),
	.endpoint2 = ZRNDV_ENOSYS(fi_endpoint2),
};

/*
 * With FI_PROGRESS_CONTROL_UNIFIED the program serializes control calls with data calls. libfabric
 * 2 documents that value for `progress` (our `data_progress`), but its own providers read it from
 * `control_progress`, so either counts.
 */
static bool is_unified(const struct fi_domain_attr *attr)
{
	return (int)attr->control_progress == ZRNDV_PROGRESS_CONTROL_UNIFIED ||
	       (int)attr->data_progress == ZRNDV_PROGRESS_CONTROL_UNIFIED;
}

static enum zrndv_gate_kind gate_kind(const struct fi_domain_attr *attr, bool automatic)
{
	if (automatic || attr->threading != FI_THREAD_DOMAIN)
		return ZRNDV_GATE_SHARED;
	return is_unified(attr) ? ZRNDV_GATE_UNIFIED : ZRNDV_GATE_SERIALIZED;
}

int zrndv_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		      void *context)
{
	struct zrndv_hints hints = zrndv_hints_of(info);
	struct zrndv_domain *domain;
	struct zrndv_params params;
	enum zrndv_gate_kind kind;
	bool automatic;
	int err;

	if (!info)
		return zrndv_refuse(-FI_EINVAL, "fi_domain: info is NULL");
	if (!zrndv_hints_are_met(&hints))
		return zrndv_refuse(-FI_EINVAL, "fi_domain: info asks for more than zrndv offers");
	if (zrndv_params_read(&params))
		return zrndv_refuse(-FI_EINVAL, "fi_domain: an FI_ZRNDV_ variable is invalid");
	automatic = params.auto_progress || hints.domain->data_progress == FI_PROGRESS_AUTO;
	kind = gate_kind(hints.domain, automatic);
	domain = malloc(sizeof(*domain));
	if (!domain)
		return zrndv_refuse(-FI_ENOMEM, "fi_domain: cannot allocate the domain");
	*domain = (struct zrndv_domain){
		.fid = { { FI_CLASS_DOMAIN, context, &fid_ops }, &domain_ops, &zrndv_mr_ops },
		.lock_per_worker = kind == ZRNDV_GATE_SHARED,
		.workers = TAILQ_HEAD_INITIALIZER(domain->workers),
		.waits = TAILQ_HEAD_INITIALIZER(domain->waits),
		.counter_work = TAILQ_HEAD_INITIALIZER(domain->counter_work),
		.fabric = zrndv_container(fabric, struct zrndv_fabric, fid),
		.addr_format = zrndv_format_plain(info->addr_format),
		.mr_mode = hints.domain->mr_mode,
		.auth_key_len = hints.domain->auth_key ? hints.domain->auth_key_size : 0,
		.atomics_mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	zrndv_copy(domain->auth_key, hints.domain->auth_key, domain->auth_key_len);
	zrndv_locks_open(&domain->lock, kind);
	err = zrndv_fabric_add_domain(fabric, &domain->fid, info);
	if (!err && automatic)
		err = zrndv_thread_start(domain);
	if (err) {
		zrndv_fabric_remove_domain(&domain->fid);
		zrndv_locks_close(&domain->lock);
		free(domain);
		return zrndv_refuse(err, "fi_domain: no memory, or no progress thread");
	}
	domain->fabric->users++;
	*fid = &domain->fid;
	return 0;
}
