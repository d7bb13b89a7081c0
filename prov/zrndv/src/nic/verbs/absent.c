/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Stands for the verbs NIC in a build without rdma-core. It reports that there is no device, so the
 * connection manager never asks it for a link.
 */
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

int zrndv_verbs_describe(const struct zrndv_route_source *source,
			 struct zrndv_verbs_port_info *info)
{
	return -FI_ENODEV;
}

static struct zrndv_nic *open_nic(const struct zrndv_nic_env *env, zrndv_control_fn *send_oob)
{
	return NULL;
}

static const char *why_absent(void)
{
	return zrndv_verbs_absence;
}

const struct zrndv_transport_desc zrndv_rc_transport = {
	.open = open_nic,
	.reach = ZRNDV_REACH_UPGRADE,
	.upgrade.why_absent = why_absent,
};

const struct zrndv_transport_desc zrndv_ud_transport = {
	.open = open_nic,
	.reach = ZRNDV_REACH_UPGRADE,
	.upgrade.why_absent = why_absent,
};
