/* SPDX-License-Identifier: BSD-2-Clause */
/* Reading what sysfs says of a network interface. */
#ifndef ZRNDV_CM_SYSFS_H
#define ZRNDV_CM_SYSFS_H

#include <limits.h>

#include "base/base.h"

/* The first line of /sys/class/net/IFACE/FILE. False, with `text` empty, if it cannot be read. */
bool zrndv_sysfs_read(const char *iface, const char *file, char *text, size_t size);
/* Where the link of that name leads. False if there is none. */
bool zrndv_sysfs_follow(const char *iface, const char *file, char target[PATH_MAX]);

#endif
