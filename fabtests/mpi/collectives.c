/* SPDX-License-Identifier: BSD-2-Clause */
/* Collectives, at sizes for which the libraries choose different algorithms. */
#include "test.h"

static void broadcast(MPI_Comm comm, int me, int members, int size)
{
	for (int root = 0; root < members; root++) {
		uint8_t *buf = me == root ? pattern(size, root) : blank(size);

		MPI_Bcast(buf, size, MPI_BYTE, root, comm);
		CHECK(matches(buf, size, root));
		free(buf);
	}
}

static void all_to_all(MPI_Comm comm, int me, int members, int size)
{
	uint8_t *out = blank(members * size), *in = blank(members * size);

	for (int to = 0; to < members; to++)
		fill(out + to * size, size, me * members + to);
	MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, comm);
	for (int from = 0; from < members; from++)
		CHECK(matches(in + from * size, size, from * members + me));

	MPI_Allgather(out, size, MPI_BYTE, in, size, MPI_BYTE, comm);
	for (int from = 0; from < members; from++)
		CHECK(matches(in + from * size, size, from * members));
	free(out);
	free(in);
}

/* A blocking reduction runs while a non-blocking one is under way. */
static void reduce(MPI_Comm comm, int me, int members, int count)
{
	int *terms = blank(count * sizeof(int)), *sum = blank(count * sizeof(int));
	int *most = blank(count * sizeof(int));
	MPI_Request request;

	for (int i = 0; i < count; i++)
		terms[i] = i + me;
	MPI_Iallreduce(terms, most, count, MPI_INT, MPI_MAX, comm, &request);
	MPI_Allreduce(terms, sum, count, MPI_INT, MPI_SUM, comm);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	for (int i = 0; i < count; i++) {
		CHECK(sum[i] == members * i + members * (members - 1) / 2);
		CHECK(most[i] == i + members - 1);
	}
	free(terms);
	free(most);
	free(sum);
}

static void on_communicator(MPI_Comm comm)
{
	static const int sizes[] = { 1, 1000, 40000, MIB };
	int me, members;

	MPI_Comm_rank(comm, &me);
	MPI_Comm_size(comm, &members);
	for (int i = 0; i < COUNT(sizes); i++) {
		broadcast(comm, me, members, sizes[i]);
		all_to_all(comm, me, members, sizes[i]);
		reduce(comm, me, members, sizes[i]);
		MPI_Barrier(comm);
	}
}

void test_collectives(void)
{
	MPI_Comm half;

	on_communicator(MPI_COMM_WORLD);
	MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
	on_communicator(half);
	MPI_Comm_free(&half);
}

/* For more ranks than cores. The time, which includes connecting, is shown and not judged. */
void test_barriers(void)
{
	enum { BARRIERS = 1000 };
	double begin = MPI_Wtime();

	for (int i = 0; i < BARRIERS; i++)
		MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks, %d barriers: %.3f s\n", ranks, BARRIERS, MPI_Wtime() - begin);
}
