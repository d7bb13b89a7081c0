/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/fd.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool *ours; /* by descriptor */
static size_t capacity;
static unsigned int generation;

void zrndv_fd_lock(void)
{
	pthread_mutex_lock(&lock);
}

void zrndv_fd_unlock(void)
{
	pthread_mutex_unlock(&lock);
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
		if ((size_t)*fd < capacity)
			ours[*fd] = false;
		close(*fd);
		zrndv_fd_unlock();
	}
	*fd = -1;
}

unsigned int zrndv_fork_generation(void)
{
	return generation;
}

static void enter_child(void)
{
	for (size_t fd = 0; fd < capacity; fd++) {
		if (ours[fd])
			close((int)fd);
		ours[fd] = false;
	}
	generation++;
	zrndv_fd_unlock();
}

int zrndv_fd_init(void)
{
	return -pthread_atfork(zrndv_fd_lock, zrndv_fd_unlock, enter_child);
}

void zrndv_fd_cleanup(void)
{
	zrndv_fd_lock();
	free(ours);
	ours = NULL;
	capacity = 0;
	zrndv_fd_unlock();
}
