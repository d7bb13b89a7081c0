/* SPDX-License-Identifier: BSD-2-Clause */
/* Copies between the user's memory and a buffer that another core reads or has written. */
#ifndef ZRNDV_BASE_COPY_H
#define ZRNDV_BASE_COPY_H

#include "base/iov.h"

/* With `stream`, the bytes go past the caches, and are visible to all when it returns. */
void zrndv_copy_in(char *shared, const struct zrndv_span *from, bool stream);
void zrndv_copy_out(const struct zrndv_span *to, const char *shared);

/* Fetches lines that are about to be written. */
void zrndv_copy_claim(const char *shared, size_t len);

#endif
