/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The single-copy back ends: the three mechanisms for reaching another process's memory, of which
 * scopy.c picks one for each move. Errors are negated errno values.
 */
#ifndef ZRNDV_NIC_SHM_BACKEND_H
#define ZRNDV_NIC_SHM_BACKEND_H

#include "base/iov.h"
#include "base/stats.h"
#include "nic/shm/event.h"
#include "nic/table.h"

/* One get or put. Both lists hold `len` bytes, and have no empty iovec. */
struct zrndv_scopy_op {
	struct iovec local[ZRNDV_IOV_MAX], remote[ZRNDV_IOV_MAX];
	size_t local_count, remote_count;
	size_t len;
	bool write;
	/* After an error: the bytes from the start that were moved, or SIZE_MAX if nobody knows. */
	size_t moved;
};

/* Turns an address that a peer sent into a pointer, for an iovec or the like. */
static inline void *zrndv_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/*
 * CMA (cross-memory attach) is process_vm_readv and process_vm_writev. zrndv_cma_open only tests
 * that they are allowed. zrndv_cma_move consumes the iovecs and the length in `op`.
 */
int zrndv_cma_open(void);
int zrndv_cma_peek(pid_t pid, uint64_t address, uint32_t *word);
int zrndv_cma_move(pid_t pid, struct zrndv_scopy_op *op);

/* KNEM: the owner pins a region, and a peer copies by its cookie. */
struct zrndv_knem {
	int fd;
	bool has_dma;
};

int zrndv_knem_open(struct zrndv_knem *knem);
void zrndv_knem_close(struct zrndv_knem *knem);
int zrndv_knem_pin(const struct zrndv_knem *knem, const struct iovec *iov, size_t count,
		   bool writable, uint64_t *cookie);
void zrndv_knem_unpin(const struct zrndv_knem *knem, uint64_t cookie);
/* KNEM cuts a move short at the region's end and calls that success: check the range first. */
int zrndv_knem_move(const struct zrndv_knem *knem, struct zrndv_scopy_op *op, uint64_t cookie,
		    uint64_t offset, bool dma);

/* XPMEM: the owner exports its whole address space, and a peer maps parts of it. */
struct zrndv_xpmem;
struct zrndv_xpmem_peer;

/* -ELIBACC if there is no libxpmem. */
int zrndv_xpmem_open(struct zrndv_xpmem **xpmem, uint64_t *segment);
void zrndv_xpmem_close(struct zrndv_xpmem *xpmem);
int zrndv_xpmem_peer_open(struct zrndv_xpmem *xpmem, uint64_t segment,
			  struct zrndv_xpmem_peer **peer);
void zrndv_xpmem_peer_close(struct zrndv_xpmem_peer *peer);
int zrndv_xpmem_move(struct zrndv_xpmem_peer *peer, struct zrndv_scopy_op *op,
		     struct zrndv_stats *stats);

#endif
