/* SPDX-License-Identifier: BSD-2-Clause */
/* Stands for the verbs NIC in a build without it. As no device is present, no link is asked for. */
#include "nic/verbs/verbs.h"

const char zrndv_verbs_absence[] = "zrndv was built without verbs";

bool zrndv_verbs_present(void)
{
	return false;
}

const char *zrndv_verbs_cache_obstacle(void)
{
	return zrndv_verbs_absence;
}

int zrndv_verbs_describe(const struct zrndv_verbs_origin *origin,
			 struct zrndv_verbs_port_info *info)
{
	return -FI_ENODEV;
}

struct zrndv_nic *zrndv_verbs_open(const struct zrndv_nic_env *env, zrndv_verbs_aside_fn *aside)
{
	return NULL;
}

int zrndv_verbs_link(struct zrndv_nic *nic, enum zrndv_transport transport,
		     const struct zrndv_verbs_origin *origin, struct zrndv_link **made,
		     struct zrndv_verbs_address *address, const char **why)
{
	return -FI_ENODEV;
}

int zrndv_verbs_connect(struct zrndv_link *link, const struct zrndv_verbs_address *peer)
{
	return -FI_ENODEV;
}

void zrndv_verbs_probe(struct zrndv_link *link)
{
}

bool zrndv_verbs_proven(struct zrndv_link *link)
{
	return false;
}

void zrndv_verbs_commit(struct zrndv_link *link)
{
}

void zrndv_verbs_admit(struct zrndv_link *link)
{
}

int zrndv_verbs_take_aside(struct zrndv_link *link, const void *bytes, size_t len)
{
	return -EPROTO;
}
