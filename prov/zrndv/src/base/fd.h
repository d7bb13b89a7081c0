/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opening and closing zrndv's file descriptors. Each is recorded, so that a forked child can close
 * them all: it must neither read the parent's sockets, nor keep them open and so hide the parent's
 * death from its peers.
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

/* The lock of the record. It is that of base/fork.h, so fork waits until it is released. */
void zrndv_fd_lock(void);
void zrndv_fd_unlock(void);
/*
 * Takes the result of a call that opens a descriptor, with the lock held. Records and returns `fd`.
 * For -1 it returns -errno, and if there is no memory it closes `fd` and returns -FI_ENOMEM.
 */
int zrndv_fd_record(int fd);
/* zrndv_fd_record, and then zrndv_fd_unlock. */
int zrndv_fd_unlock_with(int fd);

/* Closes *fd unless it is negative, and sets it to -1. It takes the lock itself. */
void zrndv_fd_close(int *fd);

/* How many are on record. It takes no lock. */
size_t zrndv_fd_count(void);

/* When the library is loaded and unloaded. */
int zrndv_fd_init(void);
void zrndv_fd_cleanup(void);

#endif
