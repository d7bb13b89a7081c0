/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Decides which peers have RC once there are more than FI_ZRNDV_RC_LIMIT. A UD peer comes to notice
 * by finishing a lap, so the many that are quiet are never looked at.
 */
#include "nic/verbs/migrate.h"

/* A swap costs several queue pairs, so it needs a peer that is this many times as busy. */
enum { MARGIN = 4 };

static struct zrndv_verbs_link *quietest_rc_link(struct zrndv_verbs_nic *verbs, uint64_t now)
{
	struct zrndv_verbs_link *link, *quietest = NULL;

	LIST_FOREACH(link, &verbs->rc_links, rc_entry)
		if (zrndv_verbs_may_migrate(link, now) &&
		    (!quietest || zrndv_verbs_lap(link, now) > zrndv_verbs_lap(quietest, now)))
			quietest = link;
	return quietest;
}

void zrndv_verbs_promote_busiest(struct zrndv_verbs_nic *verbs, uint64_t now)
{
	struct zrndv_verbs_link *busiest = verbs->busiest, *quietest;

	verbs->busiest = NULL;
	if (!zrndv_verbs_may_migrate(busiest, now))
		return;
	if (verbs->rc_peers < verbs->nic.env->params->rc_limit) {
		zrndv_verbs_migrate(busiest);
		return;
	}
	/* The place goes to whichever peer is the busiest once it is free. */
	quietest = quietest_rc_link(verbs, now);
	if (quietest && zrndv_verbs_lap(quietest, now) >
				zrndv_max(MARGIN * busiest->lap, ZRNDV_VERBS_QUIET_LAP))
		zrndv_verbs_migrate(quietest);
}
