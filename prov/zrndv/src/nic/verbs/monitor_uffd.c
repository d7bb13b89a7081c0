/* SPDX-License-Identifier: BSD-2-Clause */
/* The system calls behind monitor_uffd.h. */
#include "nic/verbs/monitor_uffd.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <newer_linux.h>

#include "base/fd.h"

/* In missing mode: the most that is filled for one subscription, and for one page fault. */
#define HOLES_MAX (4096 * (uint64_t)ZRNDV_MIB)
#define FAULT_AHEAD (2 * (uint64_t)ZRNDV_MIB)

static struct uffdio_range spare_range(const struct zrndv_uffd *uffd)
{
	return (struct uffdio_range){ (uintptr_t)uffd->spare, getpagesize() };
}

static bool register_range(const struct zrndv_uffd *uffd, struct uffdio_range range)
{
	struct uffdio_register request = { .range = range,
					   .mode = uffd->missing_mode ?
							   UFFDIO_REGISTER_MODE_MISSING :
							   UFFDIO_REGISTER_MODE_WP };

	return !ioctl(uffd->fd, UFFDIO_REGISTER, &request);
}

/* Before 4.18 the kernel cannot say that an event is on its way, which the cache relies on. */
static bool reports_changes_under_way(void)
{
	struct utsname host;

	return !uname(&host) && strverscmp(host.release, "4.18") >= 0;
}

/*
 * Missing mode needs a descriptor that also takes the kernel's faults. With UFFD_USER_MODE_ONLY, a
 * system call that touched a hole would fail.
 */
static int open_with(struct zrndv_uffd *uffd, int flags)
{
	struct uffdio_api api = { .api = UFFD_API,
				  .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
					      UFFD_FEATURE_EVENT_REMAP };

	uffd->fd = ZRNDV_FD_OPEN((int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | flags));
	if (uffd->fd < 0)
		return uffd->fd;
	uffd->missing_mode = false;
	if (!ioctl(uffd->fd, UFFDIO_API, &api)) {
		if (register_range(uffd, spare_range(uffd)))
			return 0;
		uffd->missing_mode = true;
		if (!flags && reports_changes_under_way() &&
		    register_range(uffd, spare_range(uffd)))
			return 0;
	}
	zrndv_fd_close(&uffd->fd);
	return -EOPNOTSUPP;
}

int zrndv_uffd_open(struct zrndv_uffd *uffd)
{
	int err;

	uffd->spare = mmap(NULL, getpagesize(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (uffd->spare == MAP_FAILED)
		return -errno;
	/* The flag needs no privilege, so it comes first. An older kernel refuses it. */
	err = open_with(uffd, UFFD_USER_MODE_ONLY) ? open_with(uffd, 0) : 0;
	if (err)
		zrndv_uffd_close(uffd);
	return err;
}

void zrndv_uffd_close(struct zrndv_uffd *uffd)
{
	zrndv_fd_close(&uffd->fd);
	munmap(uffd->spare, getpagesize());
}

/* Maps the page of zeros from `from` on. Returns the bytes done, or a negative error code. */
static int64_t map_zeros(const struct zrndv_uffd *uffd, uint64_t from, uint64_t len)
{
	struct uffdio_zeropage request = { .range = { from, len } };

	return ioctl(uffd->fd, UFFDIO_ZEROPAGE, &request) && request.zeropage <= 0 ?
		       -errno :
		       request.zeropage;
}

/*
 * Fills the pages at the start of a hole, and returns how many bytes need no more attention. One
 * call stays within one mapping, whose end we do not know.
 */
static uint64_t fill_start(const struct zrndv_uffd *uffd, uint64_t from, uint64_t len)
{
	uint64_t page = getpagesize();
	int64_t done;

	while ((done = map_zeros(uffd, from, len)) == -ENOENT && len > page)
		len = len / page / 2 * page;
	return done > 0 ? (uint64_t)done : page;
}

/* Returns the bytes of `range` that are not in memory. With `fill`, it also fills them. */
static uint64_t visit_holes(const struct zrndv_uffd *uffd, struct zrndv_range range, bool fill)
{
	uint64_t page = getpagesize(), missing = 0;
	unsigned char present[1024];

	for (uint64_t at = range.from; at < range.to; at += sizeof(present) * page) {
		size_t pages = zrndv_min(sizeof(present), (range.to - at) / page);

		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		if (mincore((void *)(uintptr_t)at, pages * page, present))
			continue;
		for (size_t i = 0, end; i < pages; i = end + 1) {
			for (end = i; end < pages && !(present[end] & 1);)
				end++;
			missing += (end - i) * page;
			while (fill && i < end)
				i += fill_start(uffd, at + i * page, (end - i) * page) / page;
		}
	}
	return missing;
}

bool zrndv_uffd_subscribe(const struct zrndv_uffd *uffd, struct zrndv_range range)
{
	uint64_t holes = uffd->missing_mode ? visit_holes(uffd, range, false) : 0;

	if (holes > HOLES_MAX ||
	    !register_range(uffd, (struct uffdio_range){ range.from, range.to - range.from }))
		return false;
	if (holes)
		visit_holes(uffd, range, true);
	return true;
}

/* Holes come back with MADV_DONTNEED, or when a mapping grows. */
static void serve_fault(const struct zrndv_uffd *uffd, uint64_t address)
{
	struct uffdio_range page = { address & -(uint64_t)getpagesize(), getpagesize() };

	fill_start(uffd, page.start, FAULT_AHEAD);
	/* If that failed, as it does while a change is under way, the thread faults again. */
	ioctl(uffd->fd, UFFDIO_WAKE, &page);
}

bool zrndv_uffd_read(const struct zrndv_uffd *uffd, struct zrndv_range *changed)
{
	struct uffd_msg msg;

	if (read(uffd->fd, &msg, sizeof(msg)) != sizeof(msg))
		return false;
	if (msg.event == UFFD_EVENT_PAGEFAULT) {
		serve_fault(uffd, msg.arg.pagefault.address);
		return false;
	}
	if (msg.event == UFFD_EVENT_REMAP)
		*changed = (struct zrndv_range){ msg.arg.remap.from,
						 msg.arg.remap.from + msg.arg.remap.len };
	else
		*changed = (struct zrndv_range){ msg.arg.remove.start, msg.arg.remove.end };
	return true;
}

/*
 * The kernel refuses to change a page for us, with EAGAIN, while an event is waiting to be read.
 * Asking for what the spare page has already tests for that, and does nothing else.
 */
bool zrndv_uffd_is_quiet(const struct zrndv_uffd *uffd)
{
	struct uffdio_writeprotect request = { spare_range(uffd),
					       UFFDIO_WRITEPROTECT_MODE_DONTWAKE };
	int64_t done;

	if (!uffd->missing_mode)
		return !ioctl(uffd->fd, UFFDIO_WRITEPROTECT, &request);
	done = map_zeros(uffd, request.range.start, request.range.len);
	return done > 0 || done == -EEXIST;
}
