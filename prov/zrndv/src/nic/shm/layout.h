/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What two local processes share. Everything read from here is the peer's word.
 *
 * Each direction has a ring, made by its writer. Each endpoint has a home: the
 * doorbell that its peers ring, and the pool that holds its larger payloads.
 *
 *	ring line:  | mark | header ... | payload, if it is short ...
 *	               `--- place ---> home of the writer: | bell | chunk | chunk | ...
 */
#ifndef ZRNDV_NIC_SHM_LAYOUT_H
#define ZRNDV_NIC_SHM_LAYOUT_H

#include <stdatomic.h>

#include "nic/nic.h"

enum {
	ZRNDV_RING_LINES = 256,
	/* A frame that starts near the end runs on into these, and so is never split. */
	ZRNDV_RING_SLACK = (ZRNDV_HEADER_MAX + ZRNDV_SHORT_MAX) / ZRNDV_LINE,
	ZRNDV_ACCESS_WORDS = 768,
	ZRNDV_CHUNK_SIZE = 16384,
	ZRNDV_CHUNKS = 256,
	/* A payload starts at a place: the start of a chunk, or its middle. */
	ZRNDV_SLOT_SIZE = ZRNDV_CHUNK_SIZE / 2,
	ZRNDV_SLOTS = 2 * ZRNDV_CHUNKS,
	ZRNDV_NO_SLOT = 0xffff,
	ZRNDV_DOORBELL_BITS = 64 * 64,
	/* Processors fetch lines in pairs, so words with different writers lie this far apart. */
	ZRNDV_NO_FALSE_SHARING = 2 * ZRNDV_LINE,
	/* The pool starts on a page boundary, whatever the page size. */
	ZRNDV_POOL_OFFSET = 65536,
};

/*
 * The first word of a frame, stored last. The stamp is the frame's position,
 * counted in lines since the ring began, and so differs from lap to lap.
 */
union zrndv_shm_prefix {
	struct {
		uint16_t seq;
		uint16_t header_len;
		uint16_t len;
		uint16_t slot; /* ZRNDV_NO_SLOT, or its number + trial * ZRNDV_SLOTS */
	};
	uint64_t word;
};

struct zrndv_line {
	_Atomic uint64_t prefix;
	char bytes[ZRNDV_LINE - sizeof(uint64_t)];
};

/* What the writer has to do for the reader to see a frame. */
enum zrndv_notify_mode {
	ZRNDV_NOTIFY_UNSET,    /* nothing yet: the reader will look when it accepts the ring */
	ZRNDV_NOTIFY_NONE,     /* the reader polls this ring */
	ZRNDV_NOTIFY_WAKE,     /* the same, but it may be asleep */
	ZRNDV_NOTIFY_DOORBELL, /* ring the bell, and wake it if it is asleep */
};

struct zrndv_ring {
	struct zrndv_line line[ZRNDV_RING_LINES + ZRNDV_RING_SLACK];

	/* Written by the reader: often, and rarely. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t tail;
	_Atomic uint32_t
		reader_sample; /* the last trial that it met, times 65536, plus what that cost */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t notify_mode;
	_Atomic uint32_t doorbell_bit;

	/* Written by the writer. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t wants_room;
	_Atomic uint32_t goodbye;

	/* One for each buffer that the writer has exposed; see direct.c. */
	_Alignas(ZRNDV_NO_FALSE_SHARING) _Atomic uint32_t access[ZRNDV_ACCESS_WORDS];
};

struct zrndv_doorbell {
	_Atomic uint64_t summary; /* a bit for each word of `rung` that may be non-zero */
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

/* The bytes from a place to the end of its chunk. */
static inline size_t zrndv_slot_capacity(size_t slot)
{
	return slot % 2 ? ZRNDV_SLOT_SIZE : ZRNDV_CHUNK_SIZE;
}

#endif
