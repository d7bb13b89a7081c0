/* SPDX-License-Identifier: BSD-2-Clause */
/* The domain, and the objects that it opens. */
#ifndef ZRNDV_API_DOMAIN_H
#define ZRNDV_API_DOMAIN_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_endpoint.h>

#include "base/fd.h"
#include "core/cq.h"
#include "core/domain.h"

static inline struct zrndv_domain *zrndv_domain_of(struct fid_domain *fid)
{
	return zrndv_container(fid, struct zrndv_domain, fid);
}

/* In a forked child the parent's objects close without effect, and the lock may be stuck. */
static inline bool zrndv_domain_is_inherited(const struct zrndv_domain *domain)
{
	return domain->fork_generation != zrndv_fork_generation();
}

int zrndv_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		      void *context);

/* For a CQ or a counter: it becomes a user of the domain, and ceases to be. */
int zrndv_domain_adopt(struct zrndv_domain *domain, struct zrndv_wait *wait, enum fi_wait_obj kind);
/* Frees `object`, unless it has users. Requests that are `left` in it go back to the pool. */
int zrndv_domain_release(void *object, struct zrndv_wait *wait, const size_t *users,
			 struct zrndv_requests *left);

int zrndv_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		  void *context);
int zrndv_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
		  void *context);
int zrndv_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		       void *context);
int zrndv_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		  void *context);
int zrndv_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		       struct fi_atomic_attr *attr, uint64_t flags);
extern struct fi_ops_mr zrndv_mr_ops;

/* NULL unless `fid` is such an object, and of this domain. */
struct zrndv_av *zrndv_av_in(const struct zrndv_domain *domain, struct fid *fid);
struct zrndv_cq *zrndv_cq_in(const struct zrndv_domain *domain, struct fid *fid);
struct zrndv_counter *zrndv_counter_in(const struct zrndv_domain *domain, struct fid *fid);

int zrndv_cq_trywait(struct fid *fid);
int zrndv_counter_trywait(struct fid *fid);

#endif
