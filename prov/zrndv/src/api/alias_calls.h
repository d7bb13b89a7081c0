/* SPDX-License-Identifier: BSD-2-Clause */
/* The tables of an alias's data calls. */
#ifndef ZRNDV_API_ALIAS_CALLS_H
#define ZRNDV_API_ALIAS_CALLS_H

#include "api/calls.h"

extern struct fi_ops_msg zrndv_alias_msg_ops;
extern struct fi_ops_tagged zrndv_alias_tagged_ops;
extern struct fi_ops_rma zrndv_alias_rma_ops;
extern struct fi_ops_atomic zrndv_alias_atomic_ops;

#endif
