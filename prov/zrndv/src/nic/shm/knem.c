/* SPDX-License-Identifier: BSD-2-Clause */
/* The single-copy back end that uses the KNEM kernel module, through ioctls on /dev/knem. */
#include "nic/shm/backend.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/fd.h"

/* The part of the driver's binary interface that we use. Few systems install its header. */
enum { KNEM_ABI = 13, KNEM_HAS_DMA = 1, KNEM_USE_DMA = 1, KNEM_SUCCEEDED = 1 };

struct knem_info {
	uint32_t abi, features;
	uint32_t unused[2];
};

struct knem_piece {
	uint64_t address, len;
};

struct knem_region {
	uint64_t pieces;
	uint32_t count, flags, protection, unused;
	uint64_t cookie;
};

struct knem_copy {
	uint64_t pieces;
	uint32_t count, write;
	uint64_t cookie, offset;
	uint32_t flags, status;
	uint32_t unused[2];
};

#define KNEM_QUERY _IOW('K', 0x10, struct knem_info)
#define KNEM_PIN _IOWR('K', 0x21, struct knem_region)
#define KNEM_UNPIN _IOR('K', 0x22, uint64_t)
#define KNEM_COPY _IOR('K', 0x33, struct knem_copy)

static int command(const struct zrndv_knem *knem, unsigned long request, void *arg)
{
	return ioctl(knem->fd, request, arg) < 0 ? -errno : 0;
}

static uint64_t list_pieces(struct knem_piece *pieces, const struct iovec *iov, size_t count)
{
	for (size_t i = 0; i < count; i++)
		pieces[i] = (struct knem_piece){ (uintptr_t)iov[i].iov_base, iov[i].iov_len };
	return (uintptr_t)pieces;
}

int zrndv_knem_open(struct zrndv_knem *knem)
{
	struct knem_info info = { 0 };
	int err;

	knem->fd = ZRNDV_FD_OPEN(open("/dev/knem", O_RDWR | O_CLOEXEC));
	if (knem->fd < 0)
		return knem->fd;
	err = command(knem, KNEM_QUERY, &info);
	if (!err && info.abi != KNEM_ABI)
		err = -EPROTO;
	if (err)
		zrndv_knem_close(knem);
	knem->has_dma = info.features & KNEM_HAS_DMA;
	return err;
}

void zrndv_knem_close(struct zrndv_knem *knem)
{
	zrndv_fd_close(&knem->fd);
}

int zrndv_knem_pin(const struct zrndv_knem *knem, const struct iovec *iov, size_t count,
		   bool writable, uint64_t *cookie)
{
	struct knem_piece pieces[ZRNDV_IOV_MAX];
	struct knem_region region = { .pieces = list_pieces(pieces, iov, count),
				      .count = count,
				      .protection = PROT_READ | (writable ? PROT_WRITE : 0) };
	int err = command(knem, KNEM_PIN, &region);

	*cookie = err ? 0 : region.cookie;
	return err;
}

void zrndv_knem_unpin(const struct zrndv_knem *knem, uint64_t cookie)
{
	command(knem, KNEM_UNPIN, &cookie);
}

int zrndv_knem_move(const struct zrndv_knem *knem, struct zrndv_scopy_op *op, uint64_t cookie,
		    uint64_t offset, bool dma)
{
	struct knem_piece pieces[ZRNDV_IOV_MAX];
	struct knem_copy copy = { .pieces = list_pieces(pieces, op->local, op->local_count),
				  .count = op->local_count,
				  .write = op->write,
				  .cookie = cookie,
				  .offset = offset,
				  .flags = dma ? KNEM_USE_DMA : 0 };
	int err = command(knem, KNEM_COPY, &copy);

	/* These errors come from checking the arguments and pinning, before the copy begins. */
	if (err != -EINVAL && err != -EPERM && err != -ENOMEM)
		op->moved = SIZE_MAX;
	return err || copy.status == KNEM_SUCCEEDED ? err : -EIO;
}
