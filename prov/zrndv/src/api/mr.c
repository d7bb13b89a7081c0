/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/mr.h"

#include "api/compat.h"
#include "api/counter.h"
#include "api/declined.h"
#include "core/ep.h"
#include "proto/target.h"

static struct zrndv_region *region_of(struct fid *fid)
{
	return zrndv_container(fid, struct zrndv_region, fid.fid);
}

static int mr_close(struct fid *fid)
{
	struct zrndv_region *region = region_of(fid);
	struct zrndv_domain *domain = region->domain;

	if (zrndv_domain_is_inherited(domain))
		return 0;
	zrndv_domain_lock(domain);
	zrndv_regions_remove(&domain->regions, region);
	zrndv_target_revoke(region);
	if (region->counter)
		region->counter->users--;
	zrndv_domain_unlock(domain);
	zrndv_domain_put(domain);
	free(region);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct zrndv_region *region = region_of(fid);
	struct zrndv_counter *counter = other ? zrndv_counter_in(region->domain, other) : NULL;
	int err;

	if (!counter || region->counter)
		return -FI_EINVAL;
	if (flags != FI_REMOTE_WRITE)
		return -FI_EBADFLAGS;
	zrndv_domain_lock(region->domain);
	/* The write may come through any endpoint. */
	err = zrndv_wait_add_domain(&counter->wait);
	if (!err) {
		region->counter = counter;
		counter->users++;
	}
	zrndv_domain_unlock(region->domain);
	return err;
}

/* A region is enabled from the start, and holds no pages that could go stale. */
static int mr_control(struct fid *fid, int command, void *arg)
{
	return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS;
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = mr_close,
	.bind = mr_bind,
	.control = mr_control,
	.ops_open = ZRNDV_DECLINE(fi_open_ops),
};

static bool has_mode(const struct zrndv_domain *domain, int bit)
{
	return domain->mr_mode & bit || (domain->mr_mode & ~FI_MR_LOCAL) == ZRNDV_MR_BASIC;
}

static int mr_reg(struct fid *domain_fid, const void *buf, size_t len, uint64_t access,
		  uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **fid, void *context)
{
	struct zrndv_domain *domain = zrndv_container(domain_fid, struct zrndv_domain, fid.fid);
	struct zrndv_region *region;
	int err;

	if (flags & ~FI_RMA_EVENT)
		return -FI_EBADFLAGS;
	if (access & ~ZRNDV_DIRECTIONS || offset || len > UINTPTR_MAX - (uintptr_t)buf)
		return -FI_EINVAL;
	region = malloc(sizeof(*region));
	if (!region)
		return -FI_ENOMEM;
	*region = (struct zrndv_region){
		.fid = { .fid = { FI_CLASS_MR, context, &fid_ops }, .key = key },
		.base = (uintptr_t)buf,
		.len = len,
		.first = has_mode(domain, FI_MR_VIRT_ADDR) ? (uintptr_t)buf : 0,
		.access = access,
		.domain = domain,
	};
	err = zrndv_domain_hold(domain);
	if (err)
		goto free_region;
	zrndv_domain_lock(domain);
	if (has_mode(domain, FI_MR_PROV_KEY))
		region->fid.key = domain->regions.serial + 1;
	err = zrndv_regions_add(&domain->regions, region);
	zrndv_domain_unlock(domain);
	if (err)
		goto put_domain;
	*fid = &region->fid;
	return 0;

put_domain:
	zrndv_domain_put(domain);
free_region:
	free(region);
	return err;
}

static int mr_regv(struct fid *domain, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **fid,
		   void *context)
{
	/* Under a newer flag, `iov` may be something else. */
	if (flags & ~FI_RMA_EVENT)
		return -FI_EBADFLAGS;
	if (count != 1 || !iov)
		return -FI_EINVAL;
	return mr_reg(domain, iov->iov_base, iov->iov_len, access, offset, key, flags, fid,
		      context);
}

static int mr_regattr(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **fid)
{
	if (!attr)
		return -FI_EINVAL;
	/* A key admits a peer to an endpoint, and not to one region. */
	if (attr->auth_key_size)
		return -FI_ENOSYS;
	return mr_regv(domain, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
		       attr->requested_key, flags, fid, attr->context);
}

struct fi_ops_mr zrndv_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
