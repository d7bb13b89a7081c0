/* SPDX-License-Identifier: BSD-2-Clause */
/* Copying a payload into a chunk. */
#include "nic/shm/state.h"

void zrndv_fill_chunk(struct zrndv_fill *fill, char *chunk, const struct zrndv_span *from)
{
	zrndv_span_gather(chunk, *from);
}
