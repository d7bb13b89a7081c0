/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Creating and mapping the memfds that hold rings and arenas. Touching a page that a file lacks
 * raises SIGBUS, so ours are sealed and allocated in advance, and a peer's must be sealed too.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "nic/shm/state.h"

/*
 * A forked child must not inherit the mapping, which would keep our lease alive (see lease.c).
 * zrndv_fd_lock holds off fork until the advice is in place.
 */
static void *map(int fd, size_t size)
{
	void *at;

	zrndv_fd_lock();
	at = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (at != MAP_FAILED)
		madvise(at, size, MADV_DONTFORK);
	zrndv_fd_unlock();
	return at == MAP_FAILED ? NULL : at;
}

void zrndv_memfd_unmap(void *at, size_t size)
{
	if (at)
		munmap(at, size);
}

/* Sets the file's size for good, and allocates its first `backed` bytes. Sets errno on failure. */
static bool size_and_seal(int fd, size_t size, size_t backed)
{
	struct rlimit limit;

	/* Past this limit the kernel does not just refuse: it sends SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size) {
		errno = EFBIG;
		return false;
	}
	return !ftruncate(fd, (off_t)size) &&
	       !TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, (off_t)backed)) &&
	       !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
}

void *zrndv_memfd_create(const char *name, size_t size, size_t backed, int *fd)
{
	void *at = NULL;

	*fd = ZRNDV_FD_OPEN(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (*fd < 0)
		errno = -*fd;
	else if (size_and_seal(*fd, size, backed))
		at = map(*fd, size);
	if (at)
		return at;
	if (errno != EMFILE)
		zrndv_alert("cannot make shared memory: %s; %slocal peers are reached by TCP, if "
			    "FI_ZRNDV_TRANSPORTS allows it",
			    fi_strerror(errno), errno == EFBIG ? "raise ulimit -f, or " : "");
	zrndv_fd_close(fd);
	return NULL;
}

void *zrndv_memfd_attach(int fd, size_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat stat;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &stat) ||
	    stat.st_size != (off_t)size) {
		errno = EPROTO;
		return NULL;
	}
	return map(fd, size);
}

bool zrndv_shm_possible(void)
{
	int fd = ZRNDV_FD_OPEN(memfd_create("zrndv-probe", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	int err = fd == -EPERM || fd == -EACCES || fd == -ENOSYS ? -fd : 0;
	struct rlimit limit;

	zrndv_fd_close(&fd);
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < sizeof(struct zrndv_arena))
		err = EFBIG;
	if (err)
		zrndv_warn("cannot make shared memory: %s", fi_strerror(err));
	return !err;
}
