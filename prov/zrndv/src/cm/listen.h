/* SPDX-License-Identifier: BSD-2-Clause */
/* A worker's two listening sockets. zrndv_cm_listen, in cm/cm.h, opens them. */
#ifndef ZRNDV_CM_LISTEN_H
#define ZRNDV_CM_LISTEN_H

#include "cm/cm.h"

/*
 * Takes the name of `first` with another `context`: accepts from the same TCP listeners, and opens
 * a local listener of its own. See cm/siblings.h.
 */
int zrndv_listen_as_sibling(struct zrndv_cm *cm, const struct zrndv_cm *first,
			    unsigned int context);

void zrndv_listen_close(struct zrndv_cm *cm);
/* Stops or resumes watching for new connections. Meanwhile they wait in the kernel's backlog. */
void zrndv_listen_pause(struct zrndv_cm *cm, bool pause);

#endif
