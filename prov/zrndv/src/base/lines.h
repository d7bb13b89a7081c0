/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory in whole cache lines, for what one thread writes while others write to their own. */
#ifndef ZRNDV_BASE_LINES_H
#define ZRNDV_BASE_LINES_H

#include <stdlib.h>
#include <string.h>

#include "base/base.h"

/* Like calloc, but the block shares no cache line with another. free releases it. */
static inline void *zrndv_lines_alloc(size_t size)
{
	size_t whole = (size + ZRNDV_LINE - 1) / ZRNDV_LINE * ZRNDV_LINE;
	void *block = aligned_alloc(ZRNDV_LINE, whole);

	return block ? memset(block, 0, whole) : NULL;
}

#endif
