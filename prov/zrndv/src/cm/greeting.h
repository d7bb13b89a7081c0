/* SPDX-License-Identifier: BSD-2-Clause */
/* Being replaced by cm/handshake.h. */
#ifndef ZRNDV_CM_GREETING_H
#define ZRNDV_CM_GREETING_H

#include "cm/handshake.h"

#endif
