/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The banks of our arena: handing out their lanes to links, and their cells to frames.
 *
 * All cold links share a few banks, so their memory does not grow with the number of peers. Each
 * keeps to the bank that has its lane, so that its reader has only that one resident. A frame takes
 * adjacent cells, which come back when the peer's tail has passed its entry.
 *
 * A peer that has stopped keeps its cells, and must not starve the others. So:
 *
 *	- a link that holds cells gets more only while half of the bank stays free, or a quarter
 *	  if the frame is small;
 *	- a link that holds none always gets some, though for a long payload perhaps only a few;
 *	- if its own bank has none left, it borrows from the first banks, or else is promoted.
 */
#include <stdlib.h>

#include "nic/shm/state.h"

enum {
	RESERVE = ZRNDV_BANK_CELLS / 2,
	/* A frame's cells lie within one word of zrndv_shm_bank.used. */
	RUN_MAX = 64,
	WORDS = ZRNDV_BANK_CELLS / RUN_MAX,
	/* A shorter piece of a long payload is not worth a frame, if waiting gives more. */
	WORTHWHILE = 16,
	SMALL = 4, /* the most cells of a small frame, which long payloads must not hold up */
};

_Static_assert(RUN_MAX *ZRNDV_CELL_SIZE <= ZRNDV_CHUNK_SIZE, "a reader accepts no more");

static struct zrndv_shm_bank *bank_of(const struct zrndv_shm_link *link)
{
	return &zrndv_shm_of(link->link.nic)->bank[zrndv_lane_bank(link->number)];
}

static bool grow_numbers(struct zrndv_shm *shm)
{
	size_t capacity = 2 * shm->number_capacity + 8;
	void *grown = reallocarray(shm->readers, capacity, sizeof(struct zrndv_shm_link *));

	if (!grown)
		return false;
	shm->readers = grown;
	grown = reallocarray(shm->free_numbers, capacity, sizeof(*shm->free_numbers));
	if (!grown)
		return false;
	shm->free_numbers = grown;
	shm->number_capacity = capacity;
	return true;
}

/* Makes one more number free, with pages for its lane and its words. */
static int add_number(struct zrndv_shm *shm)
{
	size_t number = shm->numbers, lane = sizeof(struct zrndv_lane),
	       words = sizeof(struct zrndv_direct_words);
	int err;

	if (number == ZRNDV_LANES)
		return -FI_ENOSPC;
	if (number == shm->number_capacity && !grow_numbers(shm))
		return -FI_ENOMEM;
	err = zrndv_memfd_back(shm->arena_fd, zrndv_porch_extent(number) - words, words);
	if (!err)
		err = zrndv_memfd_back(shm->arena_fd,
				       zrndv_bank_offset(zrndv_lane_bank(number)) +
					       zrndv_bank_extent(number) - lane,
				       lane);
	if (err)
		return err;
	shm->readers[shm->numbers++] = NULL;
	shm->free_numbers[shm->free_number_count++] = (uint16_t)number;
	return 0;
}

int zrndv_bank_take_lane(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	int err = shm->free_number_count ? 0 : add_number(shm);

	if (err)
		return err;
	link->number = shm->free_numbers[--shm->free_number_count];
	link->lane = &shm->arena->bank[zrndv_lane_bank(link->number)]
			      .lane[zrndv_lane_place(link->number)];
	link->words = &shm->arena->porch.words[link->number];
	memset(link->lane, 0, sizeof(*link->lane));
	memset(link->words, 0, sizeof(*link->words));
	link->lane_head = link->lane_freed = link->lane_tail = ZRNDV_LANE_START;
	atomic_init(&link->lane->tail, ZRNDV_LANE_START);
	atomic_init(&link->lane->serial, 2 * link->serial);
	bank_of(link)->links++;
	return 0;
}

void zrndv_bank_free_lane(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	zrndv_bank_release(link);
	bank_of(link)->links--;
	shm->free_numbers[shm->free_number_count++] = link->number;
}

static int back(struct zrndv_shm *shm, size_t bank)
{
	int err = shm->bank[bank].backed ? 0 :
					   zrndv_memfd_back(shm->arena_fd, zrndv_bank_offset(bank),
							    sizeof(shm->arena->bank->cell));

	shm->bank[bank].backed = !err;
	return err;
}

int zrndv_bank_back(struct zrndv_shm *shm, const struct zrndv_shm_link *link)
{
	return back(shm, zrndv_lane_bank(link->number));
}

static uint64_t mask_of(struct zrndv_cells cells)
{
	return UINT64_MAX >> (RUN_MAX - cells.count) << cells.first % RUN_MAX;
}

static void free_up_to(struct zrndv_shm_link *link, uint32_t position)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);

	for (; link->lane_freed != position; link->lane_freed++) {
		struct zrndv_cells cells = link->cells[link->lane_freed % ZRNDV_LANE_ENTRIES];

		if (!cells.count)
			continue;
		shm->bank[cells.bank].used[cells.first / RUN_MAX] &= ~mask_of(cells);
		shm->bank[cells.bank].used_count -= cells.count;
		link->cells_held -= cells.count;
		if (!link->cells_held)
			LIST_REMOVE(link, bank_entry);
	}
}

void zrndv_bank_reclaim(struct zrndv_shm_link *link)
{
	uint32_t tail;

	if (!link->rx)
		return;
	/* Acquire: the reader's loads from the cells before its tail precede our stores to them. */
	tail = atomic_load_explicit(&link->peer_lane->tail, memory_order_acquire);
	if (tail - link->lane_freed <= link->lane_head - link->lane_freed)
		free_up_to(link, tail);
}

void zrndv_bank_release(struct zrndv_shm_link *link)
{
	free_up_to(link, link->lane_head);
}

static void reclaim_all(struct zrndv_shm_bank *bank)
{
	for (struct zrndv_shm_link *link = LIST_FIRST(&bank->holders), *next; link; link = next) {
		next = LIST_NEXT(link, bank_entry);
		zrndv_bank_reclaim(link);
	}
}

/* A bit for each cell of the word at which `count` free ones begin. */
static uint64_t run_starts(uint64_t used, size_t count)
{
	uint64_t starts = ~used;

	for (size_t have = 1, step; have < count && starts; have += step) {
		step = zrndv_min(have, count - have);
		starts &= starts >> step;
	}
	return starts;
}

/* Long runs are taken from the far end, so that short frames leave them whole. */
static bool take_run(struct zrndv_shm_link *link, size_t number, size_t count)
{
	struct zrndv_shm_bank *bank = &zrndv_shm_of(link->link.nic)->bank[number];

	for (size_t i = 0; i < WORDS; i++) {
		size_t word = count > RUN_MAX / 2 ? WORDS - 1 - i : i;
		uint64_t starts = run_starts(bank->used[word], count);
		struct zrndv_cells cells = { .count = (uint8_t)count, .bank = (uint8_t)number };

		if (!starts)
			continue;
		cells.first = (uint16_t)(word * RUN_MAX + (size_t)__builtin_ctzll(starts));
		bank->used[word] |= mask_of(cells);
		bank->used_count += cells.count;
		if (!link->cells_held)
			LIST_INSERT_HEAD(&bank_of(link)->holders, link, bank_entry);
		link->cells_held += cells.count;
		link->cells[link->lane_head % ZRNDV_LANE_ENTRIES] = cells;
		return true;
	}
	return false;
}

static bool take(struct zrndv_shm_link *link, size_t bank, size_t least, size_t most)
{
	if (most < least)
		return false;
	for (; most > least; most = zrndv_max(most / 2, least))
		if (take_run(link, bank, most))
			return true;
	return take_run(link, bank, least);
}

static bool take_spare(struct zrndv_shm_link *link, size_t least, size_t most)
{
	size_t used = bank_of(link)->used_count;
	size_t limit = ZRNDV_BANK_CELLS - (most <= SMALL ? RESERVE / 2 : RESERVE);

	return used < limit &&
	       take(link, zrndv_lane_bank(link->number),
		    zrndv_max(least, zrndv_min(most, WORTHWHILE)), zrndv_min(most, limit - used));
}

/* For a link that holds no cells. Pieces of long payloads leave half of the reserve to the rest. */
static ZRNDV_NOINLINE int take_reserve(struct zrndv_shm_link *link, size_t least, size_t most)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);
	size_t piece = zrndv_max(least, zrndv_min(most, RESERVE / 2 / bank_of(link)->links));

	reclaim_all(bank_of(link));
	if (take_spare(link, least, most) ||
	    take(link, zrndv_lane_bank(link->number), least, piece))
		return 0;
	for (size_t bank = 0; bank < ZRNDV_FIRST_BANKS; bank++) {
		reclaim_all(&shm->bank[bank]);
		if (!back(shm, bank) && take(link, bank, least, piece))
			return 0;
	}
	return -FI_ENOSPC;
}

static size_t cells_for(size_t bytes)
{
	return zrndv_min((bytes + ZRNDV_CELL_SIZE - 1) / ZRNDV_CELL_SIZE, RUN_MAX);
}

int zrndv_bank_alloc(struct zrndv_shm_link *link, size_t least, size_t most)
{
	assert(bank_of(link)->backed);
	least = cells_for(least);
	most = cells_for(most);
	/* Loading the tail is a cache miss, which pays only if there is much to gain. */
	if (link->cells_held >= RUN_MAX)
		zrndv_bank_reclaim(link);
	if (take_spare(link, least, most))
		return 0;
	zrndv_bank_reclaim(link);
	if (!link->cells_held)
		return take_reserve(link, least, most);
	if (take_spare(link, least, most))
		return 0;
	/* Others may have been read long ago, and not sent since. */
	if (!link->blocked)
		reclaim_all(bank_of(link));
	if (take_spare(link, least, most))
		return 0;
	return link->cells_held ? -FI_EAGAIN : take_reserve(link, least, most);
}
