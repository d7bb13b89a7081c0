/* SPDX-License-Identifier: BSD-2-Clause */
/* The record of zrndv's open descriptors, which a forked child closes, and the limit on them. */
#include "base/fd.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"

static bool *ours; /* whether zrndv has opened it, by descriptor; under zrndv_fd_lock */
static size_t capacity;
static atomic_size_t count;

void zrndv_fd_lock(void)
{
	zrndv_fork_lock();
}

void zrndv_fd_unlock(void)
{
	zrndv_fork_unlock();
}

bool zrndv_fd_raise_limit(void)
{
	int saved_errno = errno;
	struct rlimit limit;
	bool raised = !getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur < limit.rlim_max &&
		      !setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });

	if (raised)
		zrndv_info("raised the soft RLIMIT_NOFILE from %llu to %llu",
			   (unsigned long long)limit.rlim_cur, (unsigned long long)limit.rlim_max);
	errno = saved_errno;
	return raised;
}

int zrndv_fd_record(int fd)
{
	struct rlimit limit;

	if (fd < 0) {
		if (errno == EMFILE && !getrlimit(RLIMIT_NOFILE, &limit))
			zrndv_alert("out of file descriptors: RLIMIT_NOFILE is %llu; raise it with "
				    "ulimit -n",
				    (unsigned long long)limit.rlim_cur);
		return -errno;
	}
	if ((size_t)fd >= capacity) {
		size_t wanted = 2 * (size_t)fd + 64;
		bool *grown = realloc(ours, wanted);

		if (!grown) {
			close(fd);
			return -FI_ENOMEM;
		}
		memset(grown + capacity, 0, wanted - capacity);
		ours = grown;
		capacity = wanted;
	}
	count += !ours[fd];
	ours[fd] = true;
	return fd;
}

int zrndv_fd_unlock_with(int fd)
{
	fd = zrndv_fd_record(fd);
	zrndv_fd_unlock();
	return fd;
}

void zrndv_fd_close(int *fd)
{
	if (*fd >= 0) {
		zrndv_fd_lock();
		if ((size_t)*fd < capacity) {
			count -= ours[*fd];
			ours[*fd] = false;
		}
		close(*fd);
		zrndv_fd_unlock();
	}
	*fd = -1;
}

size_t zrndv_fd_count(void)
{
	return count;
}

static void close_in_child(void)
{
	count = 0;
	for (size_t fd = 0; fd < capacity; fd++) {
		if (ours[fd])
			close((int)fd);
		ours[fd] = false;
	}
}

int zrndv_fd_init(void)
{
	return zrndv_fork_init(close_in_child);
}

void zrndv_fd_cleanup(void)
{
	zrndv_fd_lock();
	/* A program may exit with objects open, and their threads still running. */
	if (ours && !memchr(ours, true, capacity)) {
		free(ours);
		ours = NULL;
		capacity = 0;
	}
	zrndv_fd_unlock();
}
