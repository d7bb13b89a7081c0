/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/member.h"

int zrndv_domain_adopt(struct zrndv_domain *domain, struct zrndv_wait *wait, enum fi_wait_obj kind)
{
	int err;

	if (zrndv_domain_is_inherited(domain))
		return -FI_EOPBADSTATE;
	zrndv_domain_lock(domain);
	err = zrndv_wait_open(wait, domain, kind);
	domain->users += !err;
	zrndv_domain_unlock(domain);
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
	domain->users--;
	zrndv_domain_unlock(domain);
	free(object);
	return 0;
}
