/* SPDX-License-Identifier: BSD-2-Clause */
/* Four ranks, of which 0 and 1 are on one host and 2 and 3 on another. */
#include "test.h"

/* Rank 0 posts the same wildcard receive each time, and only then says who is to send. */
static void wildcard(int sender, int size)
{
	uint8_t *buf = rank == sender ? pattern(size, sender) : blank(size);
	MPI_Request request;
	MPI_Status status;
	int tag = size % MAX_TAG;

	if (rank == 0) {
		MPI_Irecv(buf, size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
			  &request);
		MPI_Send(NULL, 0, MPI_BYTE, sender, 0, MPI_COMM_WORLD);
		MPI_Wait(&request, &status);
		CHECK(describes(&status, sender, tag, size) && matches(buf, size, sender));
	} else if (rank == sender) {
		MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Send(buf, size, MPI_BYTE, 0, tag, MPI_COMM_WORLD);
	}
	free(buf);
}

void test_two_hosts(void)
{
	CHECK(ranks == 4);
	for (int sender = 1; sender < ranks; sender++) {
		wildcard(sender, 8);
		wildcard(sender, 256 * KIB);
	}
	MPI_Barrier(MPI_COMM_WORLD);

	/* The amounts differ, so that the statistics tell which transport took which. */
	swap(rank ^ 1, 8 * MIB);
	swap(rank ^ 2, 2 * MIB);
}
