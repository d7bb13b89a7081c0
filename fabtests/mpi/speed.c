/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Latency and bandwidth between two ranks. For each size it prints the bytes, half a round trip
 * in microseconds, and the GB/s of a stream; each is the median of several rounds. Every round
 * sends new data, which the receiver checks once the clock has stopped.
 */
#include "test.h"

enum { ROUNDS = 5, WINDOW = 8, ROUND_BYTES = 64 * MIB, MOST_TURNS = 4000 };

static const int sizes[] = { 8, KIB, 16 * KIB, 256 * KIB, MIB, 8 * MIB };

typedef double measure(const uint8_t *out, uint8_t *in, int size, int turns);

static double latency(const uint8_t *out, uint8_t *in, int size, int turns)
{
	double begin = MPI_Wtime();

	for (int i = 0; i < 2 * turns; i++) {
		if (i % 2 == rank)
			MPI_Send(out, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
		else
			MPI_Recv(in, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	return (MPI_Wtime() - begin) / (2 * turns) * 1e6;
}

/* Rank 1 sends, so that rank 0's clock stops when the last byte has arrived. */
static double bandwidth(const uint8_t *out, uint8_t *in, int size, int turns)
{
	MPI_Request requests[WINDOW];
	MPI_Status statuses[WINDOW];
	double begin = MPI_Wtime();

	for (int turn = 0; turn < turns; turn += WINDOW) {
		for (int i = 0; i < WINDOW; i++) {
			if (rank)
				MPI_Isend(out, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
			else
				MPI_Irecv(in + i * size, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD,
					  &requests[i]);
		}
		MPI_Waitall(WINDOW, requests, statuses);
	}
	return (double)size * turns / (MPI_Wtime() - begin) / 1e9;
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* `filled` is how many messages this rank's receive buffer holds after a round. */
static double median(measure *run, int size, int filled)
{
	int turns = ROUND_BYTES / size < MOST_TURNS ? ROUND_BYTES / size : MOST_TURNS;
	uint8_t *out = blank(size), *in = blank(WINDOW * size);
	double results[ROUNDS];

	for (int round = 0; round < ROUNDS; round++) {
		fill(out, size, 2 * round + rank);
		MPI_Barrier(MPI_COMM_WORLD);
		results[round] = run(out, in, size, turns);
		for (int i = 0; i < filled; i++)
			CHECK(matches(in + i * size, size, 2 * round + !rank));
	}
	free(out);
	free(in);
	qsort(results, ROUNDS, sizeof(results[0]), ascending);
	return results[ROUNDS / 2];
}

int main(void)
{
	start(MPI_THREAD_SINGLE);
	CHECK(ranks == 2);
	for (int i = 0; i < COUNT(sizes); i++) {
		double microseconds = median(latency, sizes[i], 1);
		double rate = median(bandwidth, sizes[i], rank ? 0 : WINDOW);

		if (rank == 0)
			printf("%d %.4f %.4f\n", sizes[i], microseconds, rate);
	}
	MPI_Finalize();
	return 0;
}
