/* SPDX-License-Identifier: BSD-2-Clause */
/* What the connection manager needs of the shared-memory NIC to fall back to another transport. */
#ifndef ZRNDV_NIC_SHM_UNREAD_H
#define ZRNDV_NIC_SHM_UNREAD_H

#include "nic/shm/shm.h"

/* False if memfd_create is denied, or RLIMIT_FSIZE is too low for a pool. */
bool zrndv_shm_possible(void);

/*
 * If the peer never accepted our ring, passes each frame in it to `pass`, oldest first. Call it
 * only once the peer has said that it never will, and send nothing on the link afterwards.
 */
int zrndv_shm_resend(struct zrndv_link *link, zrndv_frame_fn *pass, struct zrndv_link *to);

/*
 * Delivers the frames of a ring that we could not map, by reading its descriptors. It is for a
 * writer that has gone and cannot send them again. False if the host asked to retry.
 */
bool zrndv_shm_salvage(struct zrndv_link *link, const int fds[ZRNDV_LOCAL_FDS]);

#endif
