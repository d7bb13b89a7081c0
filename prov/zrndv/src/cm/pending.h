/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Pending connections: sockets that we have accepted and that belong to no peer yet, because their
 * request has not been read or not been answered. They are on cm->pending.
 */
#ifndef ZRNDV_CM_PENDING_H
#define ZRNDV_CM_PENDING_H

#include "cm/cm.h"

void zrndv_pending_add(struct zrndv_cm *cm, struct zrndv_sock *sock);
/* A peer takes the socket over. */
void zrndv_pending_remove(struct zrndv_cm *cm, struct zrndv_sock *sock);
/* Closes it without a reply. */
void zrndv_pending_drop(struct zrndv_cm *cm, struct zrndv_sock *sock);
/* Sends a CONN_REJECT, and closes it. */
void zrndv_pending_reject(struct zrndv_cm *cm, struct zrndv_sock *sock,
			  enum zrndv_reject_reason reason);
/* Its request is good but cannot be answered yet. The first turn after `until` tries again. */
void zrndv_pending_defer(struct zrndv_cm *cm, struct zrndv_sock *sock, uint64_t until);

#endif
