/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory NIC's private state, and the calls between its files. */
#ifndef ZRNDV_NIC_SHM_STATE_H
#define ZRNDV_NIC_SHM_STATE_H

#include "nic/shm/fill.h"
#include "nic/shm/layout.h"
#include "nic/shm/single.h"

enum { ZRNDV_HOT_MAX = 8 };

struct zrndv_shm_link {
	struct zrndv_link link;

	struct zrndv_ring *tx;
	uint32_t head;	  /* where the next frame goes */
	uint32_t tx_tail; /* the reader's position when we last looked */
	uint32_t unclean; /* frames until every line is sure to begin with an old mark */

	struct zrndv_ring *rx; /* NULL until the peer's has been accepted */
	uint32_t rx_tail;
	bool peer_sleeps, malformed;
	bool heard; /* a frame came since the last tick */
	struct zrndv_home *peer_home;

	/* The pool's chunks that the peer has yet to read, oldest first. */
	uint16_t held, first_held, last_held;
	size_t batch; /* the bytes sent in them since we last looked for some to take back */
	bool closed;  /* and kept only until they come back */
	TAILQ_ENTRY(zrndv_shm_link) holder_entry;
	struct zrndv_fill fill[ZRNDV_LOADS];

	bool hot, cooling, blocked;
	uint32_t bell;
	uint32_t blocked_at; /* the tail that left no room */
	uint64_t heard_at;
	TAILQ_ENTRY(zrndv_shm_link) blocked_entry;

	off_t lease; /* the byte of our home that the peer keeps locked, or 0; see lease.c */
	int sock, pidfd;
	pid_t pid;
	struct zrndv_single_peer *exposer, *mover;
	uint32_t access_serial;
	uint64_t access_used[ZRNDV_RING_WORDS / 64];
};

TAILQ_HEAD(zrndv_shm_links, zrndv_shm_link);

struct zrndv_shm_pool {
	/* What the next payload is likely to need; no bytes if that has been claimed. */
	struct {
		uint32_t len;
		bool tight;
	} claim;
	bool backed;
	uint32_t first_free, free_count;
	uint16_t free[ZRNDV_CHUNKS]; /* in the order in which they were freed */
	uint16_t next_held[ZRNDV_CHUNKS];
	uint32_t read_at[ZRNDV_CHUNKS]; /* the ring position by which the chunk has been read */
	struct zrndv_shm_links holders;
};

struct zrndv_shm {
	struct zrndv_nic nic;
	struct zrndv_home *home;
	bool waits; /* the last poll found nothing */
	size_t hot_count;
	struct zrndv_shm_link *hot[ZRNDV_HOT_MAX];

	/* The links that we read. Link i has bell i % ZRNDV_BELLS. */
	struct zrndv_shm_link **readers;
	size_t reader_slots, reader_capacity, reader_count, sweep;
	uint32_t *free_bells; /* the reader_slots - reader_count slots that are empty */

	struct zrndv_shm_links blocked; /* those that had no room for a frame */
	int home_fd;
	off_t leases;
	uint64_t retire_at;
	struct zrndv_single *single;
	struct zrndv_single_card card;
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

/* shm.c */
void zrndv_shm_link_free(struct zrndv_shm_link *link);

/* ring.c */
ssize_t zrndv_shm_send(struct zrndv_link *link, const void *header, size_t header_len,
		       const struct zrndv_span *payload, unsigned int flags,
		       struct zrndv_nic_work *work);
/* Returns false if frames remain. */
bool zrndv_shm_read_some(struct zrndv_shm_link *link);
bool zrndv_shm_drain(struct zrndv_link *link);
/* zrndv_shm_take in full. */
bool zrndv_shm_take_any(struct zrndv_shm_link *link, union zrndv_mark mark);
void zrndv_shm_claim_lines(struct zrndv_shm_link *link);
void zrndv_shm_unblock(struct zrndv_shm_link *link);

/* pool.c */
void zrndv_shm_pool_init(struct zrndv_shm_pool *pool);
/* A place in a chunk that stays the link's until `read_at`; ZRNDV_NO_PLACE if it may have none. */
uint16_t zrndv_shm_pool_take(struct zrndv_shm_link *link, uint32_t read_at, size_t len, bool tight);
/* Brings the lines of the place that is likely to be taken next into our cache. */
void zrndv_shm_pool_claim(struct zrndv_shm *shm);
/* Frees the link, at once or when its reader is done with our chunks. */
void zrndv_shm_pool_retire(struct zrndv_shm_link *link, bool still_read);

/* bell.c */
int zrndv_bell_add(struct zrndv_shm_link *link);
void zrndv_bell_remove(struct zrndv_shm_link *link);
void zrndv_bell_notify(struct zrndv_shm_link *link);
void zrndv_bell_made_room(struct zrndv_shm_link *link);
void zrndv_bell_answer(struct zrndv_shm *shm);
void zrndv_bell_tick(struct zrndv_nic *nic, uint64_t now);
bool zrndv_bell_arm(struct zrndv_nic *nic, uint64_t *wake_at);
void zrndv_bell_disarm(struct zrndv_nic *nic);

/* lease.c */
/* The descriptor of our home that the link's peer is to map, or a negative error code. */
int zrndv_lease_grant(struct zrndv_shm *shm, struct zrndv_shm_link *link);
/* False only once the peer is sure never to touch our chunks or buffers again. */
bool zrndv_lease_is_held(struct zrndv_shm_link *link);

/* direct.c */
/* True only if the peer is still the same program. False does not prove that it has gone. */
bool zrndv_direct_peer_lives(struct zrndv_shm_link *link);
int zrndv_direct_prepare(struct zrndv_link *link, const struct zrndv_span *span,
			 unsigned int access, struct zrndv_memh *buffer, struct zrndv_rkey *remote);
void zrndv_direct_release(struct zrndv_link *link, struct zrndv_memh *buffer);
int zrndv_direct_get(struct zrndv_link *link, struct zrndv_memh *buffer,
		     const struct zrndv_span *span, const struct zrndv_rkey *remote,
		     struct zrndv_nic_work *work);
int zrndv_direct_put(struct zrndv_link *link, struct zrndv_memh *buffer,
		     const struct zrndv_span *span, const struct zrndv_rkey *remote,
		     struct zrndv_nic_work *work);

#endif
