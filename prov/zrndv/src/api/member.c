/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/member.h"

int zrndv_domain_check(const struct zrndv_domain *domain, const char *call)
{
	return zrndv_domain_is_inherited(domain) ? zrndv_refuse_inherited(call) : 0;
}

int zrndv_refuse_inherited(const char *call)
{
	zrndv_alert("a forked child used an object of its parent's: it may only close those, and "
		    "has to open a fabric and a domain of its own");
	return zrndv_refuse(-FI_EOPBADSTATE, "%s: the object was opened before a fork", call);
}

int zrndv_domain_hold(struct zrndv_domain *domain)
{
	int err = zrndv_domain_check(domain, "opening an object");

	if (err)
		return err;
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
			 struct zrndv_cq *cq)
{
	struct zrndv_domain *domain = wait->domain;

	if (zrndv_domain_is_inherited(domain))
		return 0;
	zrndv_domain_lock(domain);
	if (*users) {
		zrndv_domain_unlock(domain);
		return -FI_EBUSY;
	}
	if (cq)
		zrndv_cq_clear(cq);
	zrndv_wait_close(wait);
	zrndv_domain_unlock(domain);
	zrndv_domain_put(domain);
	free(object);
	return 0;
}
