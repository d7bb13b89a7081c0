/* SPDX-License-Identifier: BSD-2-Clause */
/* Data in which a byte that is stale, missing or out of place shows. */
#ifndef COMMON_PATTERN_H
#define COMMON_PATTERN_H

#include "base/base.h"

void pattern_fill(void *data, size_t len, uint64_t seed);
/* The offset of the first wrong byte, or `len`. */
size_t pattern_check(const void *data, size_t len, uint64_t seed);

/*
 * A program's use of its data, cheap enough to be timed with the transfer: one word of every cache
 * line is written before a send, and read after a receive.
 */
void pattern_stamp(void *data, size_t len, uint64_t stamp);
bool pattern_has_stamp(const void *data, size_t len, uint64_t stamp);

#endif
