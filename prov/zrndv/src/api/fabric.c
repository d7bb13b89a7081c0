/* SPDX-License-Identifier: BSD-2-Clause */
/* The fabric object: opening and closing it, its table of calls, and fi_trywait. */
#include "api/fabric.h"

#include "api/counter.h"
#include "api/cq.h"
#include "api/domain.h"
#include "api/enosys.h"
#include "api/eq.h"
#include "api/passive.h"
#include "base/fork.h"
#include "base/log.h"

static int fabric_close(struct fid *fid)
{
	struct zrndv_fabric *fabric = zrndv_container(fid, struct zrndv_fabric, fid.fid);

	if (fabric->fork_generation != zrndv_fork_generation())
		return 0;
	if (fabric->users)
		return zrndv_refuse(
			-FI_EBUSY,
			"fi_close: the fabric has open domains, EQs or passive endpoints");
	zrndv_fabric_remove(fabric);
	free(fabric);
	return 0;
}

static int trywait_one(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_CQ:
		return zrndv_cq_trywait(fid);
	case FI_CLASS_CNTR:
		return zrndv_counter_trywait(fid);
	case FI_CLASS_EQ:
		return zrndv_eq_trywait(fid);
	default:
		return zrndv_refuse(-FI_EINVAL, "fi_trywait: it takes CQs, counters and EQs only");
	}
}

static int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int err = 0;

	for (int i = 0; i < count && !err; i++)
		err = trywait_one(fids[i]);
	return err;
}

static struct fi_ops fid_ops = ZRNDV_CLOSE_ONLY(fabric_close);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = zrndv_domain_open,
	.passive_ep = zrndv_passive_open,
	.eq_open = zrndv_eq_open,
	.wait_open = ZRNDV_ENOSYS(fi_wait_open),
	.trywait = fabric_trywait,
	.domain2 = ZRNDV_ENOSYS(fi_domain2),
};

int zrndv_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context)
{
	struct zrndv_fabric *fabric = calloc(1, sizeof(*fabric));

	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid.fid = (struct fid){ FI_CLASS_FABRIC, context, &fid_ops };
	fabric->fid.ops = &fabric_ops;
	fabric->fork_generation = zrndv_fork_generation();
	zrndv_fabric_add(fabric);
	*fid = &fabric->fid;
	return 0;
}
