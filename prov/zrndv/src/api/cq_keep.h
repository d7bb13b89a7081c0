/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeping a CQ readable after its fi_close. Open MPI closes a context and its CQ when it frees a
 * communicator, and then goes on reading that CQ until it closes the scalable endpoint. So each
 * context keeps the CQ that was last bound to it, which once closed is always empty.
 */
#ifndef ZRNDV_API_CQ_KEEP_H
#define ZRNDV_API_CQ_KEEP_H

#include "api/object.h"

/*
 * Keeps `cq` in *kept, and lets go of the one that was there. Either may be NULL. No lock is held.
 */
void zrndv_cq_keep(struct zrndv_cq **kept, struct zrndv_cq *cq);

/* fi_close for a CQ that is kept and not bound. False, with nothing done, for any other. */
bool zrndv_cq_close_if_kept(struct zrndv_cq *cq);

#endif
