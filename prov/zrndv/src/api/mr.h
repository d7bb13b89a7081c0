/* SPDX-License-Identifier: BSD-2-Clause */
/* The domain's table of operations for memory registration. */
#ifndef ZRNDV_API_MR_H
#define ZRNDV_API_MR_H

#include "api/object.h"

extern struct fi_ops_mr zrndv_mr_ops;

#endif
