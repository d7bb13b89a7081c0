/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Numbers that the headers of RHEL 8 lack, for the provider, its tools and its tests. It is not
 * installed. A kernel that is older than a number refuses it.
 */
#ifndef ZRNDV_NEWER_LINUX_H
#define ZRNDV_NEWER_LINUX_H

#include <linux/userfaultfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434 /* Linux 5.3 */
#endif
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1 /* Linux 5.11 */
#endif
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif

#endif
