/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finding, making and appending to the log of a named AV.
 *
 * A log is a System V segment that is marked for removal as soon as it is attached. The kernel then
 * frees it when its last process ends, however that happens, and until then Linux still lists it
 * and lets others attach it. A file in /dev/shm would outlive a killed job, and a memfd could be
 * had only from a process that answers.
 */
#include "core/av_log.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "cm/sock.h"

/* An open holds the directory for microseconds, so this is reached only if its process is stopped.
 */
#define DIRECTORY_TIMEOUT (10 * ZRNDV_SEC)
enum { DIRECTORY_PAUSE_US = 500, MODE = 0600 };

/*
 * Keeps this user's other processes from looking for a log or making one. The lock is an abstract
 * socket name, which a process gives up by dying. Returns the descriptor to close, or an error.
 */
static int lock_directory(void)
{
	struct sockaddr_un addr = { .sun_family = AF_UNIX };
	uint64_t deadline = zrndv_now() + DIRECTORY_TIMEOUT;
	int fd = zrndv_socket(AF_UNIX);

	snprintf(addr.sun_path + 1, sizeof(addr.sun_path) - 1, "zrndv/av/%u", geteuid());
	while (fd >= 0 && bind(fd, (struct sockaddr *)&addr, sizeof(addr))) {
		int err = errno == EADDRINUSE ? -FI_EBUSY : -errno;

		if (err != -FI_EBUSY || zrndv_now() > deadline) {
			zrndv_fd_close(&fd);
			return err;
		}
		usleep(DIRECTORY_PAUSE_US);
	}
	return fd;
}

/* A forked child must not keep the log alive. NULL, with errno set, on failure. */
static struct zrndv_av_log *attach(int id, bool writer)
{
	void *log = shmat(id, NULL, writer ? 0 : SHM_RDONLY);

	if ((intptr_t)log == -1)
		return NULL;
	madvise(log, sizeof(struct zrndv_av_log), MADV_DONTFORK);
	return log;
}

static bool is_log(const struct shmid_ds *segment)
{
	return segment->shm_segsz == sizeof(struct zrndv_av_log) &&
	       segment->shm_perm.cuid == geteuid() && segment->shm_perm.uid == geteuid() &&
	       (segment->shm_perm.mode & ACCESSPERMS) == MODE;
}

static int find(const char *title, bool writer, struct zrndv_av_log **log)
{
	struct shm_info totals;
	int last = shmctl(0, SHM_INFO, (void *)&totals);

	for (int index = 0; index <= last; index++) {
		struct shmid_ds segment;
		int id = shmctl(index, SHM_STAT, &segment);

		if (id < 0 || !is_log(&segment))
			continue;
		*log = attach(id, writer);
		if (!*log && errno != EINVAL && errno != EIDRM)
			return -errno;
		if (!*log)
			continue;
		/* Its maker may have been killed in the moment before it could mark it. */
		if (!(segment.shm_perm.mode & SHM_DEST))
			shmctl(id, IPC_RMID, NULL);
		if (!strncmp((*log)->title, title, sizeof((*log)->title)))
			return 0;
		zrndv_av_log_close(*log);
	}
	return last < 0 ? -errno : -FI_ENOENT;
}

static int create(const char *title, struct zrndv_av_log **log)
{
	int id = shmget(IPC_PRIVATE, sizeof(**log), SHM_NORESERVE | MODE), err;
	pthread_mutexattr_t attr;

	if (id < 0)
		return -errno;
	*log = attach(id, true);
	err = -errno;
	shmctl(id, IPC_RMID, NULL);
	if (!*log)
		return err;
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&(*log)->writer, &attr);
	pthread_mutexattr_destroy(&attr);
	memcpy((*log)->title, title, sizeof((*log)->title));
	return 0;
}

int zrndv_av_log_open(const char *name, bool writer, struct zrndv_av_log **log)
{
	char title[sizeof((*log)->title)] = "";
	int directory = lock_directory(), err;

	if (directory < 0)
		return directory;
	snprintf(title, sizeof(title), "zrndv AV %s", name);
	err = find(title, writer, log);
	if (err == -FI_ENOENT && writer)
		err = create(title, log);
	zrndv_fd_close(&directory);
	return err;
}

void zrndv_av_log_close(struct zrndv_av_log *log)
{
	shmdt(log);
}

void zrndv_av_log_lock(struct zrndv_av_log *log)
{
	if (pthread_mutex_lock(&log->writer) == EOWNERDEAD)
		pthread_mutex_consistent(&log->writer);
}

void zrndv_av_log_unlock(struct zrndv_av_log *log)
{
	pthread_mutex_unlock(&log->writer);
}

bool zrndv_av_log_append(struct zrndv_av_log *log, const struct zrndv_av_record *record)
{
	uint64_t length = zrndv_av_log_length(log);

	if (length == ZRNDV_COUNT(log->record))
		return false;
	log->record[length] = *record;
	atomic_store_explicit(&log->length, length + 1, memory_order_release);
	return true;
}
