/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/member.h"

#include "base/log.h"

int zrndv_domain_hold(struct zrndv_domain *domain)
{
	if (zrndv_domain_is_inherited(domain)) {
		zrndv_warn("a forked child has to open a domain of its own");
		return -FI_EOPBADSTATE;
	}
	zrndv_domain_lock(domain);
	domain->users++;
	zrndv_domain_unlock(domain);
	return 0;
}

void zrndv_domain_put(struct zrndv_domain *domain)
{
	zrndv_domain_lock(domain);
	domain->users--;
	zrndv_domain_unlock(domain);
}

int zrndv_domain_adopt(struct zrndv_domain *domain, struct zrndv_wait *wait, enum fi_wait_obj kind)
{
	int err = zrndv_domain_hold(domain);

	if (err)
		return err;
	zrndv_domain_lock(domain);
	err = zrndv_wait_open(wait, domain, kind);
	zrndv_domain_unlock(domain);
	if (err)
		zrndv_domain_put(domain);
	return err;
}

int zrndv_domain_release(void *object, struct zrndv_wait *wait, const size_t *users,
			 struct zrndv_requests *left)
{
	struct zrndv_domain *domain = wait->domain;
	struct zrndv_request *request;

	if (zrndv_domain_is_inherited(domain))
		return 0;
	zrndv_domain_lock(domain);
	if (*users) {
		zrndv_domain_unlock(domain);
		return -FI_EBUSY;
	}
	if (left)
		ZRNDV_FOREACH_SAFE(request, left, entry)
			zrndv_request_put(&domain->requests, request);
	zrndv_wait_close(wait);
	zrndv_domain_unlock(domain);
	zrndv_domain_put(domain);
	free(object);
	return 0;
}
