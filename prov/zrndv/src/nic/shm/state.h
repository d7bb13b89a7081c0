/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory NIC's private state, and the calls between its files. */
#ifndef ZRNDV_NIC_SHM_STATE_H
#define ZRNDV_NIC_SHM_STATE_H

#include "nic/shm/layout.h"
#include "nic/shm/scopy.h"
#include "nic/shm/tuner.h"

enum { ZRNDV_POLLING_SET_MAX = 8 };

struct zrndv_shm_link {
	struct zrndv_link link;

	struct zrndv_ring *tx;
	uint32_t head;	       /* where the next frame goes */
	uint32_t tx_tail;      /* the reader's position when we last looked */
	uint32_t stale_frames; /* frames until every line is sure to begin with an old mark */

	struct zrndv_ring *rx; /* NULL until the peer's has been accepted */
	uint32_t rx_tail;
	bool peer_sleeps, malformed;
	bool received; /* a frame came since the last tick */
	struct zrndv_arena *peer_arena;

	/* The pool's chunks that the peer has yet to read, oldest first. */
	uint16_t held, first_held, last_held;
	size_t batch_bytes; /* the bytes sent in them since we last looked for some to take back */
	bool closed;	    /* and kept only until they come back */
	TAILQ_ENTRY(zrndv_shm_link) holder_entry;
	struct zrndv_tuner tuner[ZRNDV_SIZE_CLASSES];

	bool polled, evicting, blocked;
	uint32_t reader_index;
	uint32_t blocked_tail; /* the tail that left no room */
	uint64_t received_at;
	TAILQ_ENTRY(zrndv_shm_link) blocked_entry;

	off_t lease; /* the byte of our home that the peer keeps locked, or 0; see lease.c */
	int sock, pidfd;
	pid_t pid;
	struct zrndv_scopy_peer *scopy_reg, *scopy_move;
	uint32_t access_serial;
	uint64_t access_used[ZRNDV_ACCESS_WORDS / 64];
};

TAILQ_HEAD(zrndv_shm_links, zrndv_shm_link);

struct zrndv_shm_pool {
	/* What the next payload is likely to need; no bytes if that has been claimed. */
	struct {
		uint32_t len;
		bool lifo;
	} prefetch;
	bool backed;
	uint32_t first_free, free_count;
	uint16_t free[ZRNDV_CHUNKS]; /* in the order in which they were freed */
	uint16_t next_held[ZRNDV_CHUNKS];
	uint32_t read_at[ZRNDV_CHUNKS]; /* the ring position by which the chunk has been read */
	struct zrndv_shm_links holders;
};

struct zrndv_shm {
	struct zrndv_nic nic;
	struct zrndv_arena *arena;
	bool was_idle; /* the last poll found nothing */
	size_t polled_count;
	struct zrndv_shm_link *polled[ZRNDV_POLLING_SET_MAX];

	/* The links that we read. Link i has bell i % ZRNDV_DOORBELL_BITS. */
	struct zrndv_shm_link **readers;
	size_t readers_len, reader_capacity, reader_count, sweep;
	uint32_t *free_indices; /* the readers_len - reader_count slots that are empty */

	struct zrndv_shm_links blocked; /* those that had no room for a frame */
	int arena_fd;
	off_t leases;
	uint64_t reap_at;
	struct zrndv_scopy *scopy;
	struct zrndv_scopy_attr attr;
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
void *zrndv_memfd_create(const char *name, size_t size, size_t backed, int *fd);
void *zrndv_memfd_attach(int fd, size_t size);
void zrndv_memfd_unmap(void *at, size_t size);

/* ring.c */
ssize_t zrndv_shm_send(struct zrndv_link *link, const void *header, size_t header_len,
		       const struct zrndv_span *payload, unsigned int flags,
		       struct zrndv_nic_work *work);
/* Returns false if frames remain. */
bool zrndv_shm_read_some(struct zrndv_shm_link *link);
bool zrndv_shm_drain(struct zrndv_link *link);
/* zrndv_shm_consume in full. */
bool zrndv_shm_consume_slow(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix);
void zrndv_shm_prefetch_lines(struct zrndv_shm_link *link);
void zrndv_shm_unblock(struct zrndv_shm_link *link);

/* pool.c */
void zrndv_shm_pool_init(struct zrndv_shm_pool *pool);
void zrndv_shm_pool_destroy(struct zrndv_shm_pool *pool);
/* A place in a chunk that stays the link's until `read_at`; ZRNDV_NO_SLOT if it may have none. */
uint16_t zrndv_shm_pool_alloc(struct zrndv_shm_link *link, uint32_t read_at, size_t len, bool lifo);
/* Brings the lines of the place that is likely to be taken next into our cache. */
void zrndv_shm_pool_prefetch(struct zrndv_shm *shm);
/* Frees the link, at once or when its reader is done with our chunks. */
void zrndv_shm_pool_release_link(struct zrndv_shm_link *link, bool still_read);

/* doorbell.c */
void zrndv_doorbell_ring(struct zrndv_doorbell *doorbell, uint32_t number);
void zrndv_shm_notify_reader(struct zrndv_shm_link *link);
void zrndv_shm_notify_writer(struct zrndv_shm_link *link);

/* lease.c */
/* The descriptor of our home that the link's peer is to map, or a negative error code. */
int zrndv_lease_grant(struct zrndv_shm *shm, struct zrndv_shm_link *link);
/* False only once the peer is sure never to touch our chunks or buffers again. */
bool zrndv_lease_is_held(struct zrndv_shm_link *link);
/* True only if the peer is still the same program. False does not prove that it has gone. */
bool zrndv_shm_peer_is_alive(struct zrndv_shm_link *link);

/* access.c */
int zrndv_shm_mem_reg(struct zrndv_link *link, const struct zrndv_span *span, unsigned int access,
		      struct zrndv_memh *memh, struct zrndv_rkey *rkey);
void zrndv_shm_mem_dereg(struct zrndv_link *link, struct zrndv_memh *memh);
int zrndv_shm_get(struct zrndv_link *link, struct zrndv_memh *memh, const struct zrndv_span *span,
		  const struct zrndv_rkey *rkey, struct zrndv_nic_work *work);
int zrndv_shm_put(struct zrndv_link *link, struct zrndv_memh *memh, const struct zrndv_span *span,
		  const struct zrndv_rkey *rkey, struct zrndv_nic_work *work);

#endif
