/* SPDX-License-Identifier: BSD-2-Clause */
/* Counting a domain's objects, opening and closing their waits, and refusing a forked child. */
#include "api/object.h"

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

int zrndv_domain_open_wait(struct zrndv_domain *domain, struct zrndv_wait *wait,
			   enum fi_wait_obj kind, const char *call)
{
	int err = zrndv_domain_check(domain, call);

	if (err)
		return err;
	if (!zrndv_wait_is_offered(kind))
		return zrndv_refuse(-FI_ENOSYS, "%s: wait_obj %d is not offered", call, kind);
	zrndv_domain_lock(domain);
	err = zrndv_wait_open(wait, domain, kind);
	domain->users += !err;
	zrndv_domain_unlock(domain);
	return err ? zrndv_refuse(err, "%s: cannot open the wait object", call) : 0;
}

int zrndv_domain_close_wait(void *object, struct zrndv_wait *wait, const size_t *users,
			    struct zrndv_cq *cq)
{
	struct zrndv_domain *domain = wait->domain;

	if (zrndv_domain_is_inherited(domain))
		return 0;
	zrndv_domain_lock(domain);
	if (*users) {
		zrndv_domain_unlock(domain);
		return zrndv_refuse(-FI_EBUSY, "fi_close: the %s is still bound",
				    cq ? "CQ" : "counter");
	}
	if (cq)
		zrndv_cq_clear(cq);
	zrndv_wait_close(wait);
	domain->users--;
	zrndv_domain_unlock(domain);
	free(object);
	return 0;
}
