/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shared-memory NIC's private state, and the calls between its files. layout.h describes the
 * memory that is shared. Each file calls only those on the lines below it:
 *
 *	shm.c               opening and closing
 *	hold.c, unread.c    recalling frames; falling back to TCP
 *	closed.c            links that the peer has yet to let go of
 *	polling.c           which rings a poll looks at; sleeping
 *	access.c, direct.c  get and put; direct reads and writes
 *	promotion.c         which links have rings
 *	ring.c, lane.c      frames
 *	pool.c, bank.c, doorbell.c, lease.c, word.c, tuner.c, scopy.c
 *	memfd.c; cma.c, knem.c, xpmem.c, yama.c
 */
#ifndef ZRNDV_NIC_SHM_STATE_H
#define ZRNDV_NIC_SHM_STATE_H

#include <sys/mman.h>

#include <newer_linux.h>

#include "nic/shm/direct.h"
#include "nic/shm/layout.h"
#include "nic/shm/scopy.h"
#include "nic/shm/shuttle.h"
#include "nic/shm/tuner.h"
#include "nic/transport.h"

enum { ZRNDV_POLLING_SET_MAX = 8 };

/* What has become of the ring that a link writes. */
enum zrndv_ring_state {
	ZRNDV_RING_UNUSED, /* we are cold */
	ZRNDV_RING_IN_USE, /* we are hot */
	ZRNDV_RING_LEFT,   /* we are cold, but the peer has yet to read the ring to its marker */
};

/* A frame's cells, as only their owner records them. */
struct zrndv_cells {
	uint16_t first;
	uint8_t count, bank;
};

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
	/* The peer's frames come by its lane; or will, once we have acted on the ring's marker. */
	bool rx_cold, rx_leaving;
	bool receive_posted; /* for the peer, since our last frame; see zrndv_shm_expect_send */
	bool received;	     /* a frame has come since the last tick */
	enum zrndv_ring_state ring_state;
	struct zrndv_shm_direct direct;
	/* Three mappings of the peer's arena: its first part, its porch, and its lane's bank. */
	struct zrndv_arena *peer_arena;
	struct zrndv_porch *peer_porch;
	struct zrndv_bank *peer_bank;

	/* Our lane and the peer's. A lane's number also picks the link's doorbell bit. */
	struct zrndv_lane *lane;
	const struct zrndv_lane *peer_lane;
	struct zrndv_direct_words *words, *peer_words;
	uint16_t number, peer_number;
	uint32_t lane_head, lane_freed; /* the cells of the entries between these are held */
	uint32_t lane_tail;		/* our position in the peer's lane */
	uint32_t wants_room, woken_for; /* the latest of lane->wants_room and of the peer's */
	uint32_t cells_held;
	struct zrndv_cells cells[ZRNDV_LANE_ENTRIES];
	LIST_ENTRY(zrndv_shm_link) bank_entry;

	/* For promotion.c. The ring's frames come before this position of the lane. */
	uint32_t ring_at;
	uint32_t ring_end; /* the position of the ring's marker, once it is left */
	uint32_t epoch, score, epoch_head;
	bool earned; /* it has its ring for being busy, and not for being among the first */
	TAILQ_ENTRY(zrndv_shm_link) ring_entry;
	TAILQ_ENTRY(zrndv_shm_link) entry; /* in zrndv_shm.links or .closed */

	/*
	 * The chunks of our pool that the peer has yet to read: their count, and the ends of a list
	 * that runs from the oldest through zrndv_shm_pool.next_held.
	 */
	uint16_t held, first_held, last_held;
	size_t batch_bytes; /* sent in chunks since we last tried to reclaim some */
	bool closed;	    /* the link is kept only until the peer lets go; see closed.c */
	TAILQ_ENTRY(zrndv_shm_link) holder_entry;
	struct zrndv_tuner tuner[ZRNDV_SIZE_CLASSES];
	struct zrndv_shuttles shuttles;
	uint32_t chunks_end; /* the position after our last frame with a chunk or a shuttle */
	uint32_t chunks_read;
	uint8_t crossings; /* a bit for each of the last looks, set if chunks had crossed */
	bool may_launch;   /* the peer has sent a chunk since we last thought of launching ours */

	/* Whether the link is in zrndv_shm.polled, is about to leave it, and is in .blocked. */
	bool polled, evicting, blocked;
	uint32_t blocked_tail; /* tx_tail, or lane_freed if cold, when a send last found no room */
	uint64_t received_at;
	TAILQ_ENTRY(zrndv_shm_link) blocked_entry;

	/* With a lease, the peer keeps the byte at `serial` of our arena locked; see lease.c. */
	uint32_t serial, peer_serial;
	bool lease, accepted;
	/* `sock` is the connection manager's Unix socket, or -1. Only a link with no lease has a
	 * `pidfd`. */
	int sock, pidfd;
	pid_t pid;
	/*
	 * Single-copy state, for registering our buffers and for reaching the peer's; NULL if no
	 * back end works. They are separate because we may register before the peer's attributes
	 * come.
	 */
	struct zrndv_scopy_peer *scopy_local, *scopy_remote;
	/* The last serial number given out, and bitmaps of the words of `tx` and `lane` in use. */
	uint32_t access_serial;
	uint32_t lane_words_used;
	uint64_t access_used[ZRNDV_ACCESS_WORDS / 64];
};

TAILQ_HEAD(zrndv_shm_links, zrndv_shm_link);

struct zrndv_shm_pool {
	/* A guess at the next allocation, for zrndv_shm_pool_prefetch. `len` is 0 once done. */
	struct {
		uint32_t len;
		bool lifo;
	} prefetch;
	/* How many chunks have pages. None has until the first is needed. */
	uint32_t size;
	uint32_t first_free, free_count;
	uint16_t free[ZRNDV_CHUNKS]; /* a circular queue, in the order of freeing */
	uint16_t next_held[ZRNDV_CHUNKS];
	/* For each held chunk: it is free once its link's tx->tail has reached this position. */
	uint32_t read_at[ZRNDV_CHUNKS];
	/* The links that hold chunks. */
	struct zrndv_shm_links holders;
};

/* The owner's record of a bank. */
struct zrndv_shm_bank {
	uint64_t used[ZRNDV_BANK_CELLS / 64];
	uint16_t used_count;
	uint16_t links;			     /* that have their lanes in it */
	bool backed;			     /* its cells have pages */
	LIST_HEAD(, zrndv_shm_link) holders; /* those of the links that hold any cells */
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
	 * Every link that we have accepted, by its number, with NULL in the gaps. Number i rings
	 * doorbell bit i % ZRNDV_DOORBELL_BITS. `sweep` counts the entries that ticks have checked.
	 */
	struct zrndv_shm_link **readers;
	size_t reader_count, sweep;
	/* How many numbers have ever been in use, room for them, and a stack of those now free. */
	size_t numbers, number_capacity, free_number_count;
	uint16_t *free_numbers;

	struct zrndv_shm_links links, closed;
	size_t link_count;
	/* For promotion.c: the links whose ring_state is in use, and those where it is left. */
	struct zrndv_shm_links hot, cooling;
	size_t hot_count, hot_max;
	uint32_t epoch, epoch_score;
	bool has_unearned; /* some hot link may not have earned its ring */

	struct zrndv_shm_links blocked; /* links on which a send found no room */
	size_t launched;		/* how many links have launched their shuttles */
	int arena_fd;
	zrndv_control_fn *control;
	/* The serial number of the last link, and when next to look for closed links to free. */
	uint32_t serial;
	uint64_t reap_at;
	struct zrndv_shm_directs directs;
	struct zrndv_scopy *scopy;
	struct zrndv_scopy_attr scopy_attr;
	struct zrndv_shm_pool pool;
	struct zrndv_shm_bank bank[ZRNDV_BANKS];
};

static inline struct zrndv_shm_link *zrndv_shm_link_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct zrndv_shm_link, link);
}

static inline struct zrndv_shm *zrndv_shm_of(struct zrndv_nic *nic)
{
	return zrndv_container(nic, struct zrndv_shm, nic);
}

/* Whether the NIC has more links than may have rings, as on a full node. */
static inline bool zrndv_shm_is_full(const struct zrndv_shm *shm)
{
	return shm->link_count > shm->hot_max;
}

/* Loads the prefix at our tail in the peer's lane, and says whether it is a new one. */
static inline bool zrndv_lane_peek(const struct zrndv_shm_link *link,
				   union zrndv_shm_prefix *prefix)
{
	/* Acquire: if we see the prefix, we see its cells. */
	prefix->word =
		atomic_load_explicit(&link->peer_lane->entry[link->lane_tail % ZRNDV_LANE_ENTRIES],
				     memory_order_acquire);
	return prefix->seq == (uint16_t)link->lane_tail;
}

/* Lists the link as having no room, so that zrndv_shm_arm asks its reader to wake us. */
static inline ssize_t zrndv_shm_block(struct zrndv_shm_link *link, uint32_t tail)
{
	if (!link->blocked)
		TAILQ_INSERT_TAIL(&zrndv_shm_of(link->link.nic)->blocked, link, blocked_entry);
	link->blocked = true;
	link->blocked_tail = tail;
	return -FI_EAGAIN;
}

static inline void zrndv_shm_unblock(struct zrndv_shm_link *link)
{
	if (link->blocked)
		TAILQ_REMOVE(&zrndv_shm_of(link->link.nic)->blocked, link, blocked_entry);
	link->blocked = false;
}

/* memfd.c. A function that gives a mapping gives NULL and sets errno on failure. */
/* Creates a file of `size` bytes with no pages, and maps `mapped` bytes, which may be more. */
void *zrndv_memfd_create(const char *name, size_t size, size_t mapped, int *fd);
/* Allocates pages for a range of our own file, which grows if need be. 0 or an error code. */
int zrndv_memfd_back(int fd, size_t offset, size_t len);
/* The same for a range of a mapping, whose descriptor has been closed. */
int zrndv_memfd_back_mapped(void *at, size_t len);
/* Whether a peer's memfd has at least `size` bytes, and can never have fewer. */
bool zrndv_memfd_is_sound(int fd, size_t size);
void *zrndv_memfd_attach(int fd, size_t size, int protection);
/* For a small, writable mapping that will be touched: puts it beside the others of its kind. */
void *zrndv_memfd_attach_small(int fd, size_t offset, size_t size);
void zrndv_memfd_unmap(void *at, size_t size);
/* False if memfd_create is denied, or RLIMIT_FSIZE is too low for an arena. */
bool zrndv_shm_possible(void);

/* ring.c */
ssize_t zrndv_shm_send(struct zrndv_link *link, const void *header, size_t header_len,
		       const struct zrndv_span *payload, unsigned int flags,
		       struct zrndv_nic_work *work);
/* Delivers up to a quota of frames. False if more remain. */
bool zrndv_shm_try_to_empty(struct zrndv_shm_link *link);
/* Delivers all that the ring holds. False if `deliver` asked for a retry. */
bool zrndv_shm_drain_ring(struct zrndv_shm_link *link);
/* Ends the ring with a marker, if there is room for one. */
bool zrndv_shm_write_marker(struct zrndv_shm_link *link);
/* zrndv_shm_consume, for a frame of any form. */
bool zrndv_shm_consume_slow(struct zrndv_shm_link *link, union zrndv_shm_prefix prefix);
void zrndv_shm_prefetch_lines(struct zrndv_shm_link *link);

/* lane.c */
/*
 * As zrndv_nic_ops.send. -FI_EAGAIN if there will be room once the peer has read more, and
 * -FI_ENOSPC if other peers hold all the cells.
 */
ssize_t zrndv_lane_send(struct zrndv_shm_link *link, const void *header, size_t header_len,
			struct zrndv_span payload);
/* Whether so many more entries fit. A frame asks for two, to leave one for a marker. */
bool zrndv_lane_has_room(struct zrndv_shm_link *link, uint32_t entries);
/* Takes an entry for a marker, which is in the ring or else `in_lane`. There is room. */
void zrndv_lane_write_marker(struct zrndv_shm_link *link, bool in_lane);
enum zrndv_lane_stop { ZRNDV_LANE_EMPTY, ZRNDV_LANE_MORE, ZRNDV_LANE_AT_RING };
/* Delivers frames until the quota is spent, one is refused, or a marker has been passed. */
enum zrndv_lane_stop zrndv_lane_read(struct zrndv_shm_link *link, int quota);
/* Tells the peer how far we have read its lane. */
void zrndv_lane_publish_tail(struct zrndv_shm_link *link);

/* bank.c */
/* Gives a new link its number, and the lane and the words that go with it. 0 or an error code. */
int zrndv_bank_take_lane(struct zrndv_shm *shm, struct zrndv_shm_link *link);
void zrndv_bank_free_lane(struct zrndv_shm *shm, struct zrndv_shm_link *link);
/* Makes sure that the cells of the link's bank have pages. */
int zrndv_bank_back(struct zrndv_shm *shm, const struct zrndv_shm_link *link);
/*
 * Allocates the cells for the entry at the lane's head: for `most` bytes if it can, and at least
 * for `least`. It fails as zrndv_lane_send does.
 */
int zrndv_bank_alloc(struct zrndv_shm_link *link, size_t least, size_t most);
/* Frees the cells that the peer has read, or else all that the link holds. */
void zrndv_bank_reclaim(struct zrndv_shm_link *link);
void zrndv_bank_release(struct zrndv_shm_link *link);

/* promotion.c */
/* Makes a new link hot or cold. 0 or an error code. */
int zrndv_promotion_open(struct zrndv_shm *shm, struct zrndv_shm_link *link);
void zrndv_promotion_close(struct zrndv_shm *shm, struct zrndv_shm_link *link);
void zrndv_promotion_set_lengths(struct zrndv_shm_link *link);
/* zrndv_nic_ops.send for a cold link. */
ssize_t zrndv_shm_send_cold(struct zrndv_shm_link *link, const void *header, size_t header_len,
			    const struct zrndv_span *payload);
/* These two change nothing and say false if the link cannot change just now. */
bool zrndv_shm_promote(struct zrndv_shm_link *link);
bool zrndv_shm_demote(struct zrndv_shm_link *link);
void zrndv_promotion_tick(struct zrndv_shm *shm);

/* closed.c */
/* Takes over a link that is closing, and frees it now or later. */
void zrndv_closed_add(struct zrndv_shm *shm, struct zrndv_shm_link *link);
/* Looks at up to `count` closed links, in turn. */
void zrndv_closed_reap(struct zrndv_shm *shm, size_t count);
void zrndv_closed_destroy(struct zrndv_shm *shm);

/* word.c */
/* The number of a free access word, or an error code. Unless `claimed`, the peer only loads it. */
int zrndv_word_alloc(struct zrndv_shm_link *link, bool claimed);
void zrndv_word_free(struct zrndv_shm_link *link, uint32_t word);
/* Frees the pages of the ring that we write, if neither frames nor words need them. */
void zrndv_word_drop_ring(struct zrndv_shm_link *link);

/* Words from ZRNDV_ACCESS_WORDS on are in the lane, which the peer cannot write. */
static inline _Atomic uint32_t *zrndv_word_ours(struct zrndv_shm_link *link, uint32_t word)
{
	return word < ZRNDV_ACCESS_WORDS ? &link->tx->access[word] :
					   &link->lane->access[word - ZRNDV_ACCESS_WORDS];
}

static inline uint32_t zrndv_word_load_peers(const struct zrndv_shm_link *link, uint32_t word)
{
	return word < ZRNDV_ACCESS_WORDS ?
		       atomic_load(&link->rx->access[word]) :
		       atomic_load(&link->peer_lane->access[word - ZRNDV_ACCESS_WORDS]);
}

/* pool.c */
void zrndv_shm_pool_init(struct zrndv_shm_pool *pool);
/* Frees the pool's pages if it has more or fewer than suit the NIC now, and none is in use. */
void zrndv_shm_pool_resize(struct zrndv_shm *shm);
/*
 * Allocates a chunk, which the link holds until its reader's tail reaches `read_at`, and returns a
 * slot in it with room for `len` bytes. ZRNDV_NO_SLOT if the link has had its share.
 */
uint16_t zrndv_shm_pool_alloc(struct zrndv_shm_link *link, uint32_t read_at, size_t len, bool lifo);
/* Fetches for writing the cache lines of the slot that is likely to be allocated next. */
void zrndv_shm_pool_prefetch(struct zrndv_shm *shm);
/* Frees the chunks that the link's peer has read, or else all that the link holds. */
void zrndv_shm_pool_reclaim(struct zrndv_shm_link *link);
void zrndv_shm_pool_release(struct zrndv_shm_link *link);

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
/* The same two for a lane. */
void zrndv_lane_notify_reader(struct zrndv_shm_link *link);
void zrndv_lane_notify_writer(struct zrndv_shm_link *link);

/* lease.c */
/* Returns the descriptor of our arena to send to the link's peer, or a negative error code. */
int zrndv_lease_grant(struct zrndv_shm *shm, struct zrndv_shm_link *link);
/* Takes the lease that the peer has granted under this serial number, on its arena's `fd`. */
int zrndv_lease_take(int fd, uint32_t serial);
/* Whether the peer has mapped our memory, and so reads our frames itself. */
bool zrndv_shm_is_accepted(struct zrndv_shm_link *link);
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

/* unread.c */
/* Our frames from the peer's tail on, oldest first. Returns how many, or -EPROTO. */
int zrndv_shm_list_unread(struct zrndv_shm_link *link,
			  struct zrndv_sent_frame frames[ZRNDV_RECALL_MAX]);
/* The zrndv_local_ops of the same names. */
int zrndv_shm_resend(struct zrndv_link *link, zrndv_frame_fn *pass, struct zrndv_link *to);
bool zrndv_shm_salvage(struct zrndv_link *link, const int fds[ZRNDV_LOCAL_FDS]);

#endif
