/* SPDX-License-Identifier: BSD-2-Clause */
/* What the MPI programs share: a check that ends the job, and data whose every byte is known. */
#ifndef ZRNDV_MPI_TEST_H
#define ZRNDV_MPI_TEST_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <mpi.h>

enum { KIB = 1 << 10, MIB = 1 << 20 };
/* The least MPI_TAG_UB that the standard allows. */
enum { MAX_TAG = 32767 };

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define CHECK(condition) \
	do { \
		if (!(condition)) \
			fail(__FILE__, __LINE__, #condition); \
	} while (0)

extern int rank, ranks;

/* MPI_Init_thread, which also sets `rank` and `ranks`. */
void start(int thread_level);
_Noreturn void fail(const char *file, int line, const char *what);

/* Zeroed memory, or a pattern that differs by offset and by seed. Either goes to free(). */
void *blank(size_t size);
void *pattern(size_t size, unsigned seed);
void fill(void *buf, size_t size, unsigned seed);
int matches(const void *buf, size_t size, unsigned seed);

/* Checks the source, tag and length of a message. */
int describes(const MPI_Status *status, int source, int tag, int size);
/* Sends a pattern to the peer, and checks the one that it sends back. */
void swap(int peer, int size);

/* The groups of tests. */
void test_p2p(void);
void test_threads(void);
void test_communicators(void);
void test_collectives(void);
void test_barriers(void);
void test_rma(void);
void test_atomics(void);
void test_queues(void);
void test_two_hosts(void);

#endif
