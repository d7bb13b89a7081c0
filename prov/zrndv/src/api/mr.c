/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls of fi_mr(3). A region only records what peers may reach (core/region.h). Nothing is
 * pinned here: a NIC that needs pinned memory registers it when a transfer uses it.
 */
#include "api/mr.h"

#include "api/compat.h"
#include "api/counter.h"
#include "api/enosys.h"
#include "api/fabric.h"
#include "api/raw_key.h"
#include "core/context.h"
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
	domain->users--;
	zrndv_domain_unlock(domain);
	free(region);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct zrndv_region *region = region_of(fid);
	struct zrndv_counter *counter = other ? zrndv_counter_in(region->domain, other) : NULL;
	int err = zrndv_domain_check(region->domain, "fi_mr_bind");

	if (err)
		return err;
	if (!counter)
		return zrndv_refuse(-FI_EINVAL,
				    "fi_mr_bind: the object is no counter of this domain");
	if (region->counter)
		return zrndv_refuse(-FI_EINVAL, "fi_mr_bind: the region has a counter already");
	if (flags != FI_REMOTE_WRITE)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_mr_bind: flags must be FI_REMOTE_WRITE");
	zrndv_domain_lock(region->domain);
	/* A peer's write may come through any endpoint, so the counter has to poll them all. */
	err = zrndv_wait_add_domain(&counter->wait);
	if (!err) {
		region->counter = counter;
		counter->users++;
		zrndv_regions_update(&region->domain->regions, region);
		zrndv_target_withdraw(region);
	}
	zrndv_domain_unlock(region->domain);
	return err ? zrndv_refuse(err, "fi_mr_bind: cannot add the endpoints to the wait set") : 0;
}

/* A region is enabled from the start. FI_REFRESH says that its pages may have been replaced. */
static int mr_control(struct fid *fid, int command, void *arg)
{
	struct zrndv_region *region = region_of(fid);
	int err = zrndv_domain_check(region->domain, "fi_control");

	if (command == FI_GET_RAW_MR)
		return zrndv_raw_key_get(region_of(fid), arg);
	if (command != FI_ENABLE && command != FI_REFRESH)
		return zrndv_refuse(-FI_ENOSYS, "fi_control: a region has no command %d", command);
	if (err || command == FI_ENABLE)
		return err;
	zrndv_domain_lock(region->domain);
	zrndv_target_withdraw(region);
	zrndv_domain_unlock(region->domain);
	return 0;
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = mr_close,
	.bind = mr_bind,
	.control = mr_control,
	.ops_open = ZRNDV_ENOSYS(fi_open_ops),
};

/* The old FI_MR_BASIC stands for FI_MR_VIRT_ADDR and FI_MR_PROV_KEY, the two bits asked about. */
static bool has_mode(const struct zrndv_domain *domain, int bit)
{
	return domain->mr_mode & bit || (domain->mr_mode & ~FI_MR_LOCAL) == ZRNDV_MR_BASIC;
}

static int check_flags(uint64_t flags)
{
	if (flags & ~FI_RMA_EVENT)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_mr_reg: flags %#" PRIx64, flags);
	return 0;
}

static int check_range(const void *buf, size_t len, uint64_t access, uint64_t offset)
{
	if (access & ~ZRNDV_DIRECTIONS)
		return zrndv_refuse(-FI_EINVAL, "fi_mr_reg: access %#" PRIx64, access);
	if (offset)
		return zrndv_refuse(-FI_EINVAL, "fi_mr_reg: offset is reserved, and must be 0");
	if (len > UINTPTR_MAX - (uintptr_t)buf)
		return zrndv_refuse(-FI_EINVAL, "fi_mr_reg: the range passes the end of memory");
	return 0;
}

static int mr_reg(struct fid *domain_fid, const void *buf, size_t len, uint64_t access,
		  uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **fid, void *context)
{
	struct zrndv_domain *domain = zrndv_container(domain_fid, struct zrndv_domain, fid.fid);
	struct zrndv_region *region;
	int err = zrndv_domain_check(domain, "fi_mr_reg");

	err = err ? err : check_flags(flags);
	err = err ? err : check_range(buf, len, access, offset);
	if (err)
		return err;
	region = malloc(sizeof(*region));
	if (!region)
		return zrndv_refuse(-FI_ENOMEM, "fi_mr_reg: cannot allocate the region");
	*region = (struct zrndv_region){
		.fid = { .fid = { FI_CLASS_MR, context, &fid_ops }, .key = key },
		.base = (uintptr_t)buf,
		.len = len,
		.first = has_mode(domain, FI_MR_VIRT_ADDR) ? (uintptr_t)buf : 0,
		.access = access,
		.domain = domain,
	};
	zrndv_domain_lock(domain);
	if (has_mode(domain, FI_MR_PROV_KEY))
		region->fid.key = domain->regions.serial + 1;
	err = zrndv_regions_add(&domain->regions, region);
	domain->users += !err;
	zrndv_domain_unlock(domain);
	if (err) {
		free(region);
		return zrndv_refuse(err, "fi_mr_reg: key %#" PRIx64 " %s", key,
				    err == -FI_ENOKEY ? "is in use" : "cannot be recorded");
	}
	*fid = &region->fid;
	return 0;
}

static int mr_regv(struct fid *domain, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **fid,
		   void *context)
{
	/* Flags come first: under a newer one, such as FI_MR_DMABUF, `iov` is not an iovec. */
	int err = check_flags(flags);

	if (err)
		return err;
	if (count != 1 || !iov)
		return zrndv_refuse(-FI_EINVAL, "fi_mr_regv: a region is exactly one iovec");
	return mr_reg(domain, iov->iov_base, iov->iov_len, access, offset, key, flags, fid,
		      context);
}

static int mr_regattr(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **fid)
{
	uint32_t version =
		zrndv_container(domain, struct zrndv_domain, fid.fid)->fabric->fid.api_version;

	if (!attr)
		return zrndv_refuse(-FI_EINVAL, "fi_mr_regattr: attr is NULL");
	/* An auth key admits a peer to an endpoint, and not to one region. */
	if (!zrndv_api_before_1_5(version) && attr->auth_key_size)
		return zrndv_refuse(-FI_ENOSYS, "fi_mr_regattr: a region cannot have an auth_key");
	return mr_regv(domain, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
		       attr->requested_key, flags, fid, attr->context);
}

struct fi_ops_mr zrndv_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
