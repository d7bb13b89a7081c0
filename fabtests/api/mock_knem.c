/* SPDX-License-Identifier: BSD-2-Clause */
/* The device and the ioctls of the stand-ins for KNEM. */
#include "api/mock_knem.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "api/direct_common.h"
#include "harness/hook.h"

/* The numbers of its calls, and the version of its interface. */
enum { QUERY = 0x10, PIN = 0x21, COPY = 0x33, ABI = 13 };

static int open_knem(const char *path, int how)
{
	return open(strcmp(path, "/dev/knem") ? path : "/dev/null", how);
}

/* KNEM's calls, on top of CMA. A cookie is an address, so nothing but zrndv stops a stale one. */
static int knem_by_cma(int fd, unsigned long request, void *arg)
{
	struct {
		struct iovec *pieces;
		uint32_t count, flags, protection, unused;
		char *cookie;
	} *pin = arg;
	struct {
		struct iovec *pieces;
		uint32_t count, write;
		char *cookie;
		uint64_t offset;
		uint32_t flags, succeeded;
	} *copy = arg;

	if (_IOC_TYPE(request) != 'K')
		return ioctl(fd, request, arg);
	if (_IOC_NR(request) == QUERY) {
		*(uint32_t *)arg = ABI;
	} else if (_IOC_NR(request) == PIN) {
		pin->cookie = pin->pieces->iov_base;
		errno = EINVAL;
		return pin->count == 1 ? 0 : -1;
	} else if (_IOC_NR(request) == COPY) {
		struct iovec far = { copy->cookie + copy->offset, 0 };
		ssize_t moved;

		for (size_t i = 0; i < copy->count; i++)
			far.iov_len += copy->pieces[i].iov_len;
		moved = (copy->write ? process_vm_writev : process_vm_readv)(
			ft_pid(!ft_rank), copy->pieces, copy->count, &far, 1, 0);
		/* A takeover's get may come after the sender has ended, and unmapped its buffer. */
		if (!copy->write && moved != (ssize_t)far.iov_len) {
			errno = EINVAL;
			return -1;
		}
		FT_RET(moved, (ssize_t)far.iov_len);
		copy->succeeded = true;
	}
	return 0;
}

static int failing_knem(int fd, unsigned long request, void *arg)
{
	enum { COOKIE_AT = 3 };

	if (_IOC_TYPE(request) != 'K')
		return ioctl(fd, request, arg);
	if (_IOC_NR(request) == QUERY)
		*(uint32_t *)arg = ABI;
	if (_IOC_NR(request) == PIN)
		((uint64_t *)arg)[COOKIE_AT] = 1;
	errno = EFAULT;
	return _IOC_NR(request) == COPY ? -1 : 0;
}

static void install(void *ioctl_of_knem)
{
	ft_opt.single_copy = "knem";
	setenv("FI_ZRNDV_SINGLE_COPY", ft_opt.single_copy, true);
	/* This loads the plug-in. */
	ft_close(ft_open(NULL));
	FT_TRUE(ft_hook("open", open_knem) && ft_hook("ioctl", ioctl_of_knem));
}

void with_mock_knem(void (*test)(void))
{
	need_cma();
	install(knem_by_cma);
	test();
}

void use_failing_knem(void)
{
	install(failing_knem);
}
