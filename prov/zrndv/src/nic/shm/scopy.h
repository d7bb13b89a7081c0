/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Single copy ("scopy"): moving bytes straight between the buffers of two local processes, through
 * one of the kernel's back ends, CMA, KNEM or XPMEM. This only moves bytes; access.c decides
 * whether the owner of a buffer still allows it.
 */
#ifndef ZRNDV_NIC_SHM_SCOPY_H
#define ZRNDV_NIC_SHM_SCOPY_H

#include "base/iov.h"
#include "base/param.h"

/* The back ends that a NIC has open, and the state for using them with one peer. */
struct zrndv_scopy;
struct zrndv_scopy_peer;

/* What a peer needs in order to reach our memory. It travels in the handshake. */
struct zrndv_scopy_attr {
	uint64_t back_ends; /* a bit for each enum zrndv_single_copy */
	uint64_t xpmem_segment;
	uint64_t probe_addr; /* of zrndv_yama_flag, which a peer reads to test CMA */
};

/* Describes a registered buffer to the peer. It travels in the rkey. */
struct zrndv_scopy_desc {
	uint64_t cookie; /* KNEM's, or 0 */
	uint64_t count;
	struct {
		uint64_t addr, len;
	} iov[ZRNDV_IOV_MAX];
};

/*
 * A static text for a back end's error: the likely cause, then "; " and the cure if one is known.
 */
const char *zrndv_scopy_strerror(enum zrndv_single_copy back_end, int err);

/* Fills in *attr. NULL if the settings allow no back end, none works, or memory is short. */
struct zrndv_scopy *zrndv_scopy_open(const struct zrndv_params *params, struct zrndv_stats *stats,
				     struct zrndv_scopy_attr *attr);
void zrndv_scopy_close(struct zrndv_scopy *scopy);

/* `pid` is the peer's as we see it, or 0. NULL if no back end suits both sides. */
struct zrndv_scopy_peer *zrndv_scopy_peer_open(struct zrndv_scopy *scopy,
					       const struct zrndv_scopy_attr *attr, pid_t pid);
void zrndv_scopy_peer_close(struct zrndv_scopy_peer *peer);

/* Whether moves go through a mapping, which raises SIGBUS if its owner takes the memory away. */
bool zrndv_scopy_uses_mapping(const struct zrndv_scopy_peer *peer);

/* Describes the span in *desc, and pins it if the peer needs KNEM. Undone with desc->cookie. */
int zrndv_scopy_reg(struct zrndv_scopy_peer *peer, const struct zrndv_span *span, bool writable,
		    struct zrndv_scopy_desc *desc);
void zrndv_scopy_dereg(struct zrndv_scopy_peer *peer, uint64_t cookie);

/*
 * Moves the whole span from or to the same offset of the peer's buffer. `desc` comes from the peer,
 * and is validated here. -FI_EPERM means that no later call can succeed either. After an error,
 * *moved is the bytes from the span's start that were moved, or SIZE_MAX if that is unknown.
 */
int zrndv_scopy_move(struct zrndv_scopy_peer *peer, const struct zrndv_span *span,
		     const struct zrndv_scopy_desc *desc, bool write, size_t *moved);

/* Whether we can reach any address of the peer, as by CMA or XPMEM; and whether both have KNEM. */
bool zrndv_scopy_reaches_all(const struct zrndv_scopy_peer *peer);
bool zrndv_scopy_has_knem(const struct zrndv_scopy_peer *peer);
/* A zrndv_peek_fn over a zrndv_scopy_peer. The statistics do not count it. */
int zrndv_scopy_peek(void *peer, void *to, uint64_t address, size_t len);
/* Moves the span from or to an address of the peer, or an offset in a cookie. Else as above. */
int zrndv_scopy_move_at(struct zrndv_scopy_peer *peer, const struct zrndv_span *span,
			uint64_t cookie, uint64_t at, bool write, size_t *moved);

/* Pins memory with KNEM, for any peer that is given the cookie. */
int zrndv_scopy_pin(struct zrndv_scopy *scopy, struct iovec memory, bool writable,
		    uint64_t *cookie);
void zrndv_scopy_unpin(struct zrndv_scopy *scopy, uint64_t cookie);

#endif
