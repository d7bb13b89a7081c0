/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening the fabric. Its structure is in api/handles.h, which keeps the list of open ones. */
#ifndef ZRNDV_API_FABRIC_H
#define ZRNDV_API_FABRIC_H

#include "api/handles.h"

int zrndv_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context);

#endif
