/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shared-memory NIC's private state, and the calls between its files. layout.h describes the
 * memory that is shared. Each file calls only those on the lines below it:
 *
 *	shm.c, unread.c     opening and closing; falling back to TCP
 *	polling.c           which rings a poll looks at; sleeping
 *	ring.c, access.c    frames; get and put
 *	pool.c, doorbell.c, lease.c, tuner.c, scopy.c
 *	memfd.c; cma.c, knem.c, xpmem.c, yama.c
 */
#ifndef ZRNDV_NIC_SHM_STATE_H
#define ZRNDV_NIC_SHM_STATE_H

#include <sys/mman.h>

#include "nic/shm/layout.h"
#include "nic/shm/scopy.h"
#include "nic/shm/shuttle.h"
#include "nic/shm/tuner.h"
#include "nic/transport.h"

enum { ZRNDV_POLLING_SET_MAX = 8 };

/* Linux 5.14. An older kernel refuses the advice. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

struct zrndv_shm_link {
	struct zrndv_link link;

	/* The ring that we write. */
	struct zrndv_ring *tx;
	uint32_t head;	  /* the position of our next frame */
	uint32_t tx_tail; /* tx->tail when we last loaded it */
	/*
	 * Frames to write before every line is sure to begin with an old prefix, and not with old
	 * payload that could pass for a prefix. See zrndv_shm_publish.
	 */
	uint32_t stale_frames;

	/* The ring that the peer writes, which is NULL until we have accepted it. */
	struct zrndv_ring *rx;
	uint32_t rx_tail;
	bool peer_sleeps, malformed;
	bool received; /* a frame has come since the last tick */
	struct zrndv_arena *peer_arena;

	/*
	 * The chunks of our pool that the peer has yet to read: their count, and the ends of a list
	 * that runs from the oldest through zrndv_shm_pool.next_held.
	 */
	uint16_t held, first_held, last_held;
	size_t batch_bytes; /* sent in chunks since we last tried to reclaim some */
	bool closed;	    /* the link is kept only until `held` falls to 0 */
	TAILQ_ENTRY(zrndv_shm_link) holder_entry;
	struct zrndv_tuner tuner[ZRNDV_SIZE_CLASSES];
	struct zrndv_shuttles shuttles;
	bool may_launch; /* the peer has sent a chunk since we last thought of launching ours */

	/* Whether the link is in zrndv_shm.polled, is about to leave it, and is in .blocked. */
	bool polled, evicting, blocked;
	uint32_t reader_index;
	uint32_t blocked_tail; /* tx_tail when a send last found no room */
	uint64_t received_at;
	TAILQ_ENTRY(zrndv_shm_link) blocked_entry;

	/*
	 * The offset of the byte in our arena's file that the peer keeps locked, or 0; see lease.c.
	 */
	off_t lease;
	/* `sock` is the connection manager's Unix socket. `pidfd` is -1 until a get or a put. */
	int sock, pidfd;
	pid_t pid;
	/*
	 * Single-copy state, for registering our buffers and for reaching the peer's; NULL if no
	 * back end works. They are separate because we may register before the peer's attributes
	 * come.
	 */
	struct zrndv_scopy_peer *scopy_local, *scopy_remote;
	/* The last serial number given out, and a bitmap of the words of tx->access in use. */
	uint32_t access_serial;
	/* Other reasons than those words for which `tx` must keep its pages and its contents. */
	uint32_t ring_holds;
	uint64_t access_used[ZRNDV_ACCESS_WORDS / 64];
};

TAILQ_HEAD(zrndv_shm_links, zrndv_shm_link);

struct zrndv_shm_pool {
	/* A guess at the next allocation, for zrndv_shm_pool_prefetch. `len` is 0 once done. */
	struct {
		uint32_t len;
		bool lifo;
	} prefetch;
	/* Whether the pool's pages have been allocated, which waits until the first is needed. */
	bool backed;
	uint32_t first_free, free_count;
	uint16_t free[ZRNDV_CHUNKS]; /* a circular queue, in the order of freeing */
	uint16_t next_held[ZRNDV_CHUNKS];
	/* For each held chunk: it is free once its link's tx->tail has reached this position. */
	uint32_t read_at[ZRNDV_CHUNKS];
	/* The links that hold chunks. */
	struct zrndv_shm_links holders;
};

struct zrndv_shm {
	struct zrndv_nic nic;
	struct zrndv_arena *arena;
	bool was_idle; /* the last poll found nothing */
	/* The polling set: the links whose rings every poll looks at. See polling.c. */
	size_t polled_count;
	struct zrndv_shm_link *polled[ZRNDV_POLLING_SET_MAX];
	/*
	 * Whether we are armed now, and whether we have been so lately that the polled rings are in
	 * ZRNDV_NOTIFY_WAKE. No sleep may last beyond `look_again_at`, unless that has passed.
	 */
	bool armed, drowsy;
	uint64_t armed_at, look_again_at;

	/*
	 * Every link that has an rx ring, by reader_index, with NULL in the gaps. Index i rings
	 * doorbell bit i % ZRNDV_DOORBELL_BITS. `sweep` counts the entries that ticks have checked.
	 */
	struct zrndv_shm_link **readers;
	size_t readers_len, reader_capacity, reader_count, sweep;
	uint32_t *free_indices; /* a stack of the readers_len - reader_count gaps */

	struct zrndv_shm_links blocked; /* links on which a send found no room */
	size_t launched;		/* how many links have launched their shuttles */
	int arena_fd;
	/* How many leases have been granted, and when next to look for closed links to free. */
	off_t leases;
	uint64_t reap_at;
	struct zrndv_scopy *scopy;
	struct zrndv_scopy_attr scopy_attr;
	struct zrndv_shm_pool pool;
};

static inline struct zrndv_shm_link *zrndv_shm_link_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct zrndv_shm_link, link);
}

static inline struct zrndv_shm *zrndv_shm_of(struct zrndv_nic *nic)
{
	return zrndv_container(nic, struct zrndv_shm, nic);
}

/* memfd.c */
/* Creates and maps `size` bytes, with pages for the first `backed`. NULL and errno on failure. */
void *zrndv_memfd_create(const char *name, size_t size, size_t backed, int *fd);
/* Maps a peer's memfd. NULL and errno on failure: EPROTO if its size or its seals are wrong. */
void *zrndv_memfd_attach(int fd, size_t size);
void zrndv_memfd_unmap(void *at, size_t size);
/* False if memfd_create is denied, or RLIMIT_FSIZE is too low for an arena. */
bool zrndv_shm_possible(void);

/* ring.c */
ssize_t zrndv_shm_send(struct zrndv_link *link, const void *header, size_t header_len,
		       const struct zrndv_span *payload, unsigned int flags,
		       struct zrndv_nic_work *work);
/* Delivers up to a quota of frames. False if more remain. */
bool zrndv_shm_try_to_empty(struct zrndv_shm_link *link);
bool zrndv_shm_drain(struct zrndv_link *link);
/* zrndv_shm_consume, for a frame of any form. */
bool zrndv_shm_consume_slow(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix);
void zrndv_shm_prefetch_lines(struct zrndv_shm_link *link);
void zrndv_shm_unblock(struct zrndv_shm_link *link);

/* pool.c */
void zrndv_shm_pool_init(struct zrndv_shm_pool *pool);
void zrndv_shm_pool_destroy(struct zrndv_shm_pool *pool);
/*
 * Allocates a chunk, which the link holds until its reader's tail reaches `read_at`, and returns a
 * slot in it with room for `len` bytes. ZRNDV_NO_SLOT if the link has had its share.
 */
uint16_t zrndv_shm_pool_alloc(struct zrndv_shm_link *link, uint32_t read_at, size_t len, bool lifo);
/* Fetches for writing the cache lines of the slot that is likely to be allocated next. */
void zrndv_shm_pool_prefetch(struct zrndv_shm *shm);
/* Frees a closed link: at once, or if its chunks are `still_read`, when they have come back. */
void zrndv_shm_pool_release_link(struct zrndv_shm_link *link, bool still_read);

/* shuttle.c */
/* The shuttle in which to send the next chunk under this copy method, or ZRNDV_NO_SHUTTLE. */
unsigned int zrndv_shm_take_shuttle(struct zrndv_shm_link *link, enum zrndv_copy_method method);
char *zrndv_shm_shuttle_bytes(const struct zrndv_shm_link *link, unsigned int number);

/* doorbell.c */
void zrndv_doorbell_ring(struct zrndv_doorbell *doorbell, uint32_t bit);
/* We have written a frame: does what tx->notify_mode asks. */
void zrndv_shm_notify_reader(struct zrndv_shm_link *link);
/* We have read frames: wakes the peer if it sleeps until there is room. */
void zrndv_shm_notify_writer(struct zrndv_shm_link *link);

/* lease.c */
/* Returns the descriptor of our arena to send to the link's peer, or a negative error code. */
int zrndv_lease_grant(struct zrndv_shm *shm, struct zrndv_shm_link *link);
/* False only once the peer is sure never to touch our chunks or buffers again. */
bool zrndv_lease_is_held(struct zrndv_shm_link *link);
/* True only if the peer is still the same program. False does not prove that it has gone. */
bool zrndv_shm_peer_is_alive(struct zrndv_shm_link *link);

/* access.c: the zrndv_nic_ops of the same names */
int zrndv_shm_mem_reg(struct zrndv_link *link, const struct zrndv_span *span, unsigned int access,
		      struct zrndv_memh *memh, struct zrndv_rkey *rkey);
bool zrndv_shm_mem_revoke(struct zrndv_link *base, struct zrndv_memh *memh);
void zrndv_shm_mem_dereg(struct zrndv_link *link, struct zrndv_memh *memh);
int zrndv_shm_get(struct zrndv_link *link, struct zrndv_memh *memh, const struct zrndv_span *span,
		  const struct zrndv_rkey *rkey, struct zrndv_nic_work *work);
int zrndv_shm_put(struct zrndv_link *link, struct zrndv_memh *memh, const struct zrndv_span *span,
		  const struct zrndv_rkey *rkey, struct zrndv_nic_work *work);

/* unread.c: the zrndv_local_ops of the same names */
int zrndv_shm_resend(struct zrndv_link *link, zrndv_frame_fn *pass, struct zrndv_link *to);
bool zrndv_shm_salvage(struct zrndv_link *link, const int fds[ZRNDV_LOCAL_FDS]);

#endif
