/* SPDX-License-Identifier: BSD-2-Clause */
/* The checks and data patterns that the MPI test programs share. See test.h. */
#include "test.h"

int rank, ranks;

void start(int thread_level)
{
	int provided;

	MPI_Init_thread(NULL, NULL, thread_level, &provided);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	CHECK(provided >= thread_level);
}

void fail(const char *file, int line, const char *what)
{
	fprintf(stderr, "%s:%d: rank %d: failed: %s\n", file, line, rank, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
	abort();
}

static uint8_t byte_at(size_t offset, unsigned seed)
{
	uint64_t mixed = (offset + ((uint64_t)seed << 32) + 1) * UINT64_C(0x9e3779b97f4a7c15);

	return (mixed >> 56) ^ (mixed >> 32);
}

void fill(void *buf, size_t size, unsigned seed)
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)buf)[i] = byte_at(i, seed);
}

int matches(const void *buf, size_t size, unsigned seed)
{
	for (size_t i = 0; i < size; i++) {
		if (((const uint8_t *)buf)[i] != byte_at(i, seed)) {
			fprintf(stderr, "byte %zu of %zu is wrong\n", i, size);
			return 0;
		}
	}
	return 1;
}

void *blank(size_t size)
{
	void *buf = calloc(size + 1, 1);

	CHECK(buf);
	return buf;
}

void *pattern(size_t size, unsigned seed)
{
	void *buf = blank(size);

	fill(buf, size, seed);
	return buf;
}

int describes(const MPI_Status *status, int source, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	return status->MPI_SOURCE == source && status->MPI_TAG == tag && count == size;
}

void swap(int peer, int size)
{
	uint8_t *out = pattern(size, rank), *in = blank(size);

	MPI_Sendrecv(out, size, MPI_BYTE, peer, 0, in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	CHECK(matches(in, size, peer));
	free(out);
	free(in);
}
