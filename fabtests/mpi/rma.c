/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One-sided communication. Windows come from MPI_Win_create: within a host, the libraries
 * serve those from MPI_Win_allocate through memory that they share themselves.
 */
#include "test.h"

#define WORLD MPI_COMM_WORLD

enum { WINDOW = 4 * MIB, OFFSET = 3 };

static const int sizes[] = { 1, 8, 4096, 4097, 100000, WINDOW - OFFSET };

static int next_rank(void)
{
	return (rank + 1) % ranks;
}

static int previous_rank(void)
{
	return (rank + ranks - 1) % ranks;
}

/* Puts to the next rank, which checks its memory, and then gets the same bytes back. */
static void fenced(MPI_Win win, const uint8_t *memory, int size)
{
	uint8_t *out = pattern(size, rank + size), *in = blank(size);

	MPI_Win_fence(0, win);
	MPI_Put(out, size, MPI_BYTE, next_rank(), OFFSET, size, MPI_BYTE, win);
	MPI_Win_fence(0, win);
	CHECK(matches(memory + OFFSET, size, previous_rank() + size) && memory[OFFSET - 1] == 0);
	MPI_Get(in, size, MPI_BYTE, next_rank(), OFFSET, size, MPI_BYTE, win);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
	CHECK(matches(in, size, rank + size));
	free(out);
	free(in);
}

/* The target takes no part: a flush alone must put the bytes where a get finds them. */
static void locked(MPI_Win win, MPI_Aint at, int size)
{
	uint8_t *out = pattern(size, rank + size + 1), *in = blank(size);

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next_rank(), 0, win);
	MPI_Put(out, size, MPI_BYTE, next_rank(), at, size, MPI_BYTE, win);
	MPI_Win_flush(next_rank(), win);
	MPI_Get(in, size, MPI_BYTE, next_rank(), at, size, MPI_BYTE, win);
	MPI_Win_unlock(next_rank(), win);
	CHECK(matches(in, size, rank + size + 1));
	free(out);
	free(in);
}

/* For such a window MPICH registers the whole address space. */
static void dynamic_window(uint8_t *memory)
{
	MPI_Aint mine, theirs;
	MPI_Win win;

	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
	MPI_Win_attach(win, memory, WINDOW);
	MPI_Get_address(memory, &mine);
	MPI_Sendrecv(&mine, 1, MPI_AINT, previous_rank(), 0, &theirs, 1, MPI_AINT, next_rank(), 0,
		     WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < COUNT(sizes); i++)
		locked(win, theirs + OFFSET, sizes[i]);
	MPI_Barrier(WORLD);
	MPI_Win_detach(win, memory);
	MPI_Win_free(&win);
}

void test_rma(void)
{
	uint8_t *memory = blank(WINDOW);
	MPI_Win win;

	MPI_Win_create(memory, WINDOW, 1, MPI_INFO_NULL, WORLD, &win);
	for (int i = 0; i < COUNT(sizes); i++)
		fenced(win, memory, sizes[i]);
	MPI_Barrier(WORLD);
	for (int i = 0; i < COUNT(sizes); i++)
		locked(win, OFFSET, sizes[i]);
	MPI_Win_free(&win);
	dynamic_window(memory);
	free(memory);
}

enum { ROUNDS = 200, SUMS = 16 };
enum { COUNTER, WINNER, SUM, WORDS = SUM + SUMS };

/* Every rank fetches and adds to rank 0's counter; each value must go to just one of them. */
static void fetch_and_add(MPI_Win win)
{
	int *drawn = blank(ranks * ROUNDS * sizeof(int));
	int64_t one = 1, fetched;

	for (int i = 0; i < ROUNDS; i++) {
		MPI_Fetch_and_op(&one, &fetched, MPI_INT64_T, 0, COUNTER, MPI_SUM, win);
		MPI_Win_flush(0, win);
		CHECK(fetched >= 0 && fetched < ranks * ROUNDS);
		drawn[fetched]++;
	}
	MPI_Allreduce(MPI_IN_PLACE, drawn, ranks * ROUNDS, MPI_INT, MPI_SUM, WORLD);
	for (int i = 0; i < ranks * ROUNDS; i++)
		CHECK(drawn[i] == 1);
	free(drawn);
}

/* Rank 0 takes no part: over any provider, Open MPI 4.1 crashes when a rank swaps its own word. */
static void election(MPI_Win win)
{
	int64_t me = rank + 1, nobody = 0, before = -1;
	int winners;

	if (rank)
		MPI_Compare_and_swap(&me, &nobody, &before, MPI_INT64_T, 0, WINNER, win);
	MPI_Win_flush(0, win);
	winners = before == nobody;
	MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT, MPI_SUM, WORLD);
	CHECK(winners == 1 && before != me && before <= ranks);
}

static void sums(MPI_Win win)
{
	int64_t terms[SUMS], total[SUMS];

	for (int i = 0; i < SUMS; i++)
		terms[i] = i + 1;
	for (int i = 0; i < ROUNDS; i++)
		MPI_Accumulate(terms, SUMS, MPI_INT64_T, i % ranks, SUM, SUMS, MPI_INT64_T, MPI_SUM,
			       win);
	MPI_Win_flush_all(win);
	MPI_Barrier(WORLD);
	MPI_Get_accumulate(terms, SUMS, MPI_INT64_T, total, SUMS, MPI_INT64_T, next_rank(), SUM,
			   SUMS, MPI_INT64_T, MPI_SUM, win);
	MPI_Win_flush_all(win);
	CHECK(ROUNDS % ranks == 0);
	for (int i = 0; i < SUMS; i++)
		CHECK(total[i] == ROUNDS * terms[i]);
}

void test_atomics(void)
{
	int64_t *words = blank(WORDS * sizeof(*words));
	MPI_Info hints;
	MPI_Win win;

	/* Without these, MPICH sends messages in place of atomics, and Open MPI takes a lock. */
	MPI_Info_create(&hints);
	MPI_Info_set(hints, "accumulate_ops", "same_op");
	MPI_Info_set(hints, "disable_shm_accumulate", "true");
	MPI_Info_set(hints, "acc_single_intrinsic", "true");
	MPI_Win_create(words, WORDS * sizeof(*words), sizeof(*words), hints, WORLD, &win);
	MPI_Info_free(&hints);

	MPI_Win_lock_all(0, win);
	fetch_and_add(win);
	election(win);
	sums(win);
	MPI_Win_unlock_all(win);
	MPI_Win_free(&win);
	free(words);
}
