/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Migration: moving a connected peer from UD to RC or back, so that the busiest peers have RC. It
 * has the steps of an upgrade (cm/upgrade.h), sent out of band, and the old link carries the frames
 * meanwhile. Either side may begin a round, and both may at once:
 *
 *	ADDRESS    our end of a new link, on the other transport
 *	CONNECTED  our end is connected to yours
 *	PROBED     our probe has crossed the new link
 *	SWITCHED   both probes have, and all our frames on the old link have reached your NIC
 *
 * A side that refuses or cannot go on sends ABORT instead, at the latest in place of PROBED.
 */
#ifndef ZRNDV_NIC_VERBS_MIGRATE_H
#define ZRNDV_NIC_VERBS_MIGRATE_H

#include "nic/verbs/port.h"

/* An RC link may lose its place only if it takes this long for a lap; see zrndv_verbs_link.lap. */
#define ZRNDV_VERBS_QUIET_LAP ZRNDV_SEC

/* promote.c */
/* Starts at most one migration, which makes room in RC for the busiest UD peer or moves it there.
 */
void zrndv_verbs_promote_busiest(struct zrndv_verbs_nic *verbs, uint64_t now);

/* migrate.c */
/* Whether we may begin a round for this link now. */
bool zrndv_verbs_may_migrate(const struct zrndv_verbs_link *link, uint64_t now);
void zrndv_verbs_migrate(struct zrndv_verbs_link *link);
/* Takes each migration as far as it can go. It may deliver frames, so only a poll may call it. */
void zrndv_verbs_migrations_poll(struct zrndv_verbs_nic *verbs);
/* Takes any out-of-band message, and passes UD's own to the peer's UD link. */
int zrndv_verbs_receive_oob(struct zrndv_link *base, const void *bytes, size_t len);

#endif
