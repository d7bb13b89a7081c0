/* SPDX-License-Identifier: BSD-2-Clause */
/* Data in which a byte that is stale, missing or out of place shows. */
#ifndef COMMON_PATTERN_H
#define COMMON_PATTERN_H

#include "base/base.h"

void pattern_fill(void *data, size_t len, uint64_t seed);
/* The offset of the first wrong byte, or `len`. */
size_t pattern_check(const void *data, size_t len, uint64_t seed);

#endif
