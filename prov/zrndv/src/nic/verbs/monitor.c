/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memory monitor's userfaultfd, its thread and its log. The kernel blocks a thread that changes
 * a subscribed range until the monitor's thread has read the event.
 */
#include "nic/verbs/monitor.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/spawn.h"

/* Linux 5.11. An older kernel refuses the flag, and no registration is then cached. */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

enum { LOG_SIZE = 1024 };

static struct {
	unsigned int users, generation;
	int uffd, stop;
	pthread_t thread;
	struct uffdio_range spare; /* a subscribed page; see zrndv_monitor_is_current */
	void *spare_page;

	/*
	 * Guards the log. Nothing may free memory while holding it: free may call munmap, which
	 * waits for the monitor's thread, which needs this lock.
	 */
	pthread_mutex_t lock;
	uint64_t logged; /* changes so far; `log` is a ring of the last LOG_SIZE */
	struct zrndv_range log[LOG_SIZE];
} monitor;

/* Guards monitor.users, and so the starting and stopping of the thread. */
static pthread_mutex_t users_lock = PTHREAD_MUTEX_INITIALIZER;

static void log_change(const struct uffd_msg *msg)
{
	struct zrndv_range range = { msg->arg.remove.start, msg->arg.remove.end };

	if (msg->event == UFFD_EVENT_REMAP)
		range = (struct zrndv_range){ msg->arg.remap.from,
					      msg->arg.remap.from + msg->arg.remap.len };
	monitor.log[monitor.logged++ % LOG_SIZE] = range;
}

static void *monitor_thread(void *unused)
{
	struct pollfd fds[] = { { monitor.uffd, POLLIN, 0 }, { monitor.stop, POLLIN, 0 } };
	struct uffd_msg msg;

	while (!fds[1].revents) {
		poll(fds, ZRNDV_COUNT(fds), -1);
		/*
		 * The read releases the thread that made the change. It is done under the lock so
		 * that this thread cannot look at the log before its change is there.
		 */
		pthread_mutex_lock(&monitor.lock);
		if (read(fds[0].fd, &msg, sizeof(msg)) == sizeof(msg))
			log_change(&msg);
		pthread_mutex_unlock(&monitor.lock);
	}
	/*
	 * An ending thread releases its stack. If that is in a subscribed mapping, it would wait
	 * for ever for itself to read the event. So close the userfaultfd first. dup3 does that
	 * without the lock in zrndv_fd_close, which a thread blocked in munmap might hold.
	 */
	dup3(monitor.stop, monitor.uffd, O_CLOEXEC);
	return NULL;
}

/* In write-protect mode with no page protected, we get the changes and never a page fault. */
static bool register_range(uintptr_t start, size_t len)
{
	struct uffdio_register request = { { start, len }, UFFDIO_REGISTER_MODE_WP, 0 };

	return !ioctl(monitor.uffd, UFFDIO_REGISTER, &request);
}

static void close_all(void)
{
	zrndv_fd_close(&monitor.uffd);
	zrndv_fd_close(&monitor.stop);
	if (monitor.spare_page != MAP_FAILED)
		munmap(monitor.spare_page, monitor.spare.len);
}

static int start(void)
{
	struct uffdio_api api = { .api = UFFD_API,
				  .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
					      UFFD_FEATURE_EVENT_REMAP };
	int err;

	monitor.uffd = ZRNDV_FD_OPEN(
		(int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
	if (monitor.uffd < 0)
		return monitor.uffd;
	monitor.stop = ZRNDV_FD_OPEN(eventfd(0, EFD_CLOEXEC));
	monitor.spare.len = (size_t)getpagesize();
	monitor.spare_page =
		mmap(NULL, monitor.spare.len, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	monitor.spare.start = (uintptr_t)monitor.spare_page;
	/* A forked child may have inherited it locked. */
	pthread_mutex_init(&monitor.lock, NULL);

	if (monitor.stop < 0)
		err = monitor.stop;
	else if (monitor.spare_page == MAP_FAILED || ioctl(monitor.uffd, UFFDIO_API, &api) ||
		 !register_range(monitor.spare.start, monitor.spare.len))
		err = -errno;
	else
		err = zrndv_spawn(&monitor.thread, monitor_thread, NULL);
	if (err)
		close_all();
	return err;
}

/* A forked child has neither the thread nor the descriptors, so it starts with no users. */
static void notice_fork(void)
{
	zrndv_fd_lock();
	if (monitor.generation != zrndv_fork_generation()) {
		monitor.generation = zrndv_fork_generation();
		pthread_mutex_init(&users_lock, NULL);
		monitor.users = 0;
	}
	zrndv_fd_unlock();
}

int zrndv_monitor_open(uint64_t *cursor)
{
	int err;

	notice_fork();
	pthread_mutex_lock(&users_lock);
	err = monitor.users ? 0 : start();
	if (!err) {
		monitor.users++;
		pthread_mutex_lock(&monitor.lock);
		*cursor = monitor.logged;
		pthread_mutex_unlock(&monitor.lock);
	}
	pthread_mutex_unlock(&users_lock);
	return err;
}

void zrndv_monitor_close(void)
{
	pthread_mutex_lock(&users_lock);
	assert(monitor.users);
	if (!--monitor.users) {
		eventfd_write(monitor.stop, 1);
		pthread_join(monitor.thread, NULL);
		close_all();
	}
	pthread_mutex_unlock(&users_lock);
}

/* Widens the range to whole mappings. False if one of them is shared or has a file. */
static bool widen(struct zrndv_range *range)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	uintptr_t covered = range->start, start, end, inode;
	char *line = NULL, sharing;
	size_t size = 0;

	if (!maps && errno == EMFILE && zrndv_fd_raise_limit())
		maps = fopen("/proc/self/maps", "re");
	if (!maps)
		return false;
	while (covered < range->end && getline(&line, &size, maps) > 0 &&
	       sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %*3c%c %*s %*s %" SCNuPTR, &start, &end,
		      &sharing, &inode) == 4) {
		if (end <= covered)
			continue;
		if (start > covered || sharing != 'p' || inode)
			break;
		range->start = zrndv_min(range->start, start);
		covered = end;
	}
	free(line);
	fclose(maps);
	if (covered < range->end)
		return false;
	range->end = covered;
	return true;
}

/* Subscribing part of a mapping would split it, and the program's mremap would then fail. */
bool zrndv_monitor_subscribe(struct zrndv_range range)
{
	return widen(&range) && register_range(range.start, range.end - range.start);
}

/*
 * The kernel refuses UFFDIO_WRITEPROTECT with EAGAIN while an event is waiting to be read. Asking
 * it to unprotect the spare page, which is not protected, tests for that and does nothing else.
 */
bool zrndv_monitor_is_current(void)
{
	struct uffdio_writeprotect request = { monitor.spare, UFFDIO_WRITEPROTECT_MODE_DONTWAKE };

	return !ioctl(monitor.uffd, UFFDIO_WRITEPROTECT, &request);
}

bool zrndv_monitor_next(uint64_t *cursor, struct zrndv_range *range)
{
	uint64_t behind;

	pthread_mutex_lock(&monitor.lock);
	behind = monitor.logged - *cursor;
	if (behind > LOG_SIZE) {
		*range = (struct zrndv_range){ 0, UINTPTR_MAX };
		*cursor = monitor.logged;
	} else if (behind) {
		*range = monitor.log[(*cursor)++ % LOG_SIZE];
	}
	pthread_mutex_unlock(&monitor.lock);
	return behind;
}
