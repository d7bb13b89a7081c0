/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Creating and mapping the memfds that hold rings and arenas. Touching a page that a file lacks
 * raises SIGBUS, so ours are sealed and get their pages before use, and a peer's must be sealed
 * too.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "nic/shm/backend.h"
#include "nic/shm/state.h"

/*
 * A forked child must not inherit the mapping, which would keep our lease alive (see lease.c).
 * zrndv_fd_lock holds off fork until the advice is in place.
 */
static void *map(void *hint, int fd, size_t offset, size_t size, int protection)
{
	void *at;

	zrndv_fd_lock();
	at = mmap(hint, size, protection, MAP_SHARED, fd, (off_t)offset);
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

/* Past RLIMIT_FSIZE the kernel does not just refuse: it sends SIGXFSZ. Sets errno if false. */
static bool may_grow_to(size_t size)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur >= size)
		return true;
	errno = EFBIG;
	return false;
}

int zrndv_memfd_back(int fd, size_t offset, size_t len)
{
	return may_grow_to(offset + len) &&
			       !TEMP_FAILURE_RETRY(fallocate(fd, 0, (off_t)offset, (off_t)len)) ?
		       0 :
		       -errno;
}

/* A kernel before 5.14 does not know the advice, and allocates the pages as they are touched. */
int zrndv_memfd_back_mapped(void *at, size_t len)
{
	size_t before = (uintptr_t)at % (size_t)getpagesize();

	if (!madvise((char *)at - before, before + len, MADV_POPULATE_WRITE) || errno == EINVAL)
		return 0;
	return -FI_ENOMEM;
}

void *zrndv_memfd_create(const char *name, size_t size, size_t mapped, int *fd)
{
	void *at = NULL;

	*fd = ZRNDV_FD_OPEN(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (*fd < 0)
		errno = -*fd;
	else if (may_grow_to(size) && !ftruncate(*fd, (off_t)size) &&
		 !fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL))
		at = map(NULL, *fd, 0, mapped, PROT_READ | PROT_WRITE);
	if (at)
		return at;
	if (errno != EMFILE)
		zrndv_alert("cannot make shared memory: %s; %slocal peers are reached by TCP, if "
			    "FI_ZRNDV_TRANSPORTS allows it",
			    fi_strerror(errno), errno == EFBIG ? "raise ulimit -f, or " : "");
	zrndv_fd_close(fd);
	return NULL;
}

bool zrndv_memfd_is_sound(int fd, size_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat stat;

	return seals >= 0 && seals & F_SEAL_SHRINK && !fstat(fd, &stat) &&
	       stat.st_size >= (off_t)size;
}

void *zrndv_memfd_attach(int fd, size_t size, int protection)
{
	return map(NULL, fd, 0, size, protection);
}

/*
 * One page of page tables serves 2 MiB of addresses. Left to itself, the kernel would put each
 * small mapping beside the large and untouched ones of the same peer, and so spend such a page on
 * each peer. The address is only a hint, well below the libraries; if it is taken, any other will
 * do.
 */
void *zrndv_memfd_attach_small(int fd, size_t offset, size_t size)
{
	static _Atomic uintptr_t used;
	uintptr_t page = (uintptr_t)getpagesize(), eighth = (uintptr_t)&used / 8 / page;
	uintptr_t pages = atomic_fetch_add(&used, (size + page - 1) / page) % (eighth / 64 + 1);

	return map(zrndv_pointer((7 * eighth + pages) * page), fd, offset, size,
		   PROT_READ | PROT_WRITE);
}

bool zrndv_shm_possible(void)
{
	int fd = ZRNDV_FD_OPEN(memfd_create("zrndv-probe", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	int err = fd == -EPERM || fd == -EACCES || fd == -ENOSYS ? -fd : 0;

	zrndv_fd_close(&fd);
	if (!may_grow_to(ZRNDV_ARENA_MIN))
		err = EFBIG;
	if (err)
		zrndv_warn("cannot make shared memory: %s", fi_strerror(err));
	return !err;
}
