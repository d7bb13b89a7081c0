/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Legal programs that hang on a provider with a limit on its queues. Each even rank sends to
 * the next, and a barrier must get past all that is queued before the other half is posted.
 */
#include <string.h>

#include "test.h"

enum first { SENDS_FIRST, RECEIVES_FIRST };

static void queue(enum first first, int messages, int size)
{
	/* Each message is its own slice of one pattern. */
	uint8_t *source = pattern(messages + size, size), *in = NULL;
	MPI_Request *requests = blank(messages * sizeof(MPI_Request));
	int receiver = rank % 2, early = receiver == (first == RECEIVES_FIRST);

	if (receiver)
		in = blank((size_t)messages * size);
	if (!early)
		MPI_Barrier(MPI_COMM_WORLD);
	for (int i = 0; i < messages; i++) {
		if (receiver)
			MPI_Irecv(in + (size_t)i * size, size, MPI_BYTE, rank - 1, i % 1000,
				  MPI_COMM_WORLD, &requests[i]);
		else
			MPI_Isend(source + i, size, MPI_BYTE, rank + 1, i % 1000, MPI_COMM_WORLD,
				  &requests[i]);
	}
	if (early)
		MPI_Barrier(MPI_COMM_WORLD);
	for (int i = 0; i < messages; i++) {
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
		CHECK(!receiver || !memcmp(in + (size_t)i * size, source + i, size));
	}
	free(requests);
	free(source);
	free(in);
}

void test_queues(void)
{
	queue(SENDS_FIRST, 200, 8);
	queue(SENDS_FIRST, 70000, 8);
	queue(RECEIVES_FIRST, 70000, 8);
	queue(SENDS_FIRST, 5000, 64 * KIB);
}
