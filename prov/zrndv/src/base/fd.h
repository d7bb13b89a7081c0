/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Our descriptors. A forked child closes them all, so that it can neither
 * read the parent's sockets nor keep them open after the parent has died.
 */
#ifndef ZRNDV_BASE_FD_H
#define ZRNDV_BASE_FD_H

#include <errno.h>

#include "base/fork.h"

/*
 * Runs a call that returns a new close-on-exec descriptor, with fork held off until it is on
 * record. Gives the descriptor or a negative error code. At the soft RLIMIT_NOFILE it raises
 * the limit and evaluates `call` again.
 */
#define ZRNDV_FD_OPEN(call) \
	({ \
		int opened_; \
		zrndv_fd_lock(); \
		do \
			opened_ = (call); \
		while (opened_ < 0 && errno == EMFILE && zrndv_fd_raise_limit()); \
		zrndv_fd_unlock_with(opened_); \
	})

/*
 * Raises the soft RLIMIT_NOFILE to the hard limit. True if it rose, so that a call that ran out
 * of descriptors is worth repeating. It keeps errno, and may be called with or without the lock.
 */
bool zrndv_fd_raise_limit(void);

void zrndv_fd_lock(void);
void zrndv_fd_unlock(void);
/* Between the two: records `fd`, or closes it and fails. Turns -1 into -errno. */
int zrndv_fd_record(int fd);
/* Records `fd` likewise, and unlocks. */
int zrndv_fd_unlock_with(int fd);

/* Sets *fd to -1, and does nothing if it is negative already. */
void zrndv_fd_close(int *fd);

/* When the library is loaded and unloaded. */
int zrndv_fd_init(void);
void zrndv_fd_cleanup(void);

#endif
