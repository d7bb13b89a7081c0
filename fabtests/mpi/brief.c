/* SPDX-License-Identifier: BSD-2-Clause */
/* An MPI job of two ranks that is small enough for emulation: messages, a reduction and RMA. */
#include "test.h"

static void put_and_get_back(int size)
{
	uint8_t *window = blank(size), *out = pattern(size, 2 + rank), *back = blank(size);
	MPI_Win win;

	MPI_Win_create(window, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
	MPI_Win_fence(0, win);
	MPI_Put(out, size, MPI_BYTE, !rank, 0, size, MPI_BYTE, win);
	MPI_Win_fence(0, win);
	MPI_Get(back, size, MPI_BYTE, !rank, 0, size, MPI_BYTE, win);
	MPI_Win_fence(0, win);
	CHECK(matches(window, size, 2 + !rank) && matches(back, size, 2 + rank));
	MPI_Win_free(&win);
	free(window);
	free(out);
	free(back);
}

int main(void)
{
	int sum;

	start(MPI_THREAD_SINGLE);
	CHECK(ranks == 2);
	for (int size = 1; size <= MIB; size *= 4)
		swap(!rank, size);
	MPI_Allreduce(&(int){ 20 + rank }, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	CHECK(sum == 41);
	put_and_get_back(MIB / 2);
	MPI_Finalize();
	return 0;
}
