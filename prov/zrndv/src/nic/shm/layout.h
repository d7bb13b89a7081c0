/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The layout of the memory that two local processes share. It is part of the wire format. The peer
 * can write anything here at any time, so whatever is loaded from it must be validated.
 *
 * Each shared-memory NIC has one arena, which all its peers map. They can write only its porch,
 * which has the NIC's doorbell. Each direction of a link has a ring, which its writer creates, and
 * a lane in the writer's arena. Frames go by the ring while the direction is hot, and by the lane
 * while it is cold, when the ring needs no pages. promotion.c says which it is to be.
 *
 *	hot, in the ring:   | prefix | header | payload, if it is short |
 *	                        |
 *	                        `-- slot, for a longer payload
 *	                                    v
 *	the arena:  | porch | pool: chunk chunk ... | bank: cells, lanes | bank | ...
 *	                                                     ^
 *	cold, in the lane:  | prefix |                       |
 *	                        `-- slot --> | header | payload |
 *
 * A position counts a ring's lines or a lane's entries, and does not wrap with them. The writer's
 * position is the head, and the reader's is the tail. A lap is one pass round a ring or a lane.
 */
#ifndef ZRNDV_NIC_SHM_LAYOUT_H
#define ZRNDV_NIC_SHM_LAYOUT_H

#include <stdatomic.h>

#include "nic/nic.h"
#include "nic/shm/direct_words.h"

enum {
	ZRNDV_RING_LINES = 256,
	/* Spare lines after the ring's end. A frame runs on into them, so it never wraps. */
	ZRNDV_RING_SLACK = (ZRNDV_HEADER_MAX + ZRNDV_SHORT_MAX) / ZRNDV_LINE,
	ZRNDV_ACCESS_WORDS = 768,
	ZRNDV_CHUNK_SIZE = 16384,
	ZRNDV_CHUNKS = 256,
	/* A slot is half a chunk. A payload starts at a slot, and ends within the same chunk. */
	ZRNDV_SLOT_SIZE = ZRNDV_CHUNK_SIZE / 2,
	ZRNDV_SLOTS = 2 * ZRNDV_CHUNKS,
	ZRNDV_NO_SLOT = 0xffff,
	ZRNDV_SHUTTLES = 8, /* for each ring; see shuttle.h */
	ZRNDV_SHUTTLE_SIZE = ZRNDV_MEDIUM_MAX,
	ZRNDV_IN_SHUTTLE = 0x8000, /* a flag in a prefix's `slot` */
	ZRNDV_DOORBELL_BITS = 64 * 64,
	/* Processors fetch lines in pairs, so words with different writers lie this far apart. */
	ZRNDV_NO_FALSE_SHARING = 2 * ZRNDV_LINE,
	/* A part that is mapped or freed by itself starts at a multiple of this. */
	ZRNDV_PAGE_MAX = 65536,

	ZRNDV_LANES = 16384, /* and so the most links of one NIC */
	ZRNDV_LANE_ENTRIES = 32,
	ZRNDV_LANE_WORDS = 32,
	ZRNDV_CELL_SIZE = 256,
	ZRNDV_BANK_CELLS = 512,
	ZRNDV_BANK_LANES = 128,
	ZRNDV_BANKS = ZRNDV_LANES / ZRNDV_BANK_LANES,
	/* Lanes are dealt to so many banks in turn. Any lane may use the cells of the first such
	   set. */
	ZRNDV_FIRST_BANKS = 4,
};

/*
 * The first word of a frame. The writer stores it last, so it is also the frame's ready flag: a
 * line holds a new frame if `seq` equals the low 16 bits of the line's position. That differs from
 * lap to lap, so the reader need not clear a line that it has read.
 */
union zrndv_shm_prefix {
	struct {
		uint64_t seq : 16;
		uint64_t header_len : 12;
		uint64_t len : 20;
		/*
		 * ZRNDV_NO_SLOT if the payload follows the header. Otherwise slot % ZRNDV_SLOTS
		 * says where in the writer's pool it is, and slot / ZRNDV_SLOTS is a sample id:
		 * unless that is 0, the reader times its copy and answers in
		 * zrndv_ring.reader_sample. With ZRNDV_IN_SHUTTLE added, the slot is twice the
		 * number of a shuttle.
		 *
		 * In a lane, slot % ZRNDV_BANK_CELLS is the frame's first cell. It is in the lane's
		 * own bank if slot / ZRNDV_BANK_CELLS is 0, and else in the bank before that
		 * number.
		 */
		uint64_t slot : 16;
	};
	uint64_t word;
};

/*
 * A prefix with this, and no `header_len` or `len`, is no frame but a marker. In a lane it says
 * that frames go on at the start of the ring. In a ring it says that they go on in the lane, where
 * it also counts as one entry.
 */
#define ZRNDV_MARKER_SLOT 0xfffe

static inline bool zrndv_shm_is_marker(union zrndv_shm_prefix prefix)
{
	return !prefix.header_len && !prefix.len && prefix.slot == ZRNDV_MARKER_SLOT;
}

struct zrndv_line {
	_Atomic uint64_t prefix;
	char bytes[ZRNDV_LINE - sizeof(uint64_t)];
};

/* What the writer must do after each frame so that the reader notices it. The reader chooses. */
enum zrndv_notify_mode {
	ZRNDV_NOTIFY_UNSET,    /* nothing: the reader has yet to come to the ring */
	ZRNDV_NOTIFY_NONE,     /* nothing: the reader polls this ring */
	ZRNDV_NOTIFY_WAKE,     /* the reader polls this ring, but wake it if it is asleep */
	ZRNDV_NOTIFY_DOORBELL, /* ring the doorbell, and wake the reader if it is asleep */
};

struct zrndv_ring {
	struct zrndv_line line[ZRNDV_RING_LINES + ZRNDV_RING_SLACK];

	/* Written often by the reader. All lines before the tail, and their chunks, are free. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t tail;
	/* The last sample id that the reader met, times 65536, plus its zrndv_tuner_cost. */
	_Atomic uint32_t reader_sample;

	/* Written rarely by the reader: an enum zrndv_notify_mode. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t notify_mode;

	/* Set by the writer before it sleeps on a full ring. Whoever clears it must wake it. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t wants_room;

	/* One word for each buffer that the writer has registered for the reader; see access.c. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t access[ZRNDV_ACCESS_WORDS];
};

/* A ring's memfd. The shuttles have no pages until its writer launches them. */
struct zrndv_ring_file {
	struct zrndv_ring ring;
	char gap[ZRNDV_PAGE_MAX - sizeof(struct zrndv_ring)];
	char shuttle[ZRNDV_SHUTTLES][ZRNDV_SHUTTLE_SIZE];
};

static inline struct zrndv_ring_file *zrndv_ring_file_of(struct zrndv_ring *ring)
{
	return zrndv_container(ring, struct zrndv_ring_file, ring);
}

/*
 * A two-level bitmap in which writers say which rings have frames, so that an idle poll loads one
 * word however many peers there are.
 */
struct zrndv_doorbell {
	_Atomic uint64_t summary; /* a bit for each word of `bits` that may be non-zero */
	/* Set by the owner before it sleeps. The writer that clears it must wake the owner. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t asleep;
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint64_t bits[ZRNDV_DOORBELL_BITS / 64];
};

/*
 * What a NIC tells one peer. Many peers map a bank, but none for writing, so that none can harm
 * another. That is why a lane has its owner's tail in the peer's lane, and not the peer's in it.
 */
struct zrndv_lane {
	_Atomic uint64_t entry[ZRNDV_LANE_ENTRIES]; /* the prefixes of our frames */

	/* Our position in the peer's lane. The entries before it, and their cells, are free. */
	_Atomic uint32_t tail;

	/* Counts the times that we have gone to sleep until the peer's tail moves. */
	_Alignas(ZRNDV_LINE) _Atomic uint32_t wants_room;
	/* Twice the link's serial number. The peer adds 1 as it accepts, before it protects the
	 * bank. */
	_Atomic uint32_t serial;
	_Atomic uint32_t resent;  /* the peer never accepted, and our frames have gone by TCP */
	_Atomic uint32_t goodbye; /* we have closed in good order, and not crashed */

	/* Access words, as in a ring, for buffers that the peer gets without a claim. */
	_Alignas(ZRNDV_LINE) _Atomic uint32_t access[ZRNDV_LANE_WORDS];
};

struct zrndv_bank {
	char cell[ZRNDV_BANK_CELLS][ZRNDV_CELL_SIZE];
	struct zrndv_lane lane[ZRNDV_BANK_LANES];
};

struct zrndv_porch {
	struct zrndv_doorbell doorbell;
	/* The owner is taken to be polling until this time; see hold.c. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint64_t polls_until;
	struct zrndv_direct_words words[ZRNDV_LANES]; /* by the number of the link's lane */
};

/* Only the parts in use have pages, and the file grows to hold the later banks. */
struct zrndv_arena {
	struct zrndv_porch porch;
	char gap[ZRNDV_PAGE_MAX - sizeof(struct zrndv_porch) % ZRNDV_PAGE_MAX];
	char pool[ZRNDV_CHUNKS * ZRNDV_CHUNK_SIZE];
	struct zrndv_bank bank[ZRNDV_BANKS];
};

#define ZRNDV_ARENA_MIN offsetof(struct zrndv_arena, bank[ZRNDV_FIRST_BANKS])

_Static_assert(sizeof(union zrndv_shm_prefix) == 8 && sizeof(struct zrndv_ring) <= 24576 &&
		       sizeof(struct zrndv_lane) == 512 &&
		       !(sizeof(struct zrndv_bank) % ZRNDV_PAGE_MAX),
	       "the shared layout is part of the wire format");

/* Positions start at the second lap, so that zeroed memory holds no frame. */
#define ZRNDV_RING_START ((uint32_t)ZRNDV_RING_LINES)
#define ZRNDV_LANE_START ((uint32_t)ZRNDV_LANE_ENTRIES)

/* The bank that has the lane of this number, and the lane's place in that bank. */
static inline size_t zrndv_lane_bank(size_t number)
{
	return number / ZRNDV_FIRST_BANKS / ZRNDV_BANK_LANES * ZRNDV_FIRST_BANKS +
	       number % ZRNDV_FIRST_BANKS;
}

static inline size_t zrndv_lane_place(size_t number)
{
	return number / ZRNDV_FIRST_BANKS % ZRNDV_BANK_LANES;
}

static inline size_t zrndv_bank_offset(size_t bank)
{
	return offsetof(struct zrndv_arena, bank) + bank * sizeof(struct zrndv_bank);
}

/* The bytes from the start of a lane's bank, and of the porch, to the end of that lane's part. */
static inline size_t zrndv_bank_extent(size_t number)
{
	return offsetof(struct zrndv_bank, lane) +
	       (zrndv_lane_place(number) + 1) * sizeof(struct zrndv_lane);
}

static inline size_t zrndv_porch_extent(size_t number)
{
	return offsetof(struct zrndv_porch, words) +
	       (number + 1) * sizeof(struct zrndv_direct_words);
}

/* The bank that has the cells of a frame in the lane of this number. */
static inline size_t zrndv_lane_frame_bank(size_t number, union zrndv_shm_prefix prefix)
{
	return prefix.slot < ZRNDV_BANK_CELLS ? zrndv_lane_bank(number) :
						(size_t)prefix.slot / ZRNDV_BANK_CELLS - 1;
}

static inline size_t zrndv_lane_frame_offset(union zrndv_shm_prefix prefix)
{
	return (size_t)prefix.slot % ZRNDV_BANK_CELLS * ZRNDV_CELL_SIZE;
}

static inline bool zrndv_lane_frame_is_valid(union zrndv_shm_prefix prefix)
{
	return zrndv_header_len_is_valid(prefix.header_len) && prefix.len <= ZRNDV_CHUNK_SIZE &&
	       prefix.slot / ZRNDV_BANK_CELLS <= ZRNDV_FIRST_BANKS &&
	       zrndv_lane_frame_offset(prefix) + prefix.header_len + prefix.len <=
		       offsetof(struct zrndv_bank, lane);
}

/* The lines taken by a frame that has this many bytes after its prefix. */
static inline uint32_t zrndv_ring_lines(size_t bytes)
{
	return (uint32_t)((sizeof(union zrndv_shm_prefix) + bytes + ZRNDV_LINE - 1) / ZRNDV_LINE);
}

static inline struct zrndv_line *zrndv_ring_line(struct zrndv_ring *ring, uint32_t position)
{
	return &ring->line[position % ZRNDV_RING_LINES];
}

static inline char *zrndv_arena_slot(struct zrndv_arena *arena, size_t slot)
{
	return arena->pool + slot * ZRNDV_SLOT_SIZE;
}

/* The longest payload that a ring's frame may have, given its prefix's `slot`. */
static inline size_t zrndv_slot_capacity(size_t slot)
{
	if (slot == ZRNDV_NO_SLOT)
		return ZRNDV_SHORT_MAX;
	if (slot & ZRNDV_IN_SHUTTLE)
		return ZRNDV_SHUTTLE_SIZE;
	return slot % 2 ? ZRNDV_SLOT_SIZE : ZRNDV_CHUNK_SIZE;
}

#endif
