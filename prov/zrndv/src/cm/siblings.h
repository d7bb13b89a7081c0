/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Siblings: the workers of one scalable endpoint. Their names differ only in `context`.
 *
 * Each has a local listener of its own. All of them accept from the same TCP listeners, since any
 * one may be the only one that the program polls. A worker that has read a message for a sibling
 * puts the socket in that sibling's inbox. This is all that they share: from then on the socket,
 * and whatever link is made with it, belong to one worker alone.
 */
#ifndef ZRNDV_CM_SIBLINGS_H
#define ZRNDV_CM_SIBLINGS_H

#include "cm/cm.h"

/* For `count` workers, of which the first `receivers` have a receive context. NULL: no memory. */
struct zrndv_siblings *zrndv_siblings_new(unsigned int count, unsigned int receivers);
/* Every one of the workers has closed. */
void zrndv_siblings_free(struct zrndv_siblings *siblings);

/*
 * Makes `cm` the worker for `context`, under the name on which `first` listens. `first` itself is
 * context 0, and joins first. All join again when that name has changed.
 */
int zrndv_siblings_join(struct zrndv_siblings *siblings, struct zrndv_cm *cm,
			const struct zrndv_cm *first, unsigned int context);

/*
 * Passes on or rejects a pending socket whose message is not for this worker, which need have no
 * siblings. False if the message is for this worker.
 */
bool zrndv_siblings_divert(struct zrndv_cm *cm, struct zrndv_sock *sock);
/* Makes the sockets in the worker's inbox pending, and due for zrndv_respond at once. */
void zrndv_siblings_collect(struct zrndv_cm *cm);

#endif
