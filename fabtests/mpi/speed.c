/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * contrib/demo's program, for two ranks. For each size it prints the bytes, the microseconds of a
 * step of an exchange, and the microseconds one way of a ping-pong; each is the median of several
 * rounds. Every round sends new data, which the receiver checks once the clock has stopped.
 */
#include "test.h"

enum { ROUNDS = 5, LINE = 64, ROUND_BYTES = 64 * MIB, MOST_TURNS = 4000 };

static const int sizes[] = { 8, KIB, 16 * KIB, 256 * KIB, MIB, 8 * MIB };

typedef double measure(uint8_t *out, uint8_t *in, int size, int turns);

static double latency(uint8_t *out, uint8_t *in, int size, int turns)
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

/* As in a real program, both ranks write to their data, send it at once, and read what came. */
static double exchange(uint8_t *out, uint8_t *in, int size, int turns)
{
	double begin = MPI_Wtime();
	uint8_t first = 0;

	/* `turns` is even, so the flips leave the data as it was. */
	for (int turn = 0; turn < turns; turn++) {
		uint8_t sum = 0;

		for (int at = 0; at < size; at += LINE)
			out[at] ^= 1;
		MPI_Sendrecv(out, size, MPI_BYTE, !rank, 0, in, size, MPI_BYTE, !rank, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		for (int at = 0; at < size; at += LINE)
			sum += in[at] ^ turn % 2;
		first = turn ? first : sum;
		CHECK(sum == first);
	}
	return (MPI_Wtime() - begin) / turns * 1e6;
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(measure *run, int size)
{
	int turns = ROUND_BYTES / size < MOST_TURNS ? ROUND_BYTES / size : MOST_TURNS;
	uint8_t *out = blank(size), *in = blank(size);
	double results[ROUNDS];

	for (int round = 0; round < ROUNDS; round++) {
		fill(out, size, 2 * round + rank);
		MPI_Barrier(MPI_COMM_WORLD);
		results[round] = run(out, in, size, turns);
		CHECK(matches(in, size, 2 * round + !rank));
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
		double step = median(exchange, sizes[i]);
		double one_way = median(latency, sizes[i]);

		if (rank == 0)
			printf("%d %.4f %.4f\n", sizes[i], step, one_way);
	}
	MPI_Finalize();
	return 0;
}
