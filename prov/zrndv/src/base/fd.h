/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Our descriptors. A forked child closes them all, so that it can neither
 * read the parent's sockets nor keep them open after the parent has died.
 */
#ifndef ZRNDV_BASE_FD_H
#define ZRNDV_BASE_FD_H

#include "base/base.h"

/*
 * Runs a call that returns a new close-on-exec descriptor, with fork held off
 * until it is on record. Gives the descriptor or a negative error code.
 */
#define ZRNDV_FD_OPEN(call) (zrndv_fd_lock(), zrndv_fd_unlock_with(call))

void zrndv_fd_lock(void);
void zrndv_fd_unlock(void);
/* Between the two: records `fd`, or closes it and fails. Turns -1 into -errno. */
int zrndv_fd_record(int fd);
/* Records `fd` likewise, and unlocks. */
int zrndv_fd_unlock_with(int fd);

/* Sets *fd to -1, and does nothing if it is negative already. */
void zrndv_fd_close(int *fd);

/* Changes in a forked child, where objects made under another value are the parent's. */
unsigned int zrndv_fork_generation(void);

/* When the library is loaded and unloaded. */
int zrndv_fd_init(void);
void zrndv_fd_cleanup(void);

#endif
