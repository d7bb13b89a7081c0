/* SPDX-License-Identifier: BSD-2-Clause */
/* The passive side of the handshake: accepting sockets, and reading and checking their requests. */
#ifndef ZRNDV_CM_ACCEPT_H
#define ZRNDV_CM_ACCEPT_H

#include "cm/cm.h"

/* Accepts a batch of sockets from a listener that is readable. */
void zrndv_accept_from(struct zrndv_cm *cm, struct zrndv_watch *listener);
/* Reads from a pending socket, and acts on its request once that is whole. */
void zrndv_accept_read_request(struct zrndv_cm *cm, struct zrndv_sock *sock);
/* Acts on every request that has arrived, even those in the kernel's backlog. */
void zrndv_accept_all(struct zrndv_cm *cm);
/* Retries deferred requests and drops silent sockets. Returns when it is next due. */
uint64_t zrndv_accept_timers(struct zrndv_cm *cm, uint64_t now);
/* Opens cm->spare_fd, if it is not open. */
int zrndv_accept_keep_spare(struct zrndv_cm *cm);
void zrndv_accept_close(struct zrndv_cm *cm);

#endif
