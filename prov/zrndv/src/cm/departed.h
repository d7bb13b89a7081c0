/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The names of lost peers that have been freed. A program may insert a client's address only after
 * that client has died, and a receive that it then directs there must still fail.
 *
 * Only names with a token are kept. Any other may be taken by a new endpoint, which a program that
 * inserts the name afresh would rather wait for.
 */
#ifndef ZRNDV_CM_DEPARTED_H
#define ZRNDV_CM_DEPARTED_H

#include "cm/directory.h"

/* Both take a directory that holds nothing else. Past a bound, the oldest name goes. */
void zrndv_departed_add(struct zrndv_named **departed, const struct zrndv_name *name, int lost);
/* Removes the name, and returns its `lost`; or 0 if it is not there. */
int zrndv_departed_take(struct zrndv_named **departed, const struct zrndv_name *name);
void zrndv_departed_free(struct zrndv_named **departed);

#endif
