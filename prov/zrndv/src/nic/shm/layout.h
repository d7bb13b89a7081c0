/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The layout of the memory that two local processes share. It is part of the wire format. The peer
 * can write anything here at any time, so whatever is loaded from it must be validated.
 *
 * Each direction of a link has a ring of cache lines, which its writer creates. Each shared-memory
 * NIC also has one arena, which all its peers map. The arena holds the NIC's doorbell, which those
 * peers ring, and the pool of chunks in which the NIC sends longer payloads.
 *
 *	a frame in the ring:  | prefix | header | payload, if it is short |
 *	                          |
 *	                     prefix.slot, for a longer payload
 *	                          |
 *	                          `-------------------v
 *	the writer's arena:   | doorbell | chunk | chunk | chunk | ...
 *
 * A position in a ring counts lines since the ring began, and does not wrap with the ring. The
 * writer's position is the head, and the reader's is the tail. A lap is one pass round the ring.
 */
#ifndef ZRNDV_NIC_SHM_LAYOUT_H
#define ZRNDV_NIC_SHM_LAYOUT_H

#include <stdatomic.h>

#include "nic/nic.h"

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
	ZRNDV_SHUTTLES = 16,	   /* for each ring; see shuttle.h */
	ZRNDV_IN_SHUTTLE = 0x8000, /* a flag in a prefix's `slot` */
	ZRNDV_DOORBELL_BITS = 64 * 64,
	/* Processors fetch lines in pairs, so words with different writers lie this far apart. */
	ZRNDV_NO_FALSE_SHARING = 2 * ZRNDV_LINE,
	/* The pool starts on a page boundary, whatever the page size. */
	ZRNDV_POOL_OFFSET = 65536,
};

/*
 * The first word of a frame. The writer stores it last, so it is also the frame's ready flag: a
 * line holds a new frame if `seq` equals the low 16 bits of the line's position. That differs from
 * lap to lap, so the reader need not clear a line that it has read.
 */
union zrndv_shm_prefix {
	struct {
		uint16_t seq;
		uint16_t header_len;
		uint16_t len;
		/*
		 * ZRNDV_NO_SLOT if the payload follows the header. Otherwise slot % ZRNDV_SLOTS
		 * says where in the writer's pool it is, and slot / ZRNDV_SLOTS is a sample id:
		 * unless that is 0, the reader times its copy and answers in
		 * zrndv_ring.reader_sample. With ZRNDV_IN_SHUTTLE added, the slot is twice the
		 * number of a shuttle.
		 */
		uint16_t slot;
	};
	uint64_t word;
};

struct zrndv_line {
	_Atomic uint64_t prefix;
	char bytes[ZRNDV_LINE - sizeof(uint64_t)];
};

/* What the writer must do after each frame so that the reader notices it. The reader chooses. */
enum zrndv_notify_mode {
	ZRNDV_NOTIFY_UNSET,    /* nothing: the reader has yet to accept the ring */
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

	/* Written rarely by the reader: an enum zrndv_notify_mode, and this ring's doorbell bit. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t notify_mode;
	_Atomic uint32_t doorbell_bit;

	/* Set by the writer before it sleeps on a full ring. Whoever clears it must wake it. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t wants_room;
	/* Set by the writer when it closes in good order, which tells that apart from a crash. */
	_Atomic uint32_t goodbye;

	/* One word for each buffer that the writer has registered for the reader; see access.c. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t access[ZRNDV_ACCESS_WORDS];
};

/* A ring's memfd. The shuttles have no pages until its writer launches them. */
struct zrndv_ring_file {
	struct zrndv_ring ring;
	char gap[ZRNDV_POOL_OFFSET - sizeof(struct zrndv_ring)];
	char shuttle[ZRNDV_SHUTTLES][ZRNDV_CHUNK_SIZE];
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

struct zrndv_arena {
	struct zrndv_doorbell doorbell;
	char gap[ZRNDV_POOL_OFFSET - sizeof(struct zrndv_doorbell)];
	char pool[ZRNDV_CHUNKS * ZRNDV_CHUNK_SIZE];
};

_Static_assert(sizeof(union zrndv_shm_prefix) == 8 && sizeof(struct zrndv_ring) <= 24576,
	       "the shared layout is part of the wire format");

/* Positions start at the second lap, so that zeroed memory holds no frame. */
#define ZRNDV_RING_START ((uint32_t)ZRNDV_RING_LINES)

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

/* The bytes from the start of a slot to the end of its chunk. */
static inline size_t zrndv_slot_capacity(size_t slot)
{
	return slot % 2 ? ZRNDV_SLOT_SIZE : ZRNDV_CHUNK_SIZE;
}

#endif
