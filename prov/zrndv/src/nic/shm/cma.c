/* SPDX-License-Identifier: BSD-2-Clause */
/* The single-copy back end that uses Linux's cross-memory attach. It keeps no state. */
#include "nic/shm/backend.h"

#include <unistd.h>

/* A seccomp filter refuses the calls even on ourselves, and may refuse just one of them. */
int zrndv_cma_open(void)
{
	uint32_t from = 0, to;
	struct zrndv_scopy_op op = {
		{ { &from, sizeof(from) } }, { { &to, sizeof(to) } }, 1, 1, sizeof(to), true, 0
	};
	int err = zrndv_cma_peek(getpid(), (uintptr_t)&from, &to);

	return err ? err : zrndv_cma_move(getpid(), &op);
}

int zrndv_cma_peek(pid_t pid, uint64_t address, uint32_t *word)
{
	struct zrndv_scopy_op op = { .local_count = 1, .remote_count = 1, .len = sizeof(*word) };

	op.local[0].iov_base = word;
	op.remote[0].iov_base = zrndv_pointer(address);
	op.local[0].iov_len = op.remote[0].iov_len = op.len;
	return zrndv_cma_move(pid, &op);
}

/* Drops the first `done` bytes from the iovecs, keeping `left`. Returns their new count. */
static size_t skip(struct iovec *iov, size_t count, size_t done, size_t left)
{
	struct iovec rest[ZRNDV_IOV_MAX];

	count = zrndv_span_slice((struct zrndv_span){ iov, count, done, left }, rest);
	memcpy(iov, rest, count * sizeof(*iov));
	return count;
}

/*
 * The system call stops short, with no error, at 2 GiB or at a bad page. Calling again tells which.
 */
int zrndv_cma_move(pid_t pid, struct zrndv_scopy_op *op)
{
	while (op->len) {
		ssize_t done = (op->write ? process_vm_writev : process_vm_readv)(
			pid, op->local, op->local_count, op->remote, op->remote_count, 0);

		if (done < 0 && errno == EINTR)
			continue;
		if (done <= 0)
			return done ? -errno : -EFAULT;
		op->moved += done;
		op->len -= done;
		if (!op->len)
			break;
		op->local_count = skip(op->local, op->local_count, done, op->len);
		op->remote_count = skip(op->remote, op->remote_count, done, op->len);
	}
	return 0;
}
